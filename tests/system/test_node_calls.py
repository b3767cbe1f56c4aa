"""The Node package's handles, threads and aborting. The monitor is scripted."""

import json
import re
import shutil
import signal

import pytest

from harness.migration import package_link
from harness.node_sdk import Node

pytestmark = pytest.mark.native

START = 'import { Sandbox } from "thimble-sandbox"; const box = await Sandbox.create();\n'


@pytest.fixture
def node(scripted, node_programs):
    """Fails the test if it leaves a guest or a file."""
    node = Node(scripted, node_programs)
    node.script = scripted.state / "script"
    scripted.state.mkdir(0o700)
    node.script.mkdir()
    yield node
    shutil.rmtree(node.script)
    scripted.wait_until_clean()


@pytest.mark.parametrize("name", ["answers", "scripted"])
def test_in_node(node, name):
    node.check(name)


def test_a_migration_that_is_cut_at_its_last_step_is_undecided(node, scripted):
    def send(command):
        return node.start(START + f"await box.migrate({json.dumps(command)});")

    link = package_link(send, scripted)
    link.carry_until(lambda message: message.kind == "GO")
    assert link.cut() == 1
    assert re.search("UndecidedError: .* is paused here", link.sender.stderr.text)


def test_an_open_sandbox_neither_keeps_a_program_alive_nor_outlives_it(node, scripted):
    node.start(START + "await box.fork(2);").succeed()
    assert (scripted.files(), scripted.processes()) == (["script"], [])


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("process.exit(3)", 3),
        ("throw new Error()", 1),
        ("process.kill(process.pid, 'SIGINT')", -signal.SIGINT),
        ("process.kill(process.pid, 'SIGKILL')", -signal.SIGKILL),
    ],
)
def test_a_program_that_ends_amid_its_calls_leaves_nothing(node, ending, status):
    script = f"await box.popen(['hang']); box.fork(2); Sandbox.create(); {ending};"
    assert node.start(START + script).wait() == status


def test_a_host_that_cannot_start_guests_is_explained(node):
    (node.script / "die-boot").touch()
    check = '{"name": "kvm", "status": "failed", "detail": "none", "cure": "load it"}'
    (node.home / "bin/thimble").write_text(f"#!/bin/sh\necho '{{\"checks\": [{check}]}}'; exit 1\n")
    program = node.start(START)
    assert program.wait() == 1
    assert re.search("HostError: .*\nkvm: none\n  to mend it: load it", program.stderr.text)


def test_a_missing_installation_is_explained(node, lab):
    program = node.start(START, THIMBLE_HOME=lab.dir)
    assert program.wait() == 1
    assert re.search("HostError: .*thimble.node.*; unset THIMBLE_HOME", program.stderr.text)
