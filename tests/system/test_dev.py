"""What `./dev` does before it hands over to a script."""

import os

import pytest

from harness.paths import ROOT
from harness.process import run

# Each notes its call. The engine has no image yet, and is no rootless one.
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >>"${0%/*}/calls"
case $1 in image) exit 1 ;; build) cat >"${0%/*}/recipe" ;; esac
"""


def environment_with(lab, *programs):
    for name in programs:
        (lab.dir / name).write_text(STAND_IN)
        (lab.dir / name).chmod(0o755)
    path = f"{lab.dir}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "THIMBLE_CACHE_DIR": str(lab.dir / "cache")}


@pytest.mark.native
def test_help_installs_and_fetches_nothing(lab):
    environment = environment_with(lab, "dpkg-query", "apt-get")

    assert "--icount" in run(ROOT / "dev", "rig", "--cpus", "1", "--help", env=environment)
    for command in "run", "test", "build", "release", "lint", "fuzz", "bench", "kernel":
        assert f"Usage: ./dev {command} " in run(ROOT / "dev", command, "-h", env=environment)
    assert {path.name for path in lab.dir.iterdir()} == {"dpkg-query", "apt-get"}


def test_other_distributions_build_in_a_container(lab):
    """Even Ubuntu, which has dpkg."""
    environment = environment_with(lab, "podman", "dpkg-query", "apt-get")
    (lab.dir / "os-release").write_text('ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n')
    script = 'mount --bind "$0" /etc/os-release && exec "$1" build thimble'
    elsewhere = ["unshare", "--mount", "sh", "-c", script, lab.dir / "os-release"]
    run(*elsewhere, ROOT / "dev", env=environment)

    calls = [call.split() for call in (lab.dir / "calls").read_text().splitlines()]
    assert [call[:2] for call in calls] == [
        ["podman", s] for s in ("image", "build", "info", "run")
    ]
    assert "install-packages.sh" in (lab.dir / "recipe").read_text()
    image = calls[1][calls[1].index("--tag") + 1]
    assert calls[-1][-4:] == [image, str(ROOT / "dev"), "build", "thimble"]
    assert f"{ROOT}:{ROOT}" in calls[-1]
