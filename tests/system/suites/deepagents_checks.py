"""LangChain's own checks of a backend, and a few more. test_sdk_adapters.py runs this."""

import asyncio
import os

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from thimble import Sandbox
from thimble.adapters.deepagents import ThimbleBackend


@pytest.fixture(scope="module")
def backend():
    with Sandbox(rootfs=os.environ["IMAGE"], memory="512M", user="nobody") as box:
        yield ThimbleBackend(box)


class TestThimble(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, backend):
        return backend


def test_ours_failures_are_answers(backend):
    mixed = backend.execute("echo 1; echo 2 >&2; echo 3; exit 4")
    assert (mixed.output, mixed.exit_code) == ("1\n2\n3\n", 4)
    assert "Syntax error" in backend.execute("(").output
    assert backend.execute("sleep 1000", timeout=1).exit_code == 124
    assert "null byte" in backend.execute("\0").output
    cut = ThimbleBackend(backend.sandbox, max_output_bytes=2).execute("echo 123")
    assert (cut.output, cut.truncated) == ("12", True)
    uploads = backend.upload_files([("/etc/new", b""), ("/dev/full", b"1"), ("/tmp/new", b"")])
    assert [uploads[0].error, uploads[2].error] == ["permission_denied", None]
    assert "No space left" in uploads[1].error


async def test_ours_cancelling_kills_the_command(backend):
    backend.execute("mkfifo /tmp/alive")
    holder = asyncio.create_task(backend.aexecute("exec >/tmp/alive; echo; sleep 1000"))
    with backend.sandbox.popen(["cat", "/tmp/alive"], timeout=180) as watcher:
        await asyncio.to_thread(watcher.read)
        holder.cancel()
        assert (await asyncio.to_thread(watcher.wait)).returncode == 0
