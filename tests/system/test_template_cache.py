"""The cache of templates and the way back to a boot, with a scripted monitor."""

import json
import os
import shutil

import pytest

from harness.sandbox import lock_templates

pytestmark = pytest.mark.native


class Templated:
    def __init__(self, sandbox):
        del sandbox.env["THIMBLE_TEMPLATE_DIR"]
        self.sandbox = sandbox
        self.cache = sandbox.state / ".templates"
        self.script = sandbox.state / "script"
        self.script.mkdir(parents=True)

    def events(self, *flags):
        """Runs a command, and waits for the builder."""
        path = self.sandbox.lab.path("events")
        assert self.sandbox("run", "--events", path, *flags, "count") == "1"
        self.settle()
        return list(map(json.loads, path.read_text().splitlines()))

    def origin(self, *flags):
        starts = [event for event in self.events(*flags) if event["event"] == "start"]
        return starts[-1]["annotation"]["origin"]

    def settle(self):
        if (self.cache / "lock").exists():
            lock_templates(self.cache).close()

    def templates(self):
        return {path.parent for path in self.cache.glob("*/memory")}

    def build(self, *flags):
        before = self.templates()
        assert self.origin(*flags) == "boot"
        [template] = self.templates() - before
        return template


@pytest.fixture
def host(scripted):
    return Templated(scripted)


def test_the_second_guest_comes_from_a_template_unless_it_must_boot(host, lab):
    host.build()
    assert host.cache.stat().st_mode & 0o777 == 0o700
    assert host.origin("--hostname", "other", "-e", "A=b", "--timeout", "1h") == "template"
    console = ["--console", lab.path("console")]
    for flags in ["--cold"], ["--track-dirty-pages"], console, ["--init", "/sbin/init"]:
        assert host.origin(*flags) == "boot"
    assert len(host.templates()) == 1
    assert host.sandbox.guests() == {}


def test_all_that_shapes_a_boot_is_in_the_key(host, lab):
    kernel, disk = lab.disk(), lab.disk()
    kinds = [
        [],
        ["--cpus", 2],
        ["--cpu", "x86-64-v2"],
        ["--memory", "64M"],
        ["--cmdline", "quiet"],
        ["--kernel", kernel],
        ["--disk", disk],
        ["--disk", f"{disk},ro"],
    ]
    for flags in kinds:
        host.build(*flags)
    assert [host.origin(*flags) for flags in kinds] == ["template"] * len(kinds)
    assert host.origin("--disk", lab.disk(4096)) == "template"

    times = kernel.stat()
    with kernel.open("r+") as file:
        file.write("another kernel of the same size and time")
    os.utime(kernel, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert host.origin("--kernel", kernel) == "boot"


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"damage")


@pytest.mark.parametrize(
    "damage",
    [
        lambda template: overwrite(template / "memory"),
        lambda template: overwrite(template / "seal"),
        lambda template: os.truncate(template / "state", 3),
        lambda template: (template / "memory").unlink(),
        lambda template: shutil.rmtree(template.parent),
    ],
    ids=["memory", "seal", "state", "missing", "deleted"],
)
def test_a_damaged_template_is_not_tried_and_is_built_anew(host, damage):
    damage(host.build())
    events = host.events()
    assert "template_failed" not in [event["event"] for event in events]
    assert events[0]["annotation"]["origin"] == "boot"
    assert host.origin() == "template"


@pytest.mark.parametrize("order", ["fail-template", "die-template", "fail-adopt", "die-adopt"])
def test_a_template_that_fails_gives_way_to_a_boot_and_is_soon_given_up(host, order):
    host.build()
    (host.script / order).touch()
    tried = []
    for _ in range(3):
        names = [event["event"] for event in host.events()]
        assert names[-2:] == ["exit", "end"]
        assert [name for name in names if not name.startswith("command")][-3] == "start"
        assert names.count("exit") == 1
        tried.append("template_failed" in names)
    assert tried == [True, True, False]


def test_a_template_that_hangs_leaves_a_boot_time_within_the_limit(host):
    host.build()
    (host.script / "hold-template").touch()
    assert "template_failed" in [event["event"] for event in host.events("--timeout", "12s")]


def test_a_kernel_that_fills_its_memory_gets_no_template(host):
    script = host.cache / "script"  # Where the builder's monitor looks.
    host.cache.mkdir(0o700)
    script.mkdir()
    (script / "fill-boot").touch()
    assert host.origin("--memory", "256M") == "boot"
    assert host.templates() == set()
    assert len([*host.cache.glob("*.failed")]) == 1


def test_a_guest_that_cannot_start_at_all_leaves_the_template_alone(host):
    host.build()
    (host.script / "fail-start").touch()
    assert "the script says no" in host.sandbox.refusal("run", "count")
    (host.script / "fail-start").unlink()
    assert host.origin() == "template"


def test_a_full_cache_loses_what_was_least_used_and_nothing_of_the_users(host):
    templates = [host.build("--memory", f"{size}M") for size in range(1, 17)]
    for age, template in enumerate(reversed(templates)):
        os.utime(template, (0, 1000 - age))
    (snapshot := host.cache / "20260101").mkdir()
    (snapshot / "memory").touch()
    os.utime(snapshot, (0, 0))
    assert host.origin("--memory", "1M") == "template"

    newest = host.build("--memory", "17M")
    assert host.templates() == {snapshot, newest, templates[0], *templates[2:]}


def test_a_cache_that_others_can_write_to_is_not_used(host):
    host.build()
    host.cache.chmod(0o777)
    assert host.origin() == "boot"


def test_fifty_first_runs_at_once_all_work(host):
    runs = [host.sandbox.spawn("run", "count") for _ in range(50)]
    for run in runs:
        run.succeed()
    host.settle()
    assert {path.name for path in host.cache.iterdir()} - {"lock"} == {
        path.name for path in host.templates()
    }
    assert host.origin() == "template"
