"""The Python package's adapters, judged by their frameworks' own suites. See suites/."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.paths import IN_RIG, ROOT
from harness.process import PATIENCE_S
from harness.python_sdk import use_sdk

SUITE_LIMIT_S = 15 * PATIENCE_S
# They expect what deepagents did up to 0.6, in code that every backend inherits.
OUTDATED_BY_DEEPAGENTS = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


def packages_of(*environments):
    return ":".join(str(next(path.glob("lib/python*/site-packages"))) for path in environments)


@pytest.fixture
def run_suite(lab, thimble, installed_wheel, agent_frameworks_image, numpy_image):
    """Returns how many of the framework's own checks passed, and the names of all that did not."""

    def run(name, *more_packages):
        frameworks = lab.mount("-t", "squashfs", lab.loop_device(agent_frameworks_image, "-r"))
        packages = packages_of(*more_packages, frameworks)
        env = thimble.env | {"PYTHONPATH": packages, "IMAGE": numpy_image, "HOME": lab.dir}
        report, suite = lab.path("report"), Path(__file__).parent / f"suites/{name}_checks.py"
        alone = ["-c", os.devnull, "--noconftest", "--rootdir", suite.parent, "-pno:cacheprovider"]
        flags = ["-ppytest_asyncio.plugin", "--asyncio-mode=auto", "--assert=plain", "--tb=short"]
        flags += ["--disable-warnings", "--junitxml", report, "--basetemp", lab.path("files")]
        command = [installed_wheel / "bin/python", "-m", "pytest", *alone, *flags, suite]
        process = lab.spawn(*command, env=env, cwd=lab.dir, stdout=None)
        assert process.wait(SUITE_LIMIT_S) in (0, 1)
        thimble.wait_until_clean()
        cases = [*ElementTree.parse(report).iter("testcase")]
        failed = {case.get("name") for case in cases if len(case)}
        passed = {case.get("name") for case in cases} - failed
        ours = {name for name in passed if name.startswith("test_ours_")}
        assert ours
        return len(passed - ours), failed

    return run


@pytest.mark.slow
def test_inspects_self_check(run_suite):
    assert run_suite("inspect") == (50, set())


@pytest.mark.slow
def test_langchains_suite_with_the_deepagents_that_it_was_written_for(
    run_suite, earlier_deepagents
):
    assert run_suite("deepagents", earlier_deepagents) == (86, set())


@pytest.mark.slow
def test_langchains_suite_with_a_later_deepagents(run_suite):
    assert run_suite("deepagents") == (79, OUTDATED_BY_DEEPAGENTS)


@pytest.mark.slow
def test_the_mcp_client_lists_and_calls_the_tools(run_suite):
    assert run_suite("mcp") == (0, set())


@pytest.mark.native
@pytest.mark.skipif(IN_RIG, reason="mypy would take ten minutes in the emulator")
def test_the_adapters_have_their_frameworks_types(lab, agent_frameworks):
    """`./dev lint` leaves this out, since it would have to install the frameworks."""
    flags = ["--config-file=", "--strict", "--cache-dir", os.devnull, "--package", "thimble"]
    command = [agent_frameworks / "bin/python", "-m", "mypy", *flags]
    process = lab.spawn(*command, cwd=ROOT / "sdk/python/src")
    assert process.wait(SUITE_LIMIT_S) == 0, process.stdout.text


@pytest.mark.native
def test_the_mcp_command_names_what_is_wrong(scripted, monkeypatch, agent_frameworks):
    def refusal(python, *flags):
        script = "from thimble.adapters._mcp_command import main; main()"
        result = subprocess.run([python, "-sc", script, *flags], input=b"", capture_output=True)
        assert (result.returncode, result.stdout) == (125, b"")
        return result.stderr.decode()

    use_sdk(scripted, monkeypatch)
    assert "with the extra [mcp]" in refusal(sys.executable)
    assert refusal(agent_frameworks / "bin/python", "--cold", "-m", "lots").startswith(
        "thimble-mcp: memory"
    )
