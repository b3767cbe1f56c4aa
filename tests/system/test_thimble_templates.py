"""Real guests from templates. test_template_cache.py has the cache."""

import json
import os
import struct
import time
from pathlib import Path

import pytest

from harness.lab import MIB, ensure_uplink
from harness.sandbox import lock_templates, memory_kib

IDENTITY = """cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum; hostname
    cut -d. -f1 /proc/uptime; stat -c %Y /dev/shm; ip -o link show eth0 | grep -o 'ether [^ ]*'"""


@pytest.fixture
def own(thimble):
    """A sandbox with a cache of its own."""
    del thimble.env["THIMBLE_TEMPLATE_DIR"]
    return thimble


def run(thimble, origin, flags, script):
    events = thimble.lab.path("events")
    output = thimble("run", "--jail", "strict", "--events", events, *flags, "sh", "-ec", script)
    starts = [line for line in events.read_text().splitlines() if '"event":"start"' in line]
    assert [json.loads(line)["annotation"]["origin"] for line in starts] == [origin]
    lock_templates(thimble.state / ".templates").close()
    return output


def test_each_guest_has_its_own_randomness_clock_name_and_address(own):
    ensure_uplink()
    flags = ["--net", "user", "--cpus", 2, "--memory", "64M"]
    run(own, "boot", flags, "true")

    guests = []
    for _ in range(2):
        began = time.time()
        guests.append(run(own, "template", flags, IDENTITY).splitlines())
        assert int(began) <= int(guests[-1][4]) <= time.time()
    for line in 0, 1, 2, 5:
        assert guests[0][line] != guests[1][line]


def partitioned_disk(lab, size_bytes):
    disk = lab.disk(size_bytes)
    with disk.open("r+b") as file:
        file.write(bytes(446) + struct.pack("<4xB3xII", 0x83, 8, 64) + bytes(48) + b"\x55\xaa")
        file.seek(8 * 512)
        file.write(b"partition\n")
    return disk


def test_disks_and_a_tap_are_as_after_a_boot(own, lab):
    link = lab.tap()
    script = f"""head -n 1 /dev/vdb1; cat /sys/block/vd[abc]/size /sys/block/vd[abc]/ro
        cat /sys/class/net/eth0/device/features; ping -c 1 {link.host} >/dev/null
        echo kept >/note"""
    flags = ["--net", link.flag, "--address", f"{link.guest}/24", "--allow", link.host]
    flags += ["--disk", f"{partitioned_disk(lab, MIB + 100)},ro", "--scratch", "8M"]
    cold = run(own, "boot", flags, script)
    assert cold.startswith("partition")
    assert run(own, "template", flags, script) == cold


def test_what_a_user_saves_does_not_rest_on_the_cache(own, lab):
    run(own, "boot", [], "true")
    own.start("g")
    [memory] = own.state.glob(".templates/*/memory")
    monitor = own.guests()["g"]["monitor_pid"]
    assert str(memory) in Path(f"/proc/{monitor}/maps").read_text()

    own.sh("g", "echo kept >/note")
    own("snapshot", "g", snapshot := lab.path("snapshot"))
    own("sleep", "g")
    os.truncate(memory, 0)
    assert own.sh("g", "cat /note") == "kept"
    assert own("run", "--from", snapshot, "cat", "/note") == "kept"


def test_a_full_disk_means_no_template(thimble, lab):
    cache = lab.mount("-t", "tmpfs", "-o", "size=1m,mode=700", "cache")
    thimble.env["THIMBLE_TEMPLATE_DIR"] = str(cache)
    assert thimble("run", "echo", "works") == "works"
    lock_templates(cache).close()
    assert sorted(path.suffix for path in cache.iterdir()) == ["", ".failed"]


def test_a_template_that_can_never_fit_evicts_none(scripted, lab):
    cache = lab.mount("-t", "tmpfs", "-o", "size=300m,mode=700", "cache")
    scripted.env["THIMBLE_TEMPLATE_DIR"] = str(cache)
    for memory in "1M", "4G":
        scripted("run", "--memory", memory, "count")
        lock_templates(cache).close()
    assert len([*cache.glob("*/seal")]) == len([*cache.glob("*.failed")]) == 1


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_clones_new_memory_is_on_huge_pages_and_never_in_its_snapshot(thimble, lab, kind):
    source = ["-t", "tmpfs", "memory"] if kind == "tmpfs" else [lab.disk(128 * MIB, ext4=True)]
    snapshot = lab.mount(*source) / "snapshot"
    thimble.start("g")
    thimble("snapshot", "g", snapshot)
    thimble("stop", "g")
    memory = snapshot / "memory"
    if kind == "tmpfs":  # As a copy is: with a hole for every page of zeros.
        memory.chmod(0o600)
        lab.spawn("fallocate", "--dig-holes", memory).succeed()
    blocks = memory.stat().st_blocks

    thimble.start("clone", "--from", snapshot)
    thimble.sh("clone", "dd if=/dev/zero of=/dev/null bs=48M count=1")
    monitor = thimble.guests()["clone"]["monitor_pid"]
    assert memory_kib(monitor, "AnonHugePages", "smaps_rollup") >= 32 * 1024
    thimble("snapshot", "clone", lab.path("again"))
    assert memory.stat().st_blocks == blocks


@pytest.mark.slow
def test_fifty_first_runs_at_once_all_work(own):
    flags = ["--memory", "32M"]
    for process in [own.spawn("run", *flags, "true") for _ in range(50)]:
        assert process.wait(1800) == 0, process.report()
    lock_templates(own.state / ".templates").close()
    run(own, "template", flags, "true")


@pytest.mark.slow
@pytest.mark.x86_64
def test_the_minimal_kernel_runs_busybox_cold_and_from_a_template(own, minimal_kernel):
    flags = ["--kernel", minimal_kernel]
    script = "echo kept >/note; cat /note; nproc; grep -c ext4 /proc/filesystems || true"
    for origin in "boot", "template":
        assert run(own, origin, flags, script).splitlines() == ["kept", "1", "0"]
