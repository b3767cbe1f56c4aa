"""`thimble doctor` and its self-test."""

import json
import os
import re
import signal

import pytest

from harness.paths import BUILD
from harness.process import AS_TESTER, PATIENCE_S, wait_until
from harness.sandbox import Sandbox

SELF_TESTS = ["boot", "vcpus", "disk", "vsock", "snapshot", "clone", "sleep"]
WITHOUT_KVM = AS_TESTER | {"extra_groups": []}
# It starts four guests, and wakes one.
SELF_TEST_S = 4 * PATIENCE_S


def checks_of(output):
    return {check["name"]: check for check in json.loads(output)["checks"]}


def test_the_self_test_passes_reports_and_leaves_nothing(lab):
    thimble = Sandbox(lab, **AS_TESTER)
    environment = thimble.env | {"TOKEN": "hunter2"}
    output = thimble("doctor", "--self-test", "--json", env=environment, timeout=SELF_TEST_S)
    report, checks = json.loads(output), checks_of(output)

    assert report["ok"]
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert list(checks)[-len(SELF_TESTS) :] == SELF_TESTS
    assert report["host"]["linux"] == os.uname().release
    assert f"thimble {report['host']['thimble']}" == thimble("--version")
    assert report["host"].keys() & {"cpu", "cpu_midr"}
    assert int(report["host"]["kvm_max_vcpus"]) >= 2
    assert "seccomp" in report["jail"]["in_force"]
    assert "hunter2" not in output
    thimble.wait_until_clean()
    assert list(thimble.state.iterdir()) == []


@pytest.mark.slow
def test_the_self_test_goes_on_after_a_failure(lab, thimble):
    """The state directory has room for disks, but not for a guest's memory."""
    state = lab.mount("-t", "tmpfs", "-o", "size=10M,mode=700", "none")
    thimble.options["timeout"] = SELF_TEST_S
    result = thimble.attempt(
        "doctor", "--self-test", "--json", env=os.environ | {"THIMBLE_STATE_DIR": str(state)}
    )
    checks = checks_of(result.stdout)

    assert result.returncode == 1
    statuses = [checks[name]["status"] for name in SELF_TESTS]
    assert statuses == ["ok", "ok", "ok", "ok", "failed", "skipped", "failed"]
    assert "space" in checks["snapshot"]["detail"]
    assert list(state.iterdir()) == []


@pytest.mark.slow
def test_a_killed_self_test_is_swept_up(thimble):
    doctor = thimble.spawn("doctor", "--self-test")
    doctor.stdout.wait_for(r"ok +boot")
    doctor.send_signal(signal.SIGKILL)
    doctor.wait()
    wait_until(lambda: not thimble.processes(), "its guests to end")

    assert thimble.guests() == {}
    assert not thimble.files()


def test_without_kvm_the_report_gives_the_host_and_the_cure(lab):
    result = Sandbox(lab, **WITHOUT_KVM).attempt("doctor", "--self-test")

    assert result.returncode == 1
    assert re.search(rf"^linux +{re.escape(os.uname().release)}$", result.stdout, re.M)
    assert re.search(r"^failed +kvm .*\n +to mend it: .*usermod -aG kvm", result.stdout, re.M)
    assert re.findall(r"^skipped +(\w+)", result.stdout, re.M) == ["guest", "jail", *SELF_TESTS]


def test_refused_namespaces_are_named_with_their_cure(lab):
    lab.sysctl("user.max_user_namespaces", 0)
    checks = checks_of(Sandbox(lab, **AS_TESTER)("doctor", "--json"))

    warnings = [name for name, check in checks.items() if check["status"] != "ok"]
    assert warnings == ["namespaces", "passt", "jail"]
    assert "sysctl user.max_user_namespaces=" in checks["namespaces"]["cure"]
    assert "--net user fails" in checks["passt"]["detail"]
    assert re.findall(r"(\w+) \(", checks["jail"]["detail"].partition("missing: ")[2]) == [
        *(f"{kind}_namespace" for kind in ("user", "mount", "network", "ipc", "uts")),
        "root",
    ]


def test_powerless_namespaces_lead_to_the_apparmor_profile(lab):
    """As on Ubuntu 24.04: the user namespace is made, and what needs rights in it is denied."""
    ubuntu = ["strace", "-f", "-o/dev/null", "-einject=unshare:error=EPERM:when=2+"]
    checks = checks_of(Sandbox(lab, ubuntu, **WITHOUT_KVM).attempt("doctor", "--json").stdout)

    assert [checks[name]["status"] for name in ("passt", "namespaces")] == ["warning"] * 2
    assert "grants no rights" in checks["namespaces"]["detail"]
    assert f"sudo '{BUILD}/libexec/thimble/apparmor-setup'" in checks["namespaces"]["cure"]
