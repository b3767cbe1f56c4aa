"""The processes, files and links of a test, all removed when it ends."""

import itertools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness.monitor import Monitor
from harness.paths import ARTIFACTS, KERNEL, PROBE, VMM
from harness.process import Process, run, wait_until

MIB = 1 << 20
INITRAMFS = ARTIFACTS / "initramfs"

_numbers = itertools.count(1)


@dataclass
class Link:
    """A network between the host and a guest, which reaches the host at `host`."""

    flag: str  # the value for --net
    name: str  # the tap's name, or passt's socket
    host: str
    guest: str
    process: Process | None = None  # passt

    def guest_setup(self, interface="eth0"):
        """The command that brings up the guest's side."""
        return f"ip addr add {self.guest}/24 dev {interface} && ip link set {interface} up"


def ip(*commands):
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def ensure_uplink():
    """passt wants a default route, and the rig has no network card. This route leads nowhere."""
    if not Path("/sys/class/net/uplink").exists():
        ip(
            "link add uplink type dummy",
            "addr add 192.0.2.2/24 dev uplink",
            "link set uplink up",
            "route add default via 192.0.2.1",
        )


def cpio_entry(name, mode, data):
    fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)


class Lab:
    def __init__(self, directory):
        self.dir = directory
        self._processes = []
        self._cleanups = []

    def path(self, name):
        """A path in the lab's directory that has not been given out before."""
        return self.dir / f"{next(_numbers)}.{name}"

    def defer(self, function, *arguments):
        """Calls the function at the end, after the processes are gone; the latest first."""
        self._cleanups.append((function, arguments))

    def close(self):
        for process in reversed(self._processes):
            print(process.report())
            process.kill()
        for function, arguments in reversed(self._cleanups):
            function(*arguments)
        shutil.rmtree(self.dir)

    def adopt(self, process):
        self._processes.append(process)
        return process

    def spawn(self, *command, **options):
        """Starts any host program; `options` go to Popen."""
        return self.adopt(Process(command, **options))

    def probe(self, *arguments):
        """Starts the probe on the host. If it is to listen, it does so by the time this returns."""
        process = self.spawn(PROBE, *arguments)
        if "-listen:" in arguments[1]:
            process.stderr.wait_for("listening")
        return process

    def monitor(self, *flags, wrapper=(), program=VMM, **options):
        """Starts thimble-vmm with these flags, a strict jail and an events file."""
        events = self.path("events")
        command = [*wrapper, program, "--jail", "strict", "--events", events, *flags]
        return self.adopt(Monitor(command, events, **options))

    def start(self, *flags, kernel=KERNEL, initrd=INITRAMFS, **options):
        """Starts a guest, by default with the default kernel and the BusyBox initramfs."""
        initrd_flags = ["--initrd", initrd] if initrd else []
        return self.monitor("--kernel", kernel, *initrd_flags, *flags, **options)

    def boot(self, *flags, **options):
        """Starts a guest, and waits until it takes commands."""
        return self.start(*flags, **options).wait_ready()

    def disk(self, size_bytes=16 * MIB, ext4=False):
        path = self.path("disk")
        path.touch()
        os.truncate(path, size_bytes)
        if ext4:
            run("mkfs.ext4", "-q", path)
        return path

    def loop_device(self, file, *losetup_flags):
        device = run("losetup", "--find", "--show", *losetup_flags, file).strip()
        self.defer(run, "losetup", "--detach", device)
        return device

    def mount(self, *arguments):
        """Mounts a file system on a new directory, and returns that."""
        directory = self.path("mount")
        directory.mkdir()
        run("mount", *arguments, directory)
        self.defer(run, "umount", "--lazy", directory)
        return directory

    def sysctl(self, name, value):
        setting = Path("/proc/sys", *name.split("."))
        self.defer(setting.write_text, setting.read_text())
        setting.write_text(str(value))

    def freeze(self, task):
        """Stops one thread, given by its directory in /proc. Returns a function that thaws it."""
        cgroup = Path(f"/sys/fs/cgroup/frozen{next(_numbers)}")
        cgroup.mkdir()
        for name, text in ("type", "threaded"), ("threads", task.name), ("freeze", "1"):
            (cgroup / f"cgroup.{name}").write_text(text)
        wait_until(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text(), "the freezer")
        return lambda: (cgroup / "cgroup.freeze").write_text("0")

    def start_script(self, script, *flags, **options):
        """Starts a guest whose init is a shell script, with /dev mounted."""
        initrd = self.initrd({"script": f"#!/bin/sh\nmount -t devtmpfs dev /dev\n{script}\n"})
        return self.start("--cmdline", "rdinit=/script", *flags, initrd=initrd, **options)

    def initrd(self, files):
        """The BusyBox initramfs plus executable files, {name: text}, in directories that it has."""
        entries = [cpio_entry(name, 0o100755, text.encode()) for name, text in files.items()]
        path = self.path("initrd")
        path.write_bytes(
            INITRAMFS.read_bytes() + b"".join(entries) + cpio_entry("TRAILER!!!", 0, b"")
        )
        return path

    def tap(self, owner="root"):
        number = next(_numbers)
        name, network = f"tap{number}", f"10.{100 + number // 256}.{number % 256}"
        ip(
            f"tuntap add {name} mode tap user {owner}",
            f"addr add {network}.1/24 dev {name}",
            f"link set {name} up",
        )
        self.defer(ip, f"link delete {name}")
        return Link(f"tap={name}", name, f"{network}.1", f"{network}.2")

    def passt(self):
        """A passt that leads the link's host address to the host's 127.0.0.1."""
        ensure_uplink()
        path = self.path("passt")
        link = Link(f"passt={path}", str(path), "10.0.2.2", "10.0.2.15")
        flags = f"--foreground --quiet --runas 0 -4 -a {link.guest} -n 24 -g {link.host}".split()
        link.process = self.spawn(ARTIFACTS / "passt", *flags, "--socket", path)
        wait_until(lambda: is_listening(path), "passt's socket")
        return link


def is_listening(path):
    """Whether a Unix socket takes connections, found out without making one."""
    sockets = map(str.split, Path("/proc/net/unix").read_text().splitlines())
    return any(fields[-1] == str(path) and fields[3] == "00010000" for fields in sockets)
