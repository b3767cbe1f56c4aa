"""The Python package as a user installs it, outside the checkout."""

import re

import pytest

from harness.example_world import INDEX
from harness.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("installation", ["installed_wheel"])
def test_the_readmes_example_prints_eight_numbers(example_world, installed_wheel, installation):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    example_world.index.seen.clear()
    lines = example_world.run(installed_wheel / "bin/python", "-c", example).splitlines()
    assert len(set(lines)) == len(lines) == 8
    assert all(0 <= float(line) < 1 for line in lines)
    assert (INDEX, None) in example_world.index.seen
    example_world.sandbox.wait_until_clean()
