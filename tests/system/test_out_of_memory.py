"""Commands that run out of memory, and some that only seem to. The tests share one guest."""

import json

import pytest

from harness.lab import MIB
from harness.paths import BUILD
from harness.process import PATIENCE_S, wait_until
from harness.sandbox import Sandbox

HOG = "dd if=/dev/zero of=/dev/null bs=40M ibs=39M"


@pytest.fixture(scope="module")
def thimble(module_lab):
    sandbox = Sandbox(module_lab)
    disk = module_lab.disk(96 * MIB)
    sandbox.start("g", "--memory", "64M", "--disk", f"{disk},ro", "--events", "events")
    return sandbox


@pytest.fixture
def expect_events(thimble):
    def commands():
        events = map(json.loads, (thimble.lab.dir / "events").read_text().splitlines())
        return [event["command"] for event in events if event["event"] == "out_of_memory"]

    def expect(*expected):
        wait_until(lambda: len(commands()) >= earlier + len(expected), "the events")
        assert commands()[earlier:] == list(expected)

    earlier = len(commands())
    return expect


def complaint(victim):
    return f"thimble: the guest ran out of memory and killed {victim}; give it more with --memory\n"


def test_a_hog_ends_with_a_line_and_an_event_and_a_bystander_with_neither(thimble, expect_events):
    bystander = thimble.spawn("exec", "g", "sh", "-c", "echo $$; exec sleep 1000")
    bystander.stdout.wait_for("\n")
    result = thimble.attempt("exec", "g", *HOG.split())
    assert (result.returncode, result.stderr) == (137, complaint("dd"))
    thimble.sh("g", f"kill -KILL {bystander.stdout.text}")
    assert (bystander.wait(), bystander.stderr.text) == (137, "")
    expect_events("dd")


def test_a_childs_death_is_reported_whatever_the_status(thimble, expect_events):
    result = thimble.attempt("exec", "g", "sh", "-c", f"{HOG}; exit 2")
    assert result.returncode == 2
    assert result.stderr.endswith(complaint("dd"))
    expect_events("sh")


def test_a_detached_hog_has_an_event_with_no_next_command(thimble, expect_events):
    number = thimble("exec", "-d", "g", *HOG.split())
    result = thimble.attempt("wait", "g", number)
    assert (result.returncode, result.stderr) == (137, complaint("dd"))
    expect_events("dd")


def test_a_hog_in_the_background_has_an_event_by_the_next_command(thimble, expect_events):
    thimble.sh("g", f"mkfifo /go; (read _ </go; exec {HOG}) & echo $! >/pid")
    thimble("exec", "-d", "g", "sh", "-c", "echo >/go")
    script = "until test ! -e /proc/$(cat /pid); do sleep 0.1; done"
    assert thimble.attempt("exec", "g", "sh", "-c", script).stderr == ""
    thimble("exec", "g", "true")
    expect_events("dd")


def test_a_slow_leak_ends_the_same_way(thimble, expect_events):
    thimble("cp", BUILD / "tests/system/leak", "g:/")
    result = thimble.attempt("exec", "g", "/leak", "/dev/vdb", timeout=3 * PATIENCE_S)
    assert (result.returncode, result.stderr) == (137, complaint("leak"))
    expect_events("/leak")
    # Init asked for that. Left to itself, the kernel goes on thrashing.
    assert "Manual OOM execution" in thimble.sh("g", "dmesg")


@pytest.mark.slow
@pytest.mark.parametrize("filled_mib", [0, 32])
def test_reading_more_than_fits_in_memory_kills_nothing(thimble, filled_mib):
    """It reads for twice as long as init takes to judge. The open disk stays cached."""
    script = f"""mount -t tmpfs -o size=90% none /mnt; head -c {filled_mib}m /dev/zero >/mnt/fill
        exec 3</dev/vdb; sleep 8 &
        while kill -0 $! 2>&-; do dd if=/dev/vdb of=/dev/null bs=64k status=none; done
        umount /mnt"""
    result = thimble.attempt("exec", "g", "sh", "-ec", script)
    assert (result.returncode, result.stderr) == (0, "")
