"""Inspect's own checks of a provider, and one evaluation. test_sdk_adapters.py runs this."""

import asyncio
import json
import os

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    sandbox,
)
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

import thimble
from thimble.adapters.inspect_ai import ThimbleConfig, ThimbleEnvironment

IMAGE = os.environ["IMAGE"]
# The checks give adduser ten seconds, which Debian's could overrun in the emulator.
ACCOUNT_TOOLS = {
    "adduser": "for name; do :; done; [ $1 = --help ] || echo $name:x:2000:2000::/: >>/etc/passwd",
    "userdel": 'sed -i "/^$2:/d" /etc/passwd',
}


@pytest.fixture(scope="module")
def sandbox_env():
    """Its user is not root, for whom the checks of permissions could not hold."""
    config = ThimbleConfig(rootfs=IMAGE, memory="512M", user="nobody", workdir="/tmp")

    async def start():
        environment = (await ThimbleEnvironment.sample_init("checks", config, {}))["default"]
        for name, script in ACCOUNT_TOOLS.items():
            path = f"/usr/local/bin/{name}"
            await environment.write_file(path, f"#!/bin/sh\n{script}\n", user="root")
            assert (await environment.exec(["chmod", "+x", path], user="root")).success
        return environment

    yield (environment := asyncio.run(start()))
    asyncio.run(ThimbleEnvironment.sample_cleanup("checks", config, {"": environment}, False))


@solver
def look_around():
    async def solve(state, _):
        box = sandbox()
        result = await box.exec(["sh", "-c", "echo $ORIGIN; cat given prepared"])
        state.output.completion = result.stdout + result.stderr
        with pytest.raises(OutputLimitExceededError):
            await box.exec(["head", "-c", "11000000", "/dev/zero"])
        with pytest.raises(SandboxUnavailableError):
            await box.exec(["sh", "-c", "reboot -f; sleep 1000"])
        return state

    return solve


def test_ours_an_evaluation_gets_a_guest_for_each_sample(tmp_path):
    (policy := tmp_path / "policy.json").write_text(json.dumps({"env": {"ORIGIN": "file"}}))
    config = ThimbleConfig(env={"ORIGIN": "object"}, allow=[])
    common = {"files": {"given": "a file\n"}, "setup": "#!/bin/sh\necho a script >prepared"}
    samples = [
        Sample("1", sandbox=("thimble", str(policy)), **common),
        Sample("2", sandbox=SandboxEnvironmentSpec("thimble", config), **common),
    ]
    task = inspect_ai.Task(samples, solver=look_around())
    before = thimble.list_sandboxes()
    (log,) = inspect_ai.eval(task, model="none", display="none", log_dir=str(tmp_path))
    assert log.status == "success", log.error
    assert [sample.output.completion for sample in log.samples] == [
        f"{origin}\na file\na script\n" for origin in ("file", "object")
    ]
    assert log.samples[1].sandbox.config == config
    assert len(thimble.list_sandboxes()) == len(before)
