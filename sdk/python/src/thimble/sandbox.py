"""A sandbox whose methods block. AsyncSandbox has their code."""

from collections.abc import Iterator
from typing import Any, Literal, Self, Unpack, overload

from thimble._guest import Guest
from thimble._waits import ThreadWaits, blocking, finish
from thimble.async_sandbox import AsyncSandbox, RunOptions
from thimble.files import Files
from thimble.options import Command, CommandOptions, Options
from thimble.process import Process
from thimble.results import Result


class Sandbox:
    """A guest, which starts at once. It ends with close(), its object or its process.

    With `detach`, it outlives them, until stop() or its `timeout`.
    """

    def __init__(self, *, detach: bool = False, **options: Unpack[Options]) -> None:
        self._inner = finish(AsyncSandbox(detach=detach, **options)._start(ThreadWaits()))

    @classmethod
    def _around(cls, inner: AsyncSandbox) -> Self:
        sandbox = cls.__new__(cls)
        sandbox._inner = inner
        return sandbox

    @classmethod
    def connect(cls, name: str) -> Self:
        """A sandbox that runs already. Closing this object leaves it running."""
        return cls._around(AsyncSandbox._around(Guest.open(name, ThreadWaits())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).connect, (self.name,)

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def files(self) -> Files:
        return Files(self._inner.files)

    @overload
    def run(
        self, command: Command, *, text: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> Result[bytes]: ...

    @overload
    def run(
        self, command: Command, *, text: Literal[True], **options: Unpack[RunOptions]
    ) -> Result[str]: ...

    def run(
        self, command: Command, *, text: Any = False, **options: Unpack[RunOptions]
    ) -> Result[Any]:
        """Runs a command to its end, as subprocess.run() does. A str is a line for /bin/sh."""
        result: Result[Any] = finish(self._inner.run(command, text=text, **options))
        return result

    def popen(
        self,
        command: Command,
        *,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command whose output is read as it comes. `terminal` is (columns, rows)."""
        start = self._inner.popen(
            command, stdin=stdin, terminal=terminal, timeout=timeout, **options
        )
        return Process(finish(start))

    def attach(self, command_id: int) -> Process:
        """Follows a background command, from the oldest output that the guest has kept."""
        return Process(finish(self._inner.attach(command_id)))

    def fork(
        self, count: int = 1, *, detach: bool = False, **options: Unpack[Options]
    ) -> list[Self]:
        """Clones the sandbox as it is now. The options replace inherited ones."""
        return [*map(self._around, finish(self._inner.fork(count, detach=detach, **options)))]

    def events(self, *, follow: bool = False) -> Iterator[dict[str, Any]]:
        """The record, also after the end. With `follow`, it goes on until the sandbox ends."""
        events = self._inner.events(follow=follow)

        async def take() -> dict[str, Any] | None:
            return await anext(events, None)

        return iter(lambda: finish(take()), None)

    close = blocking(AsyncSandbox.close)
    stop = blocking(AsyncSandbox.stop)
    spawn = blocking(AsyncSandbox.spawn)
    kill = blocking(AsyncSandbox.kill)
    ps = blocking(AsyncSandbox.ps)
    run_code = blocking(AsyncSandbox.run_code)
    reset_code = blocking(AsyncSandbox.reset_code)
    host_port = blocking(AsyncSandbox.host_port)
    set_rules = blocking(AsyncSandbox.set_rules)
    snapshot = blocking(AsyncSandbox.snapshot)
    pause = blocking(AsyncSandbox.pause)
    resume = blocking(AsyncSandbox.resume)
    sleep = blocking(AsyncSandbox.sleep)
    wake = blocking(AsyncSandbox.wake)
    trim = blocking(AsyncSandbox.trim)
    migrate = blocking(AsyncSandbox.migrate)
    diff = blocking(AsyncSandbox.diff)
    write_patch = blocking(AsyncSandbox.write_patch)
    apply = blocking(AsyncSandbox.apply)
    commit = blocking(AsyncSandbox.commit)
    inspect = blocking(AsyncSandbox.inspect)
    stats = blocking(AsyncSandbox.stats)
