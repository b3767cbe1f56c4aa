"""Real guests migrate, outlast their keepers asleep, and give memory back."""

import json
import os
import signal

import pytest

from harness.churn import check_churn, start_churn
from harness.lab import MIB
from harness.migration import migrate
from harness.process import wait_until
from harness.released import released_snapshot
from harness.sandbox import Sandbox, memory_kib


def move(source, target, *flags):
    result = migrate(source, target, "--jail", "strict", *flags)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return json.loads(result.stdout)


def resident_bytes(sandbox):
    return memory_kib(sandbox.guests()["box"]["monitor_pid"], "VmRSS") * 1024


def stored_bytes(snapshot):
    return (snapshot / "memory").stat().st_blocks * 512


def allocate_and_free(sandbox, mib):
    script = f"mount -t tmpfs -o size={mib + 1}M none /mnt; yes | head -c 1048576 >/mnt/one"
    script += f"; cat $(yes /mnt/one | head -n {mib - 1}) >/mnt/rest; umount /mnt"
    sandbox.sh("box", script)


def test_a_guest_that_writes_moves_and_then_sleeps_past_its_keeper(thimble, lab):
    there, folder = Sandbox(lab), lab.path("folder")
    folder.mkdir()
    thimble.start("box", "--disk", lab.disk(MIB), "-v", f"{folder}:/w")
    start_churn(thimble, "box", 4, 2, "/dev/vdb", 1)
    thimble.sh("box", "echo before >/w/note")
    move(thimble, there, "-v", f"{folder}:/w")
    turns = check_churn(there, "box")
    assert [command["id"] for command in json.loads(there("ps", "--json", "box"))] == [1]
    assert thimble.files() == []

    there("exec", "-d", "box", "sh", "-c", "exec 3>>/w/note; mkfifo /go; cat /go >&3")
    there.sh("box", "until [ -p /go ]; do sleep 0.05; done")
    there("sleep", "box")
    os.kill(there.guests()["box"]["keeper_pid"], signal.SIGKILL)
    wait_until(lambda: not there.processes(), "the keeper and its helper to end")
    assert there.guests()["box"]["state"] == "asleep"
    assert check_churn(there, "box") > turns
    there.sh("box", "echo after >/go")
    there("wait", "box", 2)
    assert there.sh("box", "hostname; cat /w/note").split() == ["box", "before", "after"]


def test_freed_memory_comes_back_and_stays_out_of_snapshots(thimble, lab):
    thimble.start("box", "--memory", "192M")
    start_churn(thimble, "box", 4, 1)
    before = resident_bytes(thimble)
    allocate_and_free(thimble, 96)
    assert resident_bytes(thimble) > before + 80 * MIB

    # From now on that memory lies over a file, where the host's discard does not make it zeros.
    thimble("sleep", "box")
    thimble("wake", "box")
    thimble("trim", "box")
    assert resident_bytes(thimble) < before + 32 * MIB
    thimble("snapshot", "box", snapshot := lab.path("snapshot"))
    assert stored_bytes(snapshot) < before + 32 * MIB
    check_churn(thimble, "box")


@pytest.mark.x86_64
@pytest.mark.slow
def test_a_released_snapshots_guest_moves_but_cannot_be_trimmed(thimble, lab, released_files):
    there = Sandbox(lab)
    thimble.start("box", "--from", released_snapshot(lab, released_files))
    assert "earlier release of Thimble, whose init cannot" in thimble.refusal("trim", "box")
    move(thimble, there)
    assert there.sh("box", "cat /dev/shm/note") == "from memory"


@pytest.mark.slow
def test_512_mib_come_back_when_asked_for_and_when_idle(thimble):
    thimble.start("box", "--memory", "1G")
    before = resident_bytes(thimble)
    allocate_and_free(thimble, 512)
    assert resident_bytes(thimble) > before + 500 * MIB
    print(thimble("trim", "box"), "and held", before // MIB)
    assert resident_bytes(thimble) < before + 32 * MIB

    allocate_and_free(thimble, 256)
    wait_until(lambda: [e["event"] for e in thimble.events("box")].count("trim") == 2, "a trim")
    assert resident_bytes(thimble) < before + 48 * MIB


@pytest.mark.slow
def test_a_diff_after_a_trim_is_small_and_merges(thimble, lab):
    base, diff, merged = map(lab.path, ("base", "diff", "merged"))
    thimble.start("box", "--memory", "192M", "--track-dirty-pages")
    start_churn(thimble, "box", 4, 1)
    thimble("snapshot", "box", base)
    allocate_and_free(thimble, 96)
    thimble("trim", "box")
    thimble("snapshot", "--diff", "box", diff)
    assert stored_bytes(diff) < 32 * MIB
    thimble("merge", base, diff, merged)
    thimble.start("clone", "--from", merged)
    check_churn(thimble, "clone")


@pytest.mark.slow
def test_a_1_gib_guest_moves_20_times_with_no_wrong_byte(thimble, lab):
    here, there, turns = thimble, Sandbox(lab), 0
    here.start("box", "--memory", "1G", "--scratch", "64M", "--disk", lab.disk(8 * MIB))
    start_churn(here, "box", 16, 4, "/dev/vdb", 2)
    for _ in range(20):
        move(here, there)
        here, there = there, here
        turns, earlier = check_churn(here, "box"), turns
        assert turns > earlier
