"""A running thimble-vmm, and the shell in its guest."""

import json
import os
import time
from pathlib import Path

from harness.process import PATIENCE_S, Process, wait_until


def threads_of(pid):
    """Each thread's directory in /proc, by name; the first thread is "control"."""
    return {
        "control" if task.name == str(pid) else (task / "comm").read_text().strip(): task
        for task in Path(f"/proc/{pid}/task").iterdir()
    }


class Shell:
    """Runs commands through a console on which the probe, as the guest's init, listens."""

    def __init__(self, console, input_fd):
        self.console = console
        self._input_fd = input_fd

    def wait_ready(self, timeout=PATIENCE_S):
        self.console.wait_for("probe: ready\r?\n", timeout)
        return self

    def begin(self, command):
        """Starts a command, for finish() to collect. One runs at a time; use `&` for more."""
        self._command = command
        data = f"exec </dev/null\n{command}\0".encode()
        while data:
            data = data[os.write(self._input_fd, data) :]

    def collect(self, timeout=PATIENCE_S):
        """Returns the begun command's status, and its stdout and stderr as one stripped text."""
        match = self.console.wait_for("\x1estatus (\\d+)\r?\n", timeout)
        output = match.string[match.pos : match.start()]
        return int(match[1]), output.decode(errors="replace").strip()

    def finish(self, timeout=PATIENCE_S):
        """Returns the output of the begun command, which must succeed."""
        status, output = self.collect(timeout)
        assert status == 0, f"{self._command!r} ended with {status} in the guest: {output}"
        return output

    def attempt(self, command, timeout=PATIENCE_S):
        self.begin(command)
        return self.collect(timeout)

    def run(self, command, timeout=PATIENCE_S):
        self.begin(command)
        return self.finish(timeout)


class Monitor(Process, Shell):
    """The Shell's methods need the console on stdio, with neither stream redirected."""

    def __init__(self, command, events_path=None, **options):
        Process.__init__(self, command, **options)
        Shell.__init__(self, self.stdout, self.popen.stdin and self.popen.stdin.fileno())
        self.events_path = events_path

    def events(self, name=None):
        """The complete lines of --events so far: all, or those of one name."""
        text = self.events_path.read_text() if self.events_path.exists() else ""
        events = map(json.loads, text.split("\n")[:-1])
        return [event for event in events if name in (None, event["event"])]

    def wait_event(self, name):
        return wait_until(lambda: self.events(name), f"the event {name}")[0]

    def ending(self):
        """Waits for the end, and returns the exit status and the exit event's reason."""
        status = self.wait()
        last = self.events()[-1]
        assert last["event"] == "exit"
        return status, last["reason"]

    def power_off(self):
        self.begin("poweroff")
        assert self.ending() == (0, "poweroff")

    def threads(self):
        return threads_of(self.pid)

    def wait_idle(self):
        """Waits until no thread but the vCPUs has run at all for half a second."""

        def run_times():
            tasks = (task for name, task in self.threads().items() if not name.startswith("vcpu"))
            return [(task / "schedstat").read_text() for task in tasks]

        def is_idle():
            before = run_times()
            time.sleep(0.5)
            return run_times() == before

        wait_until(is_idle, "the monitor to be idle")

    def refusal(self, status=152):
        """Waits for a refusal, which comes before any guest runs, and returns its message."""
        assert self.wait() == status, self.stderr.text
        assert not self.stdout.data
        assert not self.events("start")
        return self.stderr.text
