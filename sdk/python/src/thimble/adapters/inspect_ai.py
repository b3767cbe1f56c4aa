"""The sandbox provider "thimble" of Inspect: one guest for each sample."""

import contextlib
import errno
import os
import posixpath
import shlex
from collections.abc import Iterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from thimble import AsyncSandbox, CommandTimeoutError, EndedError, GuestError, OutputLimitError
from thimble.adapters._notes import notes_of, text_of

_FILE_TIMEOUT_S = 600
_SANDBOXES_PER_CPU = 2
_NO_SUCH_ACCOUNT = ("the guest's /etc/passwd has no", "the guest's /etc/group has no")


class ThimbleConfig(BaseModel, extra="allow", frozen=True):
    """Takes the options of Sandbox."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@contextlib.contextmanager
def _inspects_errors() -> Iterator[None]:
    """Inspect shows these to the model. Any other would end the sample."""
    try:
        yield
    except CommandTimeoutError as error:
        message = f"the command was killed after {error.timeout} seconds"
        output = text_of(error.stdout) + text_of(error.stderr)
        raise SandboxTimeoutError(message, output, reason="command") from None
    except OutputLimitError:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
        raise OutputLimitExceededError(limit, None) from None
    except (EndedError, GuestError) as error:
        if str(error).startswith(_NO_SUCH_ACCOUNT):
            raise SandboxUserUnsupportedError(str(error)) from None
        raise SandboxUnavailableError(str(error)) from error


@sandboxenv(name="thimble")
class ThimbleEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox, workdir: str) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._workdir = workdir

    @classmethod
    def config_files(cls) -> list[str]:
        return ["thimble.json"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ThimbleConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return _SANDBOXES_PER_CPU * len(os.sched_getaffinity(0))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options = config.model_dump() if isinstance(config, BaseModel) else {"policy": config}
        async with contextlib.AsyncExitStack() as on_failure:
            sandbox = await on_failure.enter_async_context(AsyncSandbox(**options))
            workdir = (await sandbox.inspect())["commands"]["workdir"] or "/"
            on_failure.pop_all()
        return {"default": cls(sandbox, workdir)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with _inspects_errors():
            result = await self.sandbox.run(
                cmd,
                text=True,
                input=input,
                cwd=posixpath.join(self._workdir, cwd) if cwd else None,
                env=env,
                user=user,
                timeout=timeout,
                max_output_bytes=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            )
        if result.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, result.stdout + result.stderr)
        if result.message.endswith(os.strerror(errno.EACCES)):
            raise PermissionError(errno.EACCES, result.message)
        stderr = result.stderr + notes_of(result)
        return ExecResult(result.returncode == 0, result.returncode, result.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _inspects_errors():
            await self.sandbox.files.write(file, contents, user=user, timeout=_FILE_TIMEOUT_S)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        max_bytes = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _inspects_errors():
            data = await self.sandbox.files.read_bytes(
                file, max_bytes=max_bytes, user=user, timeout=_FILE_TIMEOUT_S
            )
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        flags = ["--user", user] if user else []
        command = ["thimble", "exec", "-it", *flags, self.sandbox.name, "sh"]
        return SandboxConnection(type="thimble", command=shlex.join(command))
