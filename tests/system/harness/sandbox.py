"""The `thimble` command, with a state directory of its own."""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness.paths import BUILD, IN_RIG, THIMBLE
from harness.process import PATIENCE_S, wait_until

# A script after which a guest answers no more. The pause lets init pass on what came before.
FREEZE_INIT = """sleep 0.3 && mount -t cgroup2 none /mnt && mkdir /mnt/cold &&
    echo 1 | tee /mnt/cold/cgroup.procs /mnt/cold/cgroup.freeze"""


def memory_kib(pid, kind, file="status"):
    """VmHWM is the peak, and RssAnon what is private."""
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"{kind}:")[1].split()[0])


def environment_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_bytes()
    return b""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("\nPPid:")[1].split()[0])


def keepers_environment(pid, for_orphans):
    """A monitor, a relay or passt has none of its own, but its keeper is in its session."""
    program = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[0].rpartition(b"/")[2]
    if not program.startswith(
        (b"thimble-vmm", b"thimble-egress", b"thimble-relay", b"thimble-share", b"passt")
    ):
        return b""
    session = os.getsid(pid)
    while (pid := parent_of(pid)) > 1 and os.getsid(pid) == session:
        if environment := environment_of(pid):
            return environment
    return for_orphans


def lock_templates(directory):
    """Waits for the builder, and keeps another from starting until the file is closed."""
    lock = (directory / "lock").open()
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


@functools.cache
def shared_templates(directory):
    """A cache with the default guest's template, in which nothing more is ever built."""
    env = {"THIMBLE_STATE_DIR": f"{directory}.state", "THIMBLE_TEMPLATE_DIR": str(directory)}
    subprocess.run([THIMBLE, "run", "true"], env=env, check=True, stdin=subprocess.DEVNULL)
    return directory, lock_templates(directory)


class Sandbox:
    """`options` go to every Popen: pass **AS_TESTER to work as the ordinary user.

    Root's guests of the default kind come from a template. All others boot.
    """

    def __init__(self, lab, wrapper=(), templates=IN_RIG, **options):
        self.lab = lab
        self.command = [*wrapper, THIMBLE]
        self.state = lab.path("state")
        self.env = os.environ | {"THIMBLE_STATE_DIR": str(self.state)}
        cache = shared_templates(lab.dir.parent / "templates")[0] if templates else os.devnull
        self.env["THIMBLE_TEMPLATE_DIR"] = str(cache)
        self.options = {"cwd": lab.dir, "env": self.env} | options
        lab.defer(self.kill_all)

    def attempt(self, *arguments, **options):
        """Runs `thimble ARGUMENTS` to its end, and returns the CompletedProcess, with texts."""
        defaults = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, **defaults | self.options | options)

    def __call__(self, *arguments, **options):
        """The same for what must succeed. Returns its stdout, stripped."""
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, f"{arguments}: {result.returncode}: {result.stderr}"
        return result.stdout.strip()

    def refusal(self, *arguments, **options):
        """The same for what Thimble must refuse. Returns its message."""
        result = self.attempt(*arguments, **options)
        assert (result.returncode, result.stdout) == (125, ""), result.stderr
        return result.stderr

    def spawn(self, *arguments, **options):
        """Starts `thimble ARGUMENTS`, and returns the Process."""
        return self.lab.spawn(*self.command, *arguments, **self.options | options)

    def start(self, name, *flags):
        self("start", "--jail", "strict", *flags, name)

    def sh(self, name, script, *flags):
        """The output of a shell script that must succeed in a guest."""
        return self("exec", *flags, name, "--", "sh", "-ec", script)

    def guests(self):
        """What `ls` says, by name."""
        return {guest["name"]: guest for guest in json.loads(self("ls", "--json"))}

    def events(self, name):
        """The guest's record."""
        return [json.loads(line) for line in self("events", "--json", name).splitlines()]

    def processes(self):
        """The IDs of all living processes that came from this sandbox's commands."""
        mark = f"THIMBLE_STATE_DIR={self.state}\0".encode()
        # Outside the rig, a helper whose keeper is gone may be anybody's.
        for_orphans = mark if IN_RIG else b""
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                os.readlink(f"/proc/{pid}/exe")  # Fails at once for the kernel's many threads.
                if mark in (environment_of(pid) or keepers_environment(pid, for_orphans)):
                    found.append(pid)
        return found

    def files(self):
        """What the state directory holds beside its caches."""
        return sorted(
            {path.name for path in self.state.glob("*")}
            - {".ended", ".images", ".records", ".swept", ".templates", ".written"}
        )

    def wait_until_clean(self):
        wait_until(lambda: not self.processes(), "the guests' processes to end")
        assert self.files() == []

    def kill_all(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not self.processes(), "the killed guests to go")


def scripted_sandbox(lab):
    """A Sandbox whose keepers start tests/unit/keeper/scripted_monitor.c, which needs no KVM."""
    tree, sandbox = lab.path("tree"), Sandbox(lab, templates=False)
    original = BUILD / "tests/unit/keeper/scripted"
    shutil.copytree(original, tree, ignore=shutil.ignore_patterns("test-*"))
    sandbox.command = [shutil.copy(THIMBLE, tree / "bin")]
    return sandbox
