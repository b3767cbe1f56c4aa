#!/usr/bin/python3
"""Turns `thimble replay --list --json TRACE`, on stdin, into seeds for the devices' fuzzers.

A seed is a run of the steps of devices/fuzz_session.c. The trace gives the registers that the
driver used, its requests, and the sizes that the host delivered; the session lays out its own
rings.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

CONFIGURE, ACT, OFFER_ANYTHING, ACCESS_REGISTER = 0, 1, 2, 4
HEAD_MAX_BYTES = 192
STEPS_PER_SEED = 24
SEEDS_PER_DEVICE = 4
# The session's own driver writes the others.
WRITTEN_REGISTERS = {0x50, 0x64}
# The arguments of each target's `act`, up to the length, that have the host send something.
HOST_SENDS = {"net": bytes([0]), "console": bytes([0, 0]), "vsock": bytes([1, 0])}


def number(value: int) -> bytes:
    """As input_number() reads it."""
    return bytes([value]) if value < 190 else b"\xff" + value.to_bytes(8, "little")


def step(kind: int, arguments: bytes = b"") -> bytes:
    arguments = arguments.rstrip(b"\0")
    return bytes([kind, 0, len(arguments)]) + arguments


def convert(target: str, record: dict[str, Any]) -> bytes | None:
    kind = record["record"]
    if kind == "chain":
        head = bytes.fromhex(record.get("bytes", ""))[:HEAD_MAX_BYTES]
        sizes = number(record["readable"]) + number(record["writable"])
        return step(OFFER_ANYTHING, bytes([record["queue"]]) + sizes + bytes([len(head)]) + head)
    if kind == "read" or (kind == "write" and record["offset"] in WRITTEN_REGISTERS):
        word, rest = divmod(record["offset"], 4)
        value = number(record["value"] if kind == "write" else 0)
        size = bytes([(record["length"] - 4) % 9, rest])
        return step(ACCESS_REGISTER, bytes([kind == "write", word]) + value + size)
    if kind == "readv" and target in HOST_SENDS and record["result"] > 0:
        return step(ACT, HOST_SENDS[target] + number(record["result"]))
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="gets a folder for each target")
    directory = parser.parse_args().directory

    # A step that a device has seen before adds nothing.
    steps: dict[str, dict[bytes, None]] = defaultdict(dict)
    for record in map(json.loads, sys.stdin):
        target = record.get("device", "").rstrip("0123456789")
        if converted := convert(target, record):
            steps[target][converted] = None
    for target in steps.keys() & {"block", *HOST_SENDS}:
        (directory / target).mkdir(parents=True, exist_ok=True)
        found = list(steps[target])[: STEPS_PER_SEED * SEEDS_PER_DEVICE]
        for start in range(0, len(found), STEPS_PER_SEED):
            seed = step(CONFIGURE) + b"".join(found[start : start + STEPS_PER_SEED])
            (directory / target / f"trace-{start // STEPS_PER_SEED + 1}").write_bytes(seed)


if __name__ == "__main__":
    main()
