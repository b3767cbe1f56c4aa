"""Debian's own kernel, which finds the machine through ACPI on x86-64."""

import time

import pytest

from harness.api import serve
from harness.lab import MIB
from harness.paths import ARCH


@pytest.fixture
def boot_debian(lab, debian_kernel, debian_initramfs):
    def boot(*flags):
        files = ["--kernel", debian_kernel, "--initrd", debian_initramfs]
        guest, api = serve(lab, *files, "--memory", 256, *flags)
        return guest.wait_ready(), api

    return boot


def test_a_debian_root_with_four_devices_and_the_power_button(lab, boot_debian, debian_ext4):
    link, vsock, disk = lab.tap(), lab.path("vsock"), lab.disk()
    devices = ["--disk", f"{debian_ext4},ro", "--disk", disk, "--net", link.flag, "--vsock", vsock]
    guest, api = boot_debian("--cpus", 2, "--cmdline", "root=/dev/vda ro", *devices)
    tables = "acpi" if ARCH == "x86_64" else "devicetree"
    assert guest.run(f"nproc; test -d /sys/firmware/{tables} -a -e /etc/debian_version") == "2"

    guest.run(link.guest_setup())
    peers = [
        lab.probe("exchange", f"tcp-listen:{link.host}:5000", 1, MIB),
        lab.probe("exchange", f"unix-listen:{vsock}_52", 2, MIB),
    ]
    guest.run(f"probe exchange tcp:{link.host}:5000 1 {MIB} && probe exchange vsock:52 2 {MIB}")
    guest.run(f"probe send file:/dev/vdb 3 {MIB}")
    for peer in [*peers, lab.probe("receive", f"file:{disk}", 3, MIB)]:
        peer.succeed()
    assert guest.run("dmesg | grep -cE 'ACPI (BIOS )?(Error|Warning)|Call Trace' || true") == "0"
    assert abs(int(guest.run("date +%s")) - time.time()) < 60
    if ARCH == "arm64":
        guest.power_off()  # It has no power button.
        return

    # What acpid would do: wait for the only input device, then ask init to power off.
    guest.begin("exec </dev/input/event0; echo listening; head -c 24 >/dev/null; kill -USR2 1")
    guest.stdout.wait_for("listening")
    api.action("SendCtrlAltDel")
    assert guest.ending() == (0, "poweroff")


def test_endings_are_told_apart(lab, boot_debian):
    """A clone spares the second boot."""
    saved = lab.mount("-t", "tmpfs", "snapshots") / "saved"
    guest, api = boot_debian()
    if ARCH == "x86_64":
        # pvpanic was found; without it, the panic shows as a warm reset.
        guest.run("echo QEMU0001:00 >/sys/bus/platform/drivers/pvpanic-mmio/unbind")
        assert not guest.run("dmesg | grep -iE 'ioremap error|mtrr.*(inconsistent|bug)' || true")
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=saved)
    api.patch("/vm", state="Resumed")
    guest.begin("reboot")
    assert guest.ending() == (0, "reboot")

    clone = lab.monitor("--restore", saved)
    clone.begin("echo c >/proc/sysrq-trigger")
    assert clone.ending() == (3, "panic")
