"""Everyday mistakes are refused before a guest starts, with their cause and their cure."""

import re

import pytest

from harness.lab import MIB
from harness.paths import ARCH, KERNEL
from harness.process import AS_TESTER
from harness.tiny_kernel import HALT, UNDEFINED, start_tiny, tiny_kernel


@pytest.mark.native
def test_a_kernel_for_another_architecture(lab):
    other, name = ("arm64", "is an arm64 kernel") if ARCH == "x86_64" else ("x86_64", "x86-64")
    assert name in lab.start(kernel=tiny_kernel(lab, HALT, other)).refusal()


@pytest.mark.native
def test_a_truncated_kernel(lab, packed_kernel):
    for whole in (KERNEL, packed_kernel):
        kernel = lab.path("kernel")
        with whole.open("rb") as file:
            kernel.write_bytes(file.read(2 * MIB))
        assert f"{kernel} is truncated" in lab.start(kernel=kernel).refusal()


@pytest.mark.native
def test_kernel_and_initrd_swapped(lab, initramfs):
    assert "swapped" in lab.start(kernel=initramfs, initrd=KERNEL).refusal()


def test_too_little_memory_names_a_size_that_is_enough(lab):
    needed = int(re.search(r"needs (\d+) MiB", lab.start("--memory", "4099K").refusal())[1])
    assert "needs" in lab.start("--memory", needed - 1).refusal()
    lab.start("--memory", needed).wait_event("start")


@pytest.mark.native
def test_a_command_line_over_the_kernels_limit(lab):
    assert "limit is 2047" in lab.start("--cmdline", "x" * 2048).refusal()


def test_huge_pages_that_are_not_reserved(lab):
    lab.sysctl("vm.nr_hugepages", 10)
    message = lab.start("--hugepages", "--memory", "128M").refusal()
    assert re.search(r"\b64\b", message)
    assert "nr_hugepages" in message


@pytest.mark.native
def test_a_qcow2_image(lab):
    disk = lab.path("disk")
    # Version 3, no backing file, clusters of 64 KiB, 1 GiB, two L1 entries, one refcount cluster.
    header = "514649fb 00000003" + "00" * 12 + "00000010 0000000040000000 00000000 00000002"
    header += "0000000000030000 0000000000010000 00000001" + "00" * 36 + "00000004 00000068"
    disk.write_bytes(bytes.fromhex(header).ljust(4 << 16, b"\0"))
    assert "qemu-img convert" in lab.start("--disk", disk).refusal()


def test_a_disk_is_shared_only_among_readers(lab):
    def holder(disk):
        guest = start_tiny(lab, HALT, "--disk", disk)
        guest.wait_event("start")

    written, read = lab.disk(), lab.disk()
    holder(written)
    holder(f"{read},ro")
    holder(f"{read},ro")
    for disk in (written, f"{written},ro", read):
        assert "in use" in lab.start("--disk", disk).refusal()


@pytest.mark.native
@pytest.mark.parametrize("flag", ["--vsock={}", "--console=socket={}"])
def test_a_socket_path_of_108_bytes(lab, flag):
    path = f"{lab.dir}/".ljust(108, "s")
    assert re.search(r"limit is \d+", lab.start(*flag.format(path).split("=", 1)).refusal())


@pytest.mark.parametrize("flag", ["--vsock={}", "--console=socket={}"])
def test_a_live_socket_is_left_and_a_dead_one_replaced(lab, flag):
    path = lab.path("socket")
    flags = flag.format(path).split("=", 1)
    first = start_tiny(lab, HALT, *flags)
    first.wait_event("start")
    inode = path.stat().st_ino
    assert f"{path} is in use" in lab.start(*flags).refusal()
    assert path.stat().st_ino == inode
    first.kill()
    assert path.is_socket()
    assert start_tiny(lab, UNDEFINED, *flags).ending() == (3, "crash")
    assert not path.exists()


@pytest.mark.native
def test_a_missing_file_is_named(lab):
    missing = lab.dir / "missing"
    for flags in (["--disk", missing], ["--net", f"passt={missing}"]):
        assert str(missing) in lab.start(*flags).refusal()


@pytest.mark.gicv2
def test_a_host_with_a_gicv2(lab):
    assert "does not run on a host with a GICv2" in start_tiny(lab, HALT).refusal(1)


@pytest.mark.arm64
def test_what_an_arm64_guest_cannot_have(lab):
    assert "not ACPI" in start_tiny(lab, HALT, "--tables", "acpi").refusal()
    machine = '{"machine-config": {"vcpu_count": 2, "mem_size_mib": 8, "smt": true}}'
    (lab.dir / "config").write_text(machine)
    start_tiny(lab, HALT, "--config-file", lab.dir / "config").stderr.wait_for("smt has no effect")


def test_no_kvm(lab):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "-"]
    message = lab.start(wrapper=hide).refusal(1)
    assert "/dev/kvm" in message
    assert re.search("modprobe|module", message)


def test_no_permission_for_kvm(lab):
    message = lab.start(**AS_TESTER | {"extra_groups": []}).refusal(1)
    assert re.search("(?i)/dev/kvm.*permission|permission.*/dev/kvm", message)
    assert "group" in message
