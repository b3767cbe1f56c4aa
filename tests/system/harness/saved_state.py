"""Reads and changes the state file of an x86-64 snapshot. docs/snapshots.md lists its fields."""

import fcntl
import os
import struct
import zlib

OUTLINE_OFFSET = 80
KVM_CREATE_VM, KVM_GET_TSC_KHZ = 0xAE01, 0xAEA3


def replaced(state, start, end, data):
    """With other bytes from start to end, and the length and checksum that go with that."""
    body = bytearray(state[:start] + data + state[end:-4])
    struct.pack_into("<I", body, 12, len(body) + 4)
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def tsc_offset(state):
    return OUTLINE_OFFSET + 7 + struct.unpack_from("<I", state, OUTLINE_OFFSET + 3)[0] + 8


def with_tsc_khz(state, khz):
    return replaced(state, tsc_offset(state), tsc_offset(state) + 4, struct.pack("<I", khz))


def host_tsc_khz():
    """The rig cannot scale a TSC, so a snapshot from another machine must be given this rate."""
    with open("/dev/kvm", "rb") as kvm:
        vm = fcntl.ioctl(kvm, KVM_CREATE_VM)
    try:
        return fcntl.ioctl(vm, KVM_GET_TSC_KHZ)
    finally:
        os.close(vm)
