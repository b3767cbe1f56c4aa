"""Runs a command where KVM works: under Debian's kernel, on a CPU that QEMU emulates.

The command runs as root, with the caller's files, directory, environment and streams. What it
writes is thrown away, except in a directory given to --share. /scratch is an empty ext4 disk.
On another architecture than this machine's, /usr holds scripts/arm64-packages.txt. An arm64 rig
has pages of 16 KiB with THIMBLE_RIG_HOST=16k, and an older interrupt controller with =gicv2.
"""

import argparse
import contextlib
import enum
import fcntl
import os
import select
import shlex
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import tty
from collections.abc import Iterator
from pathlib import Path
from typing import IO

RIG_FAILED = 125
SCRATCH_BYTES = 64 << 30
CHUNK_BYTES = 32 << 10
HEADER = struct.Struct("<HH")  # kind, length


class Frame(enum.IntEnum):
    """What passes between this program and agent.c."""

    STDIN = 0  # empty at the end of the input
    STDOUT = 1
    STDERR = 2
    READY = 3  # the agent listens
    SCRIPT = 4  # a part of the shell script to run
    RESIZE = 5  # struct winsize
    START = 6  # one byte: a bit for each stream that is a terminal
    EXIT = 7  # one byte: the status


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev rig", description=__doc__)
    parser.add_argument("--arch", choices=["x86_64", "arm64"], help="default: this machine's")
    parser.add_argument("--icount", action="store_true", help="virtual time: 1 ns an instruction")
    parser.add_argument("--cpus", type=int, default=2, help="default: 2; always 1 with --icount")
    parser.add_argument("--memory", type=int, default=4096, metavar="MIB", help="default: 4096")
    parser.add_argument(
        "--share", type=Path, action="append", default=[], metavar="DIR", help="keep writes to DIR"
    )
    for name in ("--qemu", "--kernel-dir", "--initramfs", "--userland"):
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--reachable", type=Path, action="append", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="+", metavar="CMD")
    options = parser.parse_args()
    options.share = [path.resolve() for path in options.share]
    for path in options.share:
        if not path.is_dir():
            parser.error(f"--share: {path} is not a directory")
    return options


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
    cpu = "max,erms=off,fsrm=off"
    flags = f"-M q35,sata=off,smbus=off,i8042=off -cpu {cpu}"
    return flags, "console=ttyS0 no_timer_check tsc=reliable"


def processors(options: argparse.Namespace) -> tuple[str, str]:
    """QEMU's flags for how many CPUs it runs and how, and the kernel arguments for those."""
    if options.icount:
        return "-accel tcg -smp 1 -icount shift=0,sleep=off", ""
    threads = "-accel tcg,thread=multi -smp"
    if options.arch == "arm64" or options.cpus == 1:
        return f"{threads} {options.cpus}", ""
    # It boots on an extra CPU, alone; start_cpus in agent.c says why, and starts the others.
    # With lpj, none has to calibrate its delays, which need not be exact here.
    return f"{threads} {options.cpus + 1}", "maxcpus=1 noreplace-smp lpj=10000000"


def qemu_command(options: argparse.Namespace, port: int, scratch: int) -> list[str]:
    machine, kernel_arguments = board(options)
    accelerator, cpu_arguments = processors(options)
    command = ["setpriv", "--pdeathsig", "KILL", str(options.qemu)]
    command += f"""
        {machine} {accelerator} -m {options.memory}
        -nodefaults -no-user-config -display none -no-reboot -serial file:/dev/stdout
        -drive file=/dev/fd/{scratch},format=raw,if=virtio,cache=unsafe,discard=unmap
        -chardev socket,id=agent,fd={port} -device virtio-serial,max_ports=2
        -device virtserialport,chardev=agent
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
    """.split()
    for number, path in enumerate(options.share):
        escaped = str(path).replace(",", ",,")
        command += ["-virtfs", f"local,path={escaped},mount_tag=share{number},security_model=none"]
    kernel_arguments += (
        " quiet panic=-1 mitigations=off nowatchdog cryptomgr.notests init_on_alloc=0 audit=0"
        f" lsm=landlock,yama rcupdate.rcu_cpu_stall_suppress=1 {cpu_arguments}"
    )
    if options.userland:
        kernel_arguments += f" userland_hex={bytes(options.userland.resolve()).hex()}"
    command += ["-kernel", str(options.kernel_dir / "vmlinuz"), "-initrd", str(options.initramfs)]
    return [*command, "-append", kernel_arguments]


def job_script(options: argparse.Namespace) -> bytes:
    """What the agent runs: the set-up that depends on this call, then the command."""
    closed = {
        str(directory)
        for path in (Path.cwd(), *options.reachable)
        for directory in (path, *path.parents)
        if not directory.stat().st_mode & 0o001
    }
    # The kernel loads any other module on demand.
    modules = next((options.kernel_dir / "lib/modules").iterdir())
    steps = [["mkdir", "-p", "/lib/modules"], ["ln", "-s", str(modules), "/lib/modules/"]]
    if closed:
        steps.append(["chmod", "o+x", *closed])
    for number, path in enumerate(options.share):
        mount_options = "trans=virtio,version=9p2000.L,msize=512000,cache=mmap,access=any"
        steps.append(["mount", "-t", "9p", "-o", mount_options, f"share{number}", str(path)])
    steps.append(["cd", str(Path.cwd())])
    environment = {**os.environ, "THIMBLE_RIG": "icount" if options.icount else "1"}
    environment.pop("XDG_RUNTIME_DIR", None)
    assignments = [f"{name}={value}" for name, value in environment.items()]
    lines = [f"{shlex.join(step)} || exit {RIG_FAILED}" for step in steps]
    lines.append(shlex.join(["exec", "env", "-i", "--", *assignments, *options.command]))
    return os.fsencode("\n".join(lines))


def terminal_streams() -> int:
    """A bit for each stream that is to be a terminal in the rig."""
    with contextlib.suppress(OSError):
        if os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp():
            return 0b111 if os.isatty(2) else 0b011
    return 0


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    mode = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, mode)


class Agent:
    """The host's end of the port."""

    def __init__(self, port: socket.socket) -> None:
        self.port = port
        self.reader = port.makefile("rb")
        self.sending = threading.RLock()

    def send(self, kind: Frame, data: bytes) -> None:
        with self.sending:
            self.port.sendall(HEADER.pack(kind, len(data)) + data)

    def receive(self) -> tuple[int, bytes]:
        header = self.reader.read(HEADER.size)
        if len(header) < HEADER.size:
            raise EOFError
        kind, length = HEADER.unpack(header)
        return kind, self.reader.read(length)

    def send_window_size(self, *_: object) -> None:
        self.send(Frame.RESIZE, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    def pass_input(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, CHUNK_BYTES):
                self.send(Frame.STDIN, data)
        with contextlib.suppress(OSError):
            self.send(Frame.STDIN, b"")

    def pass_output(self) -> int:
        while True:
            kind, data = self.receive()
            if kind == Frame.EXIT:
                return data[0]
            while data:
                data = data[os.write(kind, data) :]

    def run(self, script: bytes) -> int:
        self.receive()
        for start in range(0, len(script), CHUNK_BYTES):
            self.send(Frame.SCRIPT, script[start : start + CHUNK_BYTES])
        terminals = terminal_streams()
        self.send(Frame.START, bytes([terminals]))
        with raw_terminal() if terminals else contextlib.nullcontext():
            if terminals:
                signal.signal(signal.SIGWINCH, self.send_window_size)
                self.send_window_size()
            threading.Thread(target=self.pass_input, daemon=True).start()
            return self.pass_output()


def end_with_caller() -> None:
    def watch(caller: int) -> None:
        select.select([caller], [], [])
        os.kill(os.getpid(), signal.SIGHUP)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    # From the background, reading the terminal then fails instead of stopping this process.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    if os.getppid() > 0:
        threading.Thread(target=watch, args=[os.pidfd_open(os.getppid())], daemon=True).start()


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


def main() -> int:
    options = parse_arguments()
    end_with_caller()
    ours, theirs = socket.socketpair()
    with make_scratch_disk() as scratch, tempfile.TemporaryFile() as log:
        qemu = subprocess.Popen(
            qemu_command(options, theirs.fileno(), scratch.fileno()),
            pass_fds=[theirs.fileno(), scratch.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        theirs.close()
        try:
            return Agent(ours).run(job_script(options))
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except (EOFError, ConnectionResetError):
            log.seek(0)
            sys.stderr.buffer.write(b"dev: the rig died. Its console:\n" + log.read()[-8192:])
            return RIG_FAILED
        finally:
            qemu.kill()
            qemu.wait()


if __name__ == "__main__":
    sys.exit(main())
