"""A sleeping guest outlasts its keeper. These tests have scripted monitors."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.migration import scripted_host
from harness.process import wait_until

pytestmark = pytest.mark.native

GUEST = ["--memory", "4M", "--scratch", "8M"]


@pytest.fixture
def host(lab):
    host = scripted_host(lab)
    (host.script / "work").write_text("20")
    return host


def end_keeper(host, number=signal.SIGKILL, name="box"):
    os.kill(host.guests()[name]["keeper_pid"], number)
    wait_until(lambda: not host.processes(), "the keeper and its helpers to end")


def sleep_alone(host, *flags):
    host("start", *GUEST, *flags, "box")
    assert host("exec", "box", "check") == "1"
    host("sleep", "box")
    end_keeper(host)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_is_listed_and_wakes_again_and_again(host, number):
    host("start", *GUEST, "--label", "team=a", "--timeout", "1h", "--env", "KEPT=1", "box")
    before = host.guests()["box"]
    for count in ("1", "2", "3"):
        host("sleep", "box")
        end_keeper(host, number)
        listed = host.guests()["box"]
        assert 0 < listed["time_left_ms"] <= before["time_left_ms"]
        gone = {"state": "asleep", "keeper_pid": None, "monitor_pid": None, "time_left_ms": 0}
        assert listed | {"time_left_ms": 0} == before | gone
        assert host("ls", "-q", "--label", "team=a") == "box" and not host.processes()
        assert "already named box" in host.refusal("start", "box")
        assert host("exec", "box", "check") == count

    details = json.loads(host("inspect", "--json", "box"))[0]
    assert (details["started"], details["commands"]["env"]) == (before["started"], ["KEPT"])
    assert 0 < details["time_left_ms"] < before["time_left_ms"]
    story = [event["event"] for event in host.events("box") if event["event"] != "start"]
    assert story == ["sleep", "wake", "command", "command_end"] * 3
    host("stop", "box")
    assert host.files() == ["script"]


def test_a_guest_that_has_woken_does_not_come_back_from_its_old_sleep(host):
    sleep_alone(host)
    (host.script / "hold-refresh").touch()
    waking = host.spawn("wake", "box")
    wait_until((host.script / "at-refresh").exists, "the guest to run")
    os.kill(host.guests()["box"]["keeper_pid"], signal.SIGKILL)
    (host.script / "hold-refresh").unlink()
    assert waking.wait() == 125
    wait_until(lambda: not host.guests(), "the guest to be swept up")


def test_it_still_sleeps_after_a_monitor_that_did_not_start(host):
    sleep_alone(host)
    (host.script / "fail-start").touch()
    assert "stays asleep" in host.refusal("wake", "box")
    (host.script / "fail-start").unlink()
    end_keeper(host)
    assert host("exec", "box", "check") == "2"


def test_many_commands_at_once_give_it_one_keeper(host):
    sleep_alone(host)
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: int(host("exec", "box", "check")), range(8))
    assert sorted(counts) == list(range(2, 10))


def test_it_wakes_however_soon_after_the_kill(host):
    host("start", *GUEST, "box")
    for count in range(1, 11):
        host("sleep", "box")
        os.kill(host.guests()["box"]["keeper_pid"], signal.SIGKILL)
        assert host("exec", "box", "count") == str(count)


def test_its_secrets_come_from_the_environment_of_wake(host):
    host.env |= {"ONE": "first-value", "TWO": "second-value"}
    sleep_alone(host, "--secret", "ONE@example.org", "--secret", "TWO@example.net")
    stored = b"".join(path.read_bytes() for path in host.state.rglob("*") if path.is_file())
    assert b"TWO@example.net" in stored and b"-value" not in stored

    host("inspect", "box")
    del host.env["TWO"]
    for request in ("wake box", "exec box check", "policy box --allow example.com"):
        assert "set the variable TWO" in host.refusal(*request.split())
    assert host.guests()["box"]["state"] == "asleep"
    host("wake", "box", env=host.env | {"TWO": "renewed-value"})
    host("sleep", "box")
    assert host("exec", "box", "check") == "2"
    with open(f"/proc/{host.guests()['box']['keeper_pid']}/fd/4", "rb") as options:
        assert b"secret=TWO@example.net=renewed-value\0" in options.read()


def test_stop_needs_no_secret_and_writes_the_workspace_out(host, lab):
    workspace = lab.path("workspace")
    host.env["KEY"] = "value"
    sleep_alone(host, "--workspace", workspace, "--secret", "KEY@example.org")
    del host.env["KEY"]
    host("stop", "--all")
    assert (workspace.read_bytes()[0], host.files()) == (1, ["script"])


def test_rules_that_changed_in_its_sleep_stay_changed(host):
    host("start", *GUEST, "--allow", "example.org", "--allow", "example.net", "box")
    host("sleep", "box")
    host("policy", "box", "--allow", "example.net")
    end_keeper(host)
    assert json.loads(host("inspect", "--json", "box"))[0]["options"]["allow"] == ["example.net"]


def test_a_disk_that_was_written_meanwhile_keeps_it_from_waking(host, lab):
    workspace = lab.path("workspace")
    sleep_alone(host, "--workspace", workspace)
    with workspace.open("r+b") as file:
        file.write(b"\x07")
    assert f"disk {workspace} has changed while the guest slept" in host.refusal("wake", "box")
    host("stop", "box")
    assert (workspace.read_bytes()[0], host.files()) == (7, ["script"])


def test_it_wakes_once_what_it_lacked_is_back(host, lab):
    workspace, away, folder = lab.path("workspace"), lab.path("away"), lab.path("folder")
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    sleep_alone(host, "--workspace", workspace, "-v", f"{folder}:/w", "-p", f"{port}:80")
    workspace.rename(away)
    folder.rmdir()
    with socket.create_server(("127.0.0.1", port)):
        assert "put it back" in host.refusal("wake", "box")
        away.rename(workspace)
        assert str(folder) in host.refusal("wake", "box")
        folder.mkdir()
        assert "cannot listen" in host.refusal("wake", "box")
    assert host("exec", "box", "check") == "2"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"echo")
        assert connection.recv(4) == b"echo"


def test_it_outlasts_a_helper_that_ends_first(host, lab):
    host("start", *GUEST, "-v", f"{lab.dir}:/w:ro", "box")
    host("sleep", "box")
    helper = json.loads(host("inspect", "--json", "box"))[0]["processes"][1]
    assert helper["program"] == "thimble-share"
    os.kill(helper["pid"], signal.SIGKILL)
    wait_until(lambda: not host.processes(), "the keeper to end")
    assert host("exec", "box", "check") == "1"


def test_a_fork_outlasts_its_parent_and_its_keeper(host):
    host("start", *GUEST, "parent")
    host("fork", "parent", "box")
    host("stop", "parent")
    host("sleep", "box")
    end_keeper(host)
    assert host("exec", "box", "check") == "1"
    assert host.guests()["box"]["parent"] == "parent"


def test_its_time_runs_out_with_no_keeper_too(host):
    sleep_alone(host, "--timeout", "1h")
    mark = host.state / "box.guest/asleep/sleeper"
    mark.write_bytes(mark.read_bytes().replace(b"ends_ns=1", b"ends_ns=0"))
    assert host.guests() == {}
    assert host.attempt("wait", "box").returncode == 124


def test_one_that_cannot_be_read_is_kept_and_explained(host):
    sleep_alone(host)
    mark = host.state / "box.guest/asleep/sleeper"
    sound = mark.read_bytes()
    mark.write_bytes(sound.replace(b"format=1", b"format=2"))
    assert "a later release" in host.refusal("wake", "box")
    mark.write_bytes(sound[:-5])
    assert f"remove {host.state}/box.guest" in host.refusal("stop", "box")
    mark.write_bytes(sound)
    assert host("exec", "box", "check") == "2"
