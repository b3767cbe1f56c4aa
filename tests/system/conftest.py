"""Fixtures of the system tests. run.sh runs them in the rig; those marked native need none."""

import itertools
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.example_world import ExampleWorld  # noqa: E402
from harness.image_registry import ImageRegistry  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.paths import ARCH, ARTIFACTS, IN_RIG, IS_CROSS_BUILD  # noqa: E402
from harness.sandbox import Sandbox, scripted_sandbox  # noqa: E402

TEST_LIMIT_S = 900
SLOW_TEST_LIMIT_S = 3600
# Making these runs programs of their own architecture, outside the rig.
NEED_A_NATIVE_BUILD = {
    "agent_frameworks",
    "agent_frameworks_image",
    "clean_debians",
    "cloud_disk",
    "containerd_tree",
    "deb_package",
    "docker_image",
    "file_system_suites",
    "installed_from_git",
    "installed_tree",
    "installed_wheel",
    "node_programs",
    "npm_package",
    "numpy_image",
    "numpy_wheel",
    "plotting_python",
    "pod_installation",
    "release_archive",
}
# Rigs take these first, so that they end together on the short ones. test_boot leads, since it
# needs huge pages, which a fresh rig has most of.
LONG_MODULES = [
    "test_boot",
    "test_thimble_snapshot",
    "test_thimble_run",
    "test_guides",
    "test_snapshot",
    "test_shares",
    "test_thimble_templates",
    "test_bench",
    "test_long_lived",
    "test_runtime_engines",
    "test_thimble_net",
    "test_sdk_guests",
    "test_page_handler",
    "test_node_guests",
    "test_console",
    "test_images",
    "test_image_guests",
    "test_like_docker",
    "test_stock_kernel",
    "test_patience",
    "test_thimble_cp",
    "test_thimble_losses",
    "test_init_roots",
    "test_thimble_exec",
    "test_disk",
    "test_api",
    "test_vsock",
    "test_snapshot_cycles",
    "test_trace",
]

ARTIFACT_SCRIPTS = {
    script.stem: script
    for script in Path(__file__).parent.glob("artifacts/*.sh")
    if script.stem != "lib"
}


def artifact_fixture(name):
    return pytest.fixture(name=name, scope="session")(lambda: (ARTIFACTS / name).resolve())


globals().update({f"_{name}": artifact_fixture(name) for name in ARTIFACT_SCRIPTS})


def build_artifact(name):
    script = subprocess.run([ARTIFACT_SCRIPTS[name]], stdout=subprocess.PIPE, text=True)
    if script.returncode:
        pytest.exit(f"the artifact {name} could not be made", 1)
    ARTIFACTS.mkdir(parents=True, exist_ok=True)
    (ARTIFACTS / name).unlink(missing_ok=True)
    (ARTIFACTS / name).symlink_to(script.stdout.splitlines()[-1])


def pytest_configure():
    """A script's background job ignores SIGINT, and so would the programs under test."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    def applies(item):
        marks = {mark.name for mark in item.iter_markers()}
        if IS_CROSS_BUILD and NEED_A_NATIVE_BUILD.intersection(item.fixturenames):
            return False
        if "native" in marks and os.environ.get("THIMBLE_TEST_SKIP_NATIVE"):
            return False
        return marks & {"x86_64", "arm64", "gicv2"} <= {ARCH, os.environ.get("THIMBLE_RIG_HOST")}

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_collection_finish(session):
    if IN_RIG:
        return
    are_native = all(item.get_closest_marker("native") for item in session.items)
    if not (are_native or session.config.option.collectonly):
        pytest.exit("these tests change the machine that they run on: use ./dev test system", 2)
    used = {name for item in session.items for name in item.fixturenames}
    for name in sorted(used & ARTIFACT_SCRIPTS.keys()):
        build_artifact(name)


def place_in_queue(module):
    return [*LONG_MODULES, module.stem].index(module.stem)


def pytest_runtestloop(session):
    """Rigs that run side by side share out the modules: each takes the next that nobody has."""
    claims = os.environ.get("THIMBLE_TEST_CLAIMS")
    if not claims:
        return None
    for module in sorted(dict.fromkeys(item.path for item in session.items), key=place_in_queue):
        try:
            Path(claims, module.name).mkdir()
        except FileExistsError:
            continue
        items = [item for item in session.items if item.path == module]
        for item, following in itertools.pairwise([*items, None]):
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Says at once why a test failed: pytest's summary is lost if the run is cut short."""
    report = (yield).get_result()
    if report.failed:
        terminal = item.config.pluginmanager.get_plugin("terminalreporter")
        terminal.write(f"\n{report.nodeid}:\n{report.longreprtext[-1500:]}\n", flush=True)


def pytest_terminal_summary(terminalreporter):
    """Adds each module's time, with that of its fixtures, to what --durations prints."""
    if not terminalreporter.config.option.durations:
        return
    seconds = Counter()
    for report in itertools.chain(*terminalreporter.stats.values()):
        if isinstance(report, pytest.TestReport):
            seconds[report.fspath] += report.duration
    if seconds:
        terminalreporter.section("time by module")
    for module, total in seconds.most_common():
        terminalreporter.line(f"{total:6.1f}s {module}")


@pytest.fixture(autouse=True)
def _time_limit(request):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(SLOW_TEST_LIMIT_S if request.node.get_closest_marker("slow") else TEST_LIMIT_S)
    yield
    signal.alarm(0)


def open_lab(tmp_path_factory, initramfs, passt):
    # Anybody may enter, so that a test can run a program as the ordinary user.
    tmp_path_factory.getbasetemp().chmod(0o755)
    lab = Lab(tmp_path_factory.mktemp("lab"))
    lab.dir.chmod(0o777)
    yield lab
    lab.close()


lab = pytest.fixture(name="lab")(open_lab)
module_lab = pytest.fixture(name="module_lab", scope="module")(open_lab)


@pytest.fixture
def thimble(lab):
    return Sandbox(lab)


@pytest.fixture
def scripted(lab):
    return scripted_sandbox(lab)


@pytest.fixture(scope="module")
def image_registry(module_lab):
    return ImageRegistry(module_lab)


@pytest.fixture(scope="module")
def example_world(module_lab, image_registry, python_layer, numpy_wheel):
    return ExampleWorld(module_lab, image_registry, python_layer, numpy_wheel)
