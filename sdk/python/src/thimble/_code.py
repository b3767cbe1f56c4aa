"""The host's side of run_code(). The guest's is _interpreter.py."""

import base64
import contextlib
import errno
import json
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from thimble._guest import WATCH_ALL, Guest
from thimble.errors import CommandTimeoutError, EndedError, GuestError, NotFoundError
from thimble.process import AsyncProcess
from thimble.results import CodeResult, Result

_SOCKET = "thimble-python"
_ARGUMENTS = ["python3", "-c", "import os; exec(os.environ.pop('THIMBLE_PYTHON'))", _SOCKET]
_ANSWER_MAX_BYTES = 64 << 20
_COMPLAINT_MAX_BYTES = 1000
_TEXT_MAX_CHARACTERS = 1 << 20
# Of an answer, outside its strings. Python would need 30 bytes for each, as in "[[],[],[]]".
_STRUCTURE_MAX_BYTES = 1 << 15
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CANNOT_RUN = (126, 127)
# However short the timeout of the code, Python gets so long to start.
_START_MIN_S = 60.0


def _load(answer: bytes) -> object:
    plain = answer.replace(b"\\\\", b"").replace(b'\\"', b"")
    if sum(map(len, plain.split(b'"', _STRUCTURE_MAX_BYTES)[::2])) > _STRUCTURE_MAX_BYTES:
        raise ValueError
    return json.loads(answer.decode("ascii"))


def _clean(text: str) -> str:
    """JSON can hold half a surrogate pair, which nothing could print or send on."""
    if len(text) > _TEXT_MAX_CHARACTERS:
        raise ValueError
    return text.encode(errors="backslashreplace").decode()


def _parse(answer: bytes) -> CodeResult:
    try:
        match _load(answer):
            case {
                "stdout": str(stdout),
                "stderr": str(stderr),
                "text": (str() | None) as text,
                "traceback": (str() | None) as traceback,
                "figures": list(figures),
                "truncated": bool(truncated),
            }:
                images = [base64.b64decode(figure) for figure in figures]
                if all(image.startswith(_PNG_SIGNATURE) for image in images):
                    text, traceback = text and _clean(text), traceback and _clean(traceback)
                    streams = _clean(stdout), _clean(stderr)
                    return CodeResult(*streams, text, traceback, images, truncated)
    except (ValueError, TypeError, RecursionError):
        pass
    raise GuestError(
        "the sandbox's Python ended or broke, and its variables are lost; if it ran out of "
        "memory, give the sandbox more"
    )


@contextlib.contextmanager
def _start_limit(process: AsyncProcess, timeout: float | None) -> Iterator[None]:
    """Closes the process, at the latest when the time is up. A background one has no timeout."""
    timer = threading.Timer(limit_s := max(timeout or 0, _START_MIN_S), process.close)
    deadline_s = time.monotonic() + limit_s
    try:
        if timeout is not None:
            timer.start()
        yield
    except EndedError:
        if timeout is not None and time.monotonic() >= deadline_s:
            raise GuestError(f"the sandbox's Python did not start in {limit_s:g} seconds") from None
        raise
    finally:
        timer.cancel()
        process.close()


class CodeRunner:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._identity = ""

    async def _start(self, timeout: float | None) -> str:
        """Returns why it failed, which it also does if another caller was quicker."""
        source = Path(__file__).with_name("_interpreter.py").read_text()
        options = {"detach": True, "env": {"THIMBLE_PYTHON": source}}
        starter = await self._guest.exec(_ARGUMENTS, options)
        with _start_limit(starter, timeout):
            if (status := await starter.wait()).returncode:
                return status.message
        complaint = b""
        watcher = await self._guest.open_process("detached_watch", starter._id, WATCH_ALL)
        with _start_limit(watcher, timeout):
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
            failure = await self._start(timeout)
            if (result := await self._ask(code, timeout)).returncode == errno.ECONNREFUSED:
                raise GuestError(f"run_code needs python3, 3.7 or later, in the image: {failure}")
        if result.returncode in _CANNOT_RUN and result.message:
            raise GuestError(result.message)
        return _parse(result.stdout)

    async def reset(self) -> None:
        for command in await self._guest.call_json("detached_list"):
            if command["state"] == "running" and command["arguments"] == _ARGUMENTS:
                with contextlib.suppress(NotFoundError):
                    await self._guest.call("detached_kill", command["id"] or 0, signal.SIGKILL)
