"""`thimble fork`: with a scripted monitor, whose guest counts commands, and with real guests."""

import json
import os
from pathlib import Path

import pytest

from harness.lab import MIB


def start_event(path):
    return json.loads(path.read_text().splitlines()[0])["annotation"]


def leftovers(sandbox, name):
    directory = sandbox.state / f"{name}.guest"
    return [*directory.glob("fork-*"), *directory.glob(".thimble-*"), *directory.glob("monitor/s*")]


@pytest.mark.native
@pytest.mark.parametrize(
    ("before", "after"), [("wake", "running"), ("pause", "paused"), ("sleep", "running")]
)
def test_forks_go_on_from_the_parent_and_outlive_it(scripted, before, after):
    scripted("start", "parent")
    scripted("exec", "parent", "count")
    scripted(before, "parent")
    scripted("fork", "parent", "a", "b")
    guests = scripted.guests()
    assert guests["parent"]["state"] == after
    assert (guests["a"]["parent"], guests["a"]["source"]) == ("parent", None)
    assert leftovers(scripted, "parent") == []

    scripted("stop", "parent")
    assert [scripted("exec", name, "count") for name in "aab"] == ["2", "3", "2"]
    scripted("fork", "a", "c")
    scripted("sleep", "c")
    assert scripted("exec", "c", "count") == "4"


@pytest.mark.native
def test_a_fork_inherits_grants_and_limits_but_no_host_port(scripted, lab):
    forwards = [f"host:{lab.dir}/in=guest:80", f"guest:81=host:{lab.dir}/out"]
    flags = [word for forward in forwards for word in ("--forward", forward)]
    scripted("start", "--timeout", "1h", "--idle-sleep", "30m", *flags, "parent")
    scripted("fork", "--events", events := lab.path("events"), "--timeout", "2h", "parent", "a")
    start = start_event(events)
    assert (start["origin"], start["parent"]) == ("fork", "parent")
    policy = start["policy"]
    assert policy["forward"] == forwards[1:]
    assert (policy["timeout_ms"], policy["idle_sleep_ms"]) == (7_200_000, 1_800_000)


@pytest.mark.native
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["parent", "a", "parent"], "already named parent"),
        (["parent", "a", "a"], "already named a"),
        (["parent", "a", "b/c"], "b/c"),
        (["nobody", "a"], "no guest is named nobody"),
        (["parent"], "too few"),
        (["--rootfs", ".", "parent", "a"], "a fork takes no --rootfs"),
        (["--memory", "64M", "parent", "a"], "it needs --memory 128M"),
    ],
)
def test_a_fork_that_fails_makes_no_guest(scripted, arguments, message):
    scripted("start", "parent")
    assert message in scripted.refusal("fork", *arguments)
    assert list(scripted.guests()) == ["parent"]
    assert leftovers(scripted, "parent") == []
    assert scripted("exec", "parent", "count") == "1"


@pytest.mark.native
def test_a_fork_leaves_the_parents_diffs_as_they_were(scripted, lab):
    scripted("start", "--track-dirty-pages", "--events", events := lab.path("events"), "parent")
    scripted("fork", "parent", "a")
    assert "take a full one" in scripted.refusal("snapshot", "--diff", "parent", lab.path("diff"))
    scripted("snapshot", "parent", lab.path("base"))
    scripted("fork", "parent", "b")
    scripted("snapshot", "--diff", "parent", lab.path("diff"))
    forks = [json.loads(line) for line in events.read_text().splitlines() if '"fork"' in line]
    assert [event["pause_ns"] > 0 for event in forks] == [True, True]


def test_a_fork_has_the_processes_and_its_own_disks_and_name(thimble, lab):
    written, shared = lab.disk(MIB), lab.disk(MIB)
    disks = ["--disk", written, "--disk", f"{shared},ro", "--workspace", lab.path("workspace")]
    thimble.start("parent", *disks, "--scratch", "8M", "--track-dirty-pages", "-e", "A=b")
    thimble("snapshot", "parent", base := lab.path("base"))
    thimble.sh("parent", "echo parent | tee /note >/dev/vdb; sync")
    thimble("exec", "-d", "parent", "sleep", "1000")
    thimble("fork", "parent", "a", "b")

    thimble.sh("a", "echo fork-a | tee /note >/dev/vdb; sync")
    report = """echo 3 >/proc/sys/vm/drop_caches; pidof sleep >/dev/null
        echo $A $(hostname) $(cat /note) $(head -n 1 /dev/vdb)"""
    assert [thimble.sh(name, report) for name in ("parent", "a", "b")] == [
        "b parent parent parent",
        "b a fork-a fork-a",
        "b b parent parent",
    ]
    assert written.read_bytes().startswith(b"parent")
    descriptors = Path(f"/proc/{thimble.guests()['a']['keeper_pid']}/fd").iterdir()
    assert any(os.path.samefile(path, shared) for path in descriptors)

    # The pages that the parent wrote before the fork are still in its next diff.
    thimble("snapshot", "--diff", "parent", diff := lab.path("diff"))
    thimble("merge", base, diff, merged := lab.path("merged"))
    assert thimble("run", "--from", merged, "sh", "-c", "pidof sleep && cat /note").endswith(
        "parent"
    )


def test_a_fork_needs_a_tap_of_its_own_and_keeps_the_rules(thimble, lab):
    first, second = lab.tap(), lab.tap()
    flags = ["--net", first.flag, "--address", f"{first.guest}/24", "--allow", second.host]
    thimble.start("parent", *flags)
    assert "each with its own --net tap=NAME" in thimble.refusal("fork", "parent", "a")
    thimble("fork", "--net", second.flag, "--address", f"{second.guest}/24", "parent", "a")
    thimble.sh("a", f"ping -c 1 {second.host}")
