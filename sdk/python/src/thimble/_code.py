"""The host's side of run_code(). The guest's is _interpreter.py."""

import base64
import contextlib
import errno
import json
import signal
from pathlib import Path

from thimble._guest import WATCH_ALL, Guest
from thimble.errors import CommandTimeoutError, GuestError, NotFoundError
from thimble.results import CodeResult, Result

_SOCKET = "thimble-python"
_ARGUMENTS = ["python3", "-c", "import os; exec(os.environ.pop('THIMBLE_PYTHON'))", _SOCKET]
_ANSWER_MAX_BYTES = 64 << 20
_COMPLAINT_MAX_BYTES = 1000


def _parse(answer: bytes) -> CodeResult:
    try:
        match json.loads(answer):
            case {
                "stdout": str(stdout),
                "stderr": str(stderr),
                "text": (str() | None) as text,
                "traceback": (str() | None) as traceback,
                "figures": list(figures),
                "truncated": bool(truncated),
            }:
                images = [base64.b64decode(figure) for figure in figures]
                return CodeResult(stdout, stderr, text, traceback, images, truncated)
    except (ValueError, TypeError, RecursionError):
        pass
    raise GuestError(
        "the sandbox's Python ended or broke, and its variables are lost; if it ran out of "
        "memory, give the sandbox more"
    )


class CodeRunner:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._identity = ""

    async def _start(self) -> str:
        """Returns why it failed, which it also does if another caller was quicker."""
        source = Path(__file__).with_name("_interpreter.py").read_text()
        options = {"detach": True, "env": {"THIMBLE_PYTHON": source}}
        async with await self._guest.exec(_ARGUMENTS, options) as starter:
            if (status := await starter.wait()).returncode:
                return status.message
        complaint = b""
        watcher = await self._guest.open_process("detached_watch", starter._id, WATCH_ALL)
        async with watcher:
            while (output := await watcher.read()) and output.stream == "stderr":
                complaint = (complaint + output.data)[-_COMPLAINT_MAX_BYTES:]
        return repr(complaint)

    async def _ask(self, code: str, timeout: float | None) -> Result[bytes]:
        request = json.dumps({"sandbox": self._identity, "code": code}).encode()
        try:
            return await self._guest.run(
                ["ask", _SOCKET], {"builtin": True}, request, timeout, _ANSWER_MAX_BYTES, True
            )
        except CommandTimeoutError as error:
            raise CommandTimeoutError(code, error.timeout) from None

    async def run(self, code: str, timeout: float | None) -> CodeResult:
        if not self._identity:
            details = await self._guest.call_json("inspect")
            keeper = details["processes"][0]["pid"]
            self._identity = f"{details['name']} {details['started']} {keeper}"
        result = await self._ask(code, timeout)
        if result.returncode == errno.ECONNREFUSED:
            failure = await self._start()
            if (result := await self._ask(code, timeout)).returncode == errno.ECONNREFUSED:
                raise GuestError(f"run_code needs python3, 3.7 or later, in the image: {failure}")
        return _parse(result.stdout)

    async def reset(self) -> None:
        for command in await self._guest.call_json("detached_list"):
            if command["state"] == "running" and command["arguments"] == _ARGUMENTS:
                with contextlib.suppress(NotFoundError):
                    await self._guest.call("detached_kill", command["id"], signal.SIGKILL)
