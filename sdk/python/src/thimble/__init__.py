"""Runs untrusted commands and code in small KVM virtual machines."""

from thimble.async_sandbox import AsyncSandbox, list_sandboxes
from thimble.errors import (
    BusyError,
    CommandError,
    CommandTimeoutError,
    EndedError,
    ExpiredError,
    GuestError,
    HostError,
    InvalidError,
    NotFoundError,
    OutOfMemoryError,
    OutputLimitError,
    ThimbleError,
    UndecidedError,
)
from thimble.files import AsyncFiles, Files
from thimble.options import Options
from thimble.process import AsyncProcess, Process
from thimble.results import CodeResult, FileInfo, Output, Result, Status
from thimble.sandbox import Sandbox

__all__ = [
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbox",
    "BusyError",
    "CodeResult",
    "CommandError",
    "CommandTimeoutError",
    "EndedError",
    "ExpiredError",
    "FileInfo",
    "Files",
    "GuestError",
    "HostError",
    "InvalidError",
    "NotFoundError",
    "Options",
    "OutOfMemoryError",
    "Output",
    "OutputLimitError",
    "Process",
    "Result",
    "Sandbox",
    "Status",
    "ThimbleError",
    "UndecidedError",
    "list_sandboxes",
]
