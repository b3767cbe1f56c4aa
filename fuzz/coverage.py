"""Reads llvm-cov's JSON export on stdin, and reports on the files of guest-reachable.txt."""

import argparse
import json
import platform
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
GOAL_PERCENT = {"lines": 95, "branches": 90}


@dataclass
class Tally:
    covered: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.covered / self.total if self.total else 100

    def __str__(self) -> str:
        return f"{self.covered:5}/{self.total:<5} {self.percent:5.1f}%"


def reachable_files() -> list[str]:
    """Those of this machine's architecture."""
    lines = (ROOT / "fuzz/guest-reachable.txt").read_text().splitlines()
    found = {path for line in lines if line and line[0] != "#" for path in ROOT.glob(line)}
    return sorted(
        str(path.relative_to(ROOT))
        for path in found
        if path.parent.parent.name != "arch" or path.parent.name == platform.machine()
    )


def tally(files: list[Any]) -> dict[str, Tally]:
    return {
        kind: Tally(*(sum(f["summary"][kind][key] for f in files) for key in ("covered", "count")))
        for kind in GOAL_PERCENT
    }


def print_missed(name: str, file: Any) -> None:
    source = (ROOT / name).read_text().splitlines()
    missed = {
        line: "one way"
        for line, _, _, _, yes, no, in_macro, *_ in file["branches"]
        if yes * no == 0 and not in_macro
    }
    for line, _, count, has_count, opens_region, is_gap in file["segments"]:
        if has_count and opens_region and not is_gap and count == 0:
            missed[line] = "not run"
    for line, text in enumerate(source, 1):
        if line in missed:
            print(f"{name}:{line}: {missed[line]}: {text.strip()}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev fuzz coverage")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--missed", action="store_true", help="list each line and branch missed")
    parser.add_argument("--check", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()

    # The shortest path first, or fuzz/vmm/fuzz_bus.c would pass for vmm/bus.c.
    exported = sorted(json.load(sys.stdin)["data"][0]["files"], key=lambda f: len(f["filename"]))
    files = {
        name: next((file for file in exported if file["filename"].endswith("/" + name)), None)
        for name in reachable_files()
    }
    if absent := [name for name, file in files.items() if not file]:
        sys.exit(f"no fuzzer is linked with {', '.join(absent)}; add it to one")
    rows = {name: tally([file]) for name, file in files.items()}
    total = tally(list(files.values()))

    if options.json:
        print(json.dumps({"files": rows, "total": total}, indent=2, default=asdict))
    else:
        for name in files if options.missed else ():
            print_missed(name, files[name])
        print(f"{'':32} {'Lines':>18} {'Branches':>18}")
        for name, row in {**rows, "All": total}.items():
            print(f"{name:32} {row['lines']} {row['branches']}")
    for kind, goal in GOAL_PERCENT.items():
        if options.check and total[kind].percent < goal:
            sys.exit(f"the seeds reach under {goal}% of {kind}; fuzz, then run ./dev fuzz keep")


if __name__ == "__main__":
    main()
