"""What release 0.1.0 wrote. tests/data/release-0.1.0/README.md says what the files hold."""

from harness.process import run
from harness.saved_state import host_tsc_khz, with_tsc_khz


def copy_released(lab, released_files, name):
    path = lab.path(name)
    run("cp", "--recursive", "--sparse=always", released_files / name, path)
    return path


def released_snapshot(lab, released_files):
    """A copy of the snapshot, with this rig's TSC rate: that differs between machines."""
    snapshot = copy_released(lab, released_files, "snapshot")
    state = snapshot / "state"
    state.write_bytes(with_tsc_khz(state.read_bytes(), host_tsc_khz()))
    return snapshot
