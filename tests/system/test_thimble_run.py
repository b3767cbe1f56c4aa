"""`thimble run`: what a guest gets by default, how hostile commands end, and what is left."""

import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.paths import BUILD, ROOT
from harness.process import AS_TESTER, LIMITS_S, run, wait_until
from harness.sandbox import FREEZE_INIT, Sandbox, memory_kib


def run_script(thimble, script, *flags):
    return thimble.attempt("run", "--jail", "strict", *flags, "--", "sh", "-c", script)


def start_script(thimble, script, *flags, **options):
    process = thimble.spawn("run", *flags, "--", "sh", "-c", f"echo up >&2; {script}", **options)
    process.stderr.wait_for("up")
    return process


def run_out_of_time(thimble, script, **options):
    """Runs a script, which says "up" on stderr, with a time limit that leaves room for that."""
    for limit in LIMITS_S:
        process = thimble.spawn("run", "--timeout", limit, "--", "sh", "-c", script, **options)
        process.wait()
        if process.stderr.text.startswith("up"):
            return process
    return pytest.fail(f"the script never ran: {process.stderr.text}")


def test_by_default_a_guest_has_nothing_of_the_hosts(lab):
    thimble = Sandbox(lab, **AS_TESTER)
    thimble.env["SECRET"] = "1"
    result = run_script(thimble, "ls /sys/class/net; ls -d /dev/vd*; env | grep -c SECRET; exit 3")
    assert (result.returncode, result.stderr) == (3, "")
    assert [word for word in result.stdout.split() if word != "sit0"] == ["lo", "/dev/vda", "0"]
    assert thimble.files() == []
    thimble.wait_until_clean()


def test_a_policy_is_applied_and_recorded(thimble, lab):
    directory = lab.dir / "a policy, ünï"
    directory.mkdir()
    (directory / "data, 1.img").write_bytes(b"payload".ljust(4096))
    policy = {"cpus": 2, "memory": "192M", "disk": ["data, 1.img,ro"], "env": {"A": "s3cret"}}
    (directory / "policy.json").write_text(json.dumps(policy | {"timeout": "5m"}))
    events = lab.path("events")
    flags = ["--timeout=10m", "--policy", directory / "policy.json", "--events", events]
    result = run_script(thimble, "nproc; echo $A; head -c 7 /dev/vdb", *flags)
    assert result.stdout.split() == ["2", "s3cret", "payload"], result.stderr

    first, *_, last = map(json.loads, events.read_text().splitlines())
    recorded = first["annotation"]["policy"]
    assert (first["event"], last["event"], last["reason"]) == ("start", "end", "stopped")
    assert (recorded["memory_bytes"], recorded["timeout_ms"]) == (192 << 20, 600000)
    assert (recorded["net"], recorded["env"]) == ("none", ["A"])
    assert "s3cret" not in events.read_text()


@pytest.mark.native
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memry", "1G"], "the nearest is --memory"),
        (["--network", "host"], "no option --network; use an --allow"),
        (["-P"], "no option -P; use a -p for each port"),
        (["--frobnicate"], "no option --frobnicate; see `thimble run --help`"),
        (["--net=user", "--allow=public", *["--allow=10.0.0.1"] * 63], "and 1 for name servers"),
        (["--memory", "lots"], "memory: "),
        (["--memory", "4M"], "the guest has 4 MiB"),
        (["--dns", "192.0.2.1"], "add --net user"),
        (["--net", "user", "--allow", "example.org"], "leave out --net"),
        (["--net", "user", "--allow", "10.0.0.0/33"], "10.0.0.0/33"),
        (["--rootfs", "missing"], "missing: No such file"),
        (["--kernel", "/etc/passwd"], "/etc/passwd is in no known format"),
        (["--disk", "/etc"], "not a file or a block device"),
        (["--from", "/etc"], "`thimble snapshot`"),
        (["--idle-sleep", "1m"], "use `thimble start`"),
    ],
)
def test_refusals_name_the_cause(thimble, flags, message):
    assert message in thimble.refusal("run", *flags, "--", "true")
    assert (thimble.files(), thimble.processes()) == ([], [])


@pytest.mark.native
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("top", "use `thimble exec NAME -- ps`"),
        ("strat", 'the nearest is "start"'),
        ("compose", "`thimble --help` lists them all"),
        ("start", "the guest needs a name"),
    ],
)
def test_only_a_near_command_is_suggested(thimble, command, message):
    assert message in thimble.refusal(command)


def test_as_many_variables_as_the_limit_allows(thimble, lab):
    policy, events = lab.path("policy"), lab.path("events")
    variables = {f"A_RATHER_LONG_NAME_{number}": str(number) for number in range(10000)}
    policy.write_text(json.dumps({"env": variables, "events": str(events)}))
    assert len(thimble("run", "--policy", policy, "env").split("A_RATHER_LONG_NAME_")) == 10001
    start = json.loads(events.read_text().splitlines()[0])
    assert start["annotation"]["policy"]["env"] == list(variables)
    message = thimble.refusal("run", "--policy", policy, "-e", "A=1", "true")
    assert "env: there are more entries than the limit of 10000" in message


@pytest.mark.native
def test_wait_tells_how_a_guest_has_just_ended(scripted):
    thimble = scripted
    assert "no guest is named g" in thimble.refusal("wait", "g")
    assert thimble.attempt("run", "--name", "g", "--timeout", "1ms", "hang").returncode == 124
    assert thimble.attempt("wait", "g").returncode == 124
    thimble("start", "--name", "g")
    thimble("stop", "g")
    thimble("wait", "g")
    os.utime(thimble.state / ".ended/g", (0, 0))
    assert "no guest is named g" in thimble.refusal("wait", "g")


def test_a_workspace_is_kept_and_never_shared(thimble, lab):
    flags = ["--workspace", lab.dir / "work.img", "--scratch", "32M"]
    first = start_script(thimble, "echo kept >/file; cat", "-i", *flags)
    assert f"{lab.dir}/work.img is in use" in thimble.refusal("run", *flags, "true")
    first.popen.stdin.close()
    first.succeed()
    assert thimble("run", *flags, "cat", "/file") == "kept"


def test_a_fork_bomb_ends_at_the_timeout(thimble):
    """When memory runs out, the guest's kernel may kill any process but the command itself."""
    script = """f() { f | f & }
        echo -1000 >/proc/self/oom_score_adj
        (echo 0 >/proc/self/oom_score_adj; echo up >&2; f 2>&-) &
        exec sleep 1000"""
    process = run_out_of_time(thimble, script)
    assert process.wait() == 124, process.stderr.text
    thimble.wait_until_clean()


def test_a_memory_hog_is_killed_inside_the_guest(thimble):
    thimble.start("g", "--memory", "64M")
    # Just too little for the kernel to refuse it outright.
    hog = "read _ kib _ </proc/meminfo; exec dd if=/dev/zero of=/dev/null bs=$((kib - 64))k count=1"
    result = thimble.attempt("exec", "g", "sh", "-c", hog)
    assert result.returncode == 137, result.stderr
    assert thimble.sh("g", "echo alive") == "alive"
    assert memory_kib(thimble.guests()["g"]["monitor_pid"], "VmHWM") < (64 + 8) * 1024


@pytest.mark.parametrize("flags", [["--memory", "64M"], ["--scratch", "16M"]])
def test_a_full_disk_is_the_commands_error(thimble, flags):
    result = run_script(thimble, "dd if=/dev/zero of=/fill bs=1M", *flags)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
    thimble.wait_until_clean()


def test_endless_output_that_nobody_reads_ends_at_the_timeout(thimble):
    reader, writer = os.pipe()
    process = run_out_of_time(thimble, "echo up >&2; yes", stdout=writer)
    assert process.wait() == 124
    assert "the guest reached its time limit" in process.stderr.text
    os.close(reader)
    os.close(writer)
    thimble.wait_until_clean()


def test_a_guest_that_stops_answering(thimble):
    thimble.start("g")
    monitor = thimble.guests()["g"]["monitor_pid"]
    os.kill(monitor, signal.SIGSTOP)
    assert thimble.attempt("exec", "--timeout", "1s", "g", "true").returncode == 124
    thimble("stop", "g")
    assert not Path(f"/proc/{monitor}").exists()

    frozen = run_out_of_time(thimble, f"echo up >&2; {FREEZE_INIT}")
    assert frozen.wait() == 124, frozen.stderr.text
    thimble.wait_until_clean()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("poweroff -f", "the guest powered off"),
        ("reboot -f", "the guest rebooted"),
        ("halt -f", "the guest closed the connection"),
    ],
)
def test_a_guest_that_ends_under_its_command(thimble, script, message):
    assert message in thimble.refusal("run", "sh", "-c", script)
    thimble.wait_until_clean()


def test_a_panic_is_reported(thimble, lab):
    console = lab.path("console")
    message = thimble.refusal("run", "--cmdline", "rdinit=/missing", "--console", console, "true")
    assert "the guest's kernel panicked: " in message and "Kernel panic" in message
    assert "Kernel panic" in console.read_text()


@pytest.mark.parametrize(("victim", "message"), [("monitor", "Killed"), ("keeper", "keeper")])
def test_a_killed_process_takes_the_others_along(thimble, victim, message):
    process = start_script(thimble, "sleep 1000", "--name", "g")
    os.kill(thimble.guests()["g"][f"{victim}_pid"], signal.SIGKILL)
    assert process.wait() == 125
    assert message in process.stderr.text
    wait_until(lambda: not thimble.processes())
    assert thimble.guests() == {}
    assert thimble.files() == []


def test_a_long_state_directory_works(thimble):
    thimble.state = thimble.state / ("d" * 200)
    thimble.env["THIMBLE_STATE_DIR"] = str(thimble.state)
    thimble.start("g")
    thimble("sleep", "g")
    assert thimble.sh("g", "echo fine") == "fine"


@pytest.mark.parametrize("count", [9, pytest.param(200, marks=pytest.mark.slow)])
def test_many_runs_leave_nothing(thimble, lab, count):
    """Most are clones, which are quicker. Every third is killed at some point of its life."""
    snapshot = lab.path("snapshot")
    thimble.start("g", "--scratch", "16M")
    thimble("snapshot", "g", snapshot)
    thimble("stop", "g")
    began = time.monotonic()
    thimble("run", "--from", snapshot, "true")
    duration = time.monotonic() - began
    thimble.wait_until_clean()
    sockets_before = len(Path("/proc/net/unix").read_text().splitlines())

    def one_run(number):
        flags = ["--scratch", "16M"] if number % 20 < 1 else ["--from", snapshot]
        flags += ["--forward", f"host:{lab.dir}/{number}.sock=guest:80"]
        if number % 3:
            assert thimble("run", *flags, "echo", number) == str(number)
            return
        process = thimble.spawn("run", *flags, "sleep", 1000)
        time.sleep(random.Random(number).uniform(0, 2 * duration))
        process.send_signal([signal.SIGKILL, signal.SIGTERM][number % 2])
        process.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one_run, range(count)))
    thimble.wait_until_clean()
    assert list(lab.dir.glob("*.sock")) == []
    assert len(Path("/proc/net/unix").read_text().splitlines()) == sockets_before


def test_the_c_example(thimble):
    command = [BUILD / "docs/examples/example-run", "sh", "-c", "echo out; echo err >&2; exit 5"]
    process = thimble.lab.spawn(*command, env=thimble.env)
    assert (process.wait(), process.stdout.text, process.stderr.text) == (5, "out\n", "err\n")
    assert (thimble.files(), thimble.processes()) == ([], [])


def test_the_python_example(thimble):
    example = [sys.executable, ROOT / "docs/examples/clones.py", BUILD / "lib/libthimble.so.0"]
    output = run(*example, env=thimble.env)
    assert output.splitlines() == ["0: warmed one", "0: warmed two", "0: warmed three"]
    assert (thimble.files(), thimble.processes()) == ([], [])


def test_the_library_is_a_good_tenant(thimble):
    """tests/system/library_user.c says what this checks."""
    run(BUILD / "tests/system/library-user", env=thimble.env)
    assert (thimble.files(), thimble.processes()) == ([], [])
