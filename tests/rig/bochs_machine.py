"""The Intel rig. Bochs emulates VT-x but has no virtio, so files travel on a disk."""

import argparse
import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import multiboot
from machine import Machine, Parts, common_kernel_arguments, emulator

MEMORY_MIB = 1536
MEMORY_MAX_MIB = 2048

# Linux dies at its first unknown MSR without ignore_bad_msrs. Debian has no build of Bochs without
# a display; "term" makes a terminal of its own. A reset is a triple fault, which then ends Bochs.
CONFIGURATION = """
cpu: model=broadwell_ult, ips=200000000, ignore_bad_msrs=1, reset_on_triple_fault=0
memory: guest={memory}, host={memory}
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
clock: sync=none, time0=utc
display_library: term
vga: update_freq=1
speaker: enabled=0
sound: driver=dummy
ata0-master: type=disk, mode=flat, path=disk
ata1-master: type=cdrom, status=inserted, path=cd
boot: cdrom
com1: enabled=1, mode=file, dev=/dev/fd/{from_agent}
com2: enabled=1, mode=term, dev=/dev/fd/{to_agent}
com3: enabled=1, mode=file, dev=console
info: action=ignore
error: action=ignore
panic: action=fatal
"""
KERNEL_ARGUMENTS = "console=ttyS2,115200 reboot=triple root_disk=/dev/sda -- /dev/ttyS1 /dev/ttyS0"


def make_cd(folder: Path, parts: Parts, memory_mib: int) -> None:
    files = folder / "cd.tree"
    files.mkdir()
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", files)
    for name in ("ldlinux", "libcom32", "mboot"):
        shutil.copy(f"/usr/lib/syslinux/modules/bios/{name}.c32", files)
    (files / "isolinux.cfg").write_text("default mboot.c32 linux\n")
    elf, initramfs = parts["vmlinux"].read_bytes(), parts["initramfs"].read_bytes()
    arguments = f"{common_kernel_arguments()} {KERNEL_ARGUMENTS}"
    (files / "linux").write_bytes(multiboot.pack(elf, initramfs, arguments, memory_mib))
    flags = "-quiet -J -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table"
    command = ["xorrisofs", *flags.split(), "-o", str(folder / "cd"), str(files)]
    subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def copy_out(folder: Path, share: Path) -> None:
    """Lays the rig's copy of a directory over this machine's."""
    dump = Path(tempfile.mkdtemp(dir=folder))
    request = 'rdump "{}" .'.format(str(share).replace('"', '""'))
    subprocess.run(["debugfs", "-R", request, "../disk"], cwd=dump, capture_output=True, check=True)
    flags = ["--archive", "--no-preserve=ownership", "--remove-destination", "--sparse=always"]
    subprocess.run(["cp", *flags, f"{dump / share.name}/.", share], check=True)


@contextlib.contextmanager
def run(options: argparse.Namespace, parts: Parts, log: IO[bytes]) -> Iterator[Machine]:
    with tempfile.TemporaryDirectory(prefix="thimble-rig.", dir="/var/tmp") as name:
        folder = Path(name)
        script = Path(__file__).with_name("root-disk.sh")
        subprocess.run([script, folder / "disk", *options.bring, *options.share], check=True)
        memory = options.memory or MEMORY_MIB
        make_cd(folder, parts, memory)

        from_agent, agents_output = os.pipe()
        agents_input, to_agent = os.pipe()
        (folder / "bochsrc").write_text(
            CONFIGURATION.format(memory=memory, from_agent=agents_output, to_agent=agents_input)
        )
        # Debian's Bochs starts in its debugger.
        (folder / "commands").write_text("continue\nquit\n")
        (folder / "console").touch()
        command = [
            "env",
            "--chdir",
            name,
            "TERM=vt100",
            "bochs",
            "-f",
            "bochsrc",
            "-rc",
            "commands",
        ]
        try:
            with emulator(command, [agents_output, agents_input], log):
                os.close(agents_output)
                yield Machine(from_agent, to_agent, [])
        finally:
            log.write((folder / "console").read_bytes())
        for share in options.share:
            copy_out(folder, share)
