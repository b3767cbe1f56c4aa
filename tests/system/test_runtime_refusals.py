"""thimble-runtime's command line, and what it refuses before it starts anything."""

import json

import pytest

from harness.pods import Runtime, configuration

pytestmark = pytest.mark.native


@pytest.fixture
def runtime(lab):
    return Runtime(lab)


def changed(path, value):
    config = place = configuration("/nowhere", "true")
    *above, last = path.split(".")
    for name in above:
        place = place.setdefault(name, {})
    place[last] = value
    return config


def without_namespace(kind):
    kept = [{"type": name} for name in ("pid", "ipc", "uts", "mount", "network") if name != kind]
    return changed("linux.namespaces", kept)


KVM = {"path": "/dev/kvm", "type": "c", "major": 10, "minor": 232}
DISK_LIKE_NULL = {"path": "/dev/ram3", "type": "b", "major": 1, "minor": 3}
WITH_USERS = [{"type": name} for name in ("pid", "ipc", "uts", "mount", "network", "user")]
HUGE_PAGES = [{"pageSize": "2MB", "limit": 0}, {"pageSize": "1GB", "limit": 1 << 30}]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (without_namespace("network"), "host's network namespace (hostNetwork"),
        (without_namespace("pid"), "host's pid namespace (hostPID"),
        (without_namespace("ipc"), "host's ipc namespace (hostIPC"),
        (without_namespace("uts"), "host's uts namespace"),
        (changed("linux.namespaces", WITH_USERS), "user namespace"),
        (changed("linux.devices", [KVM]), "host's device /dev/kvm"),
        (changed("linux.devices", [DISK_LIKE_NULL]), "host's device /dev/ram3"),
        (changed("linux.seccomp.listenerPath", "/run/agent"), "linux.seccomp.listenerPath"),
        (changed("hooks.createContainer", [{"path": "/bin/true"}]), "hooks.createContainer"),
        (changed("linux.resources.hugepageLimits", HUGE_PAGES), "huge pages"),
        (changed("linux.resources.blockIO.throttleReadBpsDevice", [{}]), "throttleReadBpsDevice"),
        (changed("process.args", []), "name a command"),
        (changed("root", None), "root.path"),
    ],
)
def test_what_a_guest_cannot_honour_is_refused_by_name(runtime, config, words):
    assert words in runtime.refusal("create", "--bundle", runtime.bundle(config), "box")
    assert not runtime.root.exists()


def test_a_limit_of_two_to_the_64_less_one_is_read(runtime):
    config = without_namespace("pid")
    config["process"]["rlimits"] = [{"type": "RLIMIT_CORE", "hard": 2**64 - 1, "soft": 2**63}]
    assert "hostPID" in runtime.refusal("create", "-b", runtime.bundle(config), "box")
    config["process"]["rlimits"][0]["hard"] = 2**64
    assert "too big" in runtime.refusal("create", "-b", runtime.bundle(config), "box")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "must be JSON"),
        (b"[]", "one JSON object"),
        (b"\xef\xbb\xbf{}", "byte order mark"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b" " * (9 << 20), "8 MiB"),
    ],
    ids=["empty", "list", "mark", "utf-16", "large"],
)
def test_a_bad_configuration_is_explained(runtime, content, words):
    bundle = runtime.bundle({})
    (bundle / "config.json").write_bytes(content)
    assert words in runtime.refusal("create", "--bundle", bundle, "box")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a command"),
        (["checkpoint", "box"], "no command checkpoint"),
        (["state"], "thimble-runtime state ID"),
        (["state", "box", "more"], "thimble-runtime state ID"),
        (["state", "../box"], "no ID of a container"),
        (["state", "--force", "box"], "--force is no option"),
        (["create", "box", "--bundle"], "--bundle needs a value"),
        (["create", "--preserve-fds", "2", "box"], "--preserve-fds"),
        (["kill", "box", "SIGNAL"], "no signal"),
        (["kill", "box"], "container box does not exist"),
        (["delete", "box"], "container box does not exist"),
        (["list", "--format", "yaml"], "use table or json"),
    ],
)
def test_a_bad_command_line_is_explained(runtime, arguments, words):
    assert words in runtime.refusal(*arguments)


def test_an_engine_can_read_the_error_in_the_log(lab):
    log = lab.path("log")
    runtime = Runtime(lab, "--log", log, "--log-format=json", "--debug", "--systemd-cgroup=false")
    runtime.refusal("state", 'a"\n\x1b')
    runtime.refusal("start", "box")
    first, second = map(json.loads, log.read_text().splitlines())
    assert first["level"] == "error"
    assert first["msg"].startswith('"a" ?" is no ID')
    assert second["msg"] == "container box does not exist"


def test_what_engines_ask_before_they_create(runtime):
    features = json.loads(runtime("features"))
    assert "user" not in features["linux"]["namespaces"]
    assert "rro" in features["mountOptions"]
    assert runtime("--version").startswith("thimble-runtime version ")
    assert runtime("delete", "--force", "box") == ""
    assert json.loads(runtime("list", "--format", "json")) == []


def test_only_the_runtime_can_ask_for_a_pods_share(scripted, lab):
    policy = lab.path("policy.json")
    policy.write_text('{"pod": "/x"}')
    assert '"pod"' in scripted.refusal("run", "--policy", policy, "true")
    assert "--pod" in scripted.refusal("run", "--pod", "/x", "true")
    assert "mode" in scripted.refusal("run", "-v", f"{lab.dir}:/x:pod", "true")
