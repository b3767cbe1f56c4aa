"""The development scripts' cache, whose entries appear whole or not at all."""

import os
import subprocess

import pytest

from harness.paths import ROOT
from harness.process import PATIENCE_S

PREAMBLE = """
source "$0"
works() { touch "$1/file"; }
fails_halfway() { false; touch "$1/file"; }
"""


def use_cache(cache, script):
    return subprocess.run(
        ["bash", "-c", PREAMBLE + script, ROOT / "scripts/lib.sh"],
        env=os.environ | {"THIMBLE_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )


@pytest.mark.native
@pytest.mark.parametrize("ending", ["", "|| exit 1"])
def test_a_failed_step_leaves_no_entry(lab, ending):
    assert use_cache(lab.dir, f"entry=$(cached thing 1 fails_halfway) {ending}").returncode == 1
    assert not (lab.dir / "thing-1").exists()

    assert use_cache(lab.dir, "cached thing 1 works").stdout == f"{lab.dir}/thing-1\n"
    assert (lab.dir / "thing-1/file").exists()
