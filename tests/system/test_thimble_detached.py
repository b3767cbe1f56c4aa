"""Detached commands, one command's limits, and their events. Most of the tests share one guest."""

import json

import pytest

from harness.lab import MIB
from harness.process import wait_until
from harness.released import released_snapshot
from harness.sandbox import Sandbox

HOG = "dd if=/dev/zero of=/dev/null bs=30M count=1 status=none"


@pytest.fixture(scope="module")
def shared(module_lab):
    sandbox = Sandbox(module_lab)
    sandbox.start("g")
    return sandbox


def detach(thimble, script, *flags, name="g"):
    return int(thimble("exec", "-d", *flags, name, "sh", "-c", script))


def gate(name):
    """A command that waits until `open_gate`."""
    return f"mkfifo /tmp/{name} 2>&-; read _ </tmp/{name}"


def open_gate(thimble, name, guest="g"):
    thimble.sh(guest, f"mkfifo /tmp/{name} 2>&- || true; echo >/tmp/{name}")


def listed(thimble, name="g"):
    return {command["id"]: command for command in json.loads(thimble("ps", "--json", name))}


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def await_event(thimble, kind, command_id, name="g"):
    def matches():
        wanted = {"event": kind, "command_id": command_id}.items()
        return [event for event in thimble.events(name) if wanted <= event.items()]

    wait_until(matches, f"a {kind} event")
    (event,) = matches()
    return event


def test_a_command_has_an_id_output_and_a_status(shared):
    script = f"echo out; echo err >&2; {gate('a')}; echo last; exit 7"
    number = detach(shared, script)
    follower, leaver = (shared.spawn("logs", "-f", "g") for _ in range(2))
    waiter = shared.spawn("wait", "g", number)
    for reader in (follower, leaver):
        reader.stderr.wait_for("err\n")
    leaver.send_signal(9)
    leaver.wait()
    assert outcome(shared.attempt("logs", "g", number)) == (0, "out\n", "err\n")
    running = listed(shared)[number]
    assert (running["state"], running["status"]) == ("running", None)
    assert running["arguments"] == ["sh", "-c", script]

    open_gate(shared, "a")
    assert (follower.wait(), follower.stdout.text) == (0, "out\nlast\n")
    assert (waiter.wait(), waiter.stdout.text) == (7, "")
    assert shared.attempt("wait", "g", number).returncode == 7
    assert "exited (7)" in shared("ps", "g").splitlines()[-1]
    assert "already ended" in shared.refusal("kill", "g", number)
    assert "no detached command 999" in shared.refusal("logs", "g", 999)

    end = await_event(shared, "command_end", number)
    assert (end["outcome"], end["status"]) == ("exited", 7)
    own = [event for event in shared.events("g") if event.get("number") == end["number"]]
    assert [event["event"] for event in own] == ["command", "command_detached", "command_end"]
    assert own[0]["arguments"][2] == script


def test_kill_sends_a_signal_or_ends_all_that_the_command_started(shared):
    child = "setsid sh -c 'echo up; exec sleep 1717'"
    number = detach(shared, f"trap 'echo caught' USR1; {child} & wait; wait")
    follower = shared.spawn("logs", "-f", "g", number)
    follower.stdout.wait_for("up\n")
    shared("kill", "-s", "usr1", "g", number)
    follower.stdout.wait_for("caught\n")
    shared("wait", "g", detach(shared, "true"))

    shared("kill", "g")
    assert listed(shared)[number]["signal"] == 9
    assert follower.wait() == 0
    shared.sh("g", "while ps | grep -q '[s]leep 171[7]'; do sleep 0.1; done")
    assert "use `thimble stop`" in shared.refusal("kill", "g")


def test_output_is_bounded_and_a_stuck_reader_holds_nothing_up(shared):
    block = "".join(f"{i}\n" for i in range(1, 10001))
    script = f"seq 10000 >/tmp/n; echo up; {gate('b')}; cat $(yes /tmp/n | head -n 80)"
    number, written = detach(shared, script), "up\n" + 80 * block
    stuck = shared.spawn("logs", "-f", "g", number)
    stuck.stdout.wait_for("up\n")
    stuck.send_signal(19)
    open_gate(shared, "b")
    shared("wait", "g", number)

    result = shared.attempt("logs", "g", number)
    dropped = len(written) - len(result.stdout)
    assert MIB - 4096 <= len(result.stdout) <= MIB
    assert written.endswith(result.stdout)
    assert f"{dropped} bytes of older output were dropped" in result.stderr
    assert listed(shared)[number]["dropped_bytes"] == dropped

    stuck.send_signal(18)
    assert stuck.wait() == 0
    missed = sum(int(line.split()[1]) for line in stuck.stderr.text.splitlines())
    assert missed + len(stuck.stdout.text) == len(written)
    assert stuck.stdout.text.endswith(result.stdout)


def test_a_memory_limit_binds_only_its_command(shared):
    result = shared.attempt("exec", "--memory", "16M", "g", *HOG.split())
    assert result.returncode == 137
    assert "reached its memory limit, so the guest killed dd" in result.stderr
    shared("exec", "g", *HOG.split())

    number = detach(shared, f"{HOG}; {gate('c')}", "-m", "16M")
    assert await_event(shared, "out_of_memory", number)["command"] == "dd"
    command = listed(shared)[number]
    assert command["state"] == "running"
    shared("kill", "g", number)
    assert listed(shared)[number]["out_of_memory"]


def test_a_limit_on_processes_counts_children(shared):
    script = "for i in 1 2 3 4; do sleep 999 >&- 2>&- & echo $i; done"
    result = shared.attempt("exec", "--pids-limit", 3, "g", "sh", "-c", script)
    assert result.stdout.split() == ["1", "2"]
    assert "can't fork" in result.stderr
    assert shared.sh("g", script).split() == ["1", "2", "3", "4"]


def test_a_copy_is_recorded_with_its_size_or_its_failure(shared):
    (source := shared.lab.path("file")).write_text("12345")
    shared("cp", source.name, "g:/tmp/file")
    shared.refusal("cp", "g:/missing", "out")
    copy, done, fetch, failed = [e for e in shared.events("g") if e["event"].startswith("copy")]
    assert (copy["direction"], copy["host_path"]) == ("in", str(source))
    assert (done["number"], done["outcome"], done["bytes"]) == (copy["number"], "done", 5)
    assert (fetch["direction"], fetch["guest_path"]) == ("out", "/missing")
    assert failed["outcome"] == "failed"
    assert "No such file" in failed["message"]


def test_commands_outlast_a_sleep_and_a_fork(shared):
    number = detach(shared, f"echo before; {gate('d')}; echo after; exit 3")
    shared("sleep", "g")
    shared("fork", "g", "twin")
    open_gate(shared, "d", "twin")
    assert outcome(shared.attempt("logs", "-f", "twin")) == (0, "before\nafter\n", "")
    assert await_event(shared, "command_end", number, "twin")["status"] == 3

    assert listed(shared)[number]["state"] == "running"
    open_gate(shared, "d")
    assert await_event(shared, "command_end", number)["status"] == 3

    number = detach(shared, "echo up; exec sleep 1000", name="twin")
    follower = shared.spawn("logs", "-f", "twin")
    follower.stdout.wait_for("up\n")
    shared("stop", "twin")
    assert (follower.wait(), follower.stderr.text) == (0, "")
    assert await_event(shared, "command_end", number, "twin")["outcome"] == "guest_ended"


@pytest.mark.slow
def test_only_the_commands_that_ended_last_are_kept(thimble):
    thimble.start("g")
    server = detach(thimble, "exec sleep 1000")
    for _ in range(101):
        thimble("wait", "g", detach(thimble, "true"))
    thimble("kill", "g", server)
    assert list(listed(thimble)) == [server, *range(4, 103)]
    assert "keeps only the last 100" in thimble.refusal("logs", "g", 2)


@pytest.mark.slow
@pytest.mark.x86_64
def test_a_kernel_without_cgroups_refuses_limits(thimble, minimal_kernel):
    thimble.start("g", "--kernel", minimal_kernel)
    assert "lacks CONFIG_MEMCG" in thimble.refusal("exec", "--memory", "16M", "g", "true")
    assert "lacks CONFIG_CGROUP_PIDS" in thimble.refusal("exec", "--pids-limit", 9, "g", "true")
    number = detach(thimble, "exec sleep 1000")
    thimble("kill", "g")
    assert thimble.attempt("wait", "g", number).returncode == 137


@pytest.mark.x86_64
def test_a_released_guest_detaches_and_refuses_the_rest(thimble, lab, released_files):
    thimble.start("old", "--from", released_snapshot(lab, released_files))
    for arguments in (["ps"], ["logs"], ["kill"]):
        assert "snapshot of an earlier release" in thimble.refusal(*arguments, "old")
    assert "cannot limit" in thimble.refusal("exec", "-m", "64M", "old", "touch", "/limited")

    result = thimble.attempt("exec", "-d", "old", "touch", "/detached")
    assert (result.returncode, result.stdout) == (0, "")
    assert "has no ID" in result.stderr
    thimble.sh("old", "until test -e /detached; do sleep 0.1; done; test ! -e /limited")


@pytest.mark.native
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ps"], "to list the guests, use `thimble ls`"),
        (["logs", "g", "web"], "not a detached command's ID"),
        (["wait", "g", "0"], "not a detached command's ID"),
        (["logs", "--tail", "5", "g"], "pipe the output into `tail`"),
        (["kill", "--signal", "NOPE", "g"], "not a signal"),
        (["kill", "g"], "no guest is named g"),
        (["exec", "--memory", "4K", "g", "true"], "give at least 1M"),
        (["exec", "--pids-limit", "0", "g", "true"], "pids-limit"),
    ],
)
def test_refusals(thimble, arguments, message):
    assert message in thimble.refusal(*arguments)
