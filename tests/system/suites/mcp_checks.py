"""The client of the package mcp uses thimble-mcp. test_sdk_adapters.py runs this."""

import base64
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

PNG = b"\x89PNG\r\n\x1a\n and so on"
# The image has no matplotlib.
PYPLOT = f"""import sys, types
figure = types.SimpleNamespace(savefig=lambda file, format: file.write({PNG!r}))
sys.modules["matplotlib.pyplot"] = types.SimpleNamespace(
    get_fignums=lambda: [1], figure=lambda _: figure, close=lambda _: None)"""


async def test_ours_the_tools_work_within_the_policy(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "note").write_text("shared")
    (private := tmp_path / "private").write_text("private")
    (policy := tmp_path / "policy.json").write_text(json.dumps({"rootfs": os.environ["IMAGE"]}))
    server = StdioServerParameters(
        command=str(Path(sys.executable).with_name("thimble-mcp")),
        args=["--policy", str(policy), "-v", f"{shared}:/src:ro", "--memory=256M", "-e", "A=1"],
        env=dict(os.environ),
    )
    async with Client(server) as client:

        async def call(tool, fails=False, **arguments):
            result = await client.call_tool(tool, arguments)
            assert bool(result.is_error) == fails, result
            return result.content[0].text

        tools = (await client.list_tools()).tools
        assert {tool.name: [*tool.input_schema["properties"]] for tool in tools} == {
            "run_command": ["command", "timeout"],
            "run_python": ["code", "timeout", "restart"],
            "read_file": ["path"],
            "write_file": ["path", "content"],
            "list_files": ["path"],
        }

        ran = await call("run_command", command="echo $A; echo 2 >&2; exit 3")
        assert ran == "[exit status 3]\n[stdout]\n1\n[stderr]\n2\n"
        assert (await call("run_command", command="seq 99999")).endswith("left out]\n")
        assert "after 1 seconds" in await call("run_command", True, command="sleep 999", timeout=1)

        await call("write_file", path="/new/é", content="text")
        assert await call("read_file", path="/new/é") == "text"
        await call("run_command", command="mkdir /new/$(printf '\\377')")
        assert await call("list_files", path="/new") == "[names]\né\n\ufffd/\n"
        assert "limit" in await call("read_file", True, path="/dev/zero")

        assert await call("run_python", code="x = 6; print(x)") == "[stdout]\n6\n"
        assert await call("run_python", code="x * 7") == "[value]\n42\n"
        assert "NameError" in await call("run_python", code="x", restart=True)
        _, image = (await client.call_tool("run_python", {"code": PYPLOT})).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)

        assert await call("read_file", path="/src/note") == "shared"
        assert "Read-only" in await call("write_file", True, path="/src/note", content="")
        assert "No such file" in await call("read_file", True, path=str(private))
        wider = {"volume": f"{tmp_path}:/host", "env": ["HOME"]}
        assert "status 1" in await call("run_command", command="test -e /host", **wider)
        await call("run_command", True, command="reboot -f; sleep 1000")
        await call("run_command", True, command="true")
