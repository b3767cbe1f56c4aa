"""The two ways to wait.

All else is written once, as coroutines. With ThreadWaits they never suspend; see finish().
"""

import asyncio
import contextlib
import ctypes
import functools
import os
import select
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from thimble._library import CancelledCallError, functions, plain

T = TypeVar("T")
P = ParamSpec("P")

# A struct itimerspec: how long a brief call may keep the main thread deaf to Ctrl-C.
_BRIEF_LIMIT = (ctypes.c_long * 4)(0, 0, 0, 100_000_000)


@contextlib.contextmanager
def event_fd() -> Iterator[int]:
    fd = os.eventfd(0, os.EFD_CLOEXEC)
    try:
        yield fd
    finally:
        os.close(fd)


def _ends_briefly(work: Callable[[], None]) -> bool:
    """Runs `work` on this thread, and cancels it if it takes long."""
    library = functions()
    timer_fd = library["timerfd_create"](time.CLOCK_MONOTONIC, os.O_CLOEXEC)
    if timer_fd < 0:
        return False
    try:
        library["timerfd_settime"](timer_fd, 0, _BRIEF_LIMIT, None)
        library["set_cancel_fd"](timer_fd)
        work()
    except CancelledCallError:
        return False
    finally:
        library["set_cancel_fd"](-1)
        os.close(timer_fd)
    return True


class ThreadWaits:
    async def readable(self, *fds: int) -> None:
        poller = select.poll()
        for fd in fds:
            poller.register(fd, select.POLLIN)
        poller.poll()

    async def turn(self) -> None:
        """Lets other tasks run."""

    async def brief(self, work: Callable[[], None]) -> None:
        """offload() for what seldom blocks, and can be tried again once it was cancelled."""
        if not _ends_briefly(work):
            await self.offload(work)

    async def offload(self, work: Callable[[], T], undo: Callable[[T], None] | None = None) -> T:
        """Runs `work` on a thread. If the wait is interrupted, cancels it and undoes its result."""
        results: list[T] = []
        failures: list[Exception] = []
        lock = threading.Lock()
        is_awaited = True

        def run() -> None:
            with lock:  # While it is held, the descriptors stay open.
                if not is_awaited:
                    return
                try:
                    plain("set_cancel_fd", cancel_fd)
                    results.append(work())
                except Exception as failure:
                    failures.append(failure)
                finally:
                    os.eventfd_write(done_fd, 1)

        with event_fd() as cancel_fd, event_fd() as done_fd:
            try:
                threading.Thread(target=run, name="thimble", daemon=True).start()
                await self.readable(done_fd)
            except BaseException as interruption:
                os.eventfd_write(cancel_fd, 1)
                try:
                    is_awaited = False
                    if lock.locked() and not isinstance(interruption, GeneratorExit):
                        await self.readable(done_fd)
                finally:
                    with lock:
                        if results and undo:
                            undo(results.pop())
                raise
        if failures:
            raise failures.pop()
        return results.pop()


class LoopWaits(ThreadWaits):
    async def readable(self, *fds: int) -> None:
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        with contextlib.ExitStack() as stack:
            for fd in fds:
                # A loop takes one reader for each descriptor, but several tasks may wait for this.
                stack.callback(os.close, copy := os.dup(fd))
                loop.add_reader(copy, ready.set)
                stack.callback(loop.remove_reader, copy)
            await ready.wait()

    async def turn(self) -> None:
        await asyncio.sleep(0)

    async def brief(self, work: Callable[[], None]) -> None:
        await self.offload(work)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call was suspended")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Makes a blocking method from that of the object in `_inner`."""

    @functools.wraps(method)
    def wrapper(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return finish(method(self._inner, *arguments, **keywords))

    # So that pickle finds it.
    wrapper.__module__, wrapper.__qualname__ = "thimble", method.__qualname__.removeprefix("Async")
    return wrapper
