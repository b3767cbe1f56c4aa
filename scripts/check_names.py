#!/usr/bin/python3
"""Checks that one name means one thing: no two C files, and no two types, share a name.

The exceptions are main.c, and the versions of one file or type for each architecture.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARCHITECTURE = re.compile(r"x86_64|arm64")
DEFINITION = re.compile(
    r"^(?:static |const |typedef )*(?:struct|enum|union) (\w+) \{", re.MULTILINE
)


def place_of(path: str, *, of_type: bool) -> str:
    """What the versions for each architecture have in common."""
    if of_type and ARCHITECTURE.search(path):
        return ARCHITECTURE.split(path)[0]
    return ARCHITECTURE.sub("ARCH", path)


def main(paths: list[str]) -> int:
    places: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        file = ROOT / path
        if file.name != "main.c" and not ARCHITECTURE.fullmatch(file.stem):
            places[f"the file {file.name}"][place_of(path, of_type=False)] = path
        for name in DEFINITION.findall(file.read_text(encoding="utf-8")):
            places[f"the type {name}"][place_of(path, of_type=True)] = path

    clashes = {name: found for name, found in sorted(places.items()) if len(found) > 1}
    for name, found in clashes.items():
        print(f"{name} is in {' and '.join(found.values())}; rename one")
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
