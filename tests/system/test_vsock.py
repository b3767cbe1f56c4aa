"""Vsock streams between Linux's driver and Unix sockets on the host."""

import contextlib
import socket

import pytest

from harness.lab import MIB
from harness.process import PATIENCE_S

ECHO_PORT = 7


@pytest.fixture(scope="module")
def path(module_lab):
    return module_lab.path("vsock")


@pytest.fixture(scope="module")
def guest(module_lab, path):
    guest = module_lab.boot("--vsock", path)
    guest.run(f"probe echo vsock-listen:{ECHO_PORT} 2>/tmp/log & until [ -s /tmp/log ]; do :; done")
    return guest


def connect(path, line):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(PATIENCE_S)
    client.connect(str(path))
    client.sendall(line)
    return client


def read_to_end(client):
    with client, client.makefile("rb") as reader:
        return reader.read()


@pytest.mark.parametrize("connections", [1, 1000])
@pytest.mark.parametrize("caller", ["host", "guest"])
def test_data_crosses_both_ways(lab, guest, path, caller, connections):
    stream = [1, 4 * MIB if connections == 1 else 100, connections]
    if caller == "host":
        host_end, guest_end = f"guest:{path}:52", "vsock-listen:52"
    else:
        host_end, guest_end = f"unix-listen:{path}_52", "vsock:52"
    host = lab.probe("exchange", host_end, *stream)
    guest.run(f"probe exchange {guest_end} {' '.join(map(str, stream))}")
    host.succeed()


def test_the_whole_reply_arrives_after_the_host_shuts_down_its_side(lab, guest, path):
    host = lab.probe("exchange", f"guest:{path}:53", 1, MIB)
    guest.run(f"probe answer vsock-listen:53 1 {MIB}")
    host.succeed()


def test_the_whole_reply_arrives_after_the_guest_shuts_down_its_side(lab, guest, path):
    host = lab.probe("answer", f"unix-listen:{path}_54", 1, MIB)
    guest.run(f"probe exchange vsock:54 1 {MIB}")
    host.succeed()


@pytest.mark.parametrize("verb", [b"CONNECT", b"connect"])
def test_data_may_follow_the_handshake_at_once(guest, path, verb):
    client = connect(path, b"%s %d\nhello" % (verb, ECHO_PORT))
    client.shutdown(socket.SHUT_WR)
    word, port, data = read_to_end(client).split()
    assert (word, port.isdigit(), data) == (b"OK", True, b"hello")


@pytest.mark.parametrize("line", [b"CONNECT 9\n", b"CONNECT 99999999999\n", b"hello\n"])
def test_a_closed_port_or_a_bad_handshake_closes_the_socket(guest, path, line):
    assert read_to_end(connect(path, line)) == b""


def test_a_peer_that_never_reads_stalls_no_other(lab, guest, path):
    with connect(path, b"CONNECT %d\n" % ECHO_PORT) as stalled, connect(path, b"CONN"):
        stalled.settimeout(1)
        with contextlib.suppress(TimeoutError):
            while True:
                stalled.sendall(bytes(65536))
        guest.wait_idle()
        host = lab.probe("exchange", f"guest:{path}:55", 1, MIB)
        guest.run(f"probe exchange vsock-listen:55 1 {MIB}")
        host.succeed()
