"""install-node.sh, which sets up a Kubernetes node, on a folder that stands for one."""

import os
import shutil
import subprocess
import tomllib

import pytest

from harness.engines import SHIPPED, installer_image

pytestmark = pytest.mark.native

OLD, NEW = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
SETTINGS = """version = {}
[plugins.'{}'.containerd.runtimes.runc.options]
  SystemdCgroup = {}"""


class Node:
    def __init__(self, lab):
        self.root, self.release, self.tools = lab.path("node"), lab.path("release"), lab.path("bin")
        self.settings = self.root / "etc/containerd/config.toml"
        names = "bin/thimble-runtime", "libexec/thimble/a", "share/thimble/vmlinux.config"
        for path in self.settings, self.root / "dev/kvm", *(self.release / n for n in names):
            path.parent.mkdir(parents=True)
            path.touch()
        shutil.copytree(SHIPPED, self.release / "share/thimble/kubernetes")
        # The script runs with BusyBox's tools alone, and its nsenter only takes a note.
        self.tools.mkdir()
        for name in [
            "cat",
            "cmp",
            "cp",
            "cut",
            "dirname",
            "grep",
            "ln",
            "mkdir",
            "mv",
            "rm",
            "sed",
            "sh",
            "sha256sum",
            "tail",
        ]:
            (self.tools / name).symlink_to(shutil.which("busybox"))
        self.restarts = lab.path("restarts")
        self.restarts.touch()
        (self.tools / "nsenter").write_text(f"#!/bin/sh\necho >>{self.restarts}\n")
        (self.tools / "nsenter").chmod(0o755)

    def install(self):
        script = self.release / "share/thimble/kubernetes/install-node.sh"
        environment = {"PATH": str(self.tools)}
        return subprocess.run([script, self.root], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "plugin", "uses_systemd"),
    [
        (SETTINGS.format(2, OLD, "true"), OLD, True),
        (SETTINGS.format(3, NEW, "false") + "\n# SystemdCgroup = true\n", NEW, False),
        (SETTINGS.format(2, OLD, "true").replace("\n", "\r\n") + "\r\n", OLD, True),
    ],
    ids=["no last newline", "version 3", "CRLF"],
)
def test_it_adds_the_runtime_once_and_keeps_the_rest(lab, text, plugin, uses_systemd):
    node = Node(lab)
    node.settings.write_bytes(text.encode())
    assert [node.install().returncode for _ in range(2)] == [0, 0]
    runtimes = tomllib.loads(node.settings.read_text())["plugins"][plugin]["containerd"]["runtimes"]
    assert runtimes["runc"]["options"] == {"SystemdCgroup": uses_systemd}
    assert runtimes["thimble"]["options"]["SystemdCgroup"] == uses_systemd
    assert (node.root / runtimes["thimble"]["options"]["BinaryName"].lstrip("/")).exists()
    assert node.settings.with_suffix(".toml.before-thimble").read_bytes() == text.encode()
    assert node.restarts.read_text() == "\n"


def test_an_upgrade_keeps_the_build_that_pods_may_run_from(lab):
    node = Node(lab)
    node.settings.write_text(SETTINGS.format(2, OLD, "true"))
    node.install()
    before = (node.root / "opt/thimble").resolve()
    (node.release / "bin/thimble-runtime").write_text("newer")
    assert node.install().returncode == 0
    assert (node.root / "opt/thimble/bin/thimble-runtime").read_text() == "newer"
    assert (before / "bin/thimble-runtime").read_text() == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('disabled_plugins = ["cri"]', "version 1"),
        ("version = 2\n", "would lose runc"),
        (SETTINGS.format(2, OLD, "true").replace("runc", "thimble"), "named thimble already"),
    ],
)
def test_settings_that_it_would_spoil_are_left_alone(lab, text, words):
    node = Node(lab)
    node.settings.write_text(text)
    assert words in node.install().stderr
    assert node.settings.read_text() == text
    assert os.listdir(node.settings.parent) == ["config.toml"]
    assert node.restarts.read_text() == ""


def test_the_daemon_set_names_this_release(thimble):
    assert installer_image() == f"thimble-installer:{thimble('--version').split()[1]}"
