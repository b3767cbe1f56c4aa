"""One exception for each kind of failure. A file in the guest fails with Python's own OSError."""

import subprocess
from typing import Any


class ThimbleError(Exception):
    """The base of all the others."""


class HostError(ThimbleError):
    """The host failed, or lacks something such as KVM."""


class InvalidError(ThimbleError, ValueError):
    """What was asked for cannot work."""


class NotFoundError(ThimbleError, LookupError):
    """No sandbox, image or background command has that name."""


class BusyError(ThimbleError):
    """The name is taken, or the sandbox's state forbids this now."""


class EndedError(ThimbleError):
    """The sandbox has ended, or this object was closed."""


class ExpiredError(EndedError):
    """The sandbox reached its `timeout`."""


class GuestError(ThimbleError):
    """The guest refused, stopped answering or broke the protocol."""


class UndecidedError(ThimbleError):
    """A migration broke at its last step. The sandbox is paused here, and may run over there."""


class OutputLimitError(ThimbleError):
    """A file or a listing is larger than the call's limit."""


class CommandError(ThimbleError, subprocess.CalledProcessError):
    """A checked command failed. `result` has all that is known of it."""

    def __init__(self, result: Any) -> None:
        subprocess.CalledProcessError.__init__(
            self, result.returncode, result.args, result.stdout, result.stderr
        )
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)

    def __str__(self) -> str:
        causes = [self.result.message, *self.result.refusals]
        if self.stderr:
            causes.append(f"its stderr ends with {self.stderr[-500:]!r}")
        return "; ".join([f"{self.cmd!r} exited with {self.returncode}", *filter(None, causes)])


class OutOfMemoryError(CommandError):
    """A checked command failed because the guest killed a process for lack of memory."""


class CommandTimeoutError(ThimbleError, subprocess.TimeoutExpired):
    """A command's time ran out, and it was killed. `stdout` and `stderr` have its output."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cmd, self.timeout, self.stdout, self.stderr)
