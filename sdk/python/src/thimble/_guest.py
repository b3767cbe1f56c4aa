"""A handle on a guest, and the commands on it: what the public classes have in common."""

import json
import os
import subprocess
import time
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from thimble._library import Handle, call, call_json, encode, home, plain
from thimble._waits import ThreadWaits
from thimble.errors import (
    CommandTimeoutError,
    EndedError,
    ExpiredError,
    GuestError,
    HostError,
    InvalidError,
    OutputLimitError,
)
from thimble.options import Command, configuration, seconds, specification
from thimble.process import AsyncProcess
from thimble.results import Result

T = TypeVar("T")
_Processes = weakref.WeakValueDictionary[int, AsyncProcess]

START_DETACHED = 1
WATCH_ALL = 3  # The output of a background command, and its end.
MAX_OUTPUT_BYTES = 16 << 20
_ROUNDING_S = 0.001


def _diagnosis() -> str:
    try:
        doctor = subprocess.run([home() / "bin/thimble", "doctor", "--json"], capture_output=True)
        checks = json.loads(doctor.stdout)["checks"]
    except (OSError, ValueError):
        return ""
    return "".join(
        f"\n{check['name']}: {check['detail']}\n  to mend it: {check['cure']}"
        for check in checks
        if check["status"] == "failed"
    )


class Guest:
    def __init__(self, address: int, waits: ThreadWaits, is_owned: bool) -> None:
        self._handle = Handle(address, "close")
        self._pid = os.getpid()
        self._is_owned = is_owned
        self._is_closed = False
        self._processes = _Processes()
        self.waits = waits
        self.name: str = plain("name", address).decode()

    @classmethod
    async def start(
        cls, options: Mapping[str, object], detach: bool, waits: ThreadWaits
    ) -> "Guest":
        def work() -> Guest:
            try:
                address = call("start", config, START_DETACHED if detach else 0)
            except (HostError, EndedError, GuestError) as error:
                if not isinstance(error, ExpiredError) and (diagnosis := _diagnosis()):
                    raise HostError(f"{error}{diagnosis}") from None
                raise
            return cls(address, waits, not detach)

        with configuration(options) as config:
            guest = await waits.offload(work, cls.discard)
        with guest.handle() as address:
            index = 0
            while warning := plain("warning", address, index):
                warnings.warn(warning.decode(errors="replace"), RuntimeWarning, stacklevel=2)
                index += 1
        return guest

    @classmethod
    def open(cls, name: str, waits: ThreadWaits) -> Self:
        return cls(call("open", encode(name)), waits, False)

    def handle(self) -> Handle:
        if self._is_closed:
            raise EndedError(f"sandbox {self.name} was closed")
        if self._pid != os.getpid():
            self._handle = Handle(call("open", encode(self.name)), "close")
            self._pid, self._is_owned, self._processes = os.getpid(), False, _Processes()
        return self._handle

    async def use(self, work: Callable[[int], T], undo: Callable[[T], None] | None = None) -> T:
        with self.handle() as address:
            return await self.waits.offload(lambda: work(address), undo)

    async def call(self, name: str, *arguments: object) -> Any:
        return await self.use(lambda address: call(name, address, *arguments))

    async def call_json(self, name: str, *arguments: object) -> Any:
        return await self.use(lambda address: call_json(name, address, *arguments))

    def _end(self, stops: bool) -> None:
        try:
            if stops and not self._is_closed:
                with self.handle() as address:
                    call("stop", address)
        finally:
            self._is_closed = True
            for reference in self._processes.valuerefs():  # Other threads may add to them.
                if process := reference():
                    process.close()
            self._handle.close()

    def discard(self) -> None:
        self._end(stops=True)

    async def close(self, stops: bool = False) -> None:
        stops |= self._is_owned and self._pid == os.getpid()
        try:
            if not self._is_closed:
                await self.waits.offload(lambda: self._end(stops))
        finally:
            if not self._is_closed:  # It was cancelled before its thread had begun.
                self._end(stops)

    def _new_process(self) -> AsyncProcess:
        """It has no command yet, so that its owner has it before there is anything to lose."""
        process = AsyncProcess(Handle(0, "process_close", self.handle()), self.waits)
        self._processes[id(process)] = process
        return process

    async def open_process(self, name: str, *arguments: object) -> AsyncProcess:
        process = self._new_process()
        try:
            await process._open(name, *arguments)
        except BaseException:
            process.close()
            raise
        return process

    async def exec(self, command: Command, options: Mapping[str, object]) -> AsyncProcess:
        with specification(command, options) as spec:
            return await self.open_process("exec", spec)

    async def run(
        self,
        command: Command,
        options: Mapping[str, object],
        data: bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_OUTPUT_BYTES,
        ends_at_limit: bool = False,
    ) -> Result[bytes]:
        if max_bytes < 0:
            raise InvalidError("the limit on output cannot be negative")
        more = {"stdin": data is not None or None, "timeout": seconds(timeout)}
        start_s = time.monotonic()
        process = self._new_process()
        try:
            with specification(command, {**options, **more}) as spec:
                await process._open("exec", spec)
            stdout, stderr, is_truncated = await process._collect(data, max_bytes, ends_at_limit)
        finally:
            process.close()
        if ends_at_limit and is_truncated:
            raise OutputLimitError(f"{command!r} gave more than the limit of {max_bytes} bytes")
        status = process.status
        assert status
        if status.timed_out:
            if timeout is None or time.monotonic() < start_s + timeout - _ROUNDING_S:
                raise ExpiredError(status.message)
            raise CommandTimeoutError(str(command), timeout, stdout, stderr)
        return Result(
            **vars(status), args=command, stdout=stdout, stderr=stderr, truncated=is_truncated
        )
