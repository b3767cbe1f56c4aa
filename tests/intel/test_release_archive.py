"""The release's archive on an Intel host, whose root holds little but BusyBox."""

import json
import shlex
import subprocess

import pytest

from intel_rig import ROOT, IntelRigs


@pytest.mark.slow
def test_the_archive_boots_snapshots_and_clones(rigs: IntelRigs) -> None:
    # A rig reads the shared directory when it boots.
    rigs.close()
    make = ROOT / "scripts/packaging/make-archive.sh"
    archive = subprocess.check_output([make, rigs.build, rigs.shared], text=True).strip()
    script = """export HOME=/scratch/tester PATH=/bin; unset THIMBLE_STATE_DIR; cd
        tar -xzf /scratch/release.tar.gz && thimble-*/bin/thimble doctor --self-test --json"""
    rig = rigs.on("6.12")
    rig.sh(f"cd /scratch; cp {shlex.quote(archive)} release.tar.gz; chmod 644 release.tar.gz")
    report = json.loads(rig.sh(shlex.join(["su", "tester", "-c", script])))

    passed = {check["name"] for check in report["checks"] if check["status"] == "ok"}
    assert passed >= {"jail", "boot", "vcpus", "disk", "vsock", "snapshot", "clone", "sleep"}
    assert (report["host"]["user"], report["host"]["kvm_intel_ept"]) == ("ordinary", "Y")
    assert rig.sh("ls -A /scratch/tester/.local/state/thimble") == ""
