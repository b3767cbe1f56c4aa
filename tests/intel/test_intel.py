"""Guests under kvm-intel, with the TSC as their clock, as on nearly all hardware."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from intel_rig import IntelRig, IntelRigs

# A scratch disk with a file on it, and a process that waits in a timer.
START = """thimble start --jail strict --cpus 2 --memory 64M --scratch 16M box
    thimble exec box -- sh -c 'echo kept >/note && sync'
    thimble exec -d box -- sh -c 'while sleep 0.5; do echo >>/tmp/ticks; done'"""
CLOCKS = "cut -d' ' -f1 /proc/uptime; date +%s"
CLOCK_SOURCE = "cat /sys/devices/system/clocksource/clocksource0/current_clocksource"
UPTIME_STEP_S = 0.01


@dataclass
class Reading:
    """A guest's uptime, and the host's just before and after."""

    before: float
    guest: float
    after: float


def read_clocks(rig: IntelRig, name: str) -> Reading:
    script = f'{CLOCKS}; thimble exec {name} -- sh -c "{CLOCKS}"; {CLOCKS}'
    numbers = [float(word) for word in rig.sh(script).split()]
    before, date, after = numbers[1::2]
    assert before - 1 <= date <= after + 1
    return Reading(*numbers[::2])


def check_health(rig: IntelRig, name: str) -> None:
    """Its disk, its timers and both CPUs work, and its kernel has seen nothing wrong."""
    script = f"""rm -f /tmp/ticks; until [ -e /tmp/ticks ]; do sleep 0.1; done
        echo 3 >/proc/sys/vm/drop_caches; taskset 1 cat /note; taskset 2 {CLOCK_SOURCE}
        dmesg | grep -E 'WARNING|BUG|Firmware Bug|unchecked MSR|unstable|stall' || true"""
    assert rig.in_guest(name, script) == "kept\ntsc"


def check_time_since(rig: IntelRig, name: str, then: Reading) -> None:
    now = read_clocks(rig, name)
    least, most = now.before - then.after, now.after - then.before
    assert least - 2 * UPTIME_STEP_S <= now.guest - then.guest <= most + 2 * UPTIME_STEP_S
    check_health(rig, name)


@pytest.fixture(scope="session")
def box(intel: IntelRig) -> str:
    intel.sh(START)
    return "box"


def test_a_guest_boots_on_vt_x_and_keeps_time_by_the_tsc(intel: IntelRig, box: str) -> None:
    assert intel.sh("uname -r").startswith(f"{intel.linux}.")
    assert intel.in_guest(box, "grep -c GenuineIntel /proc/cpuinfo") == "2"
    check_health(intel, box)


def test_a_guest_has_the_hosts_microcode_revision(intel: IntelRig, box: str) -> None:
    script = "sed -n '/^microcode/{p;q}' /proc/cpuinfo"
    assert intel.in_guest(box, script) == intel.sh(script)


@pytest.mark.parametrize(("leave", "come_back"), [("pause", "resume"), ("sleep", "wake")])
def test_time_goes_on(intel: IntelRig, box: str, leave: str, come_back: str) -> None:
    then = read_clocks(intel, box)
    intel.sh(f"thimble {leave} {box}; sleep 2; thimble {come_back} {box}")
    check_time_since(intel, box, then)


def snapshot_path(rigs: IntelRigs, linux: str) -> Path:
    return rigs.shared / f"snapshot-{linux}"


def test_a_clone_knows_the_time(rigs: IntelRigs, intel: IntelRig, box: str) -> None:
    saved = snapshot_path(rigs, intel.linux)
    then = read_clocks(intel, box)
    intel.sh(f"thimble snapshot {box} {saved}; sleep 2; thimble start --from {saved} clone")
    check_time_since(intel, "clone", then)
    intel.sh("thimble stop clone")


@pytest.mark.slow
@pytest.mark.parametrize(("taken_on", "restored_on"), [("6.12", "6.1"), ("6.1", "6.12")])
def test_a_snapshot_moves_to_another_kernel(
    rigs: IntelRigs, taken_on: str, restored_on: str
) -> None:
    saved = snapshot_path(rigs, taken_on)
    if not saved.exists():
        take = f"thimble exec box -- true || {{ {START}; }}; thimble snapshot box {saved}"
        rigs.on(taken_on).sh(f"[ -e {saved} ] || {{ {take}; }}")
    rig = rigs.on(restored_on)
    rig.sh(f"thimble start --from {saved} moved")
    check_time_since(rig, "moved", read_clocks(rig, "moved"))
