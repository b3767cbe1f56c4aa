"""Limits that take ten seconds or more to pass. One fixture starts them all, to wait only once."""

import signal
import time
from types import SimpleNamespace

import pytest

from harness.api import serve
from harness.paths import ARCH
from harness.process import wait_until
from harness.sandbox import FREEZE_INIT, Sandbox
from harness.tiny_kernel import HALT, start_tiny, tiny_kernel

END_LIMIT_S = 30


def stop_with_stuck_threads(lab, *names):
    guest = start_tiny(lab, HALT, "--disk", lab.disk())
    guest.wait_event("start")
    for name in names:
        lab.freeze(guest.threads()[name])
    guest.stopped_ns = time.monotonic_ns()
    guest.send_signal(signal.SIGTERM)
    return guest


def seconds_to_end(guest):
    return (guest.events("exit")[0]["monotonic_ns"] - guest.stopped_ns) / 1e9


def stop_a_frozen_sleeper(lab):
    """To write out its workspace, the keeper must wake it and then hear from it twice."""
    thimble = Sandbox(lab)
    thimble.start("g", "--memory", "64M", "--workspace", lab.path("work"), "--scratch", "8M")
    thimble("exec", "-d", "g", "sh", "-c", FREEZE_INIT)
    wait_until(lambda: thimble.attempt("exec", "--timeout", "2s", "g", "true").returncode == 124)
    thimble("pause", "g")
    wait_until(lambda: thimble.attempt("sleep", "g").returncode == 0, "the command to be gone")
    stop = thimble.spawn("stop", "g")
    stop.began_s = time.monotonic()
    return stop


def press_the_power_button(lab):
    guest, api = serve(lab, "--kernel", tiny_kernel(lab, HALT), "--tables", "acpi")
    api.action("SendCtrlAltDel")
    return guest


@pytest.fixture(scope="module")
def waiting(module_lab):
    lab = module_lab
    sleeper = stop_a_frozen_sleeper(lab)
    return SimpleNamespace(
        sleeper=sleeper,
        deaf=ARCH == "x86_64" and press_the_power_button(lab),
        hung=start_tiny(lab, HALT),
        stuck_disk=stop_with_stuck_threads(lab, "vcpu0", "block0"),
        stuck_console=stop_with_stuck_threads(lab, "console"),
    )


def test_the_keepers_waits_at_a_guests_end_share_one_limit(waiting):
    stop = waiting.sleeper
    assert stop.wait(max(0, stop.began_s + 2 * END_LIMIT_S - 1 - time.monotonic())) == 125
    assert "its last writes may be lost" in stop.stderr.text


def test_the_monitors_waits_at_its_end_share_one_limit(waiting):
    guest = waiting.stuck_disk
    assert guest.ending() == (1, "error")
    assert "cannot flush block disk0" in guest.stderr.text
    assert END_LIMIT_S <= seconds_to_end(guest) < 2 * END_LIMIT_S


def test_a_console_that_is_still_busy_at_the_end_is_no_failure(waiting):
    assert waiting.stuck_console.ending() == (0, "stopped")
    assert seconds_to_end(waiting.stuck_console) >= END_LIMIT_S


@pytest.mark.x86_64
def test_a_guest_that_ignores_the_power_button_is_stopped(waiting):
    assert waiting.deaf.ending() == (0, "stopped")
    assert "did not shut down by itself" in waiting.deaf.stderr.text
    assert "no power button" not in waiting.deaf.stderr.text


def test_a_kernel_that_hangs_before_any_driver_is_reported(waiting):
    waiting.hung.stderr.wait_for("(?s)no device.*--early-console")
