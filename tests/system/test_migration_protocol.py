"""`thimble migrate` and `thimble receive`, between two state directories with scripted monitors."""

import contextlib
import json
import os
import random
import shutil
import signal
import termios
from collections import Counter
from dataclasses import replace

import pytest

from harness.lab import MIB
from harness.migration import OPENING, Link, jobs_of, migrate, receiver, scripted_host
from harness.paths import BUILD
from harness.process import Output, wait_until

pytestmark = pytest.mark.native

GUEST = ["--memory", "4M", "--scratch", "8M"]


@pytest.fixture
def hosts(lab):
    """Their guests keep writing, and say so if two ever run at once."""
    here, there = scripted_host(lab), scripted_host(lab)
    (here.script / "alone").touch()
    os.link(here.script / "alone", there.script / "alone")
    for host in (here, there):
        (host.script / "work").write_text("20")
    yield here, there
    assert (here.script / "alone").read_text() == ""


def state(host):
    return host.guests().get("box", {}).get("state")


def settled_state(host):
    wait_until(lambda: state(host) != "busy", "the guest to settle")
    return state(host)


def check(host):
    """Checks every byte of memory and disk. Returns how many commands the guest has run."""
    return int(host("exec", "box", "check"))


def moved(source, target, *flags):
    result = migrate(source, target, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) | {"stderr": result.stderr}


def refusal(source, target, *flags):
    result = migrate(source, target, *flags)
    assert (result.returncode, result.stdout) == (125, ""), result.stderr
    assert (state(source), state(target)) == ("running", None)
    return result.stderr.splitlines()[-1]


def data_of(link, target):
    return sum(len(m.payload) for m in link.seen if (m.kind, m.target) == ("DATA", target))


def test_a_guest_moves_back_and_forth_with_no_wrong_byte(hosts):
    here, there = hosts
    here.start("box", *GUEST, "--env", "KEPT=1", "--timeout", "1h")
    for move in range(1, 21):
        figures = moved(here, there)
        assert figures["rounds"] >= 3 and figures["sent_bytes"] > 0 and figures["pause_ns"] > 0
        assert "Migrating box: round 1" in figures["stderr"]
        assert (state(here), check(there)) == (None, move)
        here, there = there, here

    details = json.loads(here("inspect", "--json", "box"))[0]
    assert (details["origin"], details["commands"]["env"]) == ("migration", ["KEPT"])
    assert 0 < details["time_left_ms"] < 3600_000
    assert [event["event"] for event in here.events("box")].count("start") == 1
    assert there.events("box")[-1]["message"] == "the guest has moved to another host"
    there("wait", "box")
    here("stop", "box")
    for host in hosts:
        shutil.move(host.script, host.state / ".swept")
        host.wait_until_clean()
        shutil.move(host.state / ".swept", host.script)


def test_a_guest_that_writes_faster_than_it_is_copied_is_slowed(hosts):
    here, there = hosts
    (here.script / "work").write_text("3000")
    here.start("box", "--memory", "64M")
    assert moved(here, there)["slow_percent"] >= 50
    assert check(there) == 1


def test_a_sleeping_guest_wakes_and_moves_and_can_sleep_there(hosts):
    here, there = hosts
    here.start("box", *GUEST)
    here("sleep", "box")
    assert "Moved box: " in here("migrate", "box", "--", *receiver(there))
    there("sleep", "box")
    os.kill(there.guests()["box"]["keeper_pid"], signal.SIGKILL)
    wait_until(lambda: not there.processes(), "the keeper to end")
    assert check(there) == 1


def test_zeros_and_images_that_the_receiver_has_are_not_sent(hosts, lab):
    here, there = hosts
    root = lab.path("root.img")
    root.write_bytes((BUILD / "share/thimble/busybox.img").read_bytes() + bytes(4096))

    def root_bytes_sent(*flags):
        here.start("box", "--memory", "1G", "--scratch", "1G", *flags)
        link = Link(here, there)
        assert link.finish() == 0, link.sender.stderr.text
        assert data_of(link, 0) < 8 * MIB and data_of(link, 2) < 8 * MIB
        there("stop", "box")
        return data_of(link, 1)

    assert root_bytes_sent() == 0
    assert root_bytes_sent("--rootfs", root) > MIB // 2
    assert root_bytes_sent("--rootfs", root) == 0
    there("image", "prune")
    assert root_bytes_sent("--rootfs", root) > MIB // 2


def test_disks_go_to_the_files_that_the_receiver_names(hosts, lab):
    here, there = hosts
    data, old, new, copy = (lab.path(name) for name in ("data", "old", "new", "copy"))
    data.write_bytes(b"read only" * 512)
    here.start("box", *GUEST, "--disk", f"{data},ro", "--workspace", old)

    assert "a migration replaces no file" in refusal(here, there, "--workspace", old)
    assert "exists with other content" in refusal(here, there, "--disk", f"{old},ro")
    assert "add ,ro" in refusal(here, there, "--disk", copy)
    assert "cannot gain one" in refusal(here, there, *["--disk", f"{copy},ro"] * 2)
    assert "local directory" in refusal(here, there, "--workspace", lab.path("none") / "new")
    link = Link(here, there, "--workspace", new)
    link.carry_until(lambda message: message.kind == "READY")
    assert link.cut() == 125 and not new.exists()

    assert "warning" not in moved(here, there, "--disk", f"{copy},ro", "--workspace", new)["stderr"]
    assert copy.read_bytes() == data.read_bytes()
    assert "now ends with the guest" in moved(there, here, "--disk", f"{data},ro")["stderr"]
    new.unlink()
    moved(here, there, "--workspace", new)
    assert check(there) == 1
    there("stop", "box")
    assert new.read_bytes()[0] == 1


def test_a_file_that_appears_meanwhile_is_kept_and_the_guest_stays(hosts, lab):
    here, there = hosts
    data, copy, workspace = (lab.path(name) for name in ("data", "copy", "workspace"))
    data.write_bytes(b"read only" * 512)
    here.start("box", *GUEST, "--disk", f"{data},ro")
    link = Link(here, there, "--disk", f"{copy},ro", "--workspace", workspace)
    message, end = link.carry_until(lambda message: message.kind == "GO")
    workspace.write_text("the user's")
    link.write(end, message.pack())
    assert link.finish() == 125 and "name a new file" in link.sender.stderr.text
    assert (copy.exists(), workspace.read_text()) == (False, "the user's")
    assert (check(here), settled_state(there)) == (1, None)


def test_a_received_workspace_stays_the_guests_through_a_restart(hosts, lab):
    here, there = hosts
    workspace = lab.path("workspace")
    here.start("box", *GUEST)
    moved(here, there, "--workspace", workspace)
    there("sleep", "box")
    os.kill(there.guests()["box"]["keeper_pid"], signal.SIGKILL)
    wait_until(lambda: not there.processes(), "the keeper to end")
    assert check(there) == 1
    there("stop", "box")
    assert workspace.read_bytes()[0] == 1


def test_the_receiver_grants_only_its_own_options_and_hears_no_secret(hosts, lab):
    here, there = hosts
    here.env["KEY"] = "the-secret-value"
    grants = ["--allow", "example.org", "--secret", "KEY@example.org", "-v", f"{lab.dir}:/w:ro"]
    here("start", *GUEST, *grants, "box")
    link = Link(here, there, "--allow", "example.net")
    assert link.finish() == 0, link.sender.stderr.text
    stream = b"".join(message.payload for message in link.seen)
    assert b"the-secret-value" not in stream and bytes(lab.dir) not in stream
    assert "the guest had --volume, --secret on its old host" in link.complaints
    options = json.loads(there("inspect", "--json", "box"))[0]["options"]
    assert options == {"name": "box", "allow": ["example.net"]}


def changed(old, new):
    return lambda message: replace(message, payload=message.payload.replace(old, new))


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [
        ("OFFER", changed(b"release=0", b"release=9"), "upgrade it there"),
        ("OFFER", changed(b"used=", b"used=9999999999"), "MiB are free"),
        ("MANIFEST", changed(b'"none"', b'"tap"'), "its link is a tap"),
        ("STATE", lambda message: replace(message, payload=b"?"), "the state is damaged"),
    ],
)
def test_what_cannot_run_there_is_refused_before_the_first_page(hosts, kind, change, reason):
    here, there = hosts
    here.start("box", *GUEST)
    monitor = here.guests()["box"]["monitor_pid"]
    link = Link(here, there)
    if "free" in reason:
        message, end = link.carry_until(lambda message: message.kind == "OFFER")
        link.write(end, change(message).pack())
        kind, change = "MANIFEST", changed(str(8 * MIB).encode(), str(8 * MIB * MIB).encode())
    message, end = link.carry_until(lambda message: message.kind == kind)
    link.write(end, change(message).pack())
    assert link.finish() == 125
    assert reason in link.sender.stderr.text and reason in link.complaints
    assert "DATA" not in {message.kind for message in link.seen}
    assert here.guests()["box"]["monitor_pid"] == monitor
    assert (check(here), state(there)) == (1, None)


@pytest.mark.parametrize(
    "change", [{"offset": 4 * MIB - 1}, {"offset": 2**64 - 1}, {"target": 1}, {"target": 3}]
)
def test_the_receiver_writes_nothing_outside_the_guest(hosts, change):
    here, there = hosts
    here.start("box", *GUEST)
    link = Link(here, there)
    message, end = link.carry_until(lambda message: (message.kind, message.target) == ("DATA", 0))
    link.write(end, replace(message, **change).pack())
    assert link.finish() == 125
    assert "outside the guest's memory and disks" in link.complaints
    assert (check(here), state(there)) == (1, None)


def test_mistakes_are_named_and_leave_the_guest_running(hosts):
    here, there = hosts
    here.start("box", "--memory", "4M")
    assert "it needs --memory 4M" in refusal(here, there, "--memory", "2M")
    assert "cannot gain a workspace" in refusal(here, there, "--workspace", "new")
    assert "takes no --kernel" in migrate(here, there, "--kernel", "vmlinux").stderr
    assert "already named box" in here.refusal("migrate", "box", "--", *receiver(here))
    assert "there is no command" in here.refusal("migrate", "box")
    assert "cannot run no-such" in here.refusal("migrate", "box", "--", "no-such")
    assert "ended early" in here.refusal("migrate", "box", "--", "false")
    assert '"Welcome!"' in here.refusal("migrate", "box", "--", "echo", "Welcome!")
    later = OPENING[:8].decode() + r"\2\0\0\0"
    assert "same release" in here.refusal("migrate", "box", "--", "printf", later)
    result = there.attempt("receive", "box", input="hello\n", errors="replace")
    assert result.returncode == 125 and 'begins with "hello"' in result.stderr

    attached = here.spawn("exec", "box", "hang")
    wait_until(lambda: "command" in {event["event"] for event in here.events("box")}, "the exec")
    assert "exec -d" in refusal(here, there)
    attached.send_signal(signal.SIGKILL)
    attached.wait()
    here("pause", "box")
    assert "resume it first" in migrate(here, there).stderr
    here("resume", "box")
    assert (check(here), state(there)) == (1, None)


def test_commands_run_during_the_rounds_and_an_interrupt_ends_them(hosts):
    here, there = hosts
    here.start("box", *GUEST)
    link = Link(here, there)
    link.carry_until(lambda message: message.kind == "MARK")
    assert (state(here), state(there), check(here)) == ("busy", "busy", 1)
    link.sender.send_signal(signal.SIGINT)
    link.sender.stderr.wait_for("guest box stays here: it was cancelled")
    assert link.cut() == 125
    assert (check(here), settled_state(there)) == (2, None)
    assert "migration_failed" in {event["event"] for event in here.events("box")}


def test_a_migration_that_is_given_up_early_leaves_the_guest_its_monitor(hosts):
    here, there = hosts
    here.start("box", *GUEST)
    monitor = here.guests()["box"]["monitor_pid"]
    (here.script / "hold-mirror").touch()
    link = Link(here, there)
    message, end = link.carry_until(lambda message: message.kind == "ACCEPT")
    link.write(end, message.pack())
    wait_until((here.script / "at-mirror").exists, "the memory to be copied")
    link.sender.kill()
    (here.script / "hold-mirror").unlink()
    link.cut()
    assert (settled_state(here), here.guests()["box"]["monitor_pid"]) == ("running", monitor)


def test_an_idle_guest_waits_only_30_s_for_a_silent_receiver(hosts):
    here, there = hosts
    (here.script / "work").unlink()
    here.start("box", *GUEST)
    link = Link(here, there)
    link.carry_until(lambda message: message.kind == "READY")
    link.sender.stderr.wait_for("guest box stays here: the receiver did nothing for 30 s")
    assert link.cut() == 125
    assert (check(here), settled_state(there)) == (1, None)


def test_a_stopped_terminal_does_not_keep_the_guest_paused(hosts):
    here, there = hosts
    here.start("box", *GUEST)
    screen, terminal = os.openpty()
    link = Link(here, there, stderr=terminal)
    link.carry_until(lambda message: message.kind == "READY")
    Output(screen).wait_for("Migrating box")
    termios.tcflow(terminal, termios.TCOOFF)
    for end in link.other_end:
        end.close()
    assert settled_state(here) == "running"
    termios.tcflow(terminal, termios.TCOON)
    os.close(terminal)
    assert (link.cut(), check(here)) == (125, 1)


def test_a_guest_whose_new_monitor_does_not_start_sleeps(hosts):
    here, there = hosts
    here.start("box", *GUEST)
    (here.script / "fail-start").touch()
    assert "guest box stays asleep" in migrate(here, there).stderr
    (here.script / "fail-start").unlink()
    assert (state(here), check(here), settled_state(there)) == ("asleep", 1, None)


def test_a_stop_during_the_rounds_writes_the_disks_out(hosts, lab):
    here, there = hosts
    workspace = lab.path("workspace")
    here.start("box", *GUEST, "--workspace", workspace)
    check(here)
    link = Link(here, there)
    link.carry_until(lambda message: message.kind == "READY")
    here("stop", "box")
    assert link.cut() == 125
    assert (workspace.read_bytes()[0], settled_state(there)) == (1, None)


def test_a_sender_that_cannot_know_stays_paused_whatever_is_asked(hosts, lab):
    here, there = hosts
    here.start("box", *GUEST, "--workspace", lab.path("workspace"))
    link = Link(here, there)
    link.carry_until(lambda message: message.kind == "RUNNING")
    assert link.cut() == 125
    assert (state(here), state(there)) == ("paused", "running")
    advice = "`thimble stop box` here if it is running there, or `thimble resume box`"
    assert advice in link.sender.stderr.text
    requests = ["exec box check", "sleep box", "wake box", "snapshot box s", "fork box b"]
    for request in [*requests, "trim box", "policy box --allow example.org"]:
        assert advice in here.refusal(*request.split())
    here("stop", "box")
    assert check(there) == 1


MISHAPS = ["cut", "damage", "migrate", "receive", "sender's job", "receiver's job"]
MISHAPS += ["receiver's keeper", "receiver's monitor"]
# Most bytes are pages, but most can go wrong in the last few.
PLACES = ["OPENING", "OFFER", "STATE", "ACCEPT", "DATA", "DATA", "DATA", "MARK", "LAST STATE"]
PLACES += ["READY", "READY", "GO", "GO", "GO", "RUNNING", "RUNNING"]


def victims(dice, mishap, link, here, there):
    if mishap in ("migrate", "receive"):
        return [(link.sender if mishap == "migrate" else link.receiver).pid]
    guest = (here if mishap == "sender's job" else there).guests().get("box", {})
    if mishap.endswith("job"):
        return jobs_of(guest.get("keeper_pid"))[-dice.randint(1, 2) :][:1]
    return [pid for pid in [guest.get(mishap.split()[1] + "_pid")] if pid]


def break_migration(dice, here, there):
    place, mishap = dice.choice(PLACES), dice.choice(MISHAPS)
    number = {"DATA": dice.randint(1, 60), "MARK": dice.randint(1, 4), "LAST STATE": 2}.get(
        place, 1
    )
    kind, link = place.split()[-1], Link(here, there)
    message, end = link.carry_until(
        lambda message: message.kind == kind and [m.kind for m in link.seen].count(kind) == number
    )
    assert message, f"there was no {place} {number}"
    data = bytearray(message.pack())
    point = dice.choice([0, dice.randrange(len(data)), len(data)])
    if mishap == "damage":
        data[point % len(data)] ^= 1 << dice.randrange(8)
    link.write(end, data[:point])
    if mishap == "cut":
        return f"{mishap} at {place}", link.cut(), link

    # Once the guest runs there, to kill its keeper or monitor is to kill the guest.
    is_too_late = place == "RUNNING" or (place == "GO" and point == len(data))
    if mishap != "damage" and not (is_too_late and mishap.endswith(("keeper", "monitor"))):
        for pid in victims(dice, mishap, link, here, there):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    link.write(end, data[point:])
    return f"{mishap} at {place}", link.finish(), link


@pytest.mark.parametrize("first_seed", range(0, 100, 50))
def test_no_cut_or_kill_leaves_two_guests_or_none(hosts, first_seed):
    here, there = hosts
    here.start("box", *GUEST)
    outcomes = Counter()
    for count, seed in enumerate(range(first_seed, first_seed + 50), 1):
        what, status, link = break_migration(random.Random(seed), here, there)
        states = settled_state(here), settled_state(there)
        outcomes[states] += 1
        story = f"seed {seed}, {what}: {status}, {states}: {link.sender.stderr.text}"
        assert states in [("running", None), (None, "running")] or states[0] == "paused", story
        if status != -signal.SIGKILL:
            assert status == (0 if states[0] is None else 125), story
            assert ("is paused here" in link.sender.stderr.text) == (states[0] == "paused"), story
        if states[0] == "paused":
            here("stop" if states[1] else "resume", "box")
        if states[1]:
            here, there = there, here
        assert (check(here), state(there)) == (count, None), story
        wait_until(lambda gone=there: not gone.processes(), story)
    print(outcomes)
    assert len(outcomes) == 4, "the seeds no longer reach every outcome"
