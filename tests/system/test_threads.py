"""What /proc says of a running monitor: each thread is filtered and holds only what is its own."""

import os
import re

import pytest

from harness.paths import VMM
from harness.process import run

NAMES = ["control", "vcpu0", "vcpu1", "block0", "block1", "net0", "vsock", "console"]


@pytest.fixture(scope="module")
def disks(module_lab):
    return [module_lab.disk(), module_lab.disk()]


@pytest.fixture(scope="module")
def guest(module_lab, disks):
    """Its caller leaks it a descriptor, which no guest-facing thread may keep."""
    flags = ["--cpus", 2, "--disk", disks[0], "--disk", disks[1], "--net", module_lab.tap().flag]
    with module_lab.path("leaked").open("w") as leaked:
        vsock = module_lab.path("vsock")
        return module_lab.boot(*flags, "--vsock", vsock, pass_fds=[leaked.fileno()])


def descriptors(guest, name):
    """What a thread's table holds, apart from stderr and what serves only to wait and to wake."""
    table = {link.name: os.readlink(link) for link in (guest.threads()[name] / "fd").iterdir()}
    del table["2"]
    return sorted(
        re.sub(r":\[\d+\]", "", target)
        for target in table.values()
        if not re.fullmatch(r"anon_inode:\[(eventfd|eventpoll|timerfd)\]", target)
    )


def test_there_is_one_thread_for_each_vcpu_and_device(guest):
    # The host kernel adds workers of its own, which never run the monitor's code.
    ours = [name for name in guest.threads() if not name.startswith(("iou-", "kvm-"))]
    assert sorted(ours) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_thread_has_a_filter_and_no_privilege(guest, name):
    lines = (guest.threads()[name] / "status").read_text().splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0


def test_a_vcpu_thread_holds_only_its_vcpu_and_its_kick(guest):
    for number in range(2):
        held = descriptors(guest, f"vcpu{number}")
        assert held == ["anon_inode:[signalfd]", f"anon_inode:kvm-vcpu:{number}", "pipe"]


def test_a_block_thread_holds_only_its_disk(guest, disks):
    for number, disk in enumerate(disks):
        held = set(descriptors(guest, f"block{number}"))
        assert held and held <= {str(disk), "anon_inode:[io_uring]"}


def test_the_other_device_threads_hold_only_their_back_ends(guest):
    assert descriptors(guest, "net0") == ["/dev/net/tun"]
    assert descriptors(guest, "vsock") == ["socket"]
    assert descriptors(guest, "console") == ["pipe", "pipe"]


def test_the_control_thread_has_let_go_of_the_back_ends(guest, disks):
    held = descriptors(guest, "control")
    assert "anon_inode:kvm-vm" in held
    assert not {"/dev/kvm", "/dev/net/tun", "anon_inode:[io_uring]", *map(str, disks)} & set(held)


def test_an_idle_guest_wakes_no_device(guest):
    guest.wait_idle()


@pytest.mark.native
def test_the_monitor_is_a_hardened_static_pie():
    elf = run("readelf", "--wide", "--program-headers", "--dynamic", "--syms", VMM)
    assert "Position-Independent Executable" in elf
    assert "INTERP" not in elf
    assert "NEEDED" not in elf
    assert "GNU_RELRO" in elf
    assert "BIND_NOW" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert not re.search(r"LOAD.* RWE ", elf)
    assert "__stack_chk_fail" in elf


@pytest.mark.native
def test_the_monitor_looks_up_no_translation_of_an_error():
    """Some C libraries allocate for that, and a filter would then end the monitor at any %m."""
    symbols = run("readelf", "--wide", "--syms", VMM).split()
    assert "__wrap___dcgettext" in symbols
    assert "__dcgettext" not in symbols
