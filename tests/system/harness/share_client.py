"""A guest's side of a share, with no kernel to keep it honest. See protocol/share.h."""

import itertools
import os
import socket
import struct
import zlib

from harness.process import PATIENCE_S

ROOT = 1
IN, OUT = struct.Struct("<IIQQ16x"), struct.Struct("<IiQ")
OPCODES = {
    "lookup": 1,
    "forget": 2,
    "getattr": 3,
    "setattr": 4,
    "readlink": 5,
    "symlink": 6,
    "mknod": 8,
    "mkdir": 9,
    "unlink": 10,
    "rmdir": 11,
    "link": 13,
    "open": 14,
    "read": 15,
    "write": 16,
    "release": 18,
    "fsync": 20,
    "setxattr": 21,
    "opendir": 27,
    "readdir": 28,
    "create": 35,
    "readdirplus": 44,
    "rename": 45,
}
ENTRY_BYTES = 128


def names(*texts):
    return b"".join(os.fsencode(text) + b"\0" for text in texts)


class ShareClient:
    """A request that fails raises OSError."""

    def __init__(self, sandbox, guest):
        """Connects to the guest's rw share at /src, or else to its only share."""
        self.folder = sandbox.state / f"{guest}.guest/monitor"
        ports = [path.name for path in self.folder.glob("vsock_" + "?" * 10)]
        usual = f"vsock_{1 << 30 | zlib.crc32(b'rw:folder:/src') % (1 << 30)}"
        self.name = usual if usual in ports else ports[0]
        self.numbers = itertools.count(1)
        self.connect()

    def connect(self):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        folder = os.open(self.folder, os.O_PATH)
        self.socket.connect(f"/proc/self/fd/{folder}/{self.name}")
        os.close(folder)
        self.stream = self.socket.makefile("rb")

    def send(self, request, node, body=b"", unique=None):
        header = IN.pack(IN.size + len(body), OPCODES[request], unique or next(self.numbers), node)
        self.socket.sendall(header + body)

    def receive(self):
        length, error, _ = OUT.unpack(self.stream.read(OUT.size))
        body = self.stream.read(length - OUT.size)
        if error < 0:
            raise OSError(-error, os.strerror(-error))
        return body

    def call(self, *arguments, **options):
        self.send(*arguments, **options)
        return self.receive()

    def number(self, *arguments):
        return int.from_bytes(self.call(*arguments)[:8], "little")

    def find(self, path):
        node = ROOT
        for name in filter(None, path.split("/")):
            node = self.number("lookup", node, names(name))
        return node

    def at(self, path):
        folder, _, name = path.rpartition("/")
        return self.find(folder), name

    def open(self, node, flags=os.O_RDONLY, request="open"):
        return self.number(request, node, struct.pack("<II", flags, 0))

    def io(self, request, node, handle, size, offset=0, flags=0, data=b""):
        return self.call(
            request, node, struct.pack("<QQI12xI4x", handle, offset, size, flags) + data
        )

    def read(self, node):
        handle = self.open(node)
        data = self.io("read", node, handle, 4096)
        self.call("release", node, struct.pack("<Q16x", handle))
        return data

    def write(self, node, data, flags=os.O_WRONLY):
        handle = self.open(node, flags)
        self.io("write", node, handle, len(data), flags=flags, data=data)
        self.call("release", node, struct.pack("<Q16x", handle))

    def listing(self, node, request="readdir", handle=None):
        handle = handle or self.open(node, request="opendir")
        found, offset, skipped = [], 0, ENTRY_BYTES * (request == "readdirplus")
        while page := self.io(request, node, handle, 4096, offset):
            while page:
                offset, length = struct.unpack_from("<8xQI", page, skipped)
                found.append(os.fsdecode(page[skipped + 24 :][:length]))
                page = page[skipped + 24 + (length + 7) // 8 * 8 :]
        return sorted(set(found) - {".", ".."})

    def make(self, request, path, mode=0o644):
        node, name = self.at(path)
        fixed = {
            "create": struct.pack("<II8x", os.O_WRONLY, mode),
            "mkdir": struct.pack("<I4x", mode),
            "mknod": struct.pack("<II8x", mode, 0x103),
        }
        return self.number(request, node, fixed[request] + names(name))

    def remove(self, path, request="unlink"):
        node, name = self.at(path)
        self.call(request, node, names(name))

    def symlink(self, target, path):
        node, name = self.at(path)
        return self.number("symlink", node, names(name, target))

    def link(self, source, path):
        node, name = self.at(path)
        self.call("link", node, struct.pack("<Q", self.find(source)) + names(name))

    def rename(self, old, new, flags=0):
        (node, name), (new_node, new_name) = self.at(old), self.at(new)
        self.call("rename", node, struct.pack("<QI4x", new_node, flags) + names(name, new_name))

    def chmod(self, node, mode):
        self.call("setattr", node, struct.pack("<I64xI16x", 1, mode))

    def truncate(self, node):
        self.call("setattr", node, struct.pack("<I84x", 8))
