"""Events, metrics and the log of a real monitor."""

import fcntl
import json
import os
import socket

import pytest

from harness.api import boot_and_serve, serve
from harness.lab import MIB
from harness.process import Output
from harness.tiny_kernel import HALT, UNDEFINED, tiny_kernel

NAME = "0a.B_c-" * 9
ANNOTATION = {"policy": {"text": 'ü "\n\x1b', "share": 0.25}}


def test_a_run_is_told_from_start_to_exit(lab):
    link, disk, metrics = lab.tap(), lab.disk(), lab.path("metrics")
    flags = ["--disk", f"{disk},id=data", "--net", f"{link.flag},filter", "--id", NAME]
    flags += ["--metrics-path", metrics, "--annotation", json.dumps(ANNOTATION)]
    guest, api = boot_and_serve(lab, *flags)

    start = guest.events()[0]
    assert (start["event"], start["id"], start["annotation"]) == ("start", NAME, ANNOTATION)
    assert start["config"] == api.get("/vm/config")
    assert start["config"]["drives"][0]["path_on_host"] == str(disk)
    assert "landlock" in start["jail"]["in_force"]
    assert list(start["jail"]["missing"]) == ["root"]  # An API with no --allow-dir keeps it.

    guest.run(f"probe send direct:/dev/vda 1 {MIB}")
    guest.run("""echo '{"event":"exit","reason":"forged"}'""")
    guest.attempt(f"{link.guest_setup()} && ping -c 1 -W 2 {link.host}")
    api.patch("/vm", state="Paused")
    api.action("FlushMetrics")
    api.patch("/vm", state="Resumed")
    guest.power_off()

    names = [event["event"] for event in guest.events() if event["event"] != "refusal"]
    assert [name for name in names if name != "phase"] == ["start", "paused", "resumed", "exit"]
    assert {event["id"] for event in guest.events()} == {NAME}
    phases = [event["monotonic_ns"] for event in guest.events("phase")]
    assert len(phases) >= 2 and phases == sorted(phases)
    assert {event["device"] for event in guest.events("refusal")} == {"net0"}

    flushed, last = map(json.loads, metrics.read_text().splitlines())
    devices = {device["id"]: device for device in flushed["devices"]}
    assert devices["data"]["bytes_out"] == MIB and devices["data"]["errors"] == 0
    assert devices["net0"]["dropped"] > 0
    assert last["exits"]["mmio"] >= flushed["exits"]["mmio"] > 0
    assert guest.events("exit")[0]["metrics"]["devices"] == last["devices"]


def test_full_fifos_stall_nothing_and_tear_no_line(lab):
    paths = {name: lab.path(name) for name in ("events", "metrics", "log")}
    readers = {}
    for name, path in paths.items():
        os.mkfifo(path)
        readers[name] = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        lab.defer(os.close, readers[name])
        fcntl.fcntl(readers[name], fcntl.F_SETPIPE_SZ, 4096)
    flags = ["--events", paths["events"], "--metrics-path", paths["metrics"]]
    guest, api = boot_and_serve(lab, *flags, "--log-path", paths["log"], "--level", "debug")

    rounds = 60
    for _ in range(rounds):
        api.patch("/vm", state="Paused")
        api.patch("/vm", state="Resumed")
        api.action("FlushMetrics")
    assert guest.run("echo alive") == "alive"

    texts = {name: os.read(fd, MIB).decode() for name, fd in readers.items()}
    assert all(text.endswith("\n") for text in texts.values())
    events = [json.loads(line)["event"] for line in texts["events"].splitlines()]
    api.action("FlushMetrics")
    lost = json.loads(os.read(readers["metrics"], MIB))["lost_lines"]
    assert lost["metrics"] == rounds - texts["metrics"].count("\n") > 0
    assert lost["events"] == 2 * rounds - events.count("paused") - events.count("resumed") > 0
    assert lost["log"] > 0
    api.patch("/vm", state="Paused")
    assert json.loads(os.read(readers["events"], MIB))["lost_events"] == lost["events"]


def test_a_fifo_may_have_no_reader(lab):
    fifo = lab.path("fifo")
    os.mkfifo(fifo)
    _, api = serve(lab, "--kernel", tiny_kernel(lab, HALT), "--events", fifo)
    assert api.get("/")["state"] == "Running"
    with fifo.open() as late_reader:
        assert json.loads(late_reader.readline())["event"] == "start"
    api.patch("/vm", state="Paused")


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_events_go_to_an_inherited_descriptor(lab, kind):
    ours, theirs = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    flags = ["--kernel", tiny_kernel(lab, UNDEFINED), "--events", f"/dev/fd/{theirs}"]
    monitor = lab.monitor(*flags, pass_fds=[theirs])
    os.close(theirs)
    output = Output(ours)
    output.wait_for_end()
    first, *_, last = map(json.loads, output.text.splitlines())
    assert (first["event"], last["event"], last["reason"]) == ("start", "exit", "crash")
    assert last["exit_code"] == monitor.wait() == 3
    assert last["detail"]
