"""Links and forwards of the `thimble` command, between two network namespaces of the rig's."""

import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

from harness.lab import is_listening
from harness.migration import migrate
from harness.monitor import threads_of
from harness.paths import PROBE
from harness.process import AS_TESTER, run, wait_until
from harness.sandbox import Sandbox, environment_of

HOST, PUBLIC, PRIVATE, TAP_HOST = "198.51.100.2", "198.51.100.1", "10.9.0.1", "10.8.0.1"
PUBLIC_V6 = "2001:db8::1"

# Answers every A query with PUBLIC, and any other with no record.
RESOLVER = f"""
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.53", 53))
print("listening", flush=True)
while True:
    query, peer = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    found = question[-3] == 1
    record = bytes.fromhex("c00c 0001 0001 00000001 0004") + socket.inet_aton("{PUBLIC}")
    header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, found, 0, 0, 0, 0])
    server.sendto(header + question + record * found, peer)
"""


def inside(namespace):
    return ["ip", "netns", "exec", namespace]


def wait_for_port(namespace, port):
    wait_until(lambda: run("ss", "-N", namespace, "-Hltn", f"sport = :{port}"), f"port {port}")


def serve_name(lab, namespace, port):
    """A web server whose page is the namespace's name."""
    pages = lab.path("pages")
    pages.mkdir()
    (pages / "index.html").write_text(namespace)
    lab.spawn(*inside(namespace), "busybox", "httpd", "-f", "-p", port, "-h", pages)
    wait_for_port(namespace, port)


@pytest.fixture(scope="module", autouse=True)
def network(module_lab):
    """Thimble runs in "host", whose only link leads to "world"."""
    for name in ("host", "world"):
        run("ip", "netns", "add", name)
        module_lab.defer(run, "ip", "netns", "delete", name)
    host = f"""link add out type veth peer name in netns world
        link set lo up
        link set out up
        addr add {HOST}/24 dev out
        addr add 2001:db8::2/64 dev out nodad
        route add default via {PUBLIC}
        route add default via {PUBLIC_V6}
        tuntap add tap0 mode tap
        addr add {TAP_HOST}/24 dev tap0
        link set tap0 up\n"""
    world = f"""link set in up
        link set lo up
        addr add {PUBLIC}/24 dev in
        addr add {PRIVATE}/32 dev in
        addr add {PUBLIC_V6}/64 dev in nodad\n"""
    run("ip", "-n", "host", "-batch", "-", input=host)
    run("ip", "-n", "world", "-batch", "-", input=world)

    settings = Path("/etc/netns/host")
    settings.mkdir(parents=True)
    module_lab.defer(shutil.rmtree, settings)
    (settings / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    (settings / "hosts").write_text(f"{PUBLIC} allowed.test other.test\n")
    module_lab.spawn(*inside("host"), sys.executable, "-c", RESOLVER).stdout.wait_for("listening")
    for namespace, port in [("host", 80), ("host", 81), ("world", 80), ("world", 81)]:
        serve_name(module_lab, namespace, port)


def as_tester(lab):
    user = ["setpriv", "--reuid=tester", "--regid=tester", "--groups=kvm"]
    return Sandbox(lab, wrapper=[*inside("host"), *user])


def fetch(thimble, place, name="g"):
    return thimble("exec", name, "wget", "-qO-", f"http://{place}/")


def assert_refused(thimble, events, address, port):
    """The filter drops in silence, so the proof is its event and a fetch that is still waiting."""
    attempt = thimble.spawn("exec", "g", "wget", "-qO-", f"http://{address}:{port}/")

    def refusals():
        lines = map(json.loads, events.read_text().splitlines())
        return [(event.get("destination"), event.get("port")) for event in lines]

    wait_until(lambda: (address, port) in refusals(), f"the refusal of {address}:{port}")
    assert attempt.running
    attempt.kill()
    attempt.stdout.wait_for_end()
    assert attempt.stdout.text == ""


def test_public_is_the_world_but_not_the_host(lab):
    thimble, events = as_tester(lab), lab.path("events")
    thimble.start("g", "--net", "user", "--allow", "public", "--events", events)
    assert fetch(thimble, PUBLIC) == "world"
    assert fetch(thimble, f"[{PUBLIC_V6}]") == "world"
    assert fetch(thimble, "somewhere.test") == "world"
    for address in (HOST, PRIVATE, "100.64.0.1"):
        assert_refused(thimble, events, address, 80)

    # The keeper alone has the caller's environment; the monitor and passt face the guest.
    assert sorted(bool(environment_of(pid)) for pid in thimble.processes()) == [False, False, True]
    thimble("sleep", "g")
    assert len(thimble.processes()) == 1
    assert fetch(thimble, "somewhere.test") == "world"
    thimble("stop", "g")
    thimble.wait_until_clean()


def test_a_rule_passes_one_port_and_a_clone_inherits_none(lab):
    thimble, events, snapshot = as_tester(lab), lab.path("events"), lab.path("snapshot")
    thimble.start("g", "--net", "user", "--allow", f"{PRIVATE}/32:80", "--events", events)
    assert fetch(thimble, PRIVATE) == "world"
    assert_refused(thimble, events, PRIVATE, 81)
    assert_refused(thimble, events, PUBLIC, 80)
    thimble("snapshot", "g", snapshot)
    thimble("stop", "g")

    thimble.start("h", "--from", snapshot, "--net", "user", "--allow", f"{PUBLIC}:81")
    assert fetch(thimble, f"{PUBLIC}:81", "h") == "world"
    unlinked = thimble.attempt("run", "--from", snapshot, "wget", "-qO-", f"http://{PRIVATE}/")
    assert (unlinked.returncode, unlinked.stdout) == (1, "")
    assert "No route to host" in unlinked.stderr


def test_a_tap_is_filtered_too(lab):
    thimble, events = Sandbox(lab, wrapper=inside("host")), lab.path("events")
    link = ["--net", "tap=tap0", "--allow", f"{TAP_HOST}:80", "--events", events]
    assert "add --address" in thimble.refusal("start", *link, "g")
    thimble.start("g", *link, "--address", "10.8.0.2/24", "--gateway", TAP_HOST)
    assert fetch(thimble, TAP_HOST) == "host"
    assert_refused(thimble, events, TAP_HOST, 81)


def test_a_tap_gets_the_name_servers_behind_systemd_resolved(lab):
    """The host's resolv.conf names only 127.0.0.53, which a tap cannot reach."""
    thimble, listed = Sandbox(lab, wrapper=inside("host")), Path("/run/systemd/resolve")
    link = ["--net", "tap=tap0", "--address", "10.8.0.2/24", "--allow", "public"]
    assert "name one with --dns" in thimble.refusal("run", *link, "true")
    listed.mkdir(parents=True)
    lab.defer(shutil.rmtree, listed)
    (listed / "resolv.conf").write_text(f"# Managed.\nnameserver {TAP_HOST}\nsearch .\n")
    upstream = RESOLVER.replace("127.0.0.53", TAP_HOST)
    lab.spawn(*inside("host"), sys.executable, "-c", upstream).stdout.wait_for("listening")
    assert PUBLIC in thimble("run", *link, "nslookup", "-type=a", "somewhere.test")


def test_a_failing_passt_is_reported(lab):
    programs = lab.path("bin")
    programs.mkdir()
    (programs / "passt").write_text("#!/bin/sh\necho 'No routable interface' >&2\n")
    (programs / "passt").chmod(0o755)
    thimble = Sandbox(lab)
    command = ["run", "--net", "user", "--allow", PUBLIC, "true"]
    message = thimble.refusal(*command, env=thimble.env | {"PATH": str(programs)})
    assert "passt" in message and "No routable interface" in message
    assert "install its package" in thimble.refusal(*command, env=thimble.env | {"PATH": "/none"})


def test_a_proxy_behind_a_forward_needs_no_link(lab):
    allowed, settings = lab.path("allowed"), lab.path("tinyproxy.conf")
    allowed.write_text("^allowed\\.test$\n")
    settings.write_text(f'Port 8888\nListen 127.0.0.1\nFilter "{allowed}"\nFilterDefaultDeny Yes\n')
    lab.spawn(*inside("host"), "tinyproxy", "-d", "-c", settings)
    wait_for_port("host", 8888)

    thimble = as_tester(lab)
    proxy = ["--forward", "guest:3128=host:8888", "--env", "http_proxy=http://127.0.0.1:3128"]
    thimble.start("g", *proxy)
    assert fetch(thimble, "allowed.test") == "world"
    for place in ("other.test", PUBLIC):
        denied = thimble.attempt("exec", "g", "wget", "-qO-", f"http://{place}/")
        assert (denied.returncode, denied.stdout) == (1, "")
        assert "403" in denied.stderr
    assert thimble.attempt("exec", "g", "test", "-e", "/sys/class/net/eth0").returncode == 1


def test_forwards_carry_data_and_half_closes_both_ways(lab):
    thimble = Sandbox(lab, **AS_TESTER)
    inward, outward = lab.dir / "in.sock", lab.dir / "out.sock"
    forwards = ["host:./in.sock=guest:80", "host:18080=guest:81", "guest:82=host:./out.sock"]
    thimble.start("g", *(f"--forward={forward}" for forward in forwards))
    thimble("cp", PROBE, "g:/probe")
    assert "choose another port" in thimble.refusal("run", f"--forward={forwards[1]}", "true")
    with socket.create_connection(("127.0.0.1", 18080)) as unanswered:
        assert unanswered.recv(1) == b""

    def listen_in_guest(mode, port, *amounts):
        process = thimble.spawn(
            "exec", "g", "/probe", mode, f"tcp-listen:127.0.0.1:{port}", *amounts
        )
        process.stderr.wait_for("listening")
        return process

    server = listen_in_guest("answer", 80, 1, 2000000)
    lab.probe("exchange", f"unix:{inward}", 1, 2000000).succeed()
    server.succeed()
    server = listen_in_guest("exchange", 81, 2, 50000, 20)
    lab.probe("exchange", "tcp:127.0.0.1:18080", 2, 50000, 20).succeed()
    server.succeed()

    thimble("sleep", "g")
    server = lab.probe("answer", f"unix-listen:{outward}", 3, 2000000)
    outward.chmod(0o777)
    thimble("exec", "g", "/probe", "exchange", "tcp:127.0.0.1:82", 3, 2000000)
    server.succeed()
    thimble("stop", "g")
    assert not inward.exists()


def test_a_forward_outlasts_a_host_that_is_slow_to_answer(thimble, lab):
    """Left alone, Linux gives up on a vsock connection after two seconds."""
    path = lab.path("socket")
    server = lab.spawn("socat", "-u", f"UNIX-LISTEN:{path},fork", "-")
    wait_until(lambda: is_listening(path), "the server")
    thimble.start("g", f"--forward=guest:82=host:{path}")
    script = "n=0; while n=$((n + 1)); do echo $n | nc 127.0.0.1 82; done"
    thimble("exec", "-d", "g", "sh", "-c", script)
    server.stdout.wait_for("1\n")
    thaw = lab.freeze(threads_of(thimble.guests()["g"]["monitor_pid"])["vsock"])
    time.sleep(5)
    thaw()
    server.stdout.wait_for(f"\n{server.stdout.text.count(chr(10)) + 3}\n")
    numbers = sorted(map(int, server.stdout.text.split()))
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.slow
def test_a_guest_keeps_its_link_through_a_move_and_a_lost_keeper(lab):
    here, there = (Sandbox(lab, wrapper=inside("host")) for _ in range(2))
    link = ["--net", "user", "--allow", "public"]
    here.start("g", "--cpus", 2, *link)
    result = migrate(here, there, *link, name="g")
    assert result.returncode == 0, result.stderr
    assert fetch(there, PUBLIC) == "world"
    before = there.guests()["g"]
    there("sleep", "g")
    os.kill(before["keeper_pid"], signal.SIGTERM)
    wait_until(lambda: there.guests()["g"].get("keeper_pid") is None, "the keeper to end")
    assert fetch(there, PUBLIC) == "world"
    assert there.guests()["g"]["addresses"] == before["addresses"]
