"""`thimble surface`: the report that is checked in, and real monitors held against theirs."""

import json
import signal
from pathlib import Path

import pytest

from harness.api import serve
from harness.paths import ROOT
from harness.process import AS_TESTER
from harness.sandbox import Sandbox
from harness.tiny_kernel import HALT, start_tiny, tiny_kernel

RECORDS = ROOT / "tests/surface"
NOT_SHOWN_BY_THE_KERNEL = {"landlock", "io_uring"}


def check(thimble, pid, *flags):
    """Returns the (subject, aspect) pairs that differ, and the aspects that were not checked."""
    result = thimble.attempt("surface", "--json", "--pid", pid, *flags)
    assert result.returncode in (0, 1), result.stderr
    answer = json.loads(result.stdout)
    print(*(entry for entry in answer["checks"] if entry["verdict"] != "agrees"), sep="\n")
    differing = {(c["subject"], c["aspect"]) for c in answer["checks"] if c["verdict"] == "differs"}
    assert (result.returncode, answer["agrees"]) == ((1, False) if differing else (0, True))
    return differing, {c["aspect"] for c in answer["checks"] if c["verdict"] == "unchecked"}


@pytest.mark.native
def test_the_surface_is_the_one_on_record(lab, thimble):
    now = lab.path("report")
    now.write_text(thimble("surface", "--json", "--config-file", RECORDS / "everything.json"))
    record = RECORDS / f"{json.loads(now.read_text())['architecture']}.json"
    changes = thimble.attempt("surface", "--diff", record, now)
    assert changes.returncode == 0, (
        f"{changes.stdout}{changes.stderr}If this is meant, record it as docs/surface.md says."
    )

    report = json.loads(record.read_text())
    report["devices"]["block0"]["requests"].remove("DISCARD")
    now.write_text(json.dumps(report))
    grown = thimble.attempt("surface", "--diff", now, record)
    assert (grown.returncode, grown.stdout) == (1, "+ devices.block0.requests: DISCARD\n")


def test_a_monitor_agrees_with_its_own_flags_and_with_no_others(lab, thimble):
    disks = [lab.disk(), lab.disk()]
    rest = ["--net", lab.tap().flag, "--vsock", "vsock", "--disk", f"{disks[1]},engine=sync"]
    guest = start_tiny(lab, HALT, "--cpus", 2, "--disk", disks[0], *rest, cwd=lab.dir)
    guest.wait_event("start")
    assert check(thimble, guest.pid) == (set(), NOT_SHOWN_BY_THE_KERNEL)

    # No second vCPU, no events file, a read-only disk, and a disk with another file and engine.
    rest[-1] = f"{lab.disk()},engine=io_uring"
    assert check(thimble, guest.pid, "--disk", f"{disks[0]},ro", *rest)[0] == {
        ("vcpu1", "thread"),
        ("control", "descriptors"),
        ("block0", "descriptors"),
        ("block1", "descriptors"),
        ("block1", "filter"),
    }
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def test_a_monitor_that_its_api_configured_is_asked(lab, thimble):
    flags = ["--allow-dir", lab.dir, "--console", f"socket={lab.path('console')}"]
    guest, api = serve(lab, *flags, "--uid", 60000, "--gid", 60000)
    assert ("control", "filter") in check(thimble, guest.pid)[0]

    api.put("/boot-source", kernel_image_path=tiny_kernel(lab, HALT))
    api.put("/drives/a", drive_id="a", path_on_host=lab.disk(), is_root_device=False)
    api.action("InstanceStart")
    assert check(thimble, guest.pid) == (set(), NOT_SHOWN_BY_THE_KERNEL)
    assert api.get("/")["state"] == "Running"


def test_a_restored_monitor_agrees_with_its_snapshot(lab, thimble):
    saved, flags = lab.path("saved"), ["--memory", "16M", "--disk", f"{lab.disk()},ro,engine=sync"]
    _, api = serve(lab, "--kernel", tiny_kernel(lab, HALT), *flags)
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=saved)
    for more in ([], ["--api-sock", lab.path("api")]):
        clone = lab.monitor("--restore", saved, *more)
        clone.wait_event("start")
        assert check(thimble, clone.pid) == (set(), {"landlock"})


def test_the_monitor_of_a_run_from_a_template_is_checked(thimble):
    run = thimble.spawn("run", "--name", "box", "sh", "-c", "echo up; sleep 1000")
    run.stdout.wait_for("up")
    pid = thimble.guests()["box"]["monitor_pid"]
    assert b"--template" in Path(f"/proc/{pid}/cmdline").read_bytes()
    assert check(thimble, pid) == (set(), NOT_SHOWN_BY_THE_KERNEL)
    for subject in (["box"], ["--pid", pid]):
        assert f"process {pid}, agrees with" in thimble("surface", "--html", *subject)
    other = thimble.attempt("surface", "--html", "box", "--cpus", 3)
    assert (other.returncode, "<td>differs</td>" in other.stdout) == (1, True)


def test_missing_layers_are_found(lab, thimble):
    lab.sysctl("user.max_user_namespaces", 0)
    guest = start_tiny(lab, HALT, "--jail", "auto", **AS_TESTER)
    missing = guest.wait_event("start")["jail"]["missing"]
    assert {"user_namespace", "root"} <= missing.keys()
    assert check(thimble, guest.pid)[0] == {("jail", layer) for layer in missing}


@pytest.mark.slow
def test_a_user_checks_a_guest_of_the_thimble_command(lab):
    thimble = Sandbox(lab, **AS_TESTER)
    thimble.start("box", "--memory", "64M", "--scratch", "8M")
    pid = thimble.guests()["box"]["monitor_pid"]
    assert check(thimble, pid) == (set(), {"filter", *NOT_SHOWN_BY_THE_KERNEL})


@pytest.mark.native
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dsk", "a"], "the nearest is --disk"),
        (["--pid", 2**31 - 1], "there is no process"),
    ],
)
def test_a_mistake_is_explained(thimble, arguments, message):
    assert message in thimble.refusal("surface", *arguments)
