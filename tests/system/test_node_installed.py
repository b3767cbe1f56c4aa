"""The npm package as a user installs it, outside the checkout, and the examples of its guide."""

import os
import re

import pytest

from harness.example_world import INDEX
from harness.paths import ROOT, THIMBLE
from harness.process import PATIENCE_S, run

TOOLS = ROOT / "sdk/node/node_modules"


def examples(language):
    guide = (ROOT / "docs/guides/node.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", guide, re.DOTALL)


def run_tool(lab, *command, cwd):
    """In the rig, npm and tsc take minutes."""
    tool = lab.spawn(*command, cwd=cwd)
    assert tool.wait(5 * PATIENCE_S) == 0, tool.stdout.text + tool.stderr.text


@pytest.fixture(scope="module")
def project(module_lab, npm_package):
    (folder := module_lab.path("a project")).mkdir()
    (folder / "package.json").write_text("{}")
    flags = ("--offline", "--no-audit", "--cache", module_lab.path("npm-cache"))
    run_tool(module_lab, "npm", "install", *flags, npm_package, cwd=folder)
    return folder


def compile_examples(lab, project, *flags):
    """Returns each program, and what its comments say that it prints."""
    printed = {}
    for number, example in enumerate(examples("ts")):
        (project / f"{number}.mts").write_text(example)
        printed[project / f"{number}.mjs"] = re.findall(r"; // (.*)", example)
    flags += ("--target", "es2022", "--module", "node16", "--typeRoots", TOOLS / "@types")
    run_tool(lab, TOOLS / ".bin/tsc", *flags, *project.glob("*.mts"), cwd=project)
    assert len(printed) == 3
    return printed


@pytest.mark.native
def test_it_gives_the_command_the_library_and_types(project, lab):
    options = {"cwd": project, "env": {"PATH": os.environ["PATH"], "HOME": str(lab.dir)}}
    command = project / "node_modules/.bin/thimble"
    assert run(command, "--version", **options) == run(THIMBLE, "--version")
    assert run(command, "image", "ls", "--json", **options) == "[]\n"
    script = """import { listSandboxes } from "thimble-sandbox";
        import { createRequire } from "node:module";
        const required = createRequire(process.cwd() + "/")("thimble-sandbox");
        console.log(await listSandboxes(), required.listSandboxes === listSandboxes);"""
    assert run("node", "--input-type=module", "--eval", script, **options) == "[] true\n"
    compile_examples(lab, project, "--strict", "--noEmit")


@pytest.mark.slow
def test_the_guides_examples_print_what_it_says(project, lab, thimble):
    for program, lines in compile_examples(lab, project, "--noCheck", "--noResolve").items():
        assert run("node", program, env=thimble.env).splitlines() == lines
    assert run(project / "node_modules/.bin/thimble", "run", "echo", 1, env=thimble.env) == "1\n"
    thimble.wait_until_clean()


@pytest.mark.slow
def test_forks_with_numpy_print_eight_numbers(project, example_world):
    (example,) = examples("js")
    (project / "forks.mjs").write_text(example)
    lines = example_world.run("node", "forks.mjs", cwd=project).splitlines()
    assert len(set(lines)) == len(lines) == 8
    assert all(0 <= float(line) < 1 for line in lines)
    assert (INDEX, None) in example_world.index.seen
    example_world.sandbox.wait_until_clean()
