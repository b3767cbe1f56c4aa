"""Snapshots, clones and sleep through the `thimble` command."""

import hashlib
import json
import os
import shutil
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from mmap import PAGESIZE
from pathlib import Path

import pytest

from harness.lab import ensure_uplink
from harness.monitor import threads_of
from harness.paths import PROBE
from harness.process import AS_TESTER, LIMITS_S, run, wait_until
from harness.sandbox import Sandbox, memory_kib

COUNTER = "n=0; while read -r _ </tmp/ask; do n=$((n + 1)); echo $n >/tmp/answer; done"

# Imported and waiting before the snapshot, so each clone's answer comes from the warmed process.
WARM_PYTHON = """
import json, os, socket, time
tasks = []
print("warm", file=open("/tmp/answer", "w"), flush=True)
while True:
    tasks.append(open("/tmp/ask").read().strip())
    with open("/written", "a") as file:
        file.write(tasks[-1])
        file.flush()
        os.fsync(file.fileno())
    probe = socket.socket(type=socket.SOCK_DGRAM)
    probe.connect(("100.64.0.1", 9))
    facts = dict(tasks=tasks, file=open("/written").read(), random=os.getrandom(16).hex(),
                 name=socket.gethostname(), address=probe.getsockname()[0], time=time.time(),
                 mac=open("/sys/class/net/eth0/address").read())
    with open("/tmp/answer", "w") as file:
        json.dump(facts, file)
"""


def start_counter(thimble, name, *flags):
    """A guest with a process that counts, in its memory, how often it is asked."""
    thimble.start(name, *flags)
    thimble.sh(name, "mkfifo /tmp/ask /tmp/answer")
    thimble("exec", "-d", name, "sh", "-c", COUNTER)


ASK = ["sh", "-c", "echo >/tmp/ask; cat /tmp/answer"]


def ask(thimble, name):
    return int(thimble("exec", name, *ASK))


def digests(directory):
    def digest(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha1").hexdigest()

    return {path.name: digest(path) for path in directory.iterdir()}


def listed_pages(path):
    runs = struct.iter_unpack("<QQ", path.read_bytes())
    return {page for start, length in runs for page in range(start, start + length, PAGESIZE)}


def wait_for_state(thimble, name, state):
    wait_until(lambda: thimble.guests()[name]["state"] == state, f"{name} to be {state}")


@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_clones_of_a_warmed_python(lab, python_image, count):
    thimble, snapshot = Sandbox(lab, **AS_TESTER), lab.path("snapshot")
    ensure_uplink()
    thimble.start("parent", "--rootfs", python_image, "--scratch", "16M", "--net", "user")
    thimble.sh("parent", "mkfifo /tmp/ask /tmp/answer")
    thimble("exec", "-d", "parent", "python3", "-c", WARM_PYTHON)
    assert thimble.sh("parent", "cat /tmp/answer") == "warm"
    thimble("snapshot", "parent", snapshot)
    thimble("stop", "parent")

    # The root is large and never opened for writing; any write to it would change its time.
    def contents():
        times = {path.name: path.stat().st_mtime_ns for path in snapshot.iterdir()}
        return times, run(
            "cksum", *(snapshot / name for name in sorted(times.keys() - {"disk-0.img"}))
        )

    before, began = contents(), time.time()
    names = [f"clone{number}" for number in range(count)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: thimble.start(name, "--from", snapshot), names))
        script = "echo $HOSTNAME >/tmp/ask; cat /tmp/answer"
        facts = list(pool.map(lambda name: json.loads(thimble.sh(name, script)), names))

    guests = thimble.guests()
    assert [guests[name]["state"] for name in names] == ["running"] * count
    for name, fact in zip(names, facts, strict=True):
        assert (fact["name"], fact["tasks"], fact["file"]) == (name, [name], name)
        assert fact["address"] == guests[name]["addresses"][0]
        assert began < fact["time"] < time.time()
    for key in ("random", "address", "mac"):
        assert len({fact[key] for fact in facts}) == count
    thimble("stop", *names)
    assert contents() == before
    thimble.wait_until_clean()


def test_a_snapshot_needs_nothing_else(thimble, lab):
    root, disk, snapshot = lab.path("root"), lab.disk(1 << 20), lab.path("snapshot")
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    for applet in ("sh", "cat", "head", "mkfifo", "sync", "sleep"):
        (root / "bin" / applet).symlink_to("busybox")
    start_counter(thimble, "g", "--rootfs", root, "--disk", disk, "--env", "A=saved", "-e", "B=old")
    thimble.sh("g", "echo parent >/dev/vdb; sync")
    attached = thimble.spawn("exec", "-i", "g", "sh", "-c", "echo up; cat")
    attached.stdout.wait_for("up")
    assert ask(thimble, "g") == 1
    thimble("snapshot", "g", snapshot)

    attached.popen.stdin.write(b"undisturbed\n")
    attached.stdout.wait_for("undisturbed")
    assert ask(thimble, "g") == 2
    thimble("stop", "g")
    disk.unlink()
    shutil.rmtree(root)
    shutil.rmtree(thimble.state)
    moved = snapshot.rename(lab.path("moved"))

    script = "head -n 1 /dev/vdb; echo clone >/dev/vdb; sync; echo $A $B; " + ASK[2]
    for _ in range(2):
        output = thimble("run", "--from", moved, "-e", "B=new", "sh", "-c", script)
        assert output.split() == ["parent", "saved", "new", "2"]

    own = lab.disk(1 << 20)
    thimble("run", "--from", moved, "--disk", own, "sh", "-c", "echo own >/dev/vdb")
    assert own.read_bytes().startswith(b"own\n")
    assert "1048576 bytes" in thimble.refusal("run", "--from", moved, "--disk", lab.disk(), "true")


class TestOneSnapshot:
    @pytest.fixture(scope="class")
    def thimble(self, module_lab):
        sandbox = Sandbox(module_lab)
        start_counter(sandbox, "g", "--memory", "64M", "--track-dirty-pages")
        yield sandbox
        sandbox("stop", "g")

    @pytest.fixture(scope="class")
    def snapshot(self, thimble, module_lab):
        thimble("snapshot", "g", path := module_lab.path("snapshot"))
        return path

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            (["--memory", "32M"], "needs --memory 64M"),
            (["--kernel", "/etc/passwd"], "takes its kernel from the snapshot"),
            (["--net", "user"], "it has no link"),
            (["--disk", "/etc/passwd,ro"], "cannot gain one"),
        ],
    )
    def test_a_clone_cannot_differ(self, thimble, snapshot, flags, message):
        assert message in thimble.refusal("run", "--from", snapshot, *flags, "true")

    def test_a_clone_that_cannot_grow_warns_and_runs(self, thimble, snapshot):
        result = thimble.attempt("run", "--from", snapshot, "--memory=1G", "--cpus=1", "nproc")
        assert (result.returncode, result.stdout) == (0, "1\n")
        [warning] = result.stderr.splitlines()
        assert "warning: " in warning and "--memory is 64M and not 1024M" in warning

    @pytest.mark.parametrize("name", ["disk-0.img", "memory", "state", "defaults", "manifest.json"])
    def test_links_and_truncations_are_refused(self, thimble, snapshot, lab, name):
        copy = shutil.copytree(snapshot, lab.path("copy"), copy_function=os.link)
        (copy / name).unlink()
        (copy / name).symlink_to(snapshot / name)
        assert "plain" in thimble.refusal("run", "--from", copy, "true")
        (copy / name).unlink()
        with (snapshot / name).open("rb") as whole:
            (copy / name).write_bytes(whole.read(5))
        assert name in thimble.refusal("run", "--from", copy, "true")

    def test_only_a_snapshot_is_replaced(self, thimble, lab):
        target = lab.path("target")
        thimble("snapshot", "g", f"{target}/")
        thimble.start("earlier", "--from", target)
        count = ask(thimble, "g")
        thimble("snapshot", "g", target)
        assert int(thimble("run", "--from", target, *ASK)) == count + 1
        assert ask(thimble, "earlier") == count
        thimble("stop", "earlier")

        (target / "notes.txt").write_text("mine")
        assert "other files" in thimble.refusal("snapshot", "g", target)
        assert (target / "notes.txt").read_text() == "mine"
        assert list(lab.dir.glob(".thimble-*")) == []

    def test_a_full_disk_loses_nothing(self, thimble, lab):
        target = lab.mount("-t", "tmpfs", "-o", "size=80M", "small") / "snapshot"
        thimble("snapshot", "g", target)
        before = digests(target)
        used_kib = int(run("du", "-sk", target).split()[0])
        run("mount", "-o", f"remount,size={used_kib + 4096}k", target.parent)
        assert "No space left on device" in thimble.refusal("snapshot", "g", target)
        assert (os.listdir(target.parent), digests(target)) == (["snapshot"], before)
        assert int(thimble("run", "--from", target, *ASK)) == ask(thimble, "g")

    def test_clones_map_a_snapshot_in_memory_by_huge_pages(self, thimble, lab):
        target = lab.mount("-t", "tmpfs", "memory") / "snapshot"
        thimble("snapshot", "g", target)
        size_bytes = (target / "memory").stat().st_blocks * 512
        with (target / "memory").open("rb") as file:
            pages = iter(lambda: file.read(2 << 20), b"")
            assert size_bytes == sum(len(page) for page in pages if page != bytes(2 << 20))

        thimble.start("clone", "--from", target)
        usage = Path(f"/proc/{thimble.guests()['clone']['monitor_pid']}/smaps_rollup").read_text()
        thimble("stop", "clone")
        assert int(usage.split("ShmemPmdMapped:")[1].split()[0]) >= 2048

    def test_the_first_clone_lists_its_writes_for_the_next(self, thimble, lab):
        lists = thimble.state / ".written"
        shutil.rmtree(lists, ignore_errors=True)
        lists.mkdir()
        for number in range(256):
            (lists / f"stale{number}").touch()
        thimble("snapshot", "g", target := lab.path("snapshot"))

        thimble.start("first", "--from", target)
        [listed] = lists.iterdir()
        at_start = listed_pages(listed)
        assert len(at_start) > 20
        thimble("exec", "first", "true")
        wait_until(lambda: listed_pages(listed) > at_start, "the list to gain the command's pages")
        learned, count = listed.read_bytes(), ask(thimble, "first")

        # This is far more than a clone writes, so only the list can have made it private.
        listed.write_bytes(learned + struct.pack("<QQ", 0, 32 << 20))
        thimble.start("second", "--from", target)
        assert ask(thimble, "second") == count
        assert memory_kib(thimble.guests()["second"]["monitor_pid"], "RssAnon") >= 32 * 1024
        assert listed.read_bytes().startswith(learned)
        thimble("stop", "first", "second")

        listed.write_bytes(b"damaged")
        assert int(thimble("run", "--from", target, *ASK)) == count

    def test_a_command_that_writes_much_is_not_listed(self, thimble, lab):
        shutil.rmtree(thimble.state / ".written", ignore_errors=True)
        thimble("snapshot", "g", target := lab.path("snapshot"))
        thimble.start("first", "--from", target)
        [listed] = (thimble.state / ".written").iterdir()
        at_start = listed.read_bytes()
        thimble.sh("first", "yes | head -c 8000000 >/tmp/much")
        thimble.sh("first", "true")
        thimble("stop", "first")
        assert listed.read_bytes() == at_start

    def test_a_diff_follows_a_snapshot(self, thimble, lab):
        base, diff = lab.path("base"), lab.path("diff")
        thimble("snapshot", "g", base)
        ask(thimble, "g")
        assert "cannot replace" in thimble.refusal("snapshot", "--diff", "g", base)
        thimble("snapshot", "--diff", "g", diff)
        assert 0 < (diff / "memory").stat().st_blocks < (base / "memory").stat().st_blocks / 2
        assert "thimble merge" in thimble.refusal("run", "--from", diff, "true")
        thimble("sleep", "g")
        assert "take a full one" in thimble.refusal("snapshot", "--diff", "g", lab.path("late"))


def test_a_lying_manifest_gains_nothing(thimble, lab):
    link, snapshot = lab.tap(), lab.path("snapshot")
    flags = ["--net", link.flag, "--address", f"{link.guest}/24"]
    thimble.start("g", "--cpus", 2, "--memory", "64M", *flags)
    thimble("snapshot", "g", snapshot)
    thimble("stop", "g")
    manifest = snapshot / "manifest.json"
    truth = json.loads(manifest.read_text())

    manifest.write_text(json.dumps(truth | {"link": "none"}))
    assert "was to have none" in thimble.refusal("run", "--from", snapshot, "true")
    manifest.write_text(json.dumps(truth | {"cpus": 1}))
    assert "snapshot has 2" in thimble.refusal("run", "--from", snapshot, *flags, "true")


def test_a_listener_that_a_clone_inherits_reaches_no_other_forward(thimble, lab):
    saved, service = lab.path("saved"), lab.path("service")
    thimble.start("parent", f"--forward=guest:/old.sock=host:{lab.path('other')}")
    thimble("cp", PROBE, "parent:/probe")
    thimble("snapshot", "parent", saved)
    receiver = lab.probe("receive", f"unix-listen:{service}", 2, 20)
    thimble.start("clone", "--from", saved, f"--forward=guest:/new.sock=host:{service}")
    thimble.sh("clone", "/probe receive unix:/old.sock 1 0; /probe send unix:/new.sock 2 20")
    receiver.succeed()


def test_sleep_ends_the_monitor_and_keeps_the_processes(lab):
    thimble, workspace = Sandbox(lab, **AS_TESTER), lab.path("workspace")
    start_counter(thimble, "g", "--workspace", workspace, "--scratch", "16M")
    assert ask(thimble, "g") == 1
    attached = thimble.spawn("exec", "-i", "g", "sh", "-c", "echo up; cat")
    attached.stdout.wait_for("up")
    assert "attached" in thimble.refusal("sleep", "g")
    attached.popen.stdin.close()
    attached.succeed()

    monitor = thimble.guests()["g"]["monitor_pid"]
    thimble("sleep", "g")
    assert not Path(f"/proc/{monitor}").exists()
    assert thimble.guests()["g"]["state"] == "asleep"
    assert "in use" in thimble.refusal("run", "--workspace", workspace, "true")
    thimble("wake", "g")
    assert thimble.guests()["g"]["state"] == "running"
    assert ask(thimble, "g") == 2

    thimble("sleep", "g")
    before = int(time.time())
    assert before <= int(thimble("exec", "g", "date", "+%s")) + 1 <= time.time() + 1
    assert ask(thimble, "g") == 3
    thimble.sh("g", "echo unsynced >/file")
    thimble("sleep", "g")
    assert b"unsynced" in workspace.read_bytes()
    thimble("stop", "g")
    assert thimble("run", "--workspace", workspace, "cat", "/file") == "unsynced"
    thimble.wait_until_clean()


def test_a_pause_that_the_end_cuts_short_costs_no_write(thimble, lab):
    workspace = lab.path("workspace")
    thimble.start("g", "--workspace", workspace, "--scratch", "8M")
    thimble.sh("g", "echo unsynced >/file")
    guest = thimble.guests()["g"]
    threads = threads_of(guest["monitor_pid"])
    thaw = lab.freeze(threads["console"])
    pause = thimble.spawn("pause", "g")
    wait_until(lambda: "futex" in (threads["vcpu0"] / "wchan").read_text(), "the vCPU to pause")
    os.kill(guest["keeper_pid"], signal.SIGTERM)
    assert pause.wait() == 125
    thaw()
    thimble.wait_until_clean()
    assert run("debugfs", "-R", "cat /v1/upper/file", workspace) == "unsynced\n"
    assert "needs_recovery" not in run("dumpe2fs", "-h", workspace)


def test_a_guest_that_cannot_sleep_or_wake_is_not_lost(thimble, lab):
    thimble.state = lab.mount("-t", "tmpfs", "-o", "size=1M,mode=700", "small")
    thimble.env["THIMBLE_STATE_DIR"] = str(thimble.state)
    link = lab.tap()
    start_counter(
        thimble, "g", "--disk", lab.disk(), "--net", link.flag, "--address", f"{link.guest}/24"
    )
    assert "stays awake" in thimble.refusal("sleep", "g")
    assert ask(thimble, "g") == 1

    run("mount", "-o", "remount,size=200M", thimble.state)
    thimble("sleep", "g")
    thimble.start("rival", "--net", link.flag, "--address", f"{link.guest}/24")
    assert "stays asleep" in thimble.refusal("wake", "g")
    thimble("stop", "rival")
    assert ask(thimble, "g") == 2

    thimble("sleep", "g")
    (thimble.state / "g.guest/asleep/state").unlink()
    assert "its last writes may be lost" in thimble.refusal("stop", "g")
    thimble.wait_until_clean()


def test_idle_sleep_waits_for_commands_and_connections(thimble, lab):
    events, path = lab.path("events"), lab.path("socket")
    forward = ["--forward", f"host:{path}=guest:7"]
    thimble.start("g", "--idle-sleep", "1s", "--events", events, *forward)
    thimble("exec", "-d", "g", "nc", "-ll", "-p", 7, "-e", "cat")
    thimble.sh("g", "until netstat -ltn | grep -q ':7 '; do sleep 0.1; done")
    assert thimble.sh("g", "sleep 2; echo undisturbed") == "undisturbed"
    wait_for_state(thimble, "g", "asleep")

    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        for _ in range(2):
            connection.sendall(b"x")
            assert connection.recv(1) == b"x"
            time.sleep(1.5)
        assert thimble.guests()["g"]["state"] == "running"
    wait_for_state(thimble, "g", "asleep")
    names = [json.loads(line)["event"] for line in events.read_text().splitlines()]
    assert [name for name in names if name in ("sleep", "wake")][-3:] == ["sleep", "wake", "sleep"]


@pytest.mark.native
def test_the_lifetime_runs_on_during_sleep(scripted, lab):
    """On a slow machine the limit may come before the sleep does: then it is tried with more."""
    thimble = scripted
    for seconds in LIMITS_S:
        events = lab.path("events")
        thimble.attempt("start", "--timeout", seconds, "--events", events, "g")
        waiter = thimble.spawn("wait", "g")
        if thimble.attempt("sleep", "g").returncode == 0 and waiter.running:
            break
        waiter.wait()
    assert waiter.wait() == 124
    *_, sleep, end = map(json.loads, events.read_text().splitlines())
    assert (sleep["event"], end["event"], end["reason"]) == ("sleep", "end", "timeout")
    assert "no guest is named g" in thimble.refusal("wake", "g")
    thimble.wait_until_clean()
