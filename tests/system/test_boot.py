"""The machine as a guest finds it: kernels, processors, memory and the command line."""

import gzip
import mmap
import re
import shutil
import time
from pathlib import Path

import pytest

from harness.lab import MIB
from harness.paths import ARCH, VMM
from harness.process import PATIENCE_S
from harness.tiny_kernel import SPIN, start_tiny


@pytest.fixture(scope="module")
def plain(module_lab, initramfs):
    """A guest with every default, the kernel among them."""
    return module_lab.monitor("--initrd", initramfs).wait_ready()


def memory_map_bytes(guest):
    ranges = re.findall(r"^(\w+)-(\w+) : System RAM", guest.run("cat /proc/iomem"), re.MULTILINE)
    return sum(int(last, 16) + 1 - int(first, 16) for first, last in ranges)


def host_memory_kib(guest, field):
    rollup = Path(f"/proc/{guest.pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{field}: *(\d+)", rollup, re.MULTILINE)[1])


def test_the_default_machine_has_one_cpu_128_mib_and_only_a_console(plain):
    assert plain.run("nproc") == "1"
    assert 127 * MIB <= memory_map_bytes(plain) <= 128 * MIB
    assert plain.run("cat /sys/bus/virtio/devices/*/device") == "0x0003"


def test_with_no_kernel_given_thimbles_own_boots(lab, plain):
    assert plain.run("uname -r").endswith("-thimble")

    alone = lab.spawn(shutil.copy(VMM, lab.dir))
    assert alone.wait() == 152
    assert "no kernel was given" in alone.stderr.text


def test_the_kernel_boots_quietly_and_without_a_warning(plain):
    assert "quiet" in plain.run("cat /proc/cmdline").split()
    assert plain.console.text.startswith("probe: ready")
    assert plain.run("cat /proc/sys/kernel/tainted") == "0"
    assert not re.search("WARNING|BUG|Firmware Bug|unchecked MSR", plain.run("dmesg"))


def test_random_numbers_are_seeded_before_the_kernel_starts(plain):
    assert re.search(r"\[ *0\.000000\] random: crng init done", plain.run("dmesg"))


def test_the_guest_knows_the_date(plain):
    before = time.time()
    seconds = int(plain.run("date +%s"))
    assert before - 5 <= seconds <= time.time() + 5


def test_the_platform_devices_have_their_drivers(plain):
    bound = plain.run("ls -d /sys/bus/platform/drivers/*/*/driver | cut -d/ -f6").split()
    assert {"pvpanic-mmio", "virtio-mmio", "vmgenid"} <= set(bound)
    assert ("syscon-poweroff" in bound) == (ARCH == "x86_64")


@pytest.mark.arm64
def test_the_kernel_lies_at_another_address_in_each_boot(lab):
    """With no root it panics, and with no symbols its call trace shows addresses."""
    guests = [lab.start(initrd=None) for _ in range(2)]
    callers = {guest.console.wait_for(r"Call trace:\s+\S.*(0xffff\w{12})")[1] for guest in guests}
    assert len(callers) == 2


@pytest.mark.arm64
def test_a_cpu_is_powered_off_and_on_again(lab):
    guest = lab.boot("--cpus", 2)
    switch = "/sys/devices/system/cpu/cpu1/online"
    assert guest.run(f"for on in 0 1; do echo $on >{switch}; nproc; done").split() == ["1", "2"]


def test_memory_is_backed_by_transparent_huge_pages(plain):
    assert host_memory_kib(plain, "AnonHugePages") >= 8 * 1024


def test_a_packed_kernel_a_gzip_initrd_and_odd_paths(lab, packed_kernel, initramfs):
    directory = lab.dir / "a b,ro,ü"
    directory.mkdir()
    kernel = shutil.copy(packed_kernel, directory / "vmlinux.elf")
    initrd = directory / "in it,rd"
    initrd.write_bytes(gzip.compress(initramfs.read_bytes(), compresslevel=1))
    disk = directory / "d,isk é"
    disk.write_bytes(b"contents".ljust(512))
    flags = "--disk", f"{disk},ro", "--vsock", f"{directory}/v,sock,cid=7", "--memory", "65535K"
    guest = lab.boot(*flags, kernel=kernel, initrd=initrd)
    assert guest.run("cat /dev/vda /sys/block/vda/ro").split() == ["contents", "1"]
    assert (directory / "v,sock").is_socket()
    assert 63 * MIB <= memory_map_bytes(guest) <= 64 * MIB
    guest.power_off()


@pytest.mark.parametrize("cpus", [3, 32])
def test_each_cpu_is_a_core_of_one_package(lab, cpus):
    # On arm64 all of them spin until each has had its turn on the rig's two CPUs, again and again.
    guest = lab.start("--cpus", cpus).wait_ready(5 * PATIENCE_S)
    topology = "/sys/devices/system/cpu/cpu*/topology"
    assert sorted(map(int, guest.run(f"cat {topology}/core_id").split())) == list(range(cpus))
    assert guest.run(f"cat {topology}/package_cpus_list").split() == [f"0-{cpus - 1}"] * cpus
    assert guest.run(f"taskset -c {cpus - 1} cut -d' ' -f39 /proc/self/stat") == str(cpus - 1)
    assert guest.run("cat /proc/sys/kernel/tainted") == "0"
    assert "Firmware Bug" not in guest.run("dmesg")
    guest.power_off()


def test_memory_past_4_gib_is_backed_on_demand_and_reached_by_devices(lab):
    guest = lab.boot("--memory", "4.5G", "--disk", lab.disk())
    assert 4607 * MIB <= memory_map_bytes(guest) <= 4608 * MIB
    # Linux takes pages from above 4 GiB first.
    guest.run(f"probe send direct:/dev/vda 1 {MIB} && probe receive file:/dev/vda 1 {MIB}")
    assert host_memory_kib(guest, "Rss") < 512 * 1024


@pytest.mark.parametrize(("size", "size_kib"), [("12599K", 12599), ("1.5G", 1536 << 10)])
def test_memory_is_rounded_up_to_a_page(lab, size, size_kib):
    guest = start_tiny(lab, SPIN, "--memory", size)
    guest.wait_event("start")
    size_kib += -size_kib % (mmap.PAGESIZE >> 10)
    assert re.search(
        rf"^Size: *{size_kib} kB", Path(f"/proc/{guest.pid}/smaps").read_text(), re.MULTILINE
    )


def test_huge_pages(lab):
    lab.sysctl("vm.nr_hugepages", 32)
    guest = lab.boot("--hugepages", "--memory", "64M")
    assert host_memory_kib(guest, "Private_Hugetlb") >= 8 * 1024
    guest.power_off()


def test_twenty_devices_each_interrupt(lab):
    disks = [lab.path("disk") for _ in range(17)]
    for number, disk in enumerate(disks):
        disk.write_text(f"disk{number}".ljust(512))
    link = lab.tap()
    flags = [word for disk in disks for word in ("--disk", disk)]
    guest = lab.boot(*flags, "--net", link.flag, "--vsock", lab.path("vsock"))
    assert guest.run("cat /dev/vd?").split() == [f"disk{number}" for number in range(17)]
    guest.run(f"{link.guest_setup()} && ping -c 1 -W 100 {link.host}")
    assert len(guest.run("ls /sys/bus/virtio/devices").split()) == 20


def test_the_monitors_arguments_go_before_those_of_init(lab):
    initrd = lab.initrd({"file": "the file's text\n"})
    guest = lab.start("--cmdline", "rdinit=/bin/cat -- /file", initrd=initrd)
    guest.wait()
    assert guest.console.text.startswith("the file's text")
    assert "cat:" not in guest.console.text


def test_the_early_console_shows_the_kernels_first_line(lab):
    lab.start("--early-console").stderr.wait_for(r"Linux version 6\.12\S*-thimble")
