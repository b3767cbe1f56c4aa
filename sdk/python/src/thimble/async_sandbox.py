"""A sandbox for asyncio. Sandbox has the same methods, and blocks instead."""

import ctypes
import json
import signal
from collections.abc import AsyncIterator, Generator
from dataclasses import replace
from typing import IO, Any, Literal, Self, Unpack, overload

from thimble._code import CodeRunner
from thimble._guest import MAX_OUTPUT_BYTES, START_DETACHED, WATCH_ALL, Guest
from thimble._library import Handle, Text, call, call_json, encode, encode_all
from thimble._waits import LoopWaits, ThreadWaits
from thimble.errors import InvalidError
from thimble.files import AsyncFiles
from thimble.options import (
    Command,
    CommandOptions,
    Options,
    Texts,
    configuration,
    encode_command,
    seconds,
    texts_of,
)
from thimble.process import AsyncProcess
from thimble.results import CodeResult, Result

_RECORD_EVENT = 1
_RECORD_WAIT_MS = 200
_FORKS_MAX = 1024
_STDERR_FD = 2


class RunOptions(CommandOptions, total=False):
    input: bytes | str | None
    timeout: float | None
    check: bool
    max_output_bytes: int


def _reconnect(name: str) -> "AsyncSandbox":
    return AsyncSandbox._around(Guest.open(name, LoopWaits()))


class AsyncSandbox:
    """A guest, which starts with `async with` or `await`. It ends with its object or its process.

    With `detach`, it outlives both, until stop() or its `timeout`.
    """

    def __init__(self, *, detach: bool = False, **options: Unpack[Options]) -> None:
        self._options = options
        self._detach = detach
        self._started: Guest | None = None

    @classmethod
    def _around(cls, guest: Guest) -> Self:
        return cls()._adopt(guest)

    def _adopt(self, guest: Guest) -> Self:
        self._started = guest
        self._code = CodeRunner(guest)
        return self

    async def _start(self, waits: ThreadWaits) -> Self:
        return self._adopt(self._started or await Guest.start(self._options, self._detach, waits))

    @property
    def _guest(self) -> Guest:
        if not self._started:
            raise InvalidError("the sandbox has not started; use `async with` or `await` on it")
        return self._started

    def __await__(self) -> Generator[Any, None, Self]:
        return self._start(LoopWaits()).__await__()

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reconnect, (self.name,)

    @classmethod
    async def connect(cls, name: str) -> Self:
        """A sandbox that runs already. Closing this object leaves it running."""
        waits = LoopWaits()
        return cls._around(await waits.offload(lambda: Guest.open(name, waits)))

    @property
    def name(self) -> str:
        return self._guest.name

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._guest)

    async def close(self) -> None:
        """Ends the sandbox if this object started it, and not detached."""
        await self._guest.close()

    async def stop(self) -> None:
        """Ends the sandbox, whoever started it."""
        await self._guest.close(stops=True)

    @overload
    async def run(
        self, command: Command, *, text: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> Result[bytes]: ...

    @overload
    async def run(
        self, command: Command, *, text: Literal[True], **options: Unpack[RunOptions]
    ) -> Result[str]: ...

    async def run(
        self, command: Command, *, text: bool = False, **options: Unpack[RunOptions]
    ) -> Result[Any]:
        """Runs a command to its end, as subprocess.run() does. A str is a line for /bin/sh."""
        data, timeout = options.pop("input", None), options.pop("timeout", None)
        check = options.pop("check", False)
        max_bytes = options.pop("max_output_bytes", MAX_OUTPUT_BYTES)
        result: Result[Any] = await self._guest.run(
            command, options, data.encode() if isinstance(data, str) else data, timeout, max_bytes
        )
        if text:
            result = replace(
                result,
                stdout=result.stdout.decode(errors="replace"),
                stderr=result.stderr.decode(errors="replace"),
            )
        if check:
            result.check_returncode()
        return result

    async def popen(
        self,
        command: Command,
        *,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncProcess:
        """Starts a command whose output is read as it comes. `terminal` is (columns, rows)."""
        size = terminal and f"{terminal[0]}x{terminal[1]}"
        more = {"stdin": stdin or bool(terminal), "terminal": size, "timeout": seconds(timeout)}
        return await self._guest.exec(command, {**options, **more})

    async def spawn(self, command: Command, **options: Unpack[CommandOptions]) -> int:
        """Starts a background command, and returns its ID. It goes on through sleep and forks."""
        async with await self._guest.exec(command, {**options, "detach": True}) as process:
            status = await process.wait()
        Result(
            **vars(status), args=command, stdout=b"", stderr=b"", truncated=False
        ).check_returncode()
        return process._id

    async def attach(self, command_id: int) -> AsyncProcess:
        """Follows a background command, from the oldest output that the guest has kept."""
        return await self._guest.open_process("detached_watch", command_id, WATCH_ALL)

    async def kill(self, command_id: int, number: int = signal.SIGKILL) -> None:
        await self._guest.call("detached_kill", command_id, number)

    async def ps(self) -> list[dict[str, Any]]:
        """The background commands, as `thimble ps --json` gives them."""
        return list(await self._guest.call_json("detached_list"))

    async def run_code(self, code: str, *, timeout: float | None = None) -> CodeResult:
        """Runs Python in an interpreter that keeps its variables, also after a timeout."""
        return await self._code.run(code, timeout)

    async def reset_code(self) -> None:
        """Kills that interpreter. The next run_code() starts another."""
        await self._code.reset()

    async def host_port(self, guest_port: int) -> int:
        """The host's port that `publish` leads to that of the guest."""
        return int(await self._guest.call("host_port", guest_port))

    async def set_rules(self, *, allow: Texts = (), deny: Texts = ()) -> None:
        """Replaces the rules for sites. With none, the sandbox is offline."""
        with configuration({"allow": allow, "deny": deny}) as config:
            await self._guest.call("set_rules", config)

    async def snapshot(self, directory: Text, *, diff: bool = False) -> None:
        """Saves memory and files, for a later sandbox's `from_`."""
        await self._guest.call("snapshot", encode(directory), int(diff))

    async def fork(
        self, count: int = 1, *, detach: bool = False, **options: Unpack[Options]
    ) -> list[Self]:
        """Clones the sandbox as it is now. The options replace inherited ones."""
        name = options.pop("name", None)
        if not 0 < count <= _FORKS_MAX or (name and count > 1):
            raise InvalidError(f"ask for 1 to {_FORKS_MAX} forks, and for only one with a name")
        names, flags = encode_all([name]) if name else None, START_DETACHED if detach else 0
        waits = self._guest.waits

        def work(address: int) -> list[Guest]:
            addresses = (ctypes.c_void_p * count)()
            call("fork", address, config, flags, names, count, addresses)
            return [Guest(fork or 0, waits, not detach) for fork in addresses]

        def undo(guests: list[Guest]) -> None:
            for guest in guests:
                guest.discard()

        with configuration(options) as config:
            return [self._around(guest) for guest in await self._guest.use(work, undo)]

    async def pause(self) -> None:
        await self._guest.call("pause")

    async def resume(self) -> None:
        await self._guest.call("resume")

    async def sleep(self) -> None:
        """Moves the sandbox's memory to disk, until wake() or its next use."""
        await self._guest.call("sleep")

    async def wake(self) -> None:
        await self._guest.call("wake")

    async def trim(self) -> dict[str, Any]:
        """Gives the sandbox's free memory back to the host."""
        return dict(await self._guest.call_json("trim"))

    async def migrate(self, command: Command) -> dict[str, Any]:
        """Moves the sandbox away, through a command of the host that leads to `thimble receive`."""
        arguments = encode_command(command)
        return dict(await self._guest.call_json("migrate_through", arguments, _STDERR_FD, -1))

    async def diff(self, paths: Texts = ()) -> list[dict[str, Any]]:
        """What the sandbox has changed in its overlay shares."""
        return list(await self._guest.call_json("diff", encode_all(texts_of(paths))))

    async def write_patch(self, file: IO[bytes], paths: Texts = ()) -> int:
        """Writes them for `git apply`. Returns how many files in a .git were left out."""
        file.flush()
        return int(await self._guest.call("diff_patch", encode_all(texts_of(paths)), file.fileno()))

    async def apply(self, paths: Texts = (), *, force: bool = False) -> list[dict[str, Any]]:
        """Makes those changes to the host's files. A conflict is a BusyError, unless `force`."""
        return list(await self._guest.call_json("apply", encode_all(texts_of(paths)), int(force)))

    async def commit(self, image: str) -> dict[str, Any]:
        """Keeps the sandbox's files as an image of that name."""
        return dict(await self._guest.call_json("commit", encode(image), -1))

    async def inspect(self) -> dict[str, Any]:
        return dict(await self._guest.call_json("inspect"))

    async def stats(self) -> dict[str, Any]:
        return dict(await self._guest.call_json("stats"))

    async def events(self, *, follow: bool = False) -> AsyncIterator[dict[str, Any]]:
        """The record, also after the end. With `follow`, it goes on until the sandbox ends."""
        handle = Handle(call("record_open", encode(self.name)), "record_close")
        line = ctypes.c_char_p()

        def read(timeout_ms: int) -> int:
            with handle as address:
                return int(call("record_read", address, ctypes.byref(line), timeout_ms))

        try:
            while True:
                result = read(0)
                while follow and not result:
                    result = await self._guest.waits.offload(lambda: read(_RECORD_WAIT_MS))
                if result != _RECORD_EVENT:
                    return
                yield json.loads(line.value or b"")
                await self._guest.waits.turn()
        finally:
            handle.close()


def list_sandboxes(label: Texts = ()) -> list[dict[str, Any]]:
    """Your sandboxes that have every label, each "KEY" or "KEY=VALUE", as `thimble ls --json`."""
    return list(call_json("list_labelled", encode_all(texts_of(label))))
