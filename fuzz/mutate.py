#!/usr/bin/python3
"""Removes the checks of mutations.toml one at a time, in a copy, and requires a test to notice."""

import argparse
import json
import os
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "build-mutate/source"
BUILD = COPY / "build-san"
CAUSE = re.compile(r"Violation: .*|runtime error: .*|SUMMARY: \w+: [\w-]+|Assertion .*|:[FE]:.*")


@dataclass
class Mutation:
    name: str
    file: str
    check: str
    judges: list[str]
    into: str = "false"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )


def succeed(failure: str, *command: str | Path) -> str:
    result = run(*command)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\n{failure}")
    return result.stdout


def update_copy() -> None:
    """Touches only what differs, so that a second run builds little."""
    names = succeed(
        "git cannot list the files", "git", "-C", ROOT, "ls-files", "-coz", "--exclude-standard"
    )
    wanted = {Path(name) for name in names.split("\0") if (ROOT / name).is_file()}
    for path in COPY.rglob("*"):
        if path.is_file() and BUILD not in path.parents and path.relative_to(COPY) not in wanted:
            path.unlink()
    for name in wanted:
        content, copy = (ROOT / name).read_bytes(), COPY / name
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            copy.chmod((ROOT / name).stat().st_mode)


def build(tests: list[str], failure: str) -> None:
    programs = [re.sub("^unit-", "test-", test) for test in tests]
    succeed(failure, "cmake", "--build", BUILD, "--target", *programs)


def ctest(tests: list[str]) -> list[str | Path]:
    pattern = f"^({'|'.join(tests)})$"
    return ["ctest", "--test-dir", BUILD, "--output-on-failure", "--no-tests=error", "-R", pattern]


def try_mutation(mutation: Mutation) -> tuple[str | None, str]:
    """The test that fails without the check, and what it says."""
    path = COPY / mutation.file
    original = path.read_text()
    try:
        path.write_text(original.replace(mutation.check, mutation.into))
        for test in mutation.judges:
            build([test], f"{mutation.name} does not compile; mend it in fuzz/mutations.toml")
            result = run(*ctest([test]))
            if result.returncode != 0:
                cause = CAUSE.search(result.stdout)
                return test, cause[0] if cause else "it failed"
        return None, ""
    finally:
        path.write_text(original)


def choose(names: list[str]) -> list[Mutation]:
    table = tomllib.loads((ROOT / "fuzz/mutations.toml").read_text())
    if unknown := [name for name in names if name not in table]:
        sys.exit(f"no mutation {unknown[0]}; there are: {' '.join(table)}")
    mutations = [Mutation(name, **table[name]) for name in names or table]
    for mutation in mutations:
        path = ROOT / mutation.file
        count = path.read_text().count(mutation.check) if path.exists() else 0
        if count != 1:
            sys.exit(
                f"{mutation.name}: `{mutation.check}` stands {count} times in {mutation.file}, "
                "not once; bring fuzz/mutations.toml up to date"
            )
    return mutations


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these mutations")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options = parser.parse_args()
    mutations = choose(options.names)

    print("dev: building and testing the copy as it is", file=sys.stderr)
    update_copy()
    settings = ["-DCMAKE_C_COMPILER=clang", "-DTHIMBLE_SANITIZE=ON", "-DTHIMBLE_WERROR=OFF"]
    succeed("cannot configure the copy", "cmake", "-S", COPY, "-B", BUILD, "-GNinja", *settings)
    judges = sorted({test for mutation in mutations for test in mutation.judges})
    build(judges, "the copy does not build")
    succeed("the tests fail with every check in place", *ctest(judges), f"-j{os.cpu_count()}")

    os.environ["ASAN_OPTIONS"] = "symbolize=0"
    report = {}
    for mutation in mutations:
        test, cause = try_mutation(mutation)
        report[mutation.name] = {"file": mutation.file, "caught_by": test, "cause": cause}
        if not options.json:
            print(f"{mutation.name:22} {test or 'SURVIVED':12} {cause[:80]}", flush=True)
    survivors = [name for name, result in report.items() if not result["caught_by"]]
    caught = f"{len(report) - len(survivors)} of {len(report)} were caught"
    print(json.dumps(report, indent=2) if options.json else caught)
    if survivors:
        sys.exit(f"no test misses the check of {', '.join(survivors)}; add one that does")


if __name__ == "__main__":
    main()
