"""Runs Frama-C on one proof, and reads its verdict."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Frama-C's own C library comes between these two. The system adds Linux's headers, and sys/queue.h.
PREPROCESSOR = "gcc -E -C {overlay} -Iproofs/include -I."
LAST_HEADERS = "-D_GNU_SOURCE -include platform.h -idirafter /usr/include -idirafter {multiarch}"

EVA = [
    *("-eva", "-eva-no-show-progress", "-eva-msg-key=-initial-state,-final-states"),
    *("-eva-slevel", "600", "-eva-split-return", "full", "-eva-split-limit", "600"),
    *("-eva-domains", "equality"),
]
WP = [
    *("-warn-unsigned-overflow", "-wp-rte", "-wp-model", "Typed+cast", "-wp-timeout", "120"),
    *("-wp-warn-key", "pedantic-assigns=inactive"),
    *("-kernel-warn-key", "annot:missing-spec=inactive"),
]
# Each pass takes the goals that the last one left. Limits are in steps, not in seconds, so that a
# busy machine gives the same verdict. WP keeps a prover from pass to pass, until "-" takes it out.
PROVER_STEPS = {"cvc4": 100_000, "-cvc4,z3": 4_000_000, "-z3,cvc4": 1_000_000}
# A model that promises the impossible would end paths without an alarm.
LEAST_REACHED = 0.95

WARNING = re.compile(r"^\[.*(?:Warning|Error|Failure):.*(?:\n  .*)*", re.MULTILINE)
# WP's memory model counts in fields, so it is right about a cast only between two kinds of byte.
# A pass has no goal if the earlier ones left none.
HARMLESS = re.compile(r"\(source: [su]int8\*\) \(target: [su]int8\*\)|No goal generated")
DEFINITION = re.compile(r"(\w+)\([^;{}()]*\)\n\{\n(.*?)\n\}\n", re.DOTALL)
UNSET_VARIABLE = re.compile(r"^ +(?!return )\w[\w ]* \**\w+(?:\[.*\])?[;,].*", re.MULTILINE)


@dataclass
class Verdict:
    alarms: list[str]
    summary: str


@dataclass
class Proof:
    name: str
    whole: str | None = None
    functions: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)

    @property
    def is_deductive(self) -> bool:
        return self.name.startswith("prove_")

    def preprocessor(self, overlay: Path | None = None) -> list[str]:
        """Files under `overlay` take the place of the checkout's."""
        multiarch = subprocess.check_output(["gcc", "-print-multiarch"], text=True).strip()
        return [
            PREPROCESSOR.format(overlay=f"-I'{overlay}'" if overlay else ""),
            LAST_HEADERS.format(multiarch=f"/usr/include/{multiarch}"),
        ]

    def run(self, overlay: Path | None = None, only: str | None = None) -> Verdict:
        """With `only`, a deductive proof is of that function alone."""
        first, last = self.preprocessor(overlay)
        command = ["frama-c", "-c11", "-machdep", "gcc_x86_64", "-cpp-frama-c-compliant"]
        command += ["-cpp-command", first, f"-cpp-extra-args={last}", f"proofs/{self.name}.c"]
        if not self.is_deductive:
            return value_verdict(output_of([*command, *EVA, *self.options]))

        source = (ROOT / self.whole).read_text() if self.whole else ""
        bodies = dict(DEFINITION.findall(source))
        functions = only or ",".join([*bodies, *self.functions])
        command += [*WP, *self.options, "-wp-par", "1", "-wp-cache", "none"]
        for prover, steps in PROVER_STEPS.items():
            command += ["-then", "-wp", "-wp-fct", functions, f"-wp-prover={prover}"]
            command += ["-wp-steps", str(steps)]
        verdict = deductive_verdict(output_of(command))
        verdict.alarms += unasked_questions(source, bodies)
        return verdict


def unasked_questions(source: str, bodies: dict[str, str]) -> list[str]:
    """What WP would pass over in silence: a function not named to it, or an unset variable."""
    alarms = [] if source.count("\n{\n") == len(bodies) else ["a function's name cannot be read"]
    for function, body in bodies.items():
        alarms += [
            f"{function} declares a variable without a value:{line}"
            for line in UNSET_VARIABLE.findall(body)
        ]
    return alarms


def output_of(command: list[str]) -> str:
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    failure = f"[kernel] Error: Frama-C ended with status {result.returncode}\n"
    return result.stdout + (failure if result.returncode else "")


def warnings_in(output: str) -> list[str]:
    warnings = (" ".join(warning.split()) for warning in WARNING.findall(output))
    return [warning for warning in warnings if not HARMLESS.search(warning)]


def value_verdict(output: str) -> Verdict:
    reached = re.search(r"(\d+) statements reached \(out of (\d+)\)", output)
    if not reached:
        return Verdict([*warnings_in(output), "the analysis did not end"], "")
    summary = f"{reached[1]} of {reached[2]} statements reached"
    is_cut_short = int(reached[1]) < LEAST_REACHED * int(reached[2])
    return Verdict(warnings_in(output) + ([f"only {summary}"] if is_cut_short else []), summary)


def deductive_verdict(output: str) -> Verdict:
    passes = re.findall(r"Proved goals: +(\d+) / (\d+)", output)
    if not passes:
        return Verdict([*warnings_in(output), "the proof did not end"], "")

    alarms = warnings_in(output)
    if passes[-1][0] != passes[-1][1]:
        last_pass = re.split(r"goals? scheduled", output)[-1]
        goals = re.findall(r"Goal typed_cast_(\w+)(?! : Valid)\b", last_pass)
        alarms += [f"not proved: {goal}" for goal in goals] or ["a goal was not proved"]
    return Verdict(alarms, f"{passes[0][1]} goals")
