"""The Python package and its host: what it leaves there, a KVM that is shut, an old snapshot."""

import asyncio
import sys

import pytest

import thimble as sdk
from harness.process import AS_TESTER
from harness.python_sdk import descriptors, use_sdk
from harness.released import released_snapshot
from harness.sandbox import Sandbox

CROWD = """import asyncio, thimble
async def one(started):
    async with thimble.AsyncSandbox() as box, await box.popen("echo; sleep 1000") as process:
        await process.read()
        await started.wait()
        print("busy", flush=True)
        await process.wait()
async def main():
    started = asyncio.Barrier(20)
    await asyncio.gather(*(one(started) for _ in range(20)))
asyncio.run(main())"""


@pytest.mark.slow
def test_a_hundred_sandboxes_from_one_loop_leave_nothing(thimble, monkeypatch):
    async def one(room, number):
        async with room, sdk.AsyncSandbox() as box:
            await box.files.write("/number", str(number))
            return int((await box.run(["cat", "/number"])).stdout)

    async def main():
        room = asyncio.Semaphore(20)
        return await asyncio.gather(*(one(room, number) for number in range(100)))

    use_sdk(thimble, monkeypatch)
    before = descriptors()
    assert asyncio.run(main()) == [*range(100)]
    assert descriptors() <= before
    assert (thimble.processes(), thimble.files()) == ([], [])


@pytest.mark.slow
def test_a_killed_interpreter_leaves_none_of_its_twenty_sandboxes(lab, thimble, monkeypatch):
    use_sdk(thimble, monkeypatch)
    python = lab.spawn(sys.executable, "-c", CROWD)
    python.stdout.wait_for("busy")
    assert len(thimble.guests()) == 20
    python.popen.kill()
    thimble.wait_until_clean()


def test_without_kvm_the_first_call_gives_the_doctors_cure(lab, monkeypatch):
    use_sdk(Sandbox(lab, templates=False), monkeypatch)
    outsider = AS_TESTER | {"extra_groups": []}
    python = lab.spawn(sys.executable, "-c", "import thimble; thimble.Sandbox()", **outsider)
    python.stderr.wait_for(r"HostError: .*\nkvm: .*\n  to mend it: .*usermod -aG kvm")
    assert python.wait() == 1


@pytest.mark.x86_64
def test_a_released_snapshot_says_what_it_lacks(lab, thimble, monkeypatch, released_files):
    use_sdk(thimble, monkeypatch)
    with sdk.Sandbox(from_=released_snapshot(lab, released_files)) as box:
        for attempt in (lambda: box.files.read_text("changed"), lambda: box.run_code("1")):
            with pytest.raises(sdk.GuestError, match="earlier release.*start a fresh guest"):
                attempt()
        box.files.download("changed", copy := lab.path("copy"))
        box.files.upload(copy, "back")
        assert box.run(["cat", "back"]).stdout == b"from the snapshot\n"
