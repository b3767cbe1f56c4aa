"""ELF kernels of a few instructions. They start at once, and have no driver for anything."""

import struct

X86_64, AARCH64 = 62, 183

UNDEFINED = b"\x0f\x0b"  # ud2, with no interrupt table: a triple fault
SPIN = b"\xeb\xfe"  # jmp .
HALT = b"\xfa\xf4\xeb\xfd"  # cli; 1: hlt; jmp 1b

LOAD_ADDRESS = 0x200000


def write_port(port, data):
    """mov $port, %dx; then for each byte: mov $byte, %al; out %al, %dx"""
    return b"\x66\xba" + struct.pack("<H", port) + b"".join(b"\xb0%c\xee" % byte for byte in data)


def tiny_kernel(lab, code, machine=X86_64):
    header = b"\x7fELF\x02\x01\x01" + bytes(9)
    header += struct.pack(
        "<HHIQQQIHHHHHH", 2, machine, 1, LOAD_ADDRESS, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    header += struct.pack(
        "<IIQQQQQQ", 1, 5, 4096, LOAD_ADDRESS, LOAD_ADDRESS, len(code), len(code), 1
    )
    path = lab.path("kernel")
    path.write_bytes(header.ljust(4096, b"\0") + code)
    return path


def start_tiny(lab, code, *flags, **options):
    return lab.start(*flags, kernel=tiny_kernel(lab, code), initrd=None, **options)
