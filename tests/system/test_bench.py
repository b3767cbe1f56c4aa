"""`thimble bench`. No test here asks how long anything took."""

import hashlib
import json
import signal
from xml.etree import ElementTree

import pytest

from harness.paths import ARCH, KERNEL, VMM
from harness.process import AS_TESTER, wait_until
from harness.sandbox import Sandbox


def sandbox(lab, **options):
    """Its temporary files go to `.temporary`."""
    thimble = Sandbox(lab, **options)
    thimble.temporary = lab.path("temporary")
    thimble.temporary.mkdir()
    thimble.temporary.chmod(0o777)
    thimble.env["TMPDIR"] = str(thimble.temporary)
    return thimble


def assert_nothing_is_left(thimble):
    assert (thimble.processes(), list(thimble.temporary.iterdir())) == ([], [])


def test_an_ordinary_user_times_a_boot(lab):
    thimble = sandbox(lab, **AS_TESTER)
    table = thimble("bench", "--runs", 1, "--initcalls", "--output", "r.json", "--svg", "r.svg")
    (case,) = json.loads((lab.dir / "r.json").read_text())["cases"]
    profile = case["profile"]
    phases = {phase["name"]: phase["ms"] for phase in profile["phases"]}

    assert "This host is an emulator" in table
    assert case["kernel"]["sha256"] == hashlib.sha256(KERNEL.read_bytes()).hexdigest()
    assert "console=hvc0" in case["kernel"]["command_line"]
    assert 0 < case["ready"]["median_ms"] < case["exit"]["median_ms"]
    assert {"process start", "load", "KVM set-up", "jail", "kernel", "init"} <= phases.keys()
    assert sum(phases.values()) == pytest.approx(profile["total_ms"], abs=0.02)
    assert profile["monitor_exits"]["mmio"] > 0
    assert "inet_init" in [call["name"] for call in case["initcalls"]]
    assert "Thimble" in ElementTree.parse(lab.dir / "r.svg").getroot().itertext()
    assert thimble("bench", "show", "r.json") == table
    assert "new: Thimble / old: Thimble   1.000" in thimble("bench", "compare", "r.json", "r.json")
    assert_nothing_is_left(thimble)


def test_clones_are_timed_in_parallel_beside_a_peer(lab):
    thimble = sandbox(lab)
    flags = ["--peer", f"thimble={VMM}", "--parallel", 2, "--device", "disk", "--device", "vsock"]
    result = json.loads(thimble("bench", "restore", "--runs", 1, "--json", *flags))
    ours, theirs = result["cases"]
    (comparison,) = result["comparisons"]

    assert theirs["label"] == "Thimble peer 1, 2 at once"
    assert "--restore" in ours["monitor"]["command"]
    assert len(ours["ready"]["samples_ms"]) == 2
    assert 0 < ours["guests_per_second"] <= 2000.1 / ours["ready"]["max_ms"]
    assert ours["profile"]["memory"]["private_kib"] > 0
    assert comparison["ratio"] == pytest.approx(
        ours["ready"]["median_ms"] / theirs["ready"]["median_ms"]
    )
    assert_nothing_is_left(thimble)


@pytest.mark.x86_64
def test_the_first_instruction_is_timed(lab):
    thimble = sandbox(lab, **AS_TESTER)
    result = json.loads(thimble("bench", "first-instruction", "--runs", 1, "--json"))
    profile = result["cases"][0]["profile"]

    assert result["benchmark"] == "first-instruction"
    assert profile["phases"][-1]["name"] == "KVM entry"
    assert profile["monitor_exits"]["port_io"] == len("#up") + 1
    assert_nothing_is_left(thimble)


def test_the_command_is_timed_with_each_start(lab):
    thimble = sandbox(lab, **AS_TESTER)
    cold, template, clone, fork = json.loads(thimble("bench", "run", "--runs", 1, "--json"))[
        "cases"
    ]

    assert "kernel" in [phase["name"] for phase in cold["profile"]["phases"]]
    for case in template, clone, fork:
        assert "kernel" not in [phase["name"] for phase in case["profile"]["phases"]]
        assert case["kernel"]["release"] == cold["kernel"]["release"] != ""
    assert 0 < fork["pause"]["median_ms"] < fork["ready"]["median_ms"]
    assert list(thimble.temporary.iterdir()) == []


def test_a_workload_has_its_host_faults(lab):
    debugfs = 'mountpoint -q "$0" || mount -t debugfs none "$0"; exec "$@"'
    thimble = sandbox(
        lab, wrapper=["unshare", "--mount", "sh", "-ec", debugfs, "/sys/kernel/debug"]
    )
    workload = "dd if=/dev/zero of=/dev/null bs=32M count=1"
    result = json.loads(
        thimble("bench", "workload", workload, "--start", "cold", "--runs", 1, "--json")
    )

    counter = "pf_taken" if ARCH == "x86_64" else "exits"
    assert result["cases"][0]["profile"]["kvm_exits"][counter] >= 8


def test_a_signal_leaves_nothing_behind(lab):
    thimble = sandbox(lab)
    bench = thimble.spawn("bench", "--runs", 10000)
    wait_until(lambda: len(thimble.processes()) > 1, "a monitor to start")
    bench.send_signal(signal.SIGTERM)

    assert bench.wait() == 128 + signal.SIGTERM
    assert_nothing_is_left(thimble)


def test_refusals_name_their_cause(lab):
    thimble = sandbox(lab)
    (lab.dir / "text").write_text("no kernel\n" * 1000)
    refusals = {
        "--kernel text": "ended before init's first line; its last output: thimble-vmm",
        "--timeout 1ms": "Thimble: --timeout passed before",
        "--cpus 1,,2": "--cpus: ",
        "--cpus 1,2,3,4,5,6,7,8,9 --parallel 1,2,3,4,5,6,7,8": "that makes 72 cases",
        "--peer xen": "is no peer",
        "--peer firecracker=/bin/true": "./dev kernel peers",
        "--svg missing/r.svg": "--svg: cannot write",
        "restore --initcalls": "--initcalls is only for the action boot",
        "show text": "it is not JSON",
        "show text --runs 3": "--runs is only for the action boot, restore",
    }

    for arguments, cause in refusals.items():
        assert cause in thimble.refusal("bench", *arguments.split())
    assert_nothing_is_left(thimble)
