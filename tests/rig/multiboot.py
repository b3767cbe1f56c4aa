"""Packs an uncompressed Linux as a Multiboot image that starts it at its PVH entry.

Under Bochs, a compressed kernel takes longer to unpack itself than to boot.
"""

import struct
from collections.abc import Iterator

MIB = 1 << 20
PT_LOAD, PT_NOTE = 1, 4
PVH_ENTRY_NOTE = struct.pack("<III", 4, 8, 18) + b"Xen\0"
MULTIBOOT_MAGIC, MULTIBOOT_HAS_ADDRESSES = 0x1BADB002, 1 << 16
START_INFO_MAGIC = 0x336EC578
RAM = 1
LOW_RAM_BYTES = 0x9F000


def segments(elf: bytes, wanted: int) -> Iterator[tuple[int, bytes]]:
    """The physical address and the content of each segment of one kind."""
    table, entry_bytes, count = struct.unpack_from("<Q14xHH", elf, 32)
    for at in range(table, table + count * entry_bytes, entry_bytes):
        kind, offset, address, length, size = struct.unpack_from("<I4xQ8xQQQ", elf, at)
        if kind == wanted:
            yield address, elf[offset : offset + length].ljust(size, b"\0")


def pack(elf: bytes, initramfs: bytes, arguments: str, memory_mib: int) -> bytes:
    loaded = dict(segments(elf, PT_LOAD))
    notes = b"".join(content for _, content in segments(elf, PT_NOTE))
    entry = notes.split(PVH_ENTRY_NOTE)[1][:4]

    # One page for the small parts, then the kernel, then the initramfs.
    base = min(loaded) - 4096
    code, start_info, modules, memory_map, command_line = (base + 64 * n for n in range(1, 6))
    initramfs_at = (max(at + len(content) for at, content in loaded.items()) // MIB + 2) * MIB
    header = (MULTIBOOT_MAGIC, MULTIBOOT_HAS_ADDRESSES)
    # The BIOS keeps its ACPI tables in the last MiB.
    ram = (0, LOW_RAM_BYTES, RAM, MIB, (memory_mib - 2) * MIB, RAM)
    loaded |= {
        base: struct.pack("<8I", *header, -sum(header) % (1 << 32), base, base, 0, 0, code),
        # mov $start_info, %ebx; mov $entry, %eax; jmp *%eax
        code: b"\xbb" + struct.pack("<I", start_info) + b"\xb8" + entry + b"\xff\xe0",
        start_info: struct.pack(
            "<4I4QI", START_INFO_MAGIC, 1, 0, 1, modules, command_line, 0, memory_map, 2
        ),
        modules: struct.pack("<2Q", initramfs_at, len(initramfs)),
        memory_map: struct.pack("<6Q", *ram),
        command_line: arguments.encode(),
        initramfs_at: initramfs,
    }
    image = bytearray(initramfs_at + len(initramfs) - base)
    for address, content in loaded.items():
        image[address - base : address - base + len(content)] = content
    return bytes(image)
