"""Runs a command where KVM works: under Debian's kernel, on an emulated CPU.

The command runs as root, with the caller's files, directory, environment and streams. What it
writes is thrown away, except in a directory given to --share. /scratch is empty, on an ext4 disk.

The Intel rig is slower, and has only some of the caller's files: BusyBox, bash, the build's
programs, and what --bring and --share name. Writes under --share are copied out at the end.

On another architecture than this machine's, /usr holds scripts/arm64-packages.txt. An arm64 rig
has pages of 16 KiB with THIMBLE_RIG_HOST=16k, and an older interrupt controller with =gicv2.
An x86-64 rig runs without XSAVE with =noxsave, and on a smaller AMD CPU with =opteron.
"""

import argparse
import contextlib
import enum
import fcntl
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import tty
from collections.abc import Iterator
from pathlib import Path

import bochs_machine
import qemu_machine
from machine import Machine, Parts

RIG_FAILED = 125
CHUNK_BYTES = 32 << 10
HEADER = struct.Struct("<HH")  # kind, length


class Frame(enum.IntEnum):
    """What passes between this program and rig_agent.c."""

    STDIN = 0  # empty at the end of the input
    STDOUT = 1
    STDERR = 2
    READY = 3  # the agent listens
    SCRIPT = 4  # a part of the shell script to run
    RESIZE = 5  # struct winsize
    START = 6  # one byte: a bit for each stream that is a terminal
    EXIT = 7  # one byte: the status


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev rig", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--arch", choices=["x86_64", "arm64"], help="default: this machine's")
    add("--host", choices=["amd", "intel"], help="on x86-64; default: amd")
    add("--linux", choices=["6.1", "6.12"], default="6.12", help="default: 6.12")
    add("--icount", action="store_true", help="virtual time: 1 ns an instruction")
    add("--cpus", type=int, help="default: 2; always 1 with --icount, and on Intel")
    add("--memory", type=int, metavar="MIB", help="default: 4096, or 1536 on Intel")
    paths = {
        "share": ("DIR", "keep writes to DIR"),
        "bring": ("PATH", "copy PATH to the Intel rig"),
    }
    for name, (metavar, text) in paths.items():
        add(f"--{name}", type=Path, action="append", default=[], metavar=metavar, help=text)
    add("command", nargs="+", metavar="CMD")
    options = parser.parse_args()

    options.share = [path.resolve() for path in options.share]
    options.bring = [Path(os.path.abspath(path)) for path in options.bring]
    for path in options.share:
        if not path.is_dir():
            parser.error(f"--share: {path} is not a directory")
    for path in options.bring:
        if not path.exists():
            parser.error(f"--bring: {path} does not exist")
    if options.host and options.arch != "x86_64":
        parser.error("--host is only for x86-64")
    if options.host == "intel" and (options.icount or options.cpus not in (None, 1)):
        parser.error("the Intel rig has one CPU and its own virtual time; omit --cpus and --icount")
    if options.host == "intel" and (options.memory or 0) > bochs_machine.MEMORY_MAX_MIB:
        parser.error(f"--memory: the Intel rig has at most {bochs_machine.MEMORY_MAX_MIB} MiB")
    return options


def prepare_parts(options: argparse.Namespace) -> Parts:
    script = Path(__file__).with_name("parts.sh")
    listed = subprocess.check_output(
        [script, options.host or "amd", options.linux], stdin=subprocess.DEVNULL, text=True
    )
    return {name: Path(path) for name, path in (line.split("=", 1) for line in listed.splitlines())}


def job_script(options: argparse.Namespace, machine: Machine) -> bytes:
    """What the agent runs: the set-up that depends on this call, then the command."""
    steps = [*machine.set_up_steps, ["cd", str(Path.cwd())]]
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


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


class Agent:
    """The host's end of the port."""

    def __init__(self, machine: Machine) -> None:
        self.writer = machine.to_agent
        self.reader = os.fdopen(machine.from_agent, "rb", closefd=False)
        self.sending = threading.RLock()

    def send(self, kind: Frame, data: bytes) -> None:
        with self.sending:
            write_all(self.writer, HEADER.pack(kind, len(data)) + data)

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
            write_all(kind, data)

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


def main() -> int:
    options = parse_arguments()
    end_with_caller()
    run = bochs_machine.run if options.host == "intel" else qemu_machine.run
    with tempfile.TemporaryFile("a+b") as log:
        try:
            with run(options, prepare_parts(options), log) as machine:
                return Agent(machine).run(job_script(options, machine))
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except subprocess.CalledProcessError as failure:
            print(f"dev: the rig failed in {failure.cmd[0]}", file=sys.stderr)
            return RIG_FAILED
        except (EOFError, ConnectionResetError):
            log.seek(0)
            sys.stderr.buffer.write(b"dev: the rig died. Its console:\n" + log.read()[-8192:])
            return RIG_FAILED


if __name__ == "__main__":
    sys.exit(main())
