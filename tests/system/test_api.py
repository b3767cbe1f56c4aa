"""The API of a running, jailed monitor."""

import contextlib
import json
import os
import random
import socket

import pytest

from harness.api import Api, boot_and_serve, serve, unix_connect
from harness.lab import MIB
from harness.process import AS_TESTER, Output, wait_until
from harness.tiny_kernel import HALT, tiny_kernel


@pytest.fixture(scope="module")
def jailed(module_lab):
    """A monitor and its API, with a guest that does nothing."""
    return serve(module_lab, "--kernel", tiny_kernel(module_lab, HALT), "--disk", module_lab.disk())


def test_bad_clients_cost_only_their_own_connections(jailed):
    _, api = jailed
    silent, slow, deaf, rude, gone = (unix_connect(api.path) for _ in range(5))
    slow.sendall(b"PATCH /vm HTTP/1.1\r\nContent-Length: 100\r\n\r\n{")
    deaf.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            deaf.send(b"GET /vm/config HTTP/1.1\r\n\r\n")
    rude.sendall(bytes(range(256)))
    gone.sendall(b"GET / HTTP/1.1\r\n\r\n")
    gone.close()

    assert api.get("/")["state"] == "Running"
    assert rude.makefile("rb").read().startswith(b"HTTP/1.1 400 ")
    assert slow.makefile("rb").read().startswith(b"HTTP/1.1 408 ")
    silent.sendall(b"GET / HTTP/1.1\r\n\r\n")
    silent.shutdown(socket.SHUT_WR)
    assert silent.makefile("rb").read().startswith(b"HTTP/1.1 200 ")


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b" " * 51201, 413, "51200 bytes"),
        (b"[" * 51200, 400, "16 levels"),
        (b"[" + b"{}," * 17000 + b"1]", 400, "2048 values"),
        (b'{"state": [' + b"{}," * 1000 + b"1e308, 0.1]}", 400, "must be one of"),
        (b'{"' + b"k" * 51000 + b'": 1}', 400, "unknown key"),
        (b'{"state": 1.' + b"1" * 51000 + b"}", 400, "must be one of"),
        (b'{"\\u001b\xc3\xbc\\"": 1}', 400, 'unknown key "\x1bü""'),
        (b'{"state": "\xff"}', 400, "line 1"),
    ],
    ids=["size", "depth", "values", "many", "key", "digits", "escapes", "bytes"],
)
def test_costly_json_is_refused_under_the_filter(jailed, body, status, message):
    client = Api(jailed[1].path)
    client.request("PATCH", "/vm", body)
    response = client.getresponse()
    assert response.status == status
    assert message in json.load(response)["fault_message"]
    client.close()


def test_ten_connections_at_once_and_no_wake_ups(jailed):
    monitor, api = jailed
    clients = [Api(api.path) for _ in range(10)]
    for client in clients:
        client.request("GET", "/machine-config")
    for client in reversed(clients):
        assert json.load(client.getresponse())["vcpu_count"] == 1
    monitor.wait_idle()


def test_the_socket_is_its_owners(jailed, lab):
    stranger = lab.spawn("socat", "-u", "/dev/null", f"unix:{jailed[1].path}", **AS_TESTER)
    assert stranger.wait() != 0
    assert "Permission denied" in stranger.stderr.text


def test_a_failed_start_can_be_mended(lab):
    junk = lab.path("junk")
    junk.write_text("no kernel")
    monitor, api = serve(lab)
    api.put("/vsock", uds_path=lab.path("vsock"))
    api.put("/drives/a", path_on_host=lab.disk())
    api.put("/boot-source", kernel_image_path=junk)
    assert str(junk) in api.refusal("PUT", "/actions", action_type="InstanceStart")

    api.use_test_kernel()
    api.put("/drives/b", path_on_host=lab.dir)
    assert str(lab.dir) in api.refusal("PUT", "/actions", action_type="InstanceStart")
    assert api.get("/")["state"] == "Not started"

    api.put("/drives/b", path_on_host=lab.disk())
    api.action("InstanceStart")
    monitor.wait_ready().power_off()


def test_drives_swap_within_the_allowed_directories(lab):
    allowed = lab.path("allowed")
    allowed.mkdir()
    old, new, outside = lab.disk(MIB), allowed / "new, ü.img", lab.disk()
    new.write_bytes(bytes(2 * MIB))
    (allowed / "link").symlink_to(outside)
    # A socket's directory stays visible too, so this one gets a directory of its own.
    path = allowed / "api"
    guest = lab.boot("--api-sock", path, "--disk", old, "--allow-dir", allowed)
    api = Api(path)

    guest.run("probe send file:/dev/vda 1 1048576")
    for refused in (outside, allowed / "link", allowed / ".." / outside.name, allowed / "absent"):
        assert str(refused) in api.refusal("PATCH", "/drives/disk0", path_on_host=refused)
    guest.run("probe receive direct:/dev/vda 1 1048576")

    api.patch("/vm", state="Paused")
    api.patch("/drives/disk0", path_on_host=new)
    api.patch("/vm", state="Resumed")
    guest.run("until [ $(cat /sys/block/vda/size) = 4096 ]; do sleep 0.1; done")
    guest.run("probe send file:/dev/vda 2 2097152")
    lab.probe("receive", f"file:{old}", 1, MIB).succeed()
    lab.probe("receive", f"file:{new}", 2, 2 * MIB).succeed()
    assert api.get("/vm/config")["drives"][0]["path_on_host"] == str(new)


def test_limits_hold_work_back_until_they_are_lifted(lab):
    link, metrics = lab.tap(), lab.path("metrics")
    guest, api = boot_and_serve(
        lab, "--disk", lab.disk(), "--net", link.flag, "--metrics-path", metrics
    )
    guest.run(link.guest_setup())

    def throttled(name):
        api.action("FlushMetrics")
        devices = json.loads(metrics.read_text().splitlines()[-1])["devices"]
        return next(device["throttled"] for device in devices if device["id"] == name)

    for route, key, command in (
        ("/drives/disk0", "rate_limiter", "dd if=/dev/vda of=/dev/null count=9 iflag=direct"),
        ("/network-interfaces/net0", "tx_rate_limiter", f"ping -A -c 9 -W 999 {link.host}"),
    ):
        name = route.split("/")[-1]
        assert throttled(name) == 0
        api.patch(route, **{key: {"ops": {"size": 1, "refill_time": 3600000}}})
        guest.begin(command)
        wait_until(lambda name=name: throttled(name), "the limit to bite")
        api.patch(route, **{key: {"ops": {"size": 0, "refill_time": 0}}})
        guest.finish()


def vsock_connect(path, port):
    """A blocking connection to the guest's port, or None if nothing listens there."""
    stream = unix_connect(path)
    stream.sendall(b"CONNECT %d\n" % port)
    if not stream.recv(64).startswith(b"OK "):
        return stream.close()
    stream.settimeout(None)
    return stream


@pytest.mark.parametrize("cycles", [200, pytest.param(1000, marks=pytest.mark.slow)])
def test_pausing_under_load_loses_no_byte(lab, cycles):
    vsock, size = lab.path("vsock"), 256 * 1024
    guest, api = boot_and_serve(lab, "--cpus", 2, "--disk", lab.disk(), "--vsock", vsock)
    guest.run(f"""
        probe echo vsock-listen:52 &
        (n=0; until [ -e /tmp/stop ]; do
            n=$((n + 1))
            probe send direct:/dev/vda $n {size} && probe receive direct:/dev/vda $n {size} || break
            echo checked
        done; [ -e /tmp/stop ]; echo $? >/tmp/status) &
    """)
    guest.stdout.wait_for("checked")
    stream = wait_until(lambda: vsock_connect(vsock, 52), "the guest to listen")
    echoed = Output(os.dup(stream.fileno()))
    chunks = [random.Random(cycle).randbytes(4000) for cycle in range(cycles)]

    for cycle, chunk in enumerate(chunks):
        stream.sendall(chunk)
        api.patch("/vm", state="Paused")
        api.patch("/vm", state="Resumed")
        if cycle % 100 == 0:  # The disk is busy throughout.
            guest.stdout.wait_for("checked")

    stream.shutdown(socket.SHUT_WR)
    echoed.wait_for_end()
    assert echoed.data == b"".join(chunks)
    guest.run("touch /tmp/stop; until [ -s /tmp/status ]; do sleep 0.1; done")
    assert guest.run("cat /tmp/status") == "0"
    assert len(guest.events("paused")) == len(guest.events("resumed")) == cycles
    assert not guest.events("fault")
