#!/usr/bin/python3
"""page_handler.py SOCKET MEMORY-FILE: serves one restored guest's memory, a page at a time."""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import socket
import struct
import sys

UFFD_MESSAGE_BYTES = 32
UFFD_EVENT_PAGEFAULT = 0x12
UFFDIO_COPY = 0xC028AA03


def serve_fault(faults: int, regions: list[dict[str, int]], memory: int) -> None:
    event, address = struct.unpack("<B15xQ8x", os.read(faults, UFFD_MESSAGE_BYTES))
    if event != UFFD_EVENT_PAGEFAULT:
        return
    [region] = [r for r in regions if 0 <= address - r["base_host_virt_addr"] < r["size"]]
    size = region["page_size"]
    address -= address % size
    # A platform would get these bytes from its own store.
    data = os.pread(memory, size, region["offset"] + address - region["base_host_virt_addr"])
    page = ctypes.create_string_buffer(data, size)
    copy = struct.pack("<QQQQq", address, ctypes.addressof(page), size, 0, 0)
    fcntl.ioctl(faults, UFFDIO_COPY, copy)


def main(socket_path: str, memory_path: str) -> None:
    memory = os.open(memory_path, os.O_RDONLY)
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        monitor, _ = listener.accept()
    greeting, [faults], _, _ = socket.recv_fds(monitor, 1024, 1)
    regions = json.loads(greeting)
    # The monitor sends nothing more, so its connection is readable only once it has ended.
    while monitor not in select.select([monitor, faults], [], [])[0]:
        # Another thread's fault brought the page in, or the monitor gave up the fault or ended.
        with contextlib.suppress(FileExistsError, BlockingIOError, ProcessLookupError):
            serve_fault(faults, regions, memory)


if __name__ == "__main__":
    main(*sys.argv[1:])
