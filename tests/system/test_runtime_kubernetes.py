"""A real cluster, set up for Thimble as the manual says. The tests build on one another."""

import base64
import gzip
import io
import os
import shutil
import tarfile
import urllib.request
from pathlib import Path

import pytest

from harness.cluster import NODE, Cluster, is_ready
from harness.engines import (
    SHIPPED,
    Containerd,
    add_busybox,
    install,
    install_iptables,
    installer_image,
)
from harness.image_registry import Layer, sha256
from harness.pods import STATE, assert_no_guest_is_left, pod_processes
from harness.process import PATIENCE_S

pytestmark = pytest.mark.slow

API = "/api/v1/namespaces/default"
SETTINGS = Path("/etc/containerd/config.toml")
UNTIL_TERM = "trap 'echo goodbye; exit 0' TERM; while :; do sleep 1000 & wait; done"


def installer_layer(tree):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in "bin", "libexec", "share/thimble":
            archive.add(tree / name, f"thimble/{name}")
    packed = gzip.compress(buffer.getvalue(), compresslevel=0)
    return Layer(packed, sha256(packed), sha256(buffer.getvalue()))


@pytest.fixture(scope="module")
def containerd(module_lab, image_registry, containerd_2_tree, containerd_tree, engines_tree):
    for tree in containerd_2_tree, containerd_tree, engines_tree:
        install(module_lab, tree)
    install_iptables(module_lab)
    add_busybox(image_registry, "busybox")
    containerd = Containerd(module_lab, image_registry)
    SETTINGS.parent.mkdir(exist_ok=True)
    module_lab.defer(shutil.rmtree, SETTINGS.parent)
    containerd.settings = Path(shutil.copy(containerd.settings, SETTINGS))
    return containerd.start()


@pytest.fixture(scope="module")
def cluster(module_lab, containerd, image_registry, kubernetes_programs, pod_installation):
    """With Thimble installed by its DaemonSet. The rig has no systemd, so the test restarts."""
    script = "/thimble/share/thimble/kubernetes/install-node.sh"
    layers = [installer_layer(pod_installation)]
    add_busybox(image_registry, installer_image(), layers, Cmd=[script])
    asked, systemctl = module_lab.path("asked"), Path("/usr/local/bin/systemctl")
    systemctl.write_text(f'#!/bin/sh\necho "$*" >{asked}\n')
    systemctl.chmod(0o755)
    module_lab.defer(systemctl.unlink)

    cluster = Cluster(module_lab, kubernetes_programs, containerd)
    cluster.kubectl("label", "node", NODE, "thimble=enabled")
    files = SHIPPED / "installer.yaml", SHIPPED / "runtime-class.yaml"
    cluster.kubectl("apply", "--validate=false", *(f"--filename={file}" for file in files))
    installers = "/api/v1/namespaces/kube-system/pods"
    cluster.wait_for(lambda: any(map(is_ready, cluster.get(installers)["items"])), "the installer")
    assert asked.read_text() == "restart containerd\n"
    containerd.start()
    return cluster


def container(name, script, **more):
    limits = {"resources": {"limits": {"memory": "64Mi"}}}
    return {"name": name, "image": "busybox", "command": ["sh", "-c", script]} | limits | more


def create(cluster, kind, name, **content):
    metadata = {"metadata": {"name": name, "labels": {"app": name}}}
    cluster.request(f"{API}/{kind}", "POST", metadata | content)


def create_pod(cluster, name, *containers, **spec):
    spec = {"runtimeClassName": "thimble", "containers": containers} | spec
    create(cluster, "pods", name, spec=spec)


def status_of(cluster, pod, name):
    statuses = cluster.get(f"{API}/pods/{pod}")["status"].get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == name), {"state": {}})


def run_pod(cluster, name, script):
    """Returns how its container ended, and its log."""
    create_pod(cluster, name, container(name, script), restartPolicy="Never")
    end = cluster.wait_for(lambda: status_of(cluster, name, name)["state"].get("terminated"), name)
    return end, cluster.request(f"{API}/pods/{name}/log")


def in_web(cluster, name, script):
    return cluster.kubectl("exec", "web", "-c", name, "--", "sh", "-c", script)


@pytest.fixture(scope="module")
def web(cluster):
    create(cluster, "configmaps", "words", data={"word": "first"})
    create(cluster, "secrets", "key", data={"key": base64.b64encode(b"hidden").decode()})
    ports = [{"port": 8080, "targetPort": 80}]
    create(cluster, "services", "web", spec={"selector": {"app": "web"}, "ports": ports})
    volumes = [
        {"name": "pages", "emptyDir": {}},
        {"name": "words", "configMap": {"name": "words"}},
        {"name": "key", "secret": {"secretName": "key"}},
    ]
    mounts = {"volumeMounts": [{"name": v["name"], "mountPath": f"/{v['name']}"} for v in volumes]}
    patient = {"timeoutSeconds": PATIENCE_S, "periodSeconds": 20}
    create_pod(
        cluster,
        "web",
        container(
            "server",
            f"httpd -h /pages; httpd -h /key -p 127.0.0.1:81; echo serving; {UNTIL_TERM}",
            readinessProbe={"httpGet": {"path": "/page", "port": 80}} | patient,
            **mounts,
        ),
        container(
            "side",
            "echo run >>/pages/runs; rm -f /pages/quit; until [ -e /pages/quit ]; do sleep 2; done",
            startupProbe={"exec": {"command": ["cat", "/pages/runs"]}} | patient,
            securityContext={"runAsUser": 1000, "capabilities": {"drop": ["ALL"]}},
            **mounts,
        ),
        initContainers=[container("first", "uname -r >/pages/page", **mounts)],
        volumes=volumes,
    )
    cluster.wait_for(lambda: is_ready(cluster.get(f"{API}/pods/web")), "the pod")
    return cluster.get(f"{API}/pods/web")["status"]["podIP"]


def monitors():
    return {pid for pid, name in pod_processes().items() if name == "thimble-vmm"}


def test_a_pod_is_one_guest_in_the_pods_cgroup(cluster, web):
    (monitor,) = monitors()
    uid = cluster.get(f"{API}/pods/web")["metadata"]["uid"]
    assert f"/pod{uid}/" in Path(f"/proc/{monitor}/cgroup").read_text()
    script = "id -u; cat /words/word /key/key; wget -qO- 127.0.0.1/page; grep MemT /proc/meminfo"
    user, text, memory = in_web(cluster, "side", script).splitlines()
    assert user == "1000"
    assert text.startswith("firsthidden") and text.endswith("-thimble")
    assert 128 << 10 < int(memory.split()[1]) < 192 << 10
    assert cluster.kubectl("logs", "web", "-c", "server") == "serving"


def test_another_pod_reaches_it_by_its_address_and_its_service(cluster, web):
    service = cluster.get(f"{API}/services/web")["spec"]["clusterIP"]
    script = (
        f"wget -qO- {web}/page; until timeout 20 wget -qO- {service}:8080/page; do sleep 2; done"
    )
    end, log = run_pod(cluster, "client", script)
    assert (end["exitCode"], log.count("-thimble\n")) == (0, 2)


def test_port_forward_reaches_the_guests_loopback(cluster, web):
    forward = cluster.kubectl.spawn("port-forward", "web", ":81")
    address = forward.stdout.wait_for(r"127\.0\.0\.1:\d+")[0].decode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/key", timeout=PATIENCE_S) as answer:
        assert answer.read() == b"hidden"
    forward.kill()


def test_one_container_restarts_and_updates_are_seen(cluster, web):
    cluster.request(f"{API}/configmaps/words", "PATCH", {"data": {"word": "second"}})
    script = "touch /pages/quit; until grep second /words/word && [ $(wc -l </pages/runs) = 2 ]"
    in_web(cluster, "server", f"{script}; do sleep 2; done")
    cluster.wait_for(lambda: status_of(cluster, "web", "side")["restartCount"] == 1, "the restart")
    assert status_of(cluster, "web", "server")["restartCount"] == 0


def test_restarting_containerd_does_not_disturb_a_pod(cluster, containerd, web):
    before = status_of(cluster, "web", "server")["containerID"], monitors()
    containerd.start()
    command = "exec", "web", "-c", "server", "--", "sh", "-c", "echo after >/proc/1/fd/1"
    cluster.wait_for(lambda: cluster.kubectl.attempt(*command).returncode == 0, "an exec")
    log = f"{API}/pods/web/log?container=server"
    cluster.wait_for(lambda: cluster.request(log) == "serving\nafter\n", "the log")
    assert (status_of(cluster, "web", "server")["containerID"], monitors()) == before


def test_running_out_of_memory(cluster):
    end, _ = run_pod(cluster, "greedy", "exec tail /dev/zero")
    assert (end["exitCode"], end["reason"]) == (137, "OOMKilled")


def test_the_hosts_namespaces_are_refused_by_name(cluster):
    create_pod(cluster, "nosy", container("nosy", "true"), hostPID=True)
    words = "cannot share the host's pid namespace (hostPID"
    cluster.wait_for(lambda: words in (cluster.request(f"{API}/events") or ""), "the event")
    cluster.request(f"{API}/pods/nosy", "DELETE")


def test_a_pod_gets_its_grace_period(cluster, web):
    follower = cluster.kubectl.spawn("logs", "--follow", "web", "-c", "server")
    follower.stdout.wait_for("serving")
    cluster.request(f"{API}/pods/web", "DELETE")
    follower.stdout.wait_for("goodbye")
    cluster.wait_for(lambda: not cluster.get(f"{API}/pods/web"), "the pod's end")


def test_a_job_of_ten_pods_completes_and_leaves_nothing(cluster):
    cluster.kubectl("apply", "--validate=false", "--filename", SHIPPED / "job.yaml")
    job = "/apis/batch/v1/namespaces/default/jobs/sandboxes"
    cluster.wait_for(lambda: cluster.get(job)["status"].get("succeeded") == 10, "the job")
    assert "failed" not in cluster.get(job)["status"]
    log = cluster.kubectl("logs", "--selector", "job-name=sandboxes")
    assert sorted(line.split()[1] for line in log.splitlines()) == list("0123456789")
    assert log.count("-thimble") == 10
    cluster.request(f"{API}/pods", "DELETE")
    cluster.wait_for(lambda: not cluster.get(f"{API}/pods")["items"], "the pods' removal")
    assert_no_guest_is_left()
    cluster.wait_for(lambda: not os.listdir("/run/thimble-runtime/k8s.io"), "the states' removal")
    assert set(os.listdir(STATE)) <= {".templates", ".swept", ".ended", ".records", ".written"}
    # Only the installer's pod is left: its network, and the roots of its two containers.
    cluster.wait_for(lambda: len(os.listdir("/run/netns")) == 1, "the networks' removal")
    assert Path("/proc/self/mounts").read_text().count("/rootfs overlay") == 2
