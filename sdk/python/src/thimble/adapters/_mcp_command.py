"""The command `thimble-mcp`, which alone decides the policy of its server's sandbox."""

import argparse
import asyncio
import contextlib
import importlib.util
import sys
from typing import Any, get_type_hints

from thimble import AsyncSandbox, Options, ThimbleError

_THIMBLE_FAILED = 125
_WITH_SHORT_FLAG = ("env", "label", "memory", "publish", "user", "volume", "workdir")


def _parse_options() -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        prog="thimble-mcp",
        usage="%(prog)s [OPTION...]",
        description="Starts a guest, and serves tools that work in it to an MCP client on stdin "
        "and stdout. `thimble run --help` explains the options.",
        allow_abbrev=False,
    )
    for keyword, kind in get_type_hints(Options).items():
        flags = [f"-{keyword[0]}"] * (keyword in _WITH_SHORT_FLAG)
        flags.append("--" + keyword.rstrip("_").replace("_", "-"))
        action = "store_true" if kind == bool | None else "append"
        parser.add_argument(*flags, dest=keyword, action=action, default=None)
    return vars(parser.parse_args())


async def _serve(options: dict[str, Any]) -> None:
    from thimble.adapters.mcp import make_server

    # There is never a second guest, for which files that the first could write might be read again.
    async with AsyncSandbox(**options) as sandbox:
        await make_server(sandbox).run_stdio_async()


def main() -> None:
    options = _parse_options()
    try:
        if not importlib.util.find_spec("mcp"):
            raise ThimbleError("the package mcp is missing; install Thimble with the extra [mcp]")
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(_serve(options))
    except ThimbleError as error:
        print(f"thimble-mcp: {error}", file=sys.stderr)
        sys.exit(_THIMBLE_FAILED)
