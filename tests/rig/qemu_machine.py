"""The AMD and arm64 rigs. QEMU passes them this machine's files, and the agent's port."""

import argparse
import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from machine import Machine, Parts, common_kernel_arguments, emulator

MEMORY_MIB = 4096
SCRATCH_BYTES = 64 << 30


def board(options: argparse.Namespace) -> tuple[str, str]:
    """QEMU's flags for the machine and its CPU, and the kernel arguments that go with them."""
    if options.arch == "arm64":
        gic = 2 if os.environ.get("THIMBLE_RIG_HOST") == "gicv2" else 3
        # On a real model without E0PD, a guest with KASLR switches page tables at every system
        # call, which QEMU is very slow at.
        cpu = "max,pauth=off,sve=off,sme=off,lpa2=off"
        flags = f"-M virt,virtualization=on,gic-version={gic},its=off -cpu {cpu}"
        return flags, "console=ttyAMA0 nokaslr"
    # With ERMS or FSRM, copies go a byte at a time, and a guest takes twice as long to boot.
    # The microcode revision is any but the one that KVM gives a guest by default.
    is_small = os.environ.get("THIMBLE_RIG_HOST") == "opteron"
    # Without xsaveopt, QEMU does not let Linux turn XSAVE on.
    model = "Opteron_G4,svm=on,npt=on,xsaveopt=on,check=off" if is_small else "max"
    cpu = f"{model},erms=off,fsrm=off,ucode-rev=0x8301055"
    flags = f"-M q35,sata=off,smbus=off,i8042=off -cpu {cpu}"
    return flags, "console=ttyS0 no_timer_check tsc=reliable"


def processors(options: argparse.Namespace) -> tuple[str, str]:
    """QEMU's flags for how many CPUs it runs and how, and the kernel arguments for those."""
    if options.icount:
        return "-accel tcg -smp 1 -icount shift=0,sleep=off", ""
    threads, cpus = "-accel tcg,thread=multi -smp", options.cpus or 2
    if options.arch == "arm64" or cpus == 1:
        return f"{threads} {cpus}", ""
    # It boots on an extra CPU, alone; start_cpus in rig_agent.c says why, and starts the others.
    # With lpj, none has to calibrate its delays, which need not be exact here.
    return f"{threads} {cpus + 1}", "maxcpus=1 noreplace-smp lpj=10000000"


def qemu_command(options: argparse.Namespace, parts: Parts, port: int, scratch: int) -> list[str]:
    machine, kernel_arguments = board(options)
    accelerator, cpu_arguments = processors(options)
    command = [str(parts["qemu"])]
    command += f"""
        {machine} {accelerator} -m {options.memory or MEMORY_MIB}
        -nodefaults -no-user-config -display none -no-reboot -serial file:/dev/stdout
        -drive file=/dev/fd/{scratch},format=raw,if=virtio,cache=unsafe,discard=unmap
        -chardev socket,id=agent,fd={port} -device virtio-serial,max_ports=2
        -device virtserialport,chardev=agent
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
    """.split()
    for number, path in enumerate(options.share):
        escaped = str(path).replace(",", ",,")
        command += ["-virtfs", f"local,path={escaped},mount_tag=share{number},security_model=none"]
    kernel_arguments += f" {common_kernel_arguments()} {cpu_arguments}"
    if "userland" in parts:
        kernel_arguments += f" userland_hex={bytes(parts['userland'].resolve()).hex()}"
    command += ["-kernel", str(parts["kernel"] / "vmlinuz"), "-initrd", str(parts["initramfs"])]
    return [*command, "-append", kernel_arguments]


def make_scratch_disk() -> IO[bytes]:
    disk = tempfile.TemporaryFile(dir="/var/tmp")  # noqa: SIM115
    disk.truncate(SCRATCH_BYTES)
    features = "-O ^has_journal,^resize_inode,sparse_super2 -E nodiscard,lazy_itable_init=1"
    subprocess.run(
        ["mkfs.ext4", "-q", *features.split(), f"/dev/fd/{disk.fileno()}"],
        pass_fds=[disk.fileno()],
        stdin=subprocess.DEVNULL,
        check=True,
    )
    return disk


def set_up_steps(options: argparse.Namespace, parts: Parts) -> list[list[str]]:
    closed = {
        str(directory)
        for path in (Path.cwd(), parts["checkout"], parts["cache"])
        for directory in (path, *path.parents)
        if not directory.stat().st_mode & 0o001
    }
    # The kernel loads any other module on demand.
    modules = next((parts["kernel"] / "lib/modules").iterdir())
    steps = [["mkdir", "-p", "/lib/modules"], ["ln", "-s", str(modules), "/lib/modules/"]]
    if closed:
        steps.append(["chmod", "o+x", *closed])
    for number, path in enumerate(options.share):
        mount_options = "trans=virtio,version=9p2000.L,msize=512000,cache=mmap,access=any"
        steps.append(["mount", "-t", "9p", "-o", mount_options, f"share{number}", str(path)])
    return steps


@contextlib.contextmanager
def run(options: argparse.Namespace, parts: Parts, log: IO[bytes]) -> Iterator[Machine]:
    ours, theirs = socket.socketpair()
    with make_scratch_disk() as scratch:
        fds = [theirs.fileno(), scratch.fileno()]
        with emulator(qemu_command(options, parts, *fds), fds, log):
            theirs.close()
            yield Machine(ours.fileno(), ours.fileno(), set_up_steps(options, parts))
