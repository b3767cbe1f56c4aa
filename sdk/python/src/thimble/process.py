"""A command while it runs."""

import collections
import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Self

from thimble._library import Handle, RawStatus, call, call_json, plain
from thimble._waits import ThreadWaits, blocking, finish
from thimble.errors import EndedError, ThimbleError
from thimble.results import Output, Status

_NONE, _STDOUT, _STDERR, _WRITABLE, _EXIT = range(5)
_CHUNK_BYTES = 1 << 16
# While write() waits, it keeps so many chunks of output. Beyond that the command is held up.
_UNREAD_CHUNKS_MAX = 256


class AsyncProcess:
    """Closing it kills the command, unless that is a background one."""

    def __init__(self, handle: Handle, waits: ThreadWaits) -> None:
        self._handle = handle
        self._waits = waits
        self._buffer = ctypes.create_string_buffer(_CHUNK_BYTES)
        self._length = ctypes.c_size_t()
        self._lock = threading.RLock()
        self._unread: collections.deque[Output] = collections.deque()
        self._waiters: set[int] = set()
        self._id = 0
        self.status: Status | None = None
        """Set once the command has ended."""

    async def _open(self, name: str, *arguments: object) -> None:
        await self._waits.brief(lambda: self._handle.acquire(name, arguments))

    def _wake_waiters(self) -> None:
        for fd in self._waiters:
            os.eventfd_write(fd, 1)

    def _take_event(self, address: int) -> bool:
        length = ctypes.byref(self._length)
        event = call("process_read", address, self._buffer, _CHUNK_BYTES, length, 0)
        if event in (_STDOUT, _STDERR):
            data = ctypes.string_at(self._buffer, self._length.value)
            self._unread.append(Output("stdout" if event == _STDOUT else "stderr", data))
        elif event == _EXIT:
            call("process_status", address, ctypes.byref(raw := RawStatus()))
            refusals = []
            with contextlib.suppress(ThimbleError):  # The sandbox may have ended with it.
                refusals = call_json("process_refusals", address)
            self._id = plain("process_id", address)
            starved = bool(plain("process_out_of_memory", address))
            self.status = Status(
                raw.code, raw.signal, bool(raw.timed_out), starved, raw.message.decode(), refusals
            )
        return bool(event != _NONE)

    async def _until(self, attempt: Callable[[int], bool]) -> None:
        """Takes events until `attempt` succeeds. Each event wakes the other waiters."""
        while True:
            with self._handle as address, contextlib.ExitStack() as stack:
                with self._lock:
                    if self._handle.is_closed:  # close() has woken the waiters already.
                        continue
                    if attempt(address):
                        self._wake_waiters()
                        return
                    has_room = len(self._unread) < _UNREAD_CHUNKS_MAX
                    fds = []
                    if has_room and self._take_event(address):
                        self._wake_waiters()
                    else:
                        fds = [stack.enter_context(self._waiter())]
                        fds += [plain("process_fd", address)] if has_room else []
                await (self._waits.readable(*fds) if fds else self._waits.turn())

    @contextlib.contextmanager
    def _waiter(self) -> Iterator[int]:
        """A descriptor that becomes readable once the waiters are woken."""
        fd = os.eventfd(0, os.EFD_CLOEXEC)
        try:
            with self._lock:
                self._waiters.add(fd)
            yield fd
        finally:
            with self._lock:
                self._waiters.discard(fd)
            os.close(fd)

    async def read(self) -> Output | None:
        """The next piece of output, or None once the command has ended."""
        taken: list[Output] = []

        def attempt(_: int) -> bool:
            if self._unread:
                taken.append(self._unread.popleft())
            return bool(taken or self.status)

        await self._until(attempt)
        return taken[0] if taken else None

    async def write(self, data: bytes | str) -> None:
        """Waits until the command has room for all of it. What it can no longer take is dropped."""
        rest = memoryview(data.encode() if isinstance(data, str) else data)

        def attempt(address: int) -> bool:
            nonlocal rest
            while rest and not self.status:
                piece = bytes(rest[:_CHUNK_BYTES])
                rest = rest[(taken := call("process_write", address, piece, len(piece))) :]
                if taken < len(piece):
                    return False
            return True

        await self._until(attempt)

    async def wait(self) -> Status:
        """Drops the output that is left, and returns how the command ended."""
        while await self.read():
            pass
        assert self.status
        return self.status

    async def _collect(
        self, data: bytes | None, max_bytes: int, ends_at_limit: bool
    ) -> tuple[bytes, bytes, bool]:
        """For the only user: gives all input, and returns stdout, stderr and whether more came."""
        kept = {"stdout": bytearray(), "stderr": bytearray()}
        rest = None if data is None else memoryview(data)
        is_truncated = False
        with self._waiter() as closed_fd, self._handle as address:
            fd = plain("process_fd", address)
            while not self.status and not (ends_at_limit and is_truncated):
                if self._handle.is_closed:
                    raise EndedError("the sandbox was closed while its command ran")
                if rest is not None:
                    piece = bytes(rest[:_CHUNK_BYTES])
                    rest = rest[(taken := call("process_write", address, piece, len(piece))) :]
                    if not rest:
                        rest = None
                        call("process_close_stdin", address)
                if self._take_event(address) or (rest and taken == _CHUNK_BYTES):
                    await self._waits.turn()
                else:
                    await self._waits.readable(fd, closed_fd)
                if self._unread:
                    stream, piece = self._unread.popleft()
                    room = max_bytes - len(kept[stream])
                    kept[stream] += piece[:room]
                    is_truncated |= len(piece) > room
        return bytes(kept["stdout"]), bytes(kept["stderr"]), is_truncated

    def close_stdin(self) -> None:
        with self._handle as address:
            call("process_close_stdin", address)

    def send_signal(self, number: int = signal.SIGTERM) -> None:
        with self._handle as address:
            call("process_signal", address, number)

    def resize(self, columns: int, rows: int) -> None:
        with self._handle as address:
            call("process_resize", address, columns, rows)

    def close(self) -> None:
        self._handle.close()
        with self._lock:
            self._wake_waiters()

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Process:
    """Closing it kills the command, unless that is a background one."""

    def __init__(self, inner: AsyncProcess) -> None:
        self._inner = inner
        self.close_stdin = inner.close_stdin
        self.send_signal = inner.send_signal
        self.resize = inner.resize
        self.close = inner.close

    read = blocking(AsyncProcess.read)
    write = blocking(AsyncProcess.write)
    wait = blocking(AsyncProcess.wait)

    @property
    def status(self) -> Status | None:
        """Set once the command has ended."""
        return self._inner.status

    def __iter__(self) -> Iterator[Output]:
        while output := finish(self._inner.read()):
            yield output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
