"""The record, with the real keeper and a scripted monitor."""

import json
import os
import signal
import socket
import time

import pytest

from harness.lab import MIB
from harness.process import PATIENCE_S, wait_until

pytestmark = pytest.mark.native


def names(events):
    return [event["event"] for event in events]


def test_the_record_and_the_file_tell_the_same_story_with_no_values(scripted, lab):
    file = lab.path("events")
    scripted("start", "-e", "KEY=s3cret", "--events", file, "g")
    scripted("exec", "-e", "OWN=s3cret", "-w", "/srv", "-u", "7", "g", "count", "two words")
    assert scripted.attempt("exec", "--timeout", "50ms", "g", "hang").returncode == 124
    scripted("stop", "g")

    events = scripted.events("g")
    assert events == [json.loads(line) for line in file.read_text().splitlines()]
    start, command, done, _, late, _, end = events
    assert start["annotation"]["policy"]["env"] == ["KEY"]
    assert (command["arguments"], command["env"]) == (["count", "two words"], ["KEY", "OWN"])
    assert (command["workdir"], command["user"]) == ("/srv", "7")
    assert (done["number"], done["outcome"], done["status"]) == (1, "exited", 0)
    assert (late["number"], late["outcome"], late["status"]) == (2, "timeout", 124)
    assert (end["event"], end["reason"]) == ("end", "stopped")

    records = scripted.state / ".records"
    for path in (records, records / "g", *records.glob("g/*.*")):
        assert path.stat().st_mode & 0o077 == 0
        assert path.is_dir() or "s3cret" not in path.read_text()
    assert "#1 count 'two words'  (workdir=/srv user=7)" in scripted("events", "g")


def test_a_command_has_an_end_whatever_becomes_of_its_caller_or_its_guest(scripted):
    scripted("start", "g")
    follower = scripted.spawn("events", "-f", "g")
    killed = scripted.spawn("exec", "g", "hang")
    follower.stdout.wait_for("#1 hang")
    killed.send_signal(signal.SIGKILL)
    follower.stdout.wait_for("#1 outcome=abandoned")
    scripted.spawn("exec", "g", "hang")
    follower.stdout.wait_for("#2 hang")
    scripted("stop", "g")
    assert follower.wait() == 0
    *_, last_command, end = follower.stdout.text.splitlines()
    assert "#2 outcome=guest_ended" in last_command
    assert "reason=stopped" in end


def test_odd_and_long_arguments_stay_text(scripted):
    scripted("start", "g")
    scripted("exec", "g", "count", "\x1b[2J\nit's", os.fsdecode(b"\xff"), "x" * 20_000)
    command = scripted.events("g")[1]
    assert command["arguments"][:3] == ["count", "\x1b[2J\nit's", "?"]
    assert command["truncated"]
    assert "count '?[2J it'\\''s' '?' xxx" in scripted("events", "g")


def test_forwarded_connections_are_recorded(scripted):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        place = placeholder.getsockname()
    scripted("start", "--forward", f"host:{place[1]}=guest:80", "g")
    with socket.create_connection(place, PATIENCE_S) as connection:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
        peer = f"127.0.0.1:{connection.getsockname()[1]}"
    event = scripted.events("g")[-1]
    assert (event["event"], event["direction"], event["guest"]) == ("connection", "in", "80")
    assert (event["host"], event["peer"]) == (f"127.0.0.1:{place[1]}", peer)


def test_a_new_guest_of_the_same_name_has_its_own_record(scripted):
    scripted("start", "g")
    follower = scripted.spawn("events", "-f", "--json", "g")
    follower.stdout.wait_for("\n")
    follower.send_signal(signal.SIGSTOP)
    scripted("exec", "g", "old")
    assert "already named" in scripted.refusal("start", "g")
    scripted("stop", "g")
    scripted("start", "g")
    follower.send_signal(signal.SIGCONT)
    assert follower.wait() == 0
    followed = map(json.loads, follower.stdout.text.splitlines())
    assert names(followed) == ["start", "command", "command_end", "end"]
    assert names(scripted.events("g")) == ["start"]


def test_a_killed_keeper_leaves_a_record_that_says_so(scripted):
    scripted("start", "g")
    scripted("exec", "g", "count")
    follower = scripted.spawn("events", "-f", "g")
    follower.stdout.wait_for("command_end")
    os.kill(scripted.guests()["g"]["keeper_pid"], signal.SIGKILL)
    assert follower.wait() == 0
    assert "keeper was killed" in follower.stdout.text
    assert names(scripted.events("g")) == ["start", "command", "command_end", "end"]


def test_a_run_is_recorded_only_if_asked(scripted, lab):
    scripted("run", "count")
    scripted("run", "--events", file := lab.path("events"), "count")
    assert not (scripted.state / ".records").exists()
    written = names(map(json.loads, file.read_text().splitlines()))
    assert written == ["start", "command", "command_end", "exit", "end"]
    assert "only with --name" in scripted.refusal("events", "job")

    scripted("run", "--name", "job", "count")
    assert names(scripted.events("job")) == ["start", "command", "command_end", "end"]


def test_old_and_surplus_records_go_but_a_living_guests_stays(scripted):
    records = scripted.state / ".records"

    def records_after(name):
        """The keeper prunes as its last act."""
        (records / ".pruned").unlink(missing_ok=True)
        scripted("start", name)
        keeper = scripted.guests()[name]["keeper_pid"]
        scripted("stop", name)
        wait_until(lambda: keeper not in scripted.processes(), "the keeper to end")
        return {path.name for path in records.iterdir()} - {".pruned"}

    scripted("start", "alive")
    records_after("ancient")
    assert records_after("older") == {"alive", "ancient", "older"}
    for path in (*records.glob("alive/*.*"), *records.glob("ancient/*.*")):
        os.utime(path, (0, 0))
    assert records_after("large") == {"alive", "older", "large"}
    os.truncate(records / "large/life.0", 256 * MIB)
    for name, age_s in (("older", 200), ("large", 100)):
        os.utime(records / name / "life.0", (time.time() - age_s,) * 2)
    assert records_after("last") == {"alive", "last"}


def test_a_later_format_is_refused(scripted):
    scripted("run", "--name", "g", "count")
    (link := scripted.state / ".records/g/format").unlink()
    link.symlink_to("2")
    assert "use a later Thimble" in scripted.refusal("events", "g")
