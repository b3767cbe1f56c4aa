"""Kernels of a few instructions. They start at once, and have no driver for anything."""

import struct

from harness.paths import ARCH

LOAD_ADDRESS = 0x200000


def write_port(port, data):
    """mov $port, %dx; then for each byte: mov $byte, %al; out %al, %dx"""
    return b"\x66\xba" + struct.pack("<H", port) + b"".join(b"\xb0%c\xee" % byte for byte in data)


def words(*instructions):
    return struct.pack(f"<{len(instructions)}I", *instructions)


def load_register(number, value):
    """movz and movk, for 32 bits"""
    return words(0xD2800000 | value % 65536 << 5 | number, 0xF2A00000 | value >> 16 << 5 | number)


def call_psci(function):
    return load_register(0, function) + words(0xD4000002)  # hvc #0


if ARCH == "x86_64":
    UNDEFINED = b"\x0f\x0b"  # ud2, with no interrupt table: a triple fault
    SPIN = b"\xeb\xfe"  # jmp .
    HALT = b"\xfa\xf4\xeb\xfd"  # cli; 1: hlt; jmp 1b
    REBOOT = write_port(0xCF9, b"\x0e")
else:
    UNDEFINED = words(0xA9400440)  # ldp x0, x1, [x2], from no memory: KVM cannot emulate a pair
    SPIN = words(0x14000000)  # b .
    HALT = words(0xD503207F, 0x17FFFFFF)  # 1: wfi; b 1b
    REBOOT = call_psci(0x84000009)


def print_early(text):
    if ARCH == "x86_64":
        return write_port(0x3F8, text)
    store = words(0x39000020)  # strb w0, [x1]
    return load_register(1, 0x09010000) + b"".join(load_register(0, byte) + store for byte in text)


def elf_file(code):
    header = b"\x7fELF\x02\x01\x01" + bytes(9)
    header += struct.pack("<HHIQQQIHHHHHH", 2, 62, 1, LOAD_ADDRESS, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    header += struct.pack(
        "<IIQQQQQQ", 1, 5, 4096, LOAD_ADDRESS, LOAD_ADDRESS, len(code), len(code), 1
    )
    return header.ljust(4096, b"\0") + code


def image_file(code):
    nop, branch_past_header = 0xD503201F, 0x1400000F
    return struct.pack("<IIQQQ24x4s4x", nop, branch_past_header, 0, 65536, 0, b"ARM\x64") + code


def tiny_kernel(lab, code, arch=ARCH):
    path = lab.path("kernel")
    path.write_bytes(elf_file(code) if arch == "x86_64" else image_file(code))
    return path


def start_tiny(lab, code, *flags, **options):
    return lab.start(*flags, kernel=tiny_kernel(lab, code), initrd=None, **options)
