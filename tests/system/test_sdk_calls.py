"""The Python package's handles, threads and cancelling. The monitor is scripted."""

import asyncio
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import thimble as sdk
from harness.migration import package_link, receiver
from harness.process import PATIENCE_S, wait_until
from harness.python_sdk import descriptors, use_sdk

pytestmark = pytest.mark.native


@pytest.fixture
def host(scripted, monkeypatch):
    """Fails the test if it leaves a guest, a file or a descriptor."""
    scripted.home = use_sdk(scripted, monkeypatch)
    scripted.script = scripted.state / "script"
    scripted.state.mkdir(0o700)
    scripted.script.mkdir()
    before = descriptors()
    yield scripted
    shutil.rmtree(scripted.script)
    scripted.wait_until_clean()
    assert descriptors() <= before


def count(box):
    return int(box.run(["count"], check=True).stdout)


def test_options_take_pythons_values(host, lab):
    (policy := lab.path("policy")).write_text('{"cpus": 2, "memory": 64}')
    with sdk.Sandbox(
        policy=policy, memory=96, label={"job": "a=b"}, timeout=90.5, cold=True
    ) as box:
        (listed,) = sdk.list_sandboxes("job=a=b")
        assert (listed["name"], listed["cpus"], listed["memory_bytes"]) == (box.name, 2, 96 << 20)
        assert 0 < listed["time_left_ms"] <= 90_500
    assert [event["event"] for event in box.events()][-1] == "end"


def test_each_kind_of_failure_has_its_exception(host):
    for options in ({"memory": "lots"}, {"memroy": 1}, {"name": "a\0b"}, {"env": {"A=": "b"}}):
        with pytest.raises(sdk.InvalidError):
            sdk.Sandbox(**options)
    with pytest.raises(sdk.InvalidError, match="None for no limit"):
        sdk.Sandbox(timeout=float("inf"))
    for padding in ("", "x"):  # One of these messages is cut within a character.
        with pytest.raises(sdk.InvalidError):
            sdk.Sandbox(workdir=padding + "é" * 1000)
    with pytest.raises(sdk.NotFoundError):
        sdk.Sandbox.connect("nobody")
    with sdk.Sandbox(name="one") as box:
        with pytest.raises(sdk.BusyError):
            sdk.Sandbox(name="one")
        with pytest.raises(subprocess.TimeoutExpired) as caught:
            box.run(["hang"], timeout=0)
        assert type(pickle.loads(pickle.dumps(caught.value))) is sdk.CommandTimeoutError
        del caught
        with sdk.Sandbox.connect("one") as other:
            box.stop()
            with pytest.raises(sdk.EndedError):
                count(other)
        with pytest.raises(sdk.EndedError, match="was closed"):
            count(box)
    with pytest.raises(sdk.ExpiredError), sdk.Sandbox(timeout=0.5) as box:
        box.run(["hang"], timeout=100)


def test_a_sandbox_ends_with_its_object_unless_it_is_detached(host):
    assert count(sdk.Sandbox(name="brief")) == 1
    with sdk.Sandbox(name="kept", detach=True) as box:
        count(box)
    with sdk.Sandbox.connect("kept") as box:
        assert count(box) == 2
    assert list(host.guests()) == ["kept"]
    sdk.Sandbox.connect("kept").stop()


def test_a_command_takes_the_names_of_execs_flags(host, lab):
    (variables := lab.path("env")).write_text("FROM_FILE=1\n")
    with sdk.Sandbox() as box:
        box.run(["count"], workdir="/srv", env_file=variables)
    (event,) = [event for event in box.events() if event["event"] == "command"]
    assert event["workdir"] == "/srv" and "FROM_FILE" in event["env"]


def test_trim_says_what_came_back(host):
    with sdk.Sandbox(memory=192) as box:
        box.run(["bloat"], check=True)
        assert box.trim()["freed_bytes"] > 90 << 20


def test_a_sandbox_migrates_through_a_command(host, lab):
    with sdk.Sandbox(memory=4, workspace=lab.path("workspace"), scratch=8) as box:
        count(box)
        assert box.migrate(receiver(host, name="moved"))["sent_bytes"] > 0
        with pytest.raises(sdk.EndedError):
            count(box)
    moved = sdk.Sandbox.connect("moved")
    assert count(moved) == 2
    moved.stop()


def test_a_failed_migration_leaves_the_sandbox_and_no_command(host, capfd):
    with sdk.Sandbox(memory=4) as box:
        with pytest.raises(sdk.InvalidError, match="there is no command"):
            box.migrate([])
        with pytest.raises(sdk.HostError, match="cannot run no-such-program"):
            box.migrate(["no-such-program"])
        with pytest.raises(sdk.ThimbleError, match="ended early"):
            box.migrate("echo $$ >&2; trap '' TERM; exec sleep 1000 <&- >&-")
        assert not os.path.exists(f"/proc/{int(capfd.readouterr().err)}")
        assert count(box) == 1


def test_a_migration_that_is_cut_at_its_last_step_is_undecided(host):
    with ThreadPoolExecutor(1) as pool, sdk.Sandbox(memory=4) as box:
        link = package_link(lambda command: pool.submit(box.migrate, command), host)
        link.carry_until(lambda message: message.kind == "GO")
        link.hang_up()
        assert type(link.sender.exception()) is sdk.UndecidedError
        box.resume()
        assert count(box) == 1


def test_threads_share_a_sandbox_and_closing_it_frees_them(host):
    with ThreadPoolExecutor(8) as pool, sdk.Sandbox() as box:
        assert sorted(pool.map(count, [box] * 40)) == list(range(1, 41))
        process = box.popen(["hang"])
        readers = [pool.submit(process.read) for _ in range(3)]
        box.close()
        assert [type(reader.exception()) for reader in readers] == [sdk.EndedError] * 3


def test_a_cancelled_start_leaves_nothing(host):
    (host.script / "hold-boot").touch()

    async def main():
        start = asyncio.ensure_future(sdk.AsyncSandbox())
        await asyncio.to_thread(wait_until, (host.script / "at-boot").exists, "the boot")
        start.cancel()
        await asyncio.wait([start])
        return start.cancelled()

    assert asyncio.run(main())
    assert host.files() == ["script"]


def test_ctrl_c_ends_a_start(host):
    def interrupt():
        wait_until((host.script / "at-boot").exists, "the boot")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    (host.script / "hold-boot").touch()
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        sdk.Sandbox()
    assert host.files() == ["script"]


def test_ctrl_c_just_as_a_command_has_started_kills_it(host, monkeypatch):
    def interrupted(*arguments):
        acquire(*arguments)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    acquire = sdk._library.Handle.acquire
    monkeypatch.setattr(sdk._library.Handle, "acquire", interrupted)
    with sdk.Sandbox(timeout=60) as box:
        with pytest.raises(KeyboardInterrupt):
            box.run(["hang"])
        ends = (e["outcome"] for e in box.events(follow=True) if e["event"] == "command_end")
        assert next(ends) == "abandoned"


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_command_waits_for_a_slow_waking_unless_ctrl_c_comes(host, monkeypatch, is_interrupted):
    async def offload_and_act(self, work):
        """It has waited too long to go on without a thread."""

        def act():
            if is_interrupted:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            else:
                hold.unlink()
            work()

        await offload(self, act)

    offload, hold = sdk._waits.ThreadWaits.offload, host.script / "hold-start"
    with sdk.Sandbox() as box, monkeypatch.context() as patch:
        box.sleep()
        hold.touch()
        patch.setattr(sdk._waits.ThreadWaits, "offload", offload_and_act)
        if is_interrupted:
            with pytest.raises(KeyboardInterrupt):
                count(box)
            patch.undo()
            hold.unlink()
        assert count(box) == 1


def test_closing_a_connected_sandbox_frees_a_thread_that_runs_a_command(host):
    with ThreadPoolExecutor(1) as pool, sdk.Sandbox() as box:
        other = sdk.Sandbox.connect(box.name)
        running = pool.submit(other.run, ["hang"])
        next(event for event in box.events(follow=True) if event["event"] == "command")
        other.close()
        assert type(running.exception(PATIENCE_S)) is sdk.EndedError
        del running


def test_a_close_that_is_cancelled_at_once_still_closes(host, monkeypatch):
    async def main():
        box = await sdk.AsyncSandbox()
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", lambda _: asyncio.current_task().cancel())
            await asyncio.wait([asyncio.create_task(box.close())])
        return host.files()

    assert asyncio.run(main()) == ["script"]


def test_a_python_that_never_starts_does_not_outlast_a_timeout(host, monkeypatch):
    monkeypatch.setattr(sdk._code, "_START_MIN_S", 0.1)
    with sdk.Sandbox() as box:
        (hold := host.script / "hold-exec").touch()
        with pytest.raises(sdk.GuestError, match="did not start"):
            sdk._waits.finish(box._inner._code._start(0.1))
        hold.unlink()


def test_a_hundred_sandboxes_from_one_loop_leave_nothing(host):
    async def one(room):
        async with room, sdk.AsyncSandbox() as box:
            return (await box.run(["count"], text=True)).stdout

    async def main():
        room = asyncio.Semaphore(20)
        return await asyncio.gather(*(one(room) for _ in range(100)))

    assert set(map(int, asyncio.run(main()))) == {1}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_other_processes_use_a_sandbox_but_do_not_own_it(host, method):
    script = f"""import multiprocessing, thimble
with thimble.Sandbox() as box, multiprocessing.get_context({method!r}).Pool(2) as pool:
    results = pool.starmap(thimble.Sandbox.run, [(box, ["count"])] * 4)
    pool.map(thimble.Sandbox.close, [box])
    print(sorted(int(result.stdout) for result in [*results, box.run(["count"])]))"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[1, 2, 3, 4, 5]\n"


def test_a_killed_interpreter_leaves_nothing_though_its_child_lives(host):
    script = """import os, thimble
box = thimble.Sandbox()
if os.fork() == 0:
    box.run(["count"])
    print("forked", flush=True)
input()"""
    process = subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1)
    with process:
        assert process.stdout.readline() == b"forked\n"
        process.kill()
        wait_until(lambda: host.files() == ["script"], "the guest to end")
        process.stdin.write(b"\n")


def test_a_host_that_cannot_start_guests_is_explained(host):
    (host.script / "die-boot").touch()
    doctor = host.home / "bin/thimble"
    check = '{"name": "kvm", "status": "failed", "detail": "none", "cure": "load it"}'
    doctor.write_text(f"#!/bin/sh\necho '{{\"checks\": [{check}]}}'\n")
    with pytest.raises(sdk.HostError, match="kvm: none\n  to mend it: load it"):
        sdk.Sandbox()
    doctor.write_text("#!/bin/sh\n")
    with pytest.raises(sdk.ThimbleError):
        sdk.Sandbox()
