"""The console on a terminal, a pipe, a file and a socket, and with readers that misbehave."""

import fcntl
import itertools
import os
import select
import signal
import socket
import subprocess
import time

import pytest

from harness.monitor import Shell
from harness.process import LIMITS_S, Output, wait_until
from harness.terminal import Terminal
from harness.tiny_kernel import HALT, UNDEFINED, start_tiny

ESCAPE = b"\x1d"


def test_a_terminal_is_raw_follows_resizes_and_has_an_escape(lab):
    terminal = Terminal(lab)
    guest = lab.start(**terminal.streams)
    shell = Shell(Output(os.dup(terminal.master)), terminal.master).wait_ready()
    assert terminal.is_raw()
    assert shell.run("printf %s '\x03\x1d\x1d' | od -An -tx1") == "03 1d"

    wait_until(lambda: shell.run("stty -F /dev/hvc0 size") == "24 80", "the first size")
    terminal.resize(50, 132)
    guest.send_signal(signal.SIGWINCH)
    wait_until(lambda: shell.run("stty -F /dev/hvc0 size") == "50 132", "the new size")

    os.write(terminal.master, ESCAPE + b"q")
    assert guest.ending() == (0, "stopped")
    assert terminal.is_as_at_first()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT, signal.SIGABRT], ids=str)
def test_a_terminal_is_restored_after_a_signal(lab, number):
    terminal = Terminal(lab)
    guest = start_tiny(lab, HALT, **terminal.streams)
    wait_until(terminal.is_raw, "raw mode")
    guest.send_signal(number)
    guest.wait()
    assert terminal.is_as_at_first()


@pytest.mark.parametrize(
    ("code", "flags", "status"),
    [(UNDEFINED, [], 3), (HALT, ["--timeout", "200ms"], 124), (HALT, ["--disk", "/missing"], 152)],
    ids=["crash", "timeout", "refusal"],
)
def test_a_terminal_is_restored_after_a_failure(lab, code, flags, status):
    terminal = Terminal(lab)
    assert start_tiny(lab, code, *flags, **terminal.streams).wait() == status
    assert terminal.is_as_at_first()


@pytest.mark.parametrize(
    "redirection", ["<&-", "</dev/null", '<"$0"', ""], ids=["closed", "null", "file", "pipe"]
)
def test_the_guest_runs_on_and_the_monitor_idles_after_the_end_of_stdin(lab, redirection):
    file = lab.path("input")
    file.write_text("text\n")
    wrapper = ["sh", "-c", f'exec "$@" {redirection}', file]
    guest = lab.start_script("echo started; exec sleep 9999", wrapper=wrapper)
    guest.popen.stdin.close()
    guest.console.wait_for("started")
    guest.wait_idle()
    assert guest.running


def test_a_pipe_carries_every_byte_value_both_ways(lab):
    size = 80_000
    guest = lab.start_script(f"stty raw -echo; echo ready; head -c {size}; poweroff -f")
    guest.console.wait_for("ready\n")
    data = (bytes(range(256)) + ESCAPE + b"q") * (size // 258 + 1)
    with open(guest.popen.stdin.fileno(), "wb", closefd=False) as stdin:
        # To Linux's hvc driver Ctrl-O is the SysRq key, unless it is doubled.
        stdin.write(data[:size].replace(b"\x0f", b"\x0f\x0f"))
    assert guest.ending() == (0, "poweroff")
    assert guest.console.data.startswith(b"ready\n" + data[:size])


def test_a_file_gets_all_the_output(lab):
    log = lab.path("log")
    guest = lab.start_script("stty raw; seq 20000 | cat; poweroff -f", "--console", f"file={log}")
    assert guest.ending() == (0, "poweroff")
    assert log.read_text().split()[:20000] == [str(number + 1) for number in range(20000)]
    assert not guest.stdout.data


def test_no_console(lab):
    guest = lab.start_script(
        "mount -t sysfs sys /sys; [ -e /sys/bus/virtio/devices/virtio1 ] || poweroff -f",
        *("--console", "off", "--disk", lab.disk()),
    )
    assert guest.ending() == (0, "poweroff")
    assert not guest.stdout.data


def test_a_socket_is_attached_later_and_again(lab):
    path, vsock = lab.path("console"), lab.path("vsock")
    # More output than any buffer holds, with nobody attached, does not hold the guest up.
    script = "stty raw; head -c 400000 /dev/zero; probe send vsock:1 1 1; exec probe"
    passed = lab.probe("receive", f"unix-listen:{vsock}_1", 1, 1)
    guest = lab.start_script(script, "--console", f"socket={path}", "--vsock", vsock)
    passed.succeed()
    for attachment in range(2):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            shell = Shell(Output(os.dup(client.fileno())), client.fileno())
            if attachment == 0:
                shell.wait_ready()
            assert shell.run("echo >>/tmp/visits; wc -l </tmp/visits") == str(attachment + 1)
            client.shutdown(socket.SHUT_RDWR)
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    yield writer
    os.close(reader)
    os.close(writer)


def test_a_reader_that_never_reads_does_not_hold_up_a_stop(lab, unread_pipe):
    guest = lab.start_script("yes", stdout=unread_pipe, stderr=subprocess.STDOUT)
    wait_until(lambda: not select.select([], [unread_pipe], [], 0)[1], "a full pipe")
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def test_a_reader_that_never_reads_does_not_hold_up_the_timeout(lab, unread_pipe):
    os.write(unread_pipe, bytes(4096))
    for limit in LIMITS_S:
        streams = {"stdout": unread_pipe, "stderr": subprocess.STDOUT}
        guest = lab.start_script("yes", "--timeout", limit, **streams)
        assert guest.ending() == (124, "timeout")
        if guest.events("exit")[0]["metrics"]["devices"][0]["bytes_out"]:
            return
    pytest.fail("the guest never wrote")


def read_slowly(lab, size):
    """Returns all that a guest wrote, and the longest time between two reads."""
    reader, writer = os.pipe()
    lab.defer(os.close, reader)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    guest = lab.start_script(f"stty raw; head -c {size} /dev/zero; poweroff -f", stdout=writer)
    os.close(writer)
    data, times = b"", []
    while chunk := os.read(reader, 4096):
        data += chunk
        times.append(time.monotonic())
        time.sleep(len(chunk) / 15_000)
    assert guest.ending() == (0, "poweroff")
    return data, max(later - earlier for earlier, later in itertools.pairwise(times))


def test_a_slow_reader_gets_all_that_the_guest_wrote_before_its_end(lab):
    """On a machine so loaded that the reader seemed to be gone, it is tried again."""
    size, patience_s = 60_000, 3
    for _ in range(5):
        data, longest_gap_s = read_slowly(lab, size)
        if data.startswith(bytes(size)):
            return
        assert longest_gap_s > patience_s - 1, f"only {len(data)} bytes came"
    pytest.fail("every attempt lost output")
