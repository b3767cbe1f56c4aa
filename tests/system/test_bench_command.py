"""`thimble bench run` and `workload`, with a script in the place of the `thimble` command."""

import json
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.paths import BUILD
from harness.process import wait_until
from harness.sandbox import Sandbox

pytestmark = pytest.mark.native


@pytest.fixture
def bench(lab):
    tree, sandbox = lab.path("tree"), Sandbox(lab)
    for name in "libexec/thimble/thimble-keeper", "share/thimble/vmlinux", "bin/thimble":
        (tree / name).parent.mkdir(parents=True)
        (tree / name).touch()
    shutil.copy(Path(__file__).parent / "harness/stand_in_thimble.sh", tree / "bin/thimble")
    sandbox.command = [
        shutil.copy(BUILD / "libexec/thimble/thimble-bench", tree / "libexec/thimble")
    ]
    sandbox.calls, guests, temporary = lab.path("calls"), lab.path("guests"), lab.path("temporary")
    sandbox.calls.touch()
    guests.mkdir()
    temporary.mkdir()
    sandbox.env |= {"CALLS": str(sandbox.calls), "GUESTS": str(guests), "TMPDIR": str(temporary)}
    # Neither of the user's own directories may be used.
    sandbox.env["THIMBLE_TEMPLATE_DIR"] = str(sandbox.state / "templates")
    yield sandbox
    assert [*guests.iterdir(), *temporary.iterdir()] == []
    assert not sandbox.state.exists()


def test_every_start_is_named_in_every_form(lab, bench):
    table = bench("run", "--runs", 2, "--parallel", 3, "--output", "r.json", "--svg", "r.svg")
    result = json.loads((lab.dir / "r.json").read_text())
    cases = {case["start"]: case for case in result["cases"]}
    picture = "\n".join(ElementTree.parse(lab.dir / "r.svg").getroot().itertext())
    labels = [f"{start}, 3 at once" for start in ("Cold boot", "Template", "Clone", "Fork")]

    assert (result["format"], result["benchmark"]) == (1, "run")
    assert [case["label"] for case in cases.values()] == labels
    assert [start for start in cases if "--cold" in cases[start]["monitor"]["command"]] == ["cold"]
    assert [len(case["ready"]["samples_ms"]) for case in cases.values()] == [2] * 4
    assert [start for start in cases if "pause" in cases[start]] == ["fork"]
    assert cases["fork"]["pause"]["samples_ms"] == [2.5, 2.5]
    assert cases["fork"]["monitor"]["command"][1:] == ["fork", "parent", "g0", "g1", "g2"]
    assert bench.calls.read_text().count("exec g2 -- true") == 4
    assert [(pair["case"], pair["reference"]) for pair in result["comparisons"]] == [
        (1, 0),
        (2, 0),
        (3, 0),
    ]
    for text in table, picture:
        assert all(label in text for label in labels)
        assert "init's first line" not in text
    assert bench("show", "r.json") == table


def test_a_boot_does_not_pass_for_a_template(bench):
    bench.env["NO_TEMPLATES"] = "1"

    for action in ["run"], ["workload", ":"]:
        refusal = bench.refusal(*action, "--runs", 1, "--start", "template")
        assert 'Template: the guest\'s origin is "boot" and not "template"' in refusal


def test_the_set_up_comes_before_a_workload_in_every_guest(bench):
    flags = ["--runs", 1, "--rootfs", "image", "--scratch", "1G", "--json"]
    result = json.loads(bench("workload", "test -e ready", "--setup", "touch ready", *flags))
    starts = [call for call in bench.calls.read_text().split("\n") if call.startswith("start")]

    assert (result["benchmark"], result["workload"]) == ("workload", "test -e ready")
    assert [case["start"] for case in result["cases"]] == ["cold", "template", "clone", "fork"]
    assert all(("--from" in call) != ("/image --scratch 1G" in call) for call in starts)


def test_a_failure_says_why_and_ends_the_guests(bench):
    failure = bench.refusal("workload", "echo broken >&2; exit 7", "--start", "fork")
    late = bench.refusal("workload", "exec sleep 600", "--start", "cold", "--timeout", "3s")

    assert "Fork: the workload: `thimble exec` ended with status 7" in failure
    assert "its last output: broken" in failure
    assert "--timeout passed before `thimble exec` ended" in late


def test_a_signal_ends_the_guests(bench):
    process = bench.spawn("workload", "exec sleep 600", "--start", "fork", "--timeout", "1h")
    wait_until(lambda: "exec g0" in bench.calls.read_text(), "the workload to start")
    process.send_signal(signal.SIGTERM)

    assert process.wait() == 128 + signal.SIGTERM


def test_refusals_name_their_cause(bench):
    refusals = {
        "walk": "use boot, restore, first-instruction, run, workload, show or compare",
        "workload": "write `thimble bench workload COMMAND`",
        "run --start cold,warm": '--start: "warm" is no start',
        "run --peer qemu": "--peer is only for the action boot, restore or first-instruction",
        "--rootfs image": "--rootfs is only for the action run or workload",
        "workload true --parallel 2": "--parallel is only for",
        "first-instruction --kernel vmlinux": "--kernel is only for",
        "first-instruction --peer qemu": "its firmware's",
        "first-instruction --peer jailer=/bin/true": "the jailer needs Firecracker's path",
    }

    for arguments, cause in refusals.items():
        assert cause in bench.refusal(*arguments.split())
