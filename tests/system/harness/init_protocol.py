"""A host for thimble-init that speaks version 1 of its protocol and shares no code with it."""

import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

from harness.paths import BUILD
from harness.process import PATIENCE_S

INITRD = BUILD / "share/thimble/init.cpio"
BUSYBOX_ROOT = BUILD / "share/thimble/busybox.img"
IMAGE_TOOL = BUILD / "libexec/thimble/thimble-image"

PORT = 1024
DATA_MAX = 64 << 10
STDIN_WINDOW = 256 << 10
HEADER = struct.Struct("<BBHI")

Type = IntEnum(
    "Type",
    {
        name: first + offset
        for first, names in {
            1: "HELLO OK ERROR",
            16: "PING SETUP REFRESH EXEC PUT GET CONNECT LISTEN SYNC SHUTDOWN",
            28: "LIST WATCH",
            32: "STDIN STDIN_END SIGNAL RESIZE",
            48: "STDOUT STDERR CREDIT EXIT",
        }.items()
        for offset, name in enumerate(names.split())
    },
)


def frame(kind, data=b"", version=1, **fields):
    for key, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            data += f"{key}={value}\0".encode()
    return HEADER.pack(version, kind, 0, len(data)) + data


def fields_of(payload):
    return dict(field.split("=", 1) for field in payload.decode().split("\0")[:-1])


@dataclass
class Outcome:
    status: int | None
    stdout: bytes
    stderr: bytes
    fields: dict  # of EXIT or ERROR


class Connection:
    def __init__(self, sock):
        sock.settimeout(PATIENCE_S)
        self.socket = sock
        self.stream = sock.makefile("rb")
        self.output = {Type.STDOUT: b"", Type.STDERR: b""}
        self.credit = STDIN_WINDOW

    def close(self):
        self.stream.close()
        self.socket.close()

    def send(self, kind, data=b"", **fields):
        self.socket.sendall(frame(kind, data, **fields))

    def receive(self):
        """Returns the next frame's type and fields. Output and credit are noted on the way."""
        _, kind, _, length = HEADER.unpack(self.stream.read(HEADER.size))
        payload = self.stream.read(length)
        if kind in self.output:
            self.output[kind] += payload
            return Type(kind), {}
        if kind == Type.CREDIT:
            self.credit += int(fields_of(payload)["bytes"])
        return Type(kind), fields_of(payload)

    def expect(self, expected):
        kind, fields = self.receive()
        assert kind == expected, fields
        return fields

    def request(self, kind, **fields):
        self.send(kind, **fields)
        return self.expect(Type.OK)

    def refusal(self, kind, **fields):
        self.send(kind, **fields)
        return self.expect(Type.ERROR)["message"]

    def write(self, data):
        for start in range(0, len(data), DATA_MAX):
            chunk = data[start : start + DATA_MAX]
            while self.credit < len(chunk):
                self.receive()
            self.credit -= len(chunk)
            self.send(Type.STDIN, chunk)

    def wait_for(self, text):
        while text.encode() not in self.output[Type.STDOUT]:
            kind, fields = self.receive()
            assert kind not in (Type.EXIT, Type.ERROR), (fields, self.output)
        return self

    def outcome(self):
        while (last := self.receive())[0] not in (Type.EXIT, Type.ERROR):
            pass
        self.close()
        status = last[1].get("status")
        return Outcome(status and int(status), *self.output.values(), last[1])


class InitGuest:
    """A guest of thimble-init's. `first` is the connection that init made, after its HELLO."""

    def __init__(self, lab, *flags, root=BUSYBOX_ROOT):
        self.vsock = lab.path("vsock")
        with self.listen(PORT) as listener:
            self.monitor = lab.start(
                "--vsock", self.vsock, "--disk", f"{root},ro", *flags, initrd=INITRD
            )
            self.first = Connection(listener.accept()[0])
        self.hello = self.first.expect(Type.HELLO)

    def set_up(self, **fields):
        self.first.request(Type.SETUP, root="/dev/vda", **fields)
        return self

    def listen(self, port):
        listener = socket.create_server(f"{self.vsock}_{port}", family=socket.AF_UNIX)
        listener.settimeout(PATIENCE_S)
        return listener

    def connect(self):
        connection = Connection(socket.socket(socket.AF_UNIX))
        connection.socket.connect(str(self.vsock))
        connection.socket.sendall(b"CONNECT %d\n" % PORT)
        assert connection.stream.readline().startswith(b"OK ")
        return connection

    def start(self, command, **fields):
        """`command` is a list of arguments, or a text for the shell."""
        connection = self.connect()
        arguments = ["sh", "-c", command] if isinstance(command, str) else command
        connection.send(Type.EXEC, arg=arguments, **fields)
        return connection

    def attempt(self, command, **fields):
        return self.start(command, **fields).outcome()

    def run(self, command, **fields):
        outcome = self.attempt(command, **fields)
        assert outcome.status == 0, outcome
        return outcome.stdout.decode().strip()

    def shut_down(self):
        self.connect().request(Type.SHUTDOWN)
        assert self.monitor.ending() == (0, "poweroff")
