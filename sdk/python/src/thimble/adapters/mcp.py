"""An MCP server whose tools work in one sandbox. No tool takes an option or a path of the host."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from thimble import AsyncSandbox, CommandTimeoutError, ThimbleError
from thimble.adapters._notes import notes_of, text_of

_OUTPUT_MAX_BYTES = 64 << 10
_FILE_MAX_BYTES = 256 << 10
_TIMEOUT_S = 120
_CUT = "[the rest was left out]\n"
_INSTRUCTIONS = """These tools work in one Linux virtual machine, which keeps its files between \
calls. The user has chosen which folders and sites it can reach, and you cannot change that."""

_Seconds = Annotated[float, Field(gt=0, le=24 * 3600, description="The time limit in seconds")]


def _report(parts: dict[str, str | None]) -> str:
    """Each part that is not empty, under its title."""
    report = ""
    for title, text in parts.items():
        if text:
            report += f"[{title}]\n" + text[:_OUTPUT_MAX_BYTES].removesuffix("\n") + "\n"
            report += _CUT * (len(text) > _OUTPUT_MAX_BYTES)
    return report


@contextlib.contextmanager
def _tool_errors() -> Iterator[None]:
    """The model reads the message of a ToolError, and of no other."""
    try:
        yield
    except CommandTimeoutError as error:
        output = _report({"stdout": text_of(error.stdout), "stderr": text_of(error.stderr)})
        raise ToolError(f"it was stopped after {error.timeout:g} seconds\n{output}") from None
    except (ThimbleError, OSError, UnicodeError) as error:
        raise ToolError(str(error)) from None


class _Tools:
    """The model reads these docstrings."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self._sandbox = sandbox

    async def run_command(self, command: str, timeout: _Seconds = _TIMEOUT_S) -> str:
        """Runs a command in a new /bin/sh, and gives its exit status and its output."""
        with _tool_errors():
            result = await self._sandbox.run(
                command, text=True, timeout=timeout, max_output_bytes=_OUTPUT_MAX_BYTES
            )
        output = _report({"stdout": result.stdout, "stderr": result.stderr})
        output += _CUT * result.truncated + notes_of(result)
        return f"[exit status {result.returncode}]\n{output}"

    async def run_python(
        self, code: str, timeout: _Seconds = _TIMEOUT_S, restart: bool = False
    ) -> list[str | Image]:
        """Runs Python as a notebook's cell: variables last from call to call. Gives the output,
        the last value, a traceback and matplotlib's figures. `restart` first starts a new
        interpreter, for when the last one is stuck."""
        with _tool_errors():
            if restart:
                await self._sandbox.reset_code()
            result = await self._sandbox.run_code(code, timeout=timeout)
        parts = {"stdout": result.stdout, "stderr": result.stderr, "value": result.text}
        report = _report(parts | {"traceback": result.traceback})
        figures = [Image(data=figure, format="png") for figure in result.figures]
        return [report or "[no output]", *figures]

    async def read_file(self, path: str) -> str:
        """Reads a text file of up to 256 KiB. For a part of a larger one, use run_command."""
        with _tool_errors():
            files = self._sandbox.files
            return await files.read_text(path, max_bytes=_FILE_MAX_BYTES, timeout=_TIMEOUT_S)

    async def write_file(self, path: str, content: str) -> str:
        """Replaces the content of a text file, and makes the missing folders."""
        with _tool_errors():
            await self._sandbox.files.write(path, content, timeout=_TIMEOUT_S)
        return "[written]"

    async def list_files(self, path: str = ".") -> str:
        """Lists a folder. A folder's name ends with a slash."""
        with _tool_errors():
            entries = await self._sandbox.files.list(path, timeout=_TIMEOUT_S)
        names = "".join(entry.name + "/" * entry.is_dir + "\n" for entry in entries)
        return _report({"names": text_of(names.encode(errors="surrogateescape"))}) or "[empty]"


def make_server(sandbox: AsyncSandbox) -> MCPServer[None]:
    server: MCPServer[None] = MCPServer("thimble", instructions=_INSTRUCTIONS, log_level="WARNING")
    tools = _Tools(sandbox)
    for tool in (tools.run_command, tools.run_python, tools.write_file):
        server.add_tool(tool, structured_output=False)
    for reader in (tools.read_file, tools.list_files):
        hints = ToolAnnotations(read_only_hint=True)
        server.add_tool(reader, structured_output=False, annotations=hints)
    return server
