"""What commands, files and code give back. All of it is what the guest says."""

import stat
from dataclasses import dataclass
from typing import AnyStr, Generic, Literal, NamedTuple

from thimble.errors import CommandError, OutOfMemoryError
from thimble.options import Command


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass
class Status:
    returncode: int
    """As a shell gives it: 128 + N after signal N, and 126 or 127 if the command could not run."""
    signal: int
    timed_out: bool
    out_of_memory: bool
    message: str
    """Why the command could not run or was cut short; else empty."""
    refusals: list[str]
    """The sites that the sandbox could not reach meanwhile, each with the cure."""


@dataclass
class Result(Status, Generic[AnyStr]):
    args: Command
    stdout: AnyStr
    stderr: AnyStr
    truncated: bool
    """Whether output beyond `max_output_bytes` was dropped."""

    def check_returncode(self) -> None:
        if self.returncode:
            raise (OutOfMemoryError if self.out_of_memory else CommandError)(self)


@dataclass(frozen=True)
class FileInfo:
    name: str
    mode: int
    size_bytes: int
    mtime_ns: int
    uid: int
    gid: int

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self.mode)


@dataclass(frozen=True)
class CodeResult:
    stdout: str
    stderr: str
    text: str | None
    """The repr() of the last expression, unless that is None."""
    traceback: str | None
    figures: list[bytes]
    """A PNG for each matplotlib figure that the code left open."""
    truncated: bool
