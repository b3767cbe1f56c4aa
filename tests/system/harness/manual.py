"""Runs the commands of a page of the manual, in order and in one shell, as its reader would.

A `console` block holds commands, each after "$ ", and what they print. In that output "…" stands
for any text, or alone on its line for any lines. A command must succeed unless `echo $?` follows.
An `sh` block is a script, which must succeed and print nothing. A comment on the line before a
block, which a reader does not see, can say more:

    <!-- test: skip, REASON -->     the block is not run
    <!-- test: slow -->             it is run only by a slow test
    <!-- test: numbers vary -->     any number matches any other
"""

import re
from dataclasses import dataclass

BLOCK = re.compile(r"^(?:<!-- test: ([^\n]*) -->\n)?```(console|sh)\n(.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
NUMBER = r"[-+]?\d+(?:\.\d+)?"
# Announces a step's status, and leaves that in $? for the next.
PRELUDE = 'step_ended() { echo "<step ended: $1>"; return "$1"; }\n'


@dataclass
class Step:
    command: str
    output: str
    marks: list[str]


def steps_of(page):
    steps = []
    for marks, language, text in BLOCK.findall(page.read_text()):
        pairs = COMMAND.findall(text) if language == "console" else [(text, "")]
        assert pairs, f"{page} has a console block without a command"
        steps += [Step(command, output, marks.split(", ")) for command, output in pairs]
    return [step for step in steps if "skip" not in step.marks]


def lines_of(text, numbers_vary):
    """The width of a column depends on its content, so spaces do not count."""
    text = re.sub(NUMBER, "0", text) if numbers_vary else text
    return [" ".join(line.split()) for line in text.splitlines()]


def shows(step, printed):
    """Whether the page's output is a true account of what was printed."""
    numbers_vary = "numbers vary" in step.marks
    pattern = "".join(
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in lines_of(step.output, numbers_vary)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(printed, numbers_vary)))


def follow(steps, shell):
    """`shell` is a Process of bash, whose stderr goes to its stdout. Returns what went wrong."""
    faults = []
    shell.popen.stdin.write(PRELUDE.encode())
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        # The trap makes a script fail if any of its commands does.
        guard = "trap 'echo failed: $BASH_COMMAND' ERR\n" if "\n" in step.command else ""
        script = f"{guard}{{ {step.command}\n}} </dev/null\nstep_ended $?\n"
        shell.popen.stdin.write((script + ("trap - ERR\n" if guard else "")).encode())
        ended = shell.stdout.wait_for(r"(?s)(.*?)<step ended: (\d+)>\n")
        printed, status = ended[1].decode(), int(ended[2])
        may_fail = following and following.command == "echo $?"
        if not shows(step, printed) or (status and not may_fail):
            faults.append(
                f"$ {step.command}\nended with {status}, and printed:\n{printed}"
                f"where the page shows:\n{step.output}"
            )
    return faults
