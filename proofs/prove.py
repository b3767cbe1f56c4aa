#!/usr/bin/python3
"""Proves the guest-facing core with Frama-C. A proof whose input has passed before is not run."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from frama_c import ROOT, Proof


@dataclass
class Mutation:
    name: str
    proof: str
    file: str
    check: str
    alarm: str
    into: str = "false"
    function: str | None = None


def read_table(name: str) -> dict[str, dict[str, Any]]:
    return tomllib.loads((ROOT / "proofs" / name).read_text())


def fingerprint(proof: Proof) -> str:
    """Of all that a proof's verdict depends on."""
    first, last = proof.preprocessor()
    library = f"-nostdinc -I'{os.environ['FRAMAC_SHARE']}/libc' -D__FC_MACHDEP_GCC_X86_64"
    source = subprocess.run(
        f"{first} -P -dD {library} {last} proofs/{proof.name}.c",
        shell=True,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        check=True,
    )
    runner = (ROOT / "proofs/frama_c.py").read_bytes()
    return hashlib.sha256(source.stdout + runner + repr((proof, library)).encode()).hexdigest()


def prove(proof: Proof) -> bool:
    passed = Path(os.environ["THIMBLE_PROVED_DIR"]) / fingerprint(proof)
    if passed.exists():
        print(f"{proof.name}: no alarm; {passed.read_text()} (unchanged)", flush=True)
        return True

    verdict = proof.run()
    if verdict.alarms:
        print(f"{proof.name}: FAILED", *verdict.alarms, sep="\n  ", flush=True)
        return False
    if passed.name == fingerprint(proof):
        passed.write_text(verdict.summary)
    print(f"{proof.name}: no alarm; {verdict.summary}", flush=True)
    return True


def is_noticed(mutation: Mutation, proof: Proof) -> bool:
    source = (ROOT / mutation.file).read_text()
    if source.count(mutation.check) != 1:
        print(f"{mutation.name}: its check must stand once in {mutation.file}; mend the table")
        return False

    with tempfile.TemporaryDirectory() as overlay:
        mutant = Path(overlay) / mutation.file
        mutant.parent.mkdir(parents=True)
        mutant.write_text(source.replace(mutation.check, mutation.into))
        alarms = proof.run(Path(overlay), mutation.function).alarms
    expected = [alarm.replace(f"{overlay}/", "") for alarm in alarms if mutation.alarm in alarm]
    if expected:
        print(f"{mutation.name}: noticed; {expected[0]}", flush=True)
    else:
        print(f"{mutation.name}: NOT NOTICED as {mutation.alarm}", *alarms, sep="\n  ", flush=True)
    return bool(expected)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev prove", description=__doc__)
    parser.add_argument(
        "--mutate",
        action="store_true",
        help="remove bounds checks one at a time, and require a proof to fail for each",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these proofs, or checks")
    arguments = parser.parse_args()

    proofs = {name: Proof(name, **rest) for name, rest in read_table("proofs.toml").items()}
    table = read_table("mutations.toml" if arguments.mutate else "proofs.toml")
    for name in set(arguments.names) - set(table):
        parser.error(f"there is no '{name}'; there are: {', '.join(table)}")

    def run(name: str) -> bool:
        if not arguments.mutate:
            return prove(proofs[name])
        mutation = Mutation(name, **table[name])
        return is_noticed(mutation, proofs[mutation.proof])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(run, arguments.names or table))) else 1


if __name__ == "__main__":
    sys.exit(main())
