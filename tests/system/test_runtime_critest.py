"""critest, unmodified, against containerd 2: with thimble-runtime, and with runc to compare."""

import json
import re
import subprocess
from collections import Counter

import pytest

from harness.engines import Containerd, clean_environment, install, install_iptables
from harness.image_registry import PATH, artifact_layer
from harness.paths import ROOT
from harness.pods import assert_no_guest_is_left

pytestmark = pytest.mark.slow

MANUAL = ROOT / "docs/runtime-conformance.md"
E2E, TOOLS = "e2e-test-images", "k8s-staging-cri-tools"
HTTPD = ["sh", "-c", "echo httpd starts; exec httpd -f -h /var/www"]
# The suite's images are not at hand. These have the same names, and what the cases need of them.
IMAGES = {
    f"{E2E}/busybox:1.29-2": {"Cmd": ["sh"]},
    f"{E2E}/nginx:1.14-2": {"Cmd": ["nginx"]},
    f"{E2E}/httpd:2.4.39-4": {"Cmd": HTTPD},
    f"{E2E}/nonewprivs:1.3": {"Cmd": ["effective-uid"]},
    f"{TOOLS}/hostnet-nginx-amd64": {"Cmd": ["nginx"], "WorkingDir": "/"},
    f"{TOOLS}/test-image-predefined-group": {"User": "1000"},
    f"{TOOLS}/test-image-user-uid": {"User": "1002"},
    f"{TOOLS}/test-image-user-username": {"User": "www-data"},
    f"{TOOLS}/test-image-user-uid-group": {"User": "1003:users"},
    f"{TOOLS}/test-image-user-username-group": {"User": "www-data:100"},
    **{f"{TOOLS}/test-image-tags:{tag}": {"Labels": {"of": "tags"}} for tag in "123"},
    **{
        f"{TOOLS}/test-image-{name}": {"Labels": {"of": name}}
        for name in ("1", "2", "3", "latest", "tag:test", "tag:all")
    },
}


@pytest.fixture(scope="module")
def containerd(module_lab, image_registry, containerd_2_tree, containerd_tree, engines_tree):
    for tree in containerd_2_tree, containerd_tree, engines_tree:
        install(module_lab, tree)
    install_iptables(module_lab)
    return Containerd(module_lab, image_registry).add_thimble()


def outcomes(report):
    """The state of each case, by its own words."""
    cases = json.loads(report.read_text())[0]["SpecReports"]
    for case in cases:
        if case["State"] not in ("passed", "skipped"):
            print("FAILED CASE", case["LeafNodeText"], case["Failure"]["Message"][:600], sep="\n")
    return [(case["LeafNodeText"], case["State"]) for case in cases if case["LeafNodeType"] == "It"]


@pytest.mark.parametrize("runtime", ["thimble", "runc"])
def test_the_manual_has_the_counts_and_each_failure(
    runtime, containerd, image_registry, cri_layer, critest_program, pod_kernel, lab
):
    for name, settings in IMAGES.items():
        image_registry.add(name, [artifact_layer(cri_layer)], Env=[PATH], **settings)
    containerd.start(default_runtime=runtime)
    report, temporary = lab.path("report.json"), lab.mount("-t", "tmpfs", "critest")
    command = [critest_program, f"--runtime-endpoint=unix://{containerd.socket}"]
    subprocess.run(
        [*command, f"--ginkgo.json-report={report}", "--ginkgo.no-color", "--ginkgo.timeout=3h"],
        env=clean_environment() | {"TMPDIR": temporary},
    )
    cases = outcomes(report)
    counts = Counter(state for _, state in cases)
    manual = MANUAL.read_text()
    column = 1 if runtime == "thimble" else 2
    expected = [
        row[0]
        for row in re.findall(r"^\| `(.+?)` \| (\w+) \| (\w+) \|", manual, re.MULTILINE)
        if row[column] == "fails"
    ]
    failed = [name.removesuffix(" [Conformance]") for name, state in cases if state == "failed"]
    print("COUNTS", runtime, counts)
    assert sorted(failed) == sorted(expected)
    assert f"| {runtime} | {counts['passed']} | {len(failed)} | {counts['skipped']} |" in manual
    assert_no_guest_is_left()
