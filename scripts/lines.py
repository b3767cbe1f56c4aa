#!/usr/bin/python3
"""Counts the lines of code in thimble-vmm, and those that a guest can reach.

A line counts if it holds anything but blanks and comments. Files count whole, with every
architecture. Tests, generated bindings and libraries do not count.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Globs, in order; one that begins with "!" takes files out again.
MONITOR = [
    *(f"{folder}/**/*.[ch]" for folder in ("base", "boot", "devices", "jail", "virtio", "vmm")),
    "vmm/**/*.inc",
    "!base/directory.[ch]",  # Only the client uses it.
    "!base/wrap.h",  # Only tools use it.
    "!jail/helper_jail.h",  # Only the helpers use it.
    "!jail/compile_filters.c",  # These two run in the build.
    "!jail/list_calls.c",
]

# As in v1.16.1. The jailer is a program of its own, and gdb is not in a release.
FIRECRACKER_NOT_COUNTED = [
    "!**/generated/*.rs",
    "!**/generated.rs",
    "!**/test_utils/**/*.rs",
    "!**/test_utils.rs",
    "!src/vmm/src/gdb/**/*.rs",
]
FIRECRACKER = [
    f"src/{crate}/src/**/*.rs" for crate in ("acpi-tables", "firecracker", "utils", "vmm")
]
# Under src/vmm/src. Its own io_uring is left out, as Thimble's liburing is.
FIRECRACKER_REACHABLE = [
    "vstate/vcpu.rs",
    "vstate/bus.rs",
    "vstate/interrupts.rs",
    "vstate/memory.rs",
    "arch/*/vcpu.rs",
    "rate_limiter/mod.rs",
    "devices/**/*.rs",
    "dumbo/**/*.rs",
    "mmds/*.rs",
    "pci/*.rs",
    "!devices/acpi/*.rs",
    "!**/persist.rs",
    "!**/*metrics.rs",
]
# What is left has block, net, vsock and the legacy devices, on MMIO.
FIRECRACKER_EXTRAS = [
    *(f"!**/{name}/**/*.rs" for name in ("dumbo", "mmds", "pci", "pseudo", "vhost_user")),
    *(f"!devices/virtio/{name}/*.rs" for name in ("balloon", "mem", "pmem", "rng")),
    "!devices/virtio/vhost_user.rs",
]

TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
      | \bb?r(?P<hashes>\#*)".*?"(?P=hashes)
      | "(?:\\.|[^"\\])*"
      | '(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
RUST_TEST_ONLY = re.compile(r"#\[cfg\((?:all\(|any\()?(?:tests?|kani)\b[^\]]*\]")


def bare_code(text: str) -> str:
    """The text with comments taken out, and an x for each line of a literal."""

    def blank(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]+", "" if match["comment"] else "x", match[0])

    return TOKEN.sub(blank, text)


def end_of_item(code: str, start: int) -> int:
    """Where the Rust item, field or statement that begins at `start` ends."""
    depth = 0
    for match in re.compile(r"[][(){};]|,(?=\n)").finditer(code, start):
        depth += (match[0] in "[({") - (match[0] in "])}")
        if depth < 0:
            return match.start()
        if depth == 0 and match[0] in "};,":
            return match.end()
    return len(code)


def count_text(text: str) -> int:
    code = bare_code(text)
    while marked := RUST_TEST_ONLY.search(code):
        code = code[: marked.start()] + code[end_of_item(code, marked.end()) :]
    return sum(bool(line.strip()) for line in code.split("\n"))


def count(root: Path, patterns: Iterable[str]) -> int:
    files: set[Path] = set()
    for pattern in patterns:
        matching = set(root.glob(pattern.removeprefix("!")))
        files = files - matching if pattern.startswith("!") else files | matching
    return sum(count_text(file.read_text(encoding="utf-8")) for file in files)


def count_thimble() -> dict[str, int]:
    listed = (ROOT / "fuzz/guest-reachable.txt").read_text(encoding="utf-8").splitlines()
    with_headers = [re.sub(r"\.c$", ".[ch]", line) for line in listed if line and line[0] != "#"]
    return {"all": count(ROOT, MONITOR), "guest_reachable": count(ROOT, with_headers)}


def count_firecracker(root: Path) -> dict[str, int]:
    vmm = root / "src/vmm/src"
    if not vmm.is_dir():
        sys.exit(f"{root} has no src/vmm/src; name a checkout of Firecracker")
    reachable = FIRECRACKER_REACHABLE + FIRECRACKER_NOT_COUNTED
    return {
        "all": count(root, FIRECRACKER + FIRECRACKER_NOT_COUNTED),
        "guest_reachable": count(vmm, reachable),
        "guest_reachable_like_devices": count(vmm, reachable + FIRECRACKER_EXTRAS),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lines", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--firecracker", type=Path, metavar="DIR", help="count that checkout too")
    options = parser.parse_args()

    counts = {"thimble-vmm": count_thimble()}
    if options.firecracker:
        counts["firecracker"] = count_firecracker(options.firecracker)
    if options.json:
        print(json.dumps(counts))
        return
    for program, parts in counts.items():
        for part, lines in parts.items():
            print(f"{program:12} {part.replace('_', ' '):29} {lines:6}")


if __name__ == "__main__":
    main()
