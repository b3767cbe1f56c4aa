"""A backend for deepagents, whose file tools need python3 and GNU grep in the image."""

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileOperationError,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from thimble import (
    AsyncSandbox,
    CommandTimeoutError,
    InvalidError,
    OutputLimitError,
    Sandbox,
)
from thimble._waits import finish
from thimble.adapters._notes import notes_of, text_of

_TIMED_OUT, _CANNOT_RUN = 124, 126
_FILE_FAILURES = (OSError, InvalidError, OutputLimitError, CommandTimeoutError)
_FILE_ERRORS: dict[type[Exception], FileOperationError] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    InvalidError: "invalid_path",
}


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidError(f"{path!r} is not an absolute path")
    return path


class ThimbleBackend(BaseSandbox):
    """Works in a sandbox that stays yours to close. `timeout` is for calls that name none."""

    def __init__(
        self, sandbox: Sandbox, *, timeout: float = 600, max_output_bytes: int = 4 << 20
    ) -> None:
        self.sandbox = sandbox
        self._timeout = timeout
        self._max_output_bytes = max_output_bytes

    @property
    def id(self) -> str:
        return self.sandbox.name

    async def _execute(
        self, sandbox: AsyncSandbox, command: str, timeout: int | None
    ) -> ExecuteResponse:
        try:
            result = await sandbox.run(
                f"exec 2>&1; {command}",
                text=True,
                timeout=timeout or self._timeout,
                max_output_bytes=self._max_output_bytes,
            )
        except CommandTimeoutError as error:
            note = f"thimble: the command was killed after {error.timeout} seconds\n"
            return ExecuteResponse(text_of(error.stdout) + note, _TIMED_OUT)
        except InvalidError as error:
            return ExecuteResponse(f"thimble: {error}\n", _CANNOT_RUN)
        # Only a failure gets notes: the file tools parse the output of their commands.
        notes = notes_of(result) if result.returncode else ""
        output = result.stdout + result.stderr + notes
        return ExecuteResponse(output, result.returncode, result.truncated)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return finish(self._execute(self.sandbox._inner, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Unlike the inherited one, it kills the command when it is cancelled."""
        async with await AsyncSandbox.connect(self.id) as sandbox:
            return await self._execute(sandbox, command, timeout)

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.sandbox.files.write(_absolute(path), content, timeout=self._timeout)
        except _FILE_FAILURES as error:
            return FileUploadResponse(path, _FILE_ERRORS.get(type(error), str(error)))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = self.sandbox.files.read_bytes(_absolute(path), timeout=self._timeout)
        except _FILE_FAILURES as error:
            return FileDownloadResponse(path, None, _FILE_ERRORS.get(type(error), str(error)))
        return FileDownloadResponse(path, content)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [*map(self._download, paths)]
