"""Host processes whose output tests wait for."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time

# Only a failing test waits this long, so it is generous: the machine may be heavily loaded.
PATIENCE_S = 180

# Time limits for a guest that must boot within its limit: a test goes on to the next if it did not.
LIMITS_S = (5, 10, 30, 150)

# Popen arguments for the rig's ordinary user, who is in the kvm group.
AS_TESTER = {"user": "tester", "group": "tester", "extra_groups": ["kvm"]}


def wait_until(condition, what=None):
    """Polls for a state that no event announces, and returns the condition's true value."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.05)
    return value


def run(*command, **options):
    """Runs a host command that must succeed, and returns its stdout."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE_S, **options
    )
    assert result.returncode == 0, f"{command} ended with {result.returncode}: {result.stderr}"
    return result.stdout


class Output:
    """All that arrives on a descriptor, which it owns, gathered in the background."""

    def __init__(self, fd):
        self.data = bytearray()
        self._position = 0
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._gather, args=[fd], daemon=True).start()

    def _gather(self, fd):
        # A terminal and a reset socket report their end as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(fd, 1 << 16):
                with self._changed:
                    self.data += chunk
                    self._changed.notify_all()
        os.close(fd)
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    @property
    def text(self):
        return self.data.decode(errors="replace")

    def wait_for(self, pattern, timeout=PATIENCE_S):
        """Waits for a regular expression after the previous match. Returns the match, on bytes."""
        search = re.compile(pattern.encode()).search
        with self._changed:
            self._changed.wait_for(
                lambda: self._ended or search(self.data, self._position), timeout
            )
            match = search(bytes(self.data), self._position)
        why = "the output ended" if self._ended else "time ran out"
        assert match, f"{why} before {pattern!r}; its end: {self.text[-2000:]!r}"
        self._position = match.end()
        return match

    def wait_for_end(self):
        with self._changed:
            assert self._changed.wait_for(lambda: self._ended, PATIENCE_S), "the output did not end"


class Process:
    """A child in its own session. `stdout` and `stderr` are Outputs, unless redirected."""

    def __init__(self, command, **options):
        self.command = list(map(str, command))
        options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | options
        self.popen = subprocess.Popen(self.command, bufsize=0, start_new_session=True, **options)
        self.pid = self.popen.pid
        self.stdout = self._gather(self.popen.stdout)
        self.stderr = self._gather(self.popen.stderr)

    @staticmethod
    def _gather(pipe):
        if not pipe:
            return None
        with pipe:
            return Output(os.dup(pipe.fileno()))

    def send_signal(self, number):
        self.popen.send_signal(number)

    @property
    def running(self):
        return self.popen.poll() is None

    def wait(self, timeout=PATIENCE_S):
        """Returns the exit status (-N for signal N), once all the output is in."""
        status = self.popen.wait(timeout)
        for output in filter(None, (self.stdout, self.stderr)):
            output.wait_for_end()
        return status

    def succeed(self):
        status = self.wait()
        assert status == 0, (
            f"{self.command} ended with {status}: {self.stderr and self.stderr.text}"
        )

    def kill(self):
        """Ends the process and its group."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait(PATIENCE_S)
        if self.popen.stdin:
            self.popen.stdin.close()

    def report(self):
        lines = [f"$ {' '.join(self.command)}", f"status: {self.popen.poll()}"]
        for name, output in (("stdout", self.stdout), ("stderr", self.stderr)):
            if output and output.data:
                lines.append(f"{name}: {output.text[-4000:]}")
        return "\n".join(lines)
