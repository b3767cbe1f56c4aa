"""The host's side of `thimble trim`, with scripted monitors."""

import json

import pytest

from harness.lab import MIB
from harness.migration import scripted_host
from harness.process import wait_until

pytestmark = pytest.mark.native


@pytest.fixture
def host(lab):
    host = scripted_host(lab)
    host.start("box", "--memory", "192M")
    host("exec", "box", "bloat")
    return host


def trims(host):
    return [event["freed_bytes"] for event in host.events("box") if event["event"] == "trim"]


def test_it_says_what_came_back_and_wakes_no_guest(host):
    [result] = json.loads(host("trim", "--json", "box"))
    assert result["freed_bytes"] > 90 * MIB and result["resident_bytes"] < 16 * MIB
    assert trims(host) == [result["freed_bytes"]]
    assert host("trim", "box").startswith("box gave back 0 MiB, and holds ")
    host("pause", "box")
    assert "resume it first" in host.refusal("trim", "box")
    host("sleep", "box")
    assert host("trim", "box") == "box gave back 0 MiB, and holds 0 MiB"
    assert host.guests()["box"]["state"] == "asleep"


def test_an_idle_guest_is_trimmed_by_itself(host):
    wait_until(lambda: trims(host), "the guest to be trimmed")
    assert trims(host)[0] > 90 * MIB


def test_an_older_or_a_lying_init_fails_only_the_trim(host):
    (host.script / "old-trim").touch()
    assert "earlier release of Thimble, whose init cannot" in host.refusal("trim", "box")
    (host.script / "old-trim").rename(host.script / "wild-trim")
    assert "cannot trim guest box" in host.refusal("trim", "box")
    (host.script / "wild-trim").rename(host.script / "greedy-trim")
    assert "more memory than a batch holds" in host.refusal("trim", "box")
    (host.script / "greedy-trim").rename(host.script / "endless-trim")
    assert host("trim", "box").startswith("box gave back 1")
    assert host("exec", "box", "check") == "2"


def test_a_trim_gives_way_to_another_request(host):
    (host.script / "hold-trim").touch()
    trim = host.spawn("trim", "box")
    wait_until((host.script / "at-trim").exists, "the trim to begin")
    pause = host.spawn("pause", "box")
    assert trim.wait() == 125 and "busy with another request" in trim.stderr.text
    (host.script / "hold-trim").unlink()
    pause.succeed()
