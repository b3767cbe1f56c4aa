"""Every way in which a guest ends is told apart, and signals do no harm under the real filters."""

import os
import signal
from pathlib import Path

import pytest

from harness.lab import MIB
from harness.process import wait_until
from harness.tiny_kernel import (
    HALT,
    REBOOT,
    SPIN,
    UNDEFINED,
    call_psci,
    load_register,
    print_early,
    start_tiny,
)


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("poweroff", (0, "poweroff")),
        ("reboot", (0, "reboot")),
        ("echo c >/proc/sysrq-trigger", (3, "panic")),
    ],
)
def test_a_guest_ends_itself(lab, command, ending):
    guest = lab.boot("--cpus", 2)
    guest.begin(command)
    assert guest.ending() == ending
    assert ("Kernel panic" in guest.console.text) == (ending[1] == "panic")


def test_a_kernel_without_a_root_panics(lab):
    guest = lab.start(initrd=None)
    assert guest.ending() == (3, "panic")
    assert "Unable to mount root fs" in guest.console.text


@pytest.mark.x86_64
def test_a_crash_prints_the_registers(lab):
    """On AMD, KVM resets a vCPU after a triple fault, so they hold their values at reset."""
    guest = start_tiny(lab, UNDEFINED)
    assert guest.ending() == (3, "crash")
    for register, value in ("rip", 0xFFF0), ("rbx", 0):
        assert f"{register} {value:016x}" in guest.stderr.text


@pytest.mark.arm64
def test_an_access_that_kvm_cannot_emulate_is_a_crash(lab):
    guest = start_tiny(lab, load_register(2, 0x1230) + load_register(29, 0x12345678) + UNDEFINED)
    assert guest.ending() == (3, "crash")
    for part in "reached for 0x1230,", "pc  0000000040200050", "x29 0000000012345678":
        assert part in guest.stderr.text


@pytest.mark.arm64
def test_a_warm_reset_marks_a_panic_without_pvpanic(lab):
    assert start_tiny(lab, call_psci(0xC4000012) + HALT).ending() == (3, "panic")


@pytest.mark.parametrize("code", [SPIN, HALT], ids=["spinning", "halted"])
def test_a_timeout_ends_a_guest_with_interrupts_off(lab, code):
    assert start_tiny(lab, code, "--cpus", 2, "--timeout", "300ms").ending() == (124, "timeout")


@pytest.mark.parametrize("code", [UNDEFINED, REBOOT], ids=["crash", "reboot"])
def test_a_kernel_that_dies_before_any_driver_is_no_success(lab, code):
    guest = start_tiny(lab, code + HALT)
    assert guest.wait() == 3
    assert "no device" in guest.stderr.text
    assert "--early-console" in guest.stderr.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=str)
def test_other_signals_end_it_as_sigterm_does(lab, number):
    guest = start_tiny(lab, HALT)
    guest.wait_event("start")
    guest.send_signal(number)
    assert guest.ending() == (0, "stopped")


def test_sigterm_stops_the_guest_with_its_disk_flushed_and_sockets_removed(lab):
    image, vsock = lab.disk(), lab.path("vsock")
    # While the loop device is open here, only a sync moves writes from its cache to the image.
    device = lab.loop_device(image)
    lab.defer(os.close, os.open(device, os.O_RDONLY))
    guest = lab.boot("--disk", device, "--vsock", vsock)
    guest.run(f"probe send - 1 {MIB} | dd of=/dev/vda bs=64k iflag=fullblock oflag=direct")
    assert vsock.is_socket()
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")
    assert not vsock.exists()
    lab.probe("receive", f"file:{image}", 1, MIB).succeed()


def test_stop_and_continue_disturb_no_thread(lab):
    link, vsock = lab.tap(), lab.path("vsock")
    guest = lab.boot("--cpus", 2, "--disk", lab.disk(), "--net", link.flag, "--vsock", vsock)
    state = Path(f"/proc/{guest.pid}/stat")
    host = lab.probe("exchange", f"unix-listen:{vsock}_1", 1, 2 * MIB)
    guest.begin(
        f"probe exchange vsock:1 1 {2 * MIB} && probe send direct:/dev/vda 1 {2 * MIB} && "
        f"{link.guest_setup()} && ping -c 1 -W 100 {link.host}"
    )
    for _ in range(20):
        guest.send_signal(signal.SIGSTOP)
        wait_until(lambda: ") T " in state.read_text(), "the monitor to stop")
        guest.send_signal(signal.SIGCONT)
    guest.finish()
    host.succeed()
    guest.power_off()


def test_signals_during_the_start_do_not_fail_it(lab):
    """They interrupt KVM_CREATE_VM, and KVM's making of its worker at the first KVM_RUN."""
    for _ in range(5):
        guest = start_tiny(lab, UNDEFINED, "--cpus", 2)
        storm = lab.spawn(
            "sh", "-c", 'while kill -STOP "$0" && kill -CONT "$0"; do :; done', guest.pid
        )
        assert guest.ending() == (3, "crash")
        storm.kill()


def test_an_abort_is_not_taken_for_a_broken_filter(lab):
    guest = start_tiny(lab, print_early(b"running\n") + SPIN, "--early-console")
    guest.stderr.wait_for("running")
    guest.send_signal(signal.SIGABRT)
    assert guest.ending() == (1, "error")
    assert "SIGABRT" in guest.stderr.text


def test_a_console_reader_that_goes_away_does_not_end_the_guest(lab):
    reader, writer = os.pipe()
    os.close(reader)
    guest = lab.start_script("echo one; echo two; poweroff -f", stdout=writer)
    os.close(writer)
    assert guest.ending() == (0, "poweroff")
