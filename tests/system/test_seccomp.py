"""The filters that a running monitor really has, and what happens to a thread that breaks one."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

from harness.tiny_kernel import HALT, start_tiny
from harness.tracee import AUDIT_32_BIT, X32_BIT, Tracee, allowed_calls, call_numbers, may_allow

THREADS = ["control", "vcpu0", "block0", "block1", "net0", "vsock", "console"]
TIOCSTI = 0x5412


def start_every_role(lab, *flags):
    guest = start_tiny(
        lab,
        HALT,
        *("--disk", f"{lab.disk()},engine=io_uring", "--disk", f"{lab.disk()},engine=sync"),
        *("--net", lab.tap().flag, "--vsock", lab.dir / "vsock", *flags),
    )
    guest.wait_event("start")
    return guest


def filters_of(guest):
    filters, threads = {}, guest.threads()
    for name in THREADS:
        with Tracee(threads[name]) as thread:
            filters[name] = thread.filter()
    return filters


@pytest.mark.parametrize(("api", "most"), [(False, 16), (True, 28)])
def test_the_filters_allow_few_calls(lab, api, most):
    filters = filters_of(start_every_role(lab, *(["--api-sock", lab.path("api")] if api else [])))
    calls = {name: allowed_calls(program) for name, program in filters.items()}
    together = set().union(*calls.values())
    print({name: len(allowed) for name, allowed in calls.items()}, len(together))

    assert "ioctl" in calls["vcpu0"] and len(calls["vcpu0"]) <= 5
    assert all(len(calls[name]) <= 11 for name in THREADS[2:])
    assert len(together) <= most
    assert not together & {"mmap", "mprotect", "brk", "clone", "clone3", "execve", "io_uring_setup"}
    assert [name for name in THREADS if "openat" in calls[name]] == (["control"] if api else [])

    write = call_numbers()["pwritev2"]
    for program in filters.values():
        assert may_allow(program, write)
        assert not may_allow(program, write | X32_BIT)
        assert not may_allow(program, write, AUDIT_32_BIT)


@pytest.mark.parametrize(
    ("thread", "call", "arguments"),
    [
        ("control", "openat", [-100, "/", 0]),
        ("control", "tgkill", [1, 1, 0]),
        ("control", "ioctl", [2, TIOCSTI, "x"]),
        ("vcpu0", "read", [0, 0, 0]),
        ("vcpu0", "rt_sigreturn", []),
        ("block1", "pwritev2", [2, 0, 0, 0, 0, os.RWF_APPEND]),
        ("block0", "io_uring_setup", [1, 0]),
        ("block1", "io_uring_enter", [0]),
        ("net0", "socket", [socket.AF_UNIX, socket.SOCK_STREAM, 0]),
        ("vsock", "socket", [socket.AF_INET, socket.SOCK_STREAM, 0]),
        ("console", "mmap", [0, 4096, 7, 0x22, -1, 0]),
    ],
)
def test_a_forbidden_call_ends_the_process(lab, thread, call, arguments):
    guest = start_every_role(lab)
    with Tracee(guest.threads()[thread]) as tracee:
        tracee.call_on_leaving(call, *arguments)
    assert guest.ending() == (148, "seccomp")
    assert f"thread {thread} broke its seccomp filter: it called {call} " in guest.stderr.text
    assert not (lab.dir / "vsock").exists()


def test_no_flag_turns_the_filters_off(lab):
    guest = start_every_role(lab, "--no-seccomp")
    for name in THREADS:
        assert "Seccomp:\t2\n" in (guest.threads()[name] / "status").read_text()
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def test_the_clock_goes_on_where_the_vdso_cannot_read_it(lab):
    sources = Path("/sys/devices/system/clocksource/clocksource0")
    current = sources / "current_clocksource"
    others = set((sources / "available_clocksource").read_text().split()) & {"hpet", "acpi_pm"}
    if not others:
        pytest.skip("this host has no clock source that the vDSO cannot read")
    lab.defer(current.write_text, current.read_text())
    current.write_text(min(others))

    before_ns = time.monotonic_ns()
    guest = start_tiny(lab, HALT, "--timeout", "1s")
    assert guest.ending()[1] == "timeout"
    (ended,) = guest.events("exit")
    assert before_ns + 10**9 <= ended["monotonic_ns"] <= time.monotonic_ns() + 2 * 10**7
    assert abs(ended["utc_timestamp_ms"] / 1000 - time.time()) < 600
