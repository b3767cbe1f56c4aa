"""The Python package as a user installs it, outside the checkout."""

import re

import pytest

from harness.example_world import INDEX
from harness.paths import ROOT

pytestmark = pytest.mark.slow


def check_example(example_world, installation):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    example_world.index.seen.clear()
    lines = example_world.run(installation / "bin/python", "-c", example).splitlines()
    assert len(set(lines)) == len(lines) == 8
    assert all(0 <= float(line) < 1 for line in lines)
    assert (INDEX, None) in example_world.index.seen
    example_world.sandbox.wait_until_clean()


def test_the_readmes_example_runs_from_the_wheel(example_world, installed_wheel):
    check_example(example_world, installed_wheel)


def test_the_readmes_example_runs_from_a_git_url(example_world, installed_from_git):
    check_example(example_world, installed_from_git)
