"""Runs shell scripts in an Intel rig. The tests stay outside it: Python is too slow under Bochs."""

import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# In the rig's virtual time, which this machine's load does not change.
PATIENCE_S = 120
END = "\x1estatus "


class IntelRig:
    """A rig that stays up. The build's programs are on its PATH."""

    def __init__(self, linux: str, build: Path, flags: list[str]) -> None:
        self.linux = linux
        command = [str(ROOT / "tests/rig/enter.sh"), "--host", "intel", "--linux", linux, *flags]
        shell = ["env", f"PATH={build}/bin:/bin:/usr/bin", "THIMBLE_STATE_DIR=/scratch/state", "sh"]
        self.process = subprocess.Popen(
            [*command, "--", *shell], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def sh(self, script: str) -> str:
        """The stdout and stderr of a script that must succeed."""
        assert self.process.stdin and self.process.stdout
        command = shlex.join(["timeout", str(PATIENCE_S), "sh", "-ec", script])
        print(f"{command} </dev/null 2>&1; echo '{END}'$?", file=self.process.stdin, flush=True)
        output = ""
        while END not in output:
            line = self.process.stdout.readline()
            assert line, f"the rig ended during {script!r}: {output}"
            output += line
        output, status = output.split(END)
        assert int(status) == 0, f"{script!r} ended with {int(status)}: {output}"
        return output.strip()

    def in_guest(self, name: str, script: str) -> str:
        return self.sh(shlex.join(["thimble", "exec", name, "--", "sh", "-ec", script]))

    def close(self) -> None:
        self.process.communicate("exit 0\n")
        assert self.process.returncode == 0


class IntelRigs:
    """One rig at a time, booted only when another kernel is asked for. All see `shared`."""

    def __init__(self, build: Path, shared: Path, brought: list[Path]) -> None:
        self.build = build
        self.shared = shared
        self.flags = [f"--share={shared}", *(f"--bring={path}" for path in brought)]
        self.running: IntelRig | None = None

    def on(self, linux: str) -> IntelRig:
        if not self.running or self.running.linux != linux:
            self.close()
            self.running = IntelRig(linux, self.build, self.flags)
        return self.running

    def close(self) -> None:
        rig, self.running = self.running, None
        if rig:
            rig.close()
