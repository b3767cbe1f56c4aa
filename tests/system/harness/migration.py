"""Two hosts on one machine, and a link between them that a test can break at any byte."""

import contextlib
import os
import select
import socket
import struct
import subprocess
import zlib
from dataclasses import dataclass
from types import SimpleNamespace

from harness.process import PATIENCE_S
from harness.sandbox import scripted_sandbox

OPENING = b"THMBMOVE" + struct.pack("<I", 1)
HEADER = struct.Struct("<HHIQII")
TYPES = "OPENING OFFER MANIFEST DEFAULTS STATE ACCEPT DATA ZEROS MARK READY GO RUNNING REFUSAL"


@dataclass
class Message:
    kind: str
    target: int = 0
    offset: int = 0
    payload: bytes = b""

    def pack(self):
        if self.kind == "OPENING":
            return self.payload
        fields = TYPES.split().index(self.kind), self.target, len(self.payload), self.offset
        head = HEADER.pack(*fields, zlib.crc32(self.payload), 0)[:-4]
        return head + struct.pack("<I", zlib.crc32(head)) + self.payload


def read_message(take):
    """None if the stream ends first. `take` returns as many bytes as it is asked for."""
    header = take(HEADER.size)
    if len(header) < HEADER.size:
        return None
    kind, target, length, offset, *_ = HEADER.unpack(header)
    payload = take(length) if length else b""
    return Message(TYPES.split()[kind], target, offset, payload) if len(payload) == length else None


def scripted_host(lab):
    """A scripted Sandbox with its `script`, the directory that steers its monitors."""
    host = scripted_sandbox(lab)
    host.script = host.state / "script"
    host.script.mkdir(parents=True)
    return host


def receiver(host, *flags, name="box"):
    """The command for `thimble migrate` that leads to that Sandbox."""
    return ["env", f"THIMBLE_STATE_DIR={host.state}", *host.command, "receive", *flags, name]


def migrate(source, target, *flags, name="box"):
    """Returns the CompletedProcess, whose stdout is JSON."""
    return source.attempt("migrate", "--json", name, "--", *receiver(target, *flags, name=name))


class Link:
    """`thimble migrate box` and `thimble receive box`, with the test between them."""

    def __init__(self, source, target, *flags, **senders_options):
        path = source.lab.path("link")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            listener.listen()
            listener.settimeout(PATIENCE_S)
            transport = ["socat", "-t0", "-", f"UNIX:{path}"]
            self.sender = source.spawn("migrate", "box", "--", *transport, **senders_options)
            near = listener.accept()[0]
        far, theirs = socket.socketpair()
        command = [*target.command, "receive", *map(str, flags), "box"]
        with theirs:
            streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.PIPE}
            self.receiver = subprocess.Popen(command, text=True, **streams, **target.options)
        self.other_end = {near: far, far: near}
        self.opened, self.seen = set(), []

    def read(self, end):
        def take(length):
            with contextlib.suppress(ConnectionError):
                return end.recv(length, socket.MSG_WAITALL)
            return b""

        if end in self.opened:
            return read_message(take)
        self.opened.add(end)
        opening = take(len(OPENING))
        return Message("OPENING", payload=opening) if opening else None

    def write(self, end, data):
        with contextlib.suppress(ConnectionError):
            end.sendall(data)

    def carry_until(self, wanted):
        """Holds back the first message that is wanted, and returns it with the end it is for."""
        while ready := select.select(list(self.other_end), [], [], PATIENCE_S)[0]:
            end, message = self.other_end[ready[0]], self.read(ready[0])
            if message is None:
                return None, None
            self.seen.append(message)
            if wanted(message):
                return message, end
            self.write(end, message.pack())
        raise AssertionError("the migration has stalled")

    def hang_up(self):
        for end in self.other_end:
            end.close()
        self.complaints = self.receiver.communicate(timeout=PATIENCE_S)[1]

    def cut(self):
        """Returns the sender's status, once both commands have ended."""
        self.hang_up()
        return self.sender.wait()

    def finish(self):
        self.carry_until(lambda message: False)
        return self.cut()


def package_link(send, target):
    """A Link whose sender is `send(command)`, which starts a package's migrate()."""

    def spawn(*words):
        return send(list(words[words.index("--") + 1 :]))

    return Link(SimpleNamespace(lab=target.lab, spawn=spawn), target)


def children_of(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as file:
        return [int(child) for child in file.read().split()]
    return []


def jobs_of(keeper_pid):
    """A job is a child that runs the keeper's own program, and perhaps a child of that."""
    jobs = []
    for child in children_of(keeper_pid):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{child}/exe").endswith("thimble-keeper"):
                jobs.append(child)
    return jobs + [worker for job in jobs for worker in children_of(job)]
