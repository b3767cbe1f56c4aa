"""The real engines, started in the rig."""

import base64
import functools
import json
import os
import re
import subprocess
from pathlib import Path

from harness import image_registry
from harness.lab import ensure_uplink
from harness.paths import ROOT
from harness.pods import RUNTIME, keep_guests_on_scratch
from harness.process import PATIENCE_S

SHIPPED = ROOT / "scripts/packaging/kubernetes"
POD_NETWORK = "10.88.0.0/16"
# What stands for Kubernetes' pause program. Like that, it is one process, and ends on SIGTERM.
PAUSE = ["sh", "-c", "trap exit TERM INT; mkfifo /dev/never; read -r line <>/dev/never"]

_base_layer = functools.cache(image_registry.busybox_layer)


def installer_image():
    """The name under which the DaemonSet looks for its image."""
    return re.search(r"&image (\S+)", (SHIPPED / "installer.yaml").read_text())[1]


def link_missing(lab, target, place):
    if target.is_dir() and not target.is_symlink():
        place.mkdir(exist_ok=True)
        for child in target.iterdir():
            link_missing(lab, child, place / child.name)
    elif not os.path.lexists(place):
        place.symlink_to(target)
        lab.defer(place.unlink)


def install(lab, tree):
    """Adds the files of unpacked packages to the rig's root, whose changes are thrown away."""
    names = "etc/containers lib usr/bin usr/sbin usr/lib usr/libexec usr/share/containers"
    for name in names.split():
        if (tree / name).exists():
            link_missing(lab, tree / name, Path("/", name))
    keep_guests_on_scratch()


def install_iptables(lab):
    """Debian's package leaves these names to its own scripts."""
    for name in "iptables", "ip6tables":
        for suffix in "", "-save", "-restore":
            link_missing(
                lab, Path("/usr/sbin/xtables-nft-multi"), Path(f"/usr/sbin/{name}{suffix}")
            )


def clean_environment():
    return {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}


def shipped(name):
    """One of the files that we ship, for the runtime of this build."""
    return (SHIPPED / name).read_text().replace("/opt/thimble/bin/thimble-runtime", str(RUNTIME))


def add_busybox(registry, name, layers=(), **settings):
    settings = {"Cmd": ["sh"], "Env": [image_registry.PATH]} | settings
    return registry.add(name, [_base_layer(), *layers], **settings)


class Containerd:
    """With a registry, its CRI is on, and pulls every image from there."""

    def __init__(self, lab, registry=None):
        self.lab, self.dir = lab, lab.path("containerd")
        self.socket = Path("/run/containerd/containerd.sock")
        self.settings = self.dir / "config.toml"
        self.dir.mkdir()
        self.settings.write_text(
            f'version = 2\nroot = "{self.dir}/root"\n'
            + (
                self._cri(registry)
                if registry
                else 'disabled_plugins = ["io.containerd.grpc.v1.cri"]'
            )
        )
        self.process = None

    def _cri(self, registry):
        ensure_uplink()
        add_busybox(registry, "pause:1", Cmd=PAUSE)
        secret = f"{image_registry.USER}:{image_registry.PASSWORD}".encode()
        login = base64.b64encode(secret).decode()
        url = f"https://{registry.address}"
        for host in "docker.io", "registry.k8s.io", "gcr.io":
            image_registry.write(
                self.dir / "hosts" / host / "hosts.toml",
                f'server = "{url}"\n[host."{url}"]\nca = "{registry.certificate}"\n'
                f'[host."{url}".header]\nauthorization = "Basic {login}"\n',
            )
        addresses = {
            "type": "host-local",
            "subnet": POD_NETWORK,
            "dataDir": f"{self.dir}/addresses",
        }
        plugins = [
            {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": True}},
        ]
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins}
        image_registry.write(self.dir / "cni/pods.conflist", json.dumps(network))
        cri = '[plugins."io.containerd.grpc.v1.cri"'
        return f"""
            {cri}]
            sandbox_image = "docker.io/library/pause:1"
            disable_apparmor = true
            {cri}.registry]
            config_path = "{self.dir}/hosts"
            {cri}.cni]
            bin_dir = "/usr/lib/cni"
            conf_dir = "{self.dir}/cni"
            {cri}.containerd]
            default_runtime_name = "runc"
            {cri}.containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
        """

    def add_thimble(self):
        text = shipped("containerd.toml").replace("SystemdCgroup = true", "SystemdCgroup = false")
        self.settings.write_text(f"{self.settings.read_text()}\n{text}")
        return self

    def start(self, default_runtime=None):
        """Or starts it again."""
        if default_runtime:
            text = re.sub(
                r'(?<=default_runtime_name = )".*"',
                f'"{default_runtime}"',
                self.settings.read_text(),
            )
            self.settings.write_text(text)
        if self.process:
            self.process.send_signal(15)
            self.process.popen.wait(PATIENCE_S)
        self.process = self.lab.spawn(
            "containerd", "--config", self.settings, env=clean_environment()
        )
        self.process.stderr.wait_for("containerd successfully booted")
        return self


class Client:
    """An engine's command."""

    def __init__(self, lab, *command):
        self.lab, self.command = lab, list(map(str, command))

    def attempt(self, *arguments, **options):
        options = {"input": "", "timeout": 3 * PATIENCE_S, "env": clean_environment()} | options
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def __call__(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result
        return result.stdout.strip()

    def spawn(self, *arguments, **options):
        return self.lab.spawn(*self.command, *arguments, env=clean_environment(), **options)


def start_docker(lab, tree):
    settings, folder = lab.path("daemon.json"), lab.path("docker")
    settings.write_text(shipped("docker-daemon.json"))
    ensure_uplink()
    daemon = [tree / "usr/sbin/dockerd", "--config-file", settings, "--data-root", folder]
    process = lab.spawn(
        *daemon, "--containerd", "/run/containerd/containerd.sock", env=clean_environment()
    )
    process.stderr.wait_for("API listen on")
    lab.defer(subprocess.run, ["umount", "--lazy", "--quiet", folder])
    return Client(lab, tree / "usr/bin/docker")


def start_podman(lab):
    folder = lab.path("podman")
    lab.defer(subprocess.run, ["umount", "--lazy", "--quiet", folder / "overlay"])
    flags = [
        "--cgroup-manager",
        "cgroupfs",
        "--events-backend",
        "file",
        "--storage-driver",
        "overlay",
    ]
    return Client(lab, "podman", "--root", folder, *flags, "--runtime", RUNTIME)
