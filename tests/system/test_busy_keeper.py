"""What only a real host shows of a busy keeper. tests/unit/keeper has the rest, natively."""

import functools
import json
import os
import socket
import subprocess

import pytest

from harness.process import LIMITS_S, run, wait_until


def frozen_directory(lab):
    """A file system on which every write hangs, beyond the reach of SIGKILL, and its thaw."""
    directory = lab.mount("-o", "loop", lab.disk(128 << 20, ext4=True))
    thaw = functools.partial(subprocess.run, ["fsfreeze", "-u", directory], capture_output=True)
    lab.defer(thaw)
    return directory, thaw


def test_a_frozen_destination_holds_up_only_its_snapshot(thimble, lab):
    (directory, thaw), path = frozen_directory(lab), lab.path("socket")
    workspace = ["--workspace", lab.path("workspace"), "--scratch", "8M"]
    thimble.start("g", "--memory", "64M", *workspace, "--forward", f"host:{path}=guest:7")
    thimble.sh("g", "nc -ll -p 7 -e cat & until netstat -ltn | grep -q ':7 '; do :; done")
    thimble("snapshot", "g", snapshot := directory / "snapshot")
    run("fsfreeze", "--freeze", directory)
    saver = thimble.spawn("snapshot", "g", snapshot)
    wait_until(lambda: (thimble.state / "g.guest/staging").is_symlink(), "the snapshot to begin")
    assert thimble.guests()["g"]["state"] == "busy"

    thimble.sh("g", "echo later >/file")
    assert thimble.attempt("exec", "--timeout", "100ms", "g", "sleep", 1000).returncode == 124
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
    thimble("stop", "g")
    assert (saver.wait(), thimble.guests()) == (125, {})
    assert run("debugfs", "-R", "cat /v1/upper/file", workspace[1]) == "later\n"

    thaw()
    thimble.wait_until_clean()
    assert sorted(os.listdir(directory)) == ["lost+found", "snapshot"]
    assert thimble.attempt("run", "--from", snapshot, "test", "-e", "/file").returncode == 1


def test_the_lifetime_ends_while_the_destination_is_frozen(thimble, lab):
    """On a slow machine the limit may come before the snapshot does: then it is tried with more."""
    directory, thaw = frozen_directory(lab)
    run("fsfreeze", "--freeze", directory)
    for seconds in LIMITS_S:
        thimble.attempt("start", "--timeout", seconds, "g")
        if thimble.attempt("snapshot", "g", directory / "snapshot").returncode == 124:
            break
    else:
        pytest.fail("the limit always came first")
    assert thimble.attempt("wait", "g").returncode == 124
    thaw()
    thimble.wait_until_clean()
    assert os.listdir(directory) == ["lost+found"]


@pytest.mark.slow
@pytest.mark.x86_64
def test_guests_of_the_first_release_outlast_an_upgrade(thimble, lab, released_programs):
    def released(*arguments):
        return run(released_programs / "bin/thimble", *arguments, env=thimble.env)

    workspace = lab.path("workspace")
    released("start", "--workspace", workspace, "--scratch", "8M", "old")
    released("start", "napping")
    released("sleep", "napping")
    thimble.start("new")
    states = {"napping": "asleep", "new": "running", "old": "running"}
    assert {name: guest["state"] for name, guest in thimble.guests().items()} == states
    assert [guest["name"] for guest in json.loads(released("ls", "--json"))] == list(states)

    assert json.loads(thimble("inspect", "old"))[0]["state"] == "running"
    assert "started by an earlier release" in thimble.attempt("stats", "old").stderr

    thimble.sh("old", "echo unsynced >/file")
    assert released("exec", "new", "echo", "both ways") == "both ways\n"
    thimble("stop", "old", "napping")
    released("stop", "new")
    thimble.wait_until_clean()
    assert thimble("run", "--workspace", workspace, "cat", "/file") == "unsynced"
