"""Published ports, labels, files of variables, and what is told of a guest from outside it."""

import json
import os
import re
import socket
import subprocess
import urllib.request

import pytest

from harness.lab import MIB
from harness.process import AS_TESTER, PATIENCE_S, wait_until
from harness.sandbox import Sandbox
from harness.trace import replay

COUNTERS = [
    "cpu_time_ms",
    "disk_read_bytes",
    "disk_written_bytes",
    "net_received_bytes",
    "net_sent_bytes",
    "vsock_received_bytes",
    "vsock_sent_bytes",
]


def inspect(thimble, name):
    return json.loads(thimble("inspect", name))[0]


def stats(thimble, name):
    return json.loads(thimble("stats", "--json", name))[0]


def mib_between(before, after):
    return {key: round((after[key] - before[key]) / MIB) for key in COUNTERS[1:]}


def announced(stderr):
    """The host's ports, by the guest's name and port."""
    lines = re.findall(r"thimble: port (\d+) of (\S+) is published at 127.0.0.1:(\d+)\n", stderr)
    return {(name, int(guest)): int(host) for guest, name, host in lines}


def echoes(port, address="127.0.0.1"):
    with socket.create_connection((address, port), PATIENCE_S) as connection:
        connection.sendall(b"x")
        return connection.recv(1) == b"x"


@pytest.mark.native
def test_a_picked_port_is_told_and_outlasts_sleep_but_not_a_fork(scripted):
    thimble = scripted
    started = thimble.attempt("start", "-p", 7, "--publish", "0:8", "-p", "localhost::9/tcp", "g")
    ports = announced(started.stderr)
    assert (started.returncode, started.stdout) == (0, "")
    assert list(ports) == [("g", 7), ("g", 8), ("g", 9)]
    listed = [
        {"host_address": "127.0.0.1", "host_port": host, "guest_port": guest, "picked": True}
        for (_, guest), host in ports.items()
    ]
    assert thimble.guests()["g"]["ports"] == inspect(thimble, "g")["ports"] == listed
    assert f"127.0.0.1:{ports['g', 7]}->7, 127.0.0.1:{ports['g', 8]}->8" in thimble("ls")

    thimble("sleep", "g")
    assert thimble.guests()["g"]["ports"] == listed
    assert echoes(ports["g", 7])

    thimble("fork", "g", "plain")
    assert thimble.guests()["plain"]["ports"] == []
    forks = announced(thimble.attempt("fork", "-p", 7, "g", "a", "b").stderr)
    assert list(forks) == [("a", 7), ("b", 7)]
    assert all(map(echoes, forks.values()))

    run = thimble.spawn("run", "--name", "once", "-p", 7, "hang")
    run.stderr.wait_for("published at .*\n")
    assert echoes(announced(run.stderr.text)["once", 7])


@pytest.mark.native
def test_a_given_port_is_used_in_silence_or_refused_if_taken(scripted):
    """A socket that is bound but does not listen keeps other programs from picking its port."""
    thimble = scripted
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        started = thimble.attempt("start", "-p", f"{port}:7", "-p", f"127.0.0.2:{port}:8", "g")
    assert (started.returncode, started.stderr) == (0, "")
    assert echoes(port) and echoes(port, "127.0.0.2")
    assert [p["host_address"] for p in thimble.guests()["g"]["ports"]] == ["127.0.0.1", "127.0.0.2"]
    message = thimble.refusal("start", "-p", f"{port}:7", "other")
    assert f"127.0.0.1:{port}: Address already in use; choose another port" in message
    assert list(thimble.guests()) == ["g"]


@pytest.mark.native
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["start", "-p", "53:53/udp", "g"], "only TCP ports can be published"),
        (["start", "-p", "8000-8010:8000-8010", "g"], "give a -p for each port"),
        (["start", "-p", "0", "g"], '"0" is not a port from 1 to 65535'),
        (["start", "-p", "80:", "g"], '"" is not a port'),
        (["start", "-p", "65536:80", "g"], '"65536" is not a port'),
        (["start", "-p", "127.0.0.1:80", "g"], "write [[ADDRESS:]HOST_PORT:]GUEST_PORT"),
        (["start", "-p", "::1:80:80", "g"], "in brackets for IPv6"),
        (["start", "-p", "8" * 101, "g"], "limit of 100 bytes"),
        (["start", *["-p80"] * 65, "g"], "publish: there are more entries than the limit of 64"),
        (["start", "--label", "=x", "g"], "write KEY=VALUE"),
        (["start", "--label", "a=\033[2J", "g"], "has a control character"),
        (["start", "--label", "a=" + "x" * 1023, "g"], "limit of 1024 bytes"),
        (["start", *["-la=b"] * 65, "g"], "label: there are more entries than the limit of 64"),
        (["start", "--trace", "t", "--idle-sleep", "1m", "g"], "a traced guest cannot sleep"),
        (["start", "--trace-limit", "1G", "g"], "add --trace FILE"),
        (["run", "--trace", "/etc", "true"], "cannot write the trace to /etc"),
        (["exec", "--env-file", "missing", "g", "true"], "env-file: missing: cannot read it"),
        (["stop"], "name the guests, or give --all or --label"),
        (["stop", "--all", "g"], "but not both"),
        (["stop", "--label", ""], "does not start with a key"),
        (["ls", "--filter", "label=a"], "use --label"),
        (["surface", "g"], "no guest is named g"),
    ],
)
def test_a_mistake_is_explained(thimble, arguments, message):
    assert message in thimble.refusal(*arguments)
    assert thimble.files() == []


@pytest.mark.native
def test_labels_select_guests_and_pass_to_forks(scripted, lab):
    thimble, policy = scripted, lab.path("policy")

    def having(*labels):
        return thimble("ls", "-q", *(f"--label={label}" for label in labels)).split()

    assert thimble("stop", "--all") == ""
    policy.write_text(json.dumps({"label": {"job": 1, "team": "x"}}))
    thimble("start", "--policy", policy, "--label", "team=a=é", "one")
    thimble("start", "-l", "job=12", "-l", "spare", "two")
    thimble("start", "plain")
    thimble("fork", "--label", "team=b", "--label", "j=", "one", "fork")
    thimble("sleep", "two")
    assert {name: guest["labels"] for name, guest in thimble.guests().items()} == {
        "fork": {"job": "1", "team": "b", "j": ""},
        "one": {"job": "1", "team": "a=é"},
        "plain": {},
        "two": {"job": "12", "spare": ""},
    }
    assert having("job") == ["fork", "one", "two"]
    assert having("job=1") == ["fork", "one"]
    assert having("job=1", "team=a=é") == ["one"]
    assert (having("spare="), having("job="), having("jo")) == (["two"], [], [])
    assert [one["name"] for one in json.loads(thimble("stats", "--json", "-l", "spare"))] == ["two"]

    thimble("stop", "--label", "job=2")
    thimble("stop", "--label", "job=1")
    assert having() == ["plain", "two"]
    thimble("stop", "--all")
    thimble.wait_until_clean()


@pytest.mark.native
def test_a_guest_with_the_most_labels_and_ports_is_listed(scripted):
    labels = {f"{number:02}": "é" * 510 for number in range(64)}
    flags = [f"--label={key}={value}" for key, value in labels.items()]
    scripted("start", *flags, *(f"-p{port}" for port in range(1, 65)), "g")
    guest = scripted.guests()["g"]
    assert (guest["state"], guest["labels"], len(guest["ports"])) == ("running", labels, 64)


@pytest.mark.native
def test_guests_stop_side_by_side_and_each_failure_is_told(scripted, lab):
    thimble, names = scripted, ["a", "b", "c"]
    for name in names:
        thimble("start", "--disk", lab.disk(4096), name)
    script = thimble.state / "script"
    script.mkdir()
    (script / "hold-shutdown").touch()
    (script / "fail-shutdown").touch()
    stop = thimble.spawn("stop", "--all")
    wait_until(
        lambda: [guest["state"] for guest in thimble.guests().values()] == ["busy"] * len(names),
        "all to be stopping while none has ended",
    )
    (script / "hold-shutdown").unlink()
    assert (stop.wait(), thimble.guests()) == (125, {})
    stop.stderr.wait_for_end()
    assert stop.stderr.text.count("were lost") == len(names)

    thimble("start", "d")
    assert "no guest is named missing" in thimble.refusal("stop", "missing", "d")
    assert thimble.guests() == {}


@pytest.mark.native
def test_inspect_shows_every_option_but_no_variables_value(scripted, lab):
    thimble, disk, policy = scripted, lab.disk(MIB), lab.dir / "project/policy"
    policy.parent.mkdir()
    (policy.parent / ".env").write_text("A=s3cret\nB=s3cret\n")
    policy.write_text(json.dumps({"env-file": ".env", "publish": [7], "memory": "32M"}))
    flags = ["-m", "64M", "-e", "A=s3cret", "--cold", "-w", "/src", "--disk", f"{disk},ro"]
    thimble("start", "--policy", policy, *flags, "g")
    assert "s3cret" not in thimble("inspect", "g")

    guest = inspect(thimble, "g")
    assert guest | thimble.guests()["g"] == guest
    assert guest["options"] == {
        "name": "g",
        "cold": True,
        "memory": "64M",
        "disk": [f"{disk},ro"],
        "env": ["A"],
        "env-file": [str(policy.parent / ".env")],
        "workdir": "/src",
        "publish": ["7"],
    }
    assert (guest["commands"]["env"], guest["commands"]["workdir"]) == (["A", "B"], "/src")
    assert [(d["device"], d["role"]) for d in guest["disks"]] == [
        ("/dev/vda", "root"),
        ("/dev/vdb", "data"),
    ]
    assert (guest["disks"][1]["path"], guest["disks"][1]["size_bytes"]) == (str(disk), MIB)
    assert guest["processes"] == [
        {"pid": guest["keeper_pid"], "program": "thimble-keeper"},
        {"pid": guest["monitor_pid"], "program": "thimble-vmm"},
    ]

    thimble("fork", "g", "fork")
    thimble("sleep", "g")
    result = thimble.attempt("inspect", "g", "missing", "fork")
    asleep, fork = json.loads(result.stdout)
    assert (result.returncode, "no guest is named missing" in result.stderr) == (125, True)
    assert (asleep["state"], len(asleep["processes"])) == ("asleep", 1)
    assert (fork["origin"], fork["parent"], fork["options"]) == ("fork", "g", {"name": "fork"})
    assert thimble("stats").splitlines()[2].split()[:2] == ["g", "asleep"]
    assert thimble.guests()["g"]["state"] == "asleep"


def test_an_ordinary_user_serves_measures_and_checks_a_guest(lab):
    thimble, tap = Sandbox(lab, **AS_TESTER), lab.tap(owner="tester")
    variables, disk = lab.path("variables"), lab.disk(16 * MIB)
    variables.write_bytes(b'\xef\xbb\xbfA=file\r\nexport B="from a file"\r\nC=file')
    disk.write_bytes(os.urandom(16 * MIB))
    disk.chmod(0o666)
    link = ["--net", tap.flag, "--address", f"{tap.guest}/24", "--allow", tap.host]
    flags = ["-e", "A=flag", "--env-file", variables, "-p", 80, "--disk", f"{disk},direct", *link]
    thimble.start("g", "--memory", "64M", *flags)
    port = thimble.guests()["g"]["ports"][0]["host_port"]

    piped = ["exec", "-e", "D=flag", "--env-file", "/dev/stdin", "g", "sh", "-c"]
    with subprocess.Popen(["printf", r"C=pipe\nD=pipe\n"], stdout=subprocess.PIPE) as pipe:
        os.fchmod(pipe.stdout.fileno(), 0o644)
        said = thimble(*piped, "echo $A/$B/$C/$D", stdin=pipe.stdout)
    assert said == "flag/from a file/pipe/flag"

    def fetch(place):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{place}/file", timeout=PATIENCE_S) as answer:
            return answer.read()

    before = stats(thimble, "g")
    thimble.sh(
        "g",
        """mkdir /www; dd if=/dev/vdb of=/www/file bs=1M count=1; httpd -h /www
        dd if=/dev/zero of=/dev/vdb bs=1M count=3 seek=8 conv=fsync""",
    )
    assert fetch(f"127.0.0.1:{port}") == fetch(tap.guest) == disk.read_bytes()[:MIB]
    after = stats(thimble, "g")
    grown = mib_between(before, after)
    assert grown.pop("disk_read_bytes") >= 1  # With what the guest reads ahead.
    assert grown == {
        "disk_written_bytes": 3,
        "net_received_bytes": 0,
        "net_sent_bytes": 1,
        "vsock_received_bytes": 0,
        "vsock_sent_bytes": 1,
    }
    assert after["cpu_time_ms"] > before["cpu_time_ms"] > 0

    surface = lab.path("surface")
    surface.write_text(thimble("surface", "--json", "g"))
    report = json.loads(surface.read_text())
    assert list(report["devices"]) == ["block0", "block1", "net0", "vsock", "console"]
    assert report["check"]["pid"] == thimble.guests()["g"]["monitor_pid"]
    assert report["check"]["agrees"]
    held_against_less = thimble.attempt("surface", "g", "--vsock", "v")
    assert held_against_less.returncode == 1
    assert re.search(r"(?s)Device vsock.*\nnet0 +thread +differs", held_against_less.stdout)
    bare = lab.path("bare")
    bare.write_text(json.dumps({key: report[key] for key in report.keys() - {"check"}}))
    assert thimble("surface", "--diff", surface, bare) == ""

    thimble("sleep", "g")
    assert "wake it first" in thimble.refusal("surface", "g")
    asleep = stats(thimble, "g")
    assert asleep["state"] == "asleep"
    assert asleep["host_memory_bytes"] < 8 * MIB < after["host_memory_bytes"]
    assert len(fetch(f"127.0.0.1:{port}")) == MIB
    woken = stats(thimble, "g")
    assert all(after[key] <= asleep[key] <= woken[key] for key in COUNTERS)
    grown = mib_between(after, woken)
    assert (grown["vsock_sent_bytes"], grown["disk_written_bytes"]) == (1, 0)


def test_run_records_a_trace_that_replays(thimble, lab):
    assert thimble("run", "--trace", "trace", "echo", "recorded") == "recorded"
    report = replay(lab.dir / "trace")
    assert (report["divergence"], report["ending"], report["exit_status"]) == (None, "exit", 0)
    assert list(report["devices"]) == ["block0", "vsock", "console"]
    assert b"recorded\n" in (lab.dir / "trace").read_bytes()


def test_a_trace_that_cannot_be_written_fails_the_stop(thimble, lab):
    trace = lab.mount("-t", "tmpfs", "-o", "size=16k", "none") / "trace"
    thimble.start("g", "--trace", trace)
    assert "a traced guest cannot sleep" in thimble.refusal("sleep", "g")
    assert "start it without --trace" in thimble.refusal("surface", "g")
    assert f"{trace}: cannot write the trace: No space left" in thimble.refusal("stop", "g")
    thimble.wait_until_clean()


@pytest.mark.slow
def test_a_trace_ends_at_its_limit_or_with_a_guest_that_powers_off(thimble, lab):
    trace = lab.path("trace")
    thimble("run", "--trace", trace, "--trace-limit", "256K", "sh", "-c", "yes | head -c 500000")
    assert (replay(trace)["ending"], trace.stat().st_size <= 256 << 10) == ("limit", True)
    assert "powered off" in thimble.refusal("run", "--trace", trace, "--", "poweroff", "-f")
    assert replay(trace)["ending"] == "exit"
