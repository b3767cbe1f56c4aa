"""The Python package on real guests."""

import asyncio
import contextlib
import os
import random
import re
import signal
import socket
import subprocess

import pytest

import thimble as sdk
from harness.paths import ROOT
from harness.process import PATIENCE_S, wait_until
from harness.python_sdk import descriptors, use_sdk
from harness.sandbox import Sandbox


@pytest.fixture(scope="module")
def host(module_lab):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_sdk(sandbox := Sandbox(module_lab), monkeypatch)
        yield sandbox


@pytest.fixture(scope="module")
def box(host, module_lab):
    (share := module_lab.dir / "share").mkdir()
    with sdk.Sandbox(volume=f"{share}:/src:overlay", publish=80, env={"A": "1"}) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def python(host, python_image):
    with sdk.Sandbox(rootfs=python_image) as sandbox:
        yield sandbox


def test_run_follows_subprocess(box):
    result = box.run("cat; echo $A$B $PWD >&2; exit 3", input="é", env={"B": "2"}, cwd="/tmp")
    assert (result.returncode, result.stdout, result.stderr) == (3, "é".encode(), b"12 /tmp\n")
    data = random.Random(1).randbytes(1 << 20)
    assert box.run(["cat"], input=data).stdout == data
    cut = box.run("printf '\\377'; seq 9999", text=True, input=data, max_output_bytes=4)
    assert (cut.stdout, cut.truncated, cut.returncode) == ("\ufffd1\n2", True, 0)
    with pytest.raises(subprocess.CalledProcessError, match="127; absent: command not found"):
        box.run(["absent"], check=True)
    with pytest.raises(sdk.OutOfMemoryError):
        box.run("dd if=/dev/zero of=/dev/null bs=30M count=1", memory=4, check=True)


def test_a_process_streams_both_ways_and_has_a_terminal(box):
    with box.popen(["cat"], stdin=True) as process:
        process.write(data := bytes(range(256)) * 2048)
        process.close_stdin()
        assert b"".join(output.data for output in process) == data
        assert process.status.returncode == 0
    with box.popen("read line; stty size; exec sleep 1000", terminal=(80, 24)) as process:
        process.resize(100, 30)
        process.write("\n")
        shown = b""
        while b"30 100" not in shown:
            shown += process.read().data
        process.send_signal()
        assert process.wait().signal == signal.SIGTERM


def test_tasks_write_and_read_at_once_and_a_cancelled_command_is_killed(box):
    async def main():
        async with await sdk.AsyncSandbox.connect(box.name) as same:
            async with await same.popen(["cat"], stdin=True) as process:

                async def feed():
                    await process.write(bytes(3 << 20))
                    process.close_stdin()

                feeder = asyncio.create_task(feed())
                assert sum([len(output.data) async for output in process]) == 3 << 20
                await feeder
            await same.run(["mkfifo", "/alive"])
            holder = asyncio.create_task(same.run("exec >/alive; echo; sleep 1000"))
            async with await same.popen(["cat", "/alive"]) as watcher:
                await watcher.read()
                holder.cancel()
                return (await watcher.wait()).returncode

    before = descriptors()
    assert asyncio.run(main()) == 0
    assert descriptors() <= before


def test_a_background_command_serves_a_port(box):
    command = box.spawn("echo up; exec nc -ll -p 80 -e echo hello")
    with box.attach(command) as process:
        assert process.read() == ("stdout", b"up\n")

    def greeting():
        connection = socket.create_connection(("127.0.0.1", box.host_port(80)), PATIENCE_S)
        with connection, contextlib.suppress(ConnectionResetError):
            return connection.recv(100)
        return b""

    wait_until(lambda: greeting() == b"hello\n", "the server")
    box.kill(command)
    assert [(entry["id"], entry["signal"]) for entry in box.ps()] == [(command, signal.SIGKILL)]
    with pytest.raises(sdk.CommandError):
        box.spawn(["absent"])


def test_files(box, lab):
    files, name = box.files, "a b\n\udcff"
    files.write(f"/new/deep/{name}", "é")
    box.run("cd /new; ln -s deep link; chmod 700 deep/*", check=True)
    files.write(f"/new/link/{name}", b"again")
    assert files.read_text(f"/new/deep/{name}") == "again"
    (entry,) = files.list("/new/link")
    assert (entry.name, entry.size_bytes, entry.mode) == (name, 5, 0o100700)
    assert [(e.name, e.is_dir, e.is_symlink) for e in files.list("/new")] == [
        ("deep", True, False),
        ("link", False, True),
    ]
    assert files.stat("/new/link").is_dir
    files.download("/new", copy := lab.path("copy"))
    files.upload(copy / "deep", "/back")
    assert files.read_bytes(f"/back/{name}") == b"again"

    with pytest.raises(OSError, match="not empty"):
        files.remove("/new")
    with pytest.raises(IsADirectoryError):
        files.read_bytes("/new")
    with pytest.raises(sdk.OutputLimitError):
        files.read_bytes("/dev/zero", max_bytes=100)
    with pytest.raises(PermissionError):
        files.read_bytes(f"/new/deep/{name}", user="1000")
    box.run(["mkfifo", "/new/pipe"])
    with pytest.raises(sdk.CommandTimeoutError):
        files.read_bytes("/new/pipe", timeout=0.1)
    files.remove("/new", recursive=True)
    with pytest.raises(FileNotFoundError):
        files.stat("/new")


def test_a_cancelled_copy_ends(box, lab):
    async def main():
        async with await sdk.AsyncSandbox.connect(box.name) as same:
            copy = asyncio.create_task(same.files.download("/src/stuck", lab.dir))
            async for event in same.events(follow=True):
                if event.get("guest_path") == "/src/stuck":
                    break
            copy.cancel()
            await asyncio.wait([copy])

    pids = {process["program"]: process["pid"] for process in box.inspect()["processes"]}
    os.kill(pids["thimble-share"], signal.SIGSTOP)
    lab.defer(os.kill, pids["thimble-share"], signal.SIGCONT)
    asyncio.run(main())
    ends = (event for event in box.events(follow=True) if event["event"] == "copy_end")
    assert "cancelled" in next(end["message"] for end in ends if end["outcome"] != "done")


def test_changes_are_applied_and_a_clone_works_as_its_user(box, module_lab, lab):
    box.files.write("/src/made", "text")
    assert [change["change"] for change in box.diff()] == ["added"]
    with (patch := lab.path("patch")).open("wb") as file:
        assert box.write_patch(file) == 0
    assert "+++ b/made\n@@ -0,0 +1 @@\n+text" in patch.read_text()
    box.apply("/src/made")
    assert (module_lab.dir / "share/made").read_text() == "text"
    with sdk.Sandbox() as first:
        first.files.write("/kept", "1")
        first.snapshot(saved := lab.path("saved"))
        assert first.commit("mine")["origin"] == "commit"
    with sdk.Sandbox(image="mine") as committed:
        assert committed.files.read_text("/kept") == "1"
    with sdk.Sandbox(from_=saved, user="1000") as clone:
        clone.sleep()
        assert clone.files.read_text("/kept") == "1"
        with pytest.raises(PermissionError):
            clone.files.write("/kept", "2")
        with pytest.raises(sdk.GuestError, match="needs python3"):
            clone.run_code("1")


def test_code_keeps_its_variables_through_errors_and_timeouts(python):
    result = python.run_code("import os\nx = 6\nprint('out')\nos.system('echo err >&2')\nx * 7")
    assert (result.stdout, result.stderr, result.text) == ("out\n", "err\n", "42")
    failure = python.run_code("y = 1\ny / 0").traceback
    assert failure.startswith('Traceback (most recent call last):\n  File "<code 2>", line 2')
    assert failure.endswith("ZeroDivisionError: division by zero\n")
    with pytest.raises(sdk.CommandTimeoutError):
        python.run_code("while True: pass", timeout=2)
    flood = python.run_code("print('x' * 3_000_000); x + y")
    assert (len(flood.stdout), flood.truncated, flood.text) == (1 << 20, True, "7")
    with pytest.raises(sdk.GuestError, match="variables are lost"):
        python.run_code("os._exit(1)")
    assert "NameError" in python.run_code("z = 1; x").traceback
    python.reset_code()
    assert "NameError" in python.run_code("z").traceback


def test_forks_of_a_warm_interpreter_draw_their_own_numbers(python):
    python.run_code("import random; kept = random.random()")
    boxes = [python, *python.fork(2)]
    kept, drawn = (
        {box.run_code(code).text for box in boxes} for code in ("kept", "random.random()")
    )
    assert (len(kept), len(drawn)) == (1, 3)


def test_the_guides_examples_run(host):
    guide = (ROOT / "docs/guides/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        exec(example, {})


@pytest.mark.slow
def test_the_wheel_is_the_whole_set_up(lab, installed_wheel):
    env = {"THIMBLE_STATE_DIR": str(lab.path("state")), "THIMBLE_TEMPLATE_DIR": "/dev/null"}
    script = "import thimble; print(thimble.Sandbox().run('echo one', text=True).stdout, end='')"
    outputs = [
        subprocess.check_output([installed_wheel / "bin" / program, *arguments], env=env, cwd="/")
        for program, *arguments in (["python", "-c", script], ["thimble", "run", "echo", "two"])
    ]
    assert outputs == [b"one\n", b"two\n"]
