"""When the host fails a guest, the `thimble` command says so, and what was safe stays safe."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness.process import run, wait_until

WRITE_2_MB = "dd if=/dev/urandom of={} bs=1M count=2"
# Once the journal has wrapped, its own blocks exist on the host, and only a file's data can fail.
WRAP_THE_JOURNAL = "for n in $(seq 300); do echo $n >/kept; sync /kept; done"


def fill(directory):
    used_kib = int(run("du", "-sk", directory).split()[0])
    run("mount", "-o", f"remount,size={used_kib}k", directory)


def events_in(path, name):
    events = map(json.loads, path.read_text().splitlines())
    return [event for event in events if event["event"] == name]


def assert_names_the_loss(message, path):
    assert f"to {path} were lost: No space left on device" in message


def test_a_full_host_under_a_workspace(thimble, lab):
    host, events = lab.mount("-t", "tmpfs", "small"), lab.path("events")
    workspace = ["--workspace", host / "work.img"]
    thimble.start("g", *workspace, "--scratch", "16M", "--events", events)
    thimble.sh("g", WRAP_THE_JOURNAL)
    fill(host)

    synced = thimble.attempt("exec", "g", "sh", "-c", WRITE_2_MB.format("/lost") + " conv=fsync")
    assert synced.returncode == 1 and "error" in synced.stderr
    [event] = wait_until(lambda: events_in(events, "disk_error"), "the event")
    assert (event["path"], event["reason"]) == (str(workspace[1]), "No space left on device")
    assert_names_the_loss(thimble.refusal("snapshot", "g", lab.dir / "snapshot"), workspace[1])
    assert not (lab.dir / "snapshot").exists()
    assert_names_the_loss(thimble.refusal("stop", "g"), workspace[1])
    assert_names_the_loss(thimble.refusal("wait", "g"), workspace[1])

    unsynced = WRITE_2_MB.format("/lost-too") + " 2>&-"
    assert_names_the_loss(thimble.refusal("run", *workspace, "sh", "-c", unsynced), workspace[1])
    run("mount", "-o", "remount,size=64M", host)
    assert thimble("run", *workspace, "cat", "/kept") == "300"


def test_a_full_host_under_a_sparse_disk(thimble, lab):
    disk = lab.mount("-t", "tmpfs", "-o", "size=1M", "small") / "disk.img"
    run("truncate", "--size", "16M", disk)
    script = WRITE_2_MB.format("/dev/vdb") + " 2>&-; true"
    assert_names_the_loss(thimble.refusal("run", "--disk", disk, "sh", "-c", script), disk)


def test_a_full_state_directory_is_named(thimble, lab):
    thimble.state = lab.mount("-t", "tmpfs", "-o", "size=4M,mode=700", "small")
    thimble.env["THIMBLE_STATE_DIR"] = str(thimble.state)
    blame = f"in the state directory {thimble.state}: "
    thimble.start("g", "--scratch", "16M")
    assert blame in thimble.refusal("snapshot", "g", lab.path("snapshot"))
    assert blame in thimble.refusal("sleep", "g")
    thimble.attempt("exec", "g", "dd", "if=/dev/urandom", "of=/f", "bs=1M", "count=6", "conv=fsync")
    assert blame in thimble.refusal("stop", "g")


def test_a_keeper_killed_during_a_stop_is_no_success(thimble, lab):
    thimble.start("g", "--workspace", lab.path("workspace"), "--scratch", "8M")
    keeper = thimble.guests()["g"]["keeper_pid"]
    os.kill(keeper, signal.SIGSTOP)
    stop = thimble.spawn("stop", "g")
    waiting = Path(f"/proc/{stop.pid}/wchan")
    wait_until(lambda: "wait_for_more_packets" in waiting.read_text(), "the request")
    os.kill(keeper, signal.SIGKILL)
    assert stop.wait() == 125
    assert "were not written out" in stop.stderr.text
    assert "keeper was killed" in thimble.refusal("wait", "g")


@pytest.mark.parametrize("reads_early", [True, False])
def test_events_that_find_a_fifo_full_are_counted(thimble, lab, reads_early):
    os.mkfifo(fifo := lab.path("events"))
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        os.set_blocking(reader.fileno(), True)
        fifo.write_bytes(b"\n" * 65536)
        thimble("start", "--cold", "--events", fifo, "--name", "box.1")
        if not reads_early:
            thimble("stop", "box.1")
        assert reader.read(65536).isspace()
        lost = json.loads(reader.readline())
        if reads_early:
            thimble("stop", "box.1")
        later = [json.loads(line) for line in reader]

    assert (lost["event"], later[-1]["event"]) == ("lost", "end")
    # The start, its seven phases, the first probe and the exit.
    assert lost["count"] + len(later) - 1 == 10
    for event in (lost, *later):
        assert event["id"] == "box.1"
        assert event["utc_timestamp_ms"] > 0 < event["monotonic_ns"]
