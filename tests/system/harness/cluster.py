"""A Kubernetes cluster of one node, all of it in the rig."""

import contextlib
import json
import ssl
import time
import urllib.error
import urllib.request
from pathlib import Path

from harness.engines import POD_NETWORK, Client, clean_environment
from harness.process import PATIENCE_S, run

NODE, NODE_ADDRESS, TOKEN = "rig", "192.0.2.2", "of-the-tests"
SERVER = "https://127.0.0.1:6443"
# The emulator is slow, and these programs are large.
CLUSTER_PATIENCE_S = 5 * PATIENCE_S


class Cluster:
    def __init__(self, lab, programs, containerd):
        self.lab, self.programs, self.dir = lab, programs, lab.path("cluster")
        self.dir.mkdir()
        self.kubeconfig = self._write(
            "kubeconfig",
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "rig",
                "clusters": [
                    {"name": "rig", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}
                ],
                "users": [{"name": "rig", "user": {"token": TOKEN}}],
                "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
            },
        )
        self.kubectl = Client(lab, programs / "kubectl", "--kubeconfig", self.kubeconfig)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl._create_unverified_context()),
        )
        self._processes = []
        lab.defer(self._unmount)
        self._start_control_plane()
        self._start_node(containerd)

    def _write(self, name, content):
        (self.dir / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.dir / name

    def _spawn(self, program, *flags):
        program = self.programs / program if program.startswith("kube") else program
        self._processes.append(self.lab.spawn(program, *flags, env=clean_environment()))
        return self._processes[-1]

    def _start_control_plane(self):
        key = self.dir / "key"
        run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key)
        etcd = self._spawn("etcd", "--data-dir", self.lab.mount("-t", "tmpfs", "etcd") / "data")
        etcd.stderr.wait_for("ready to serve client requests")
        tokens = self._write("tokens", f"{TOKEN},admin,admin,system:masters\n")
        self._spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--cert-dir={self.dir}",
            f"--advertise-address={NODE_ADDRESS}",
            f"--token-auth-file={tokens}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=rig",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
            "--watch-cache=false",  # It needs a newer etcd than Debian 12 has.
        )
        self.wait_for(lambda: self.request("/readyz") == "ok", "the API server")
        common = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self._spawn("kube-controller-manager", *common, "--controllers=job,daemonset,endpointslice")
        self._spawn("kube-scheduler", *common)

    def _start_node(self, containerd):
        run("modprobe", "--all", "br_netfilter", "nf_conntrack")
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{containerd.socket}",
            "runtimeRequestTimeout": "10m",
            "resolvConf": "",
            "syncFrequency": "15s",
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "featureGates": {"PodAndContainerStatsFromCRI": True},
        }
        self._spawn(
            "kubelet",
            f"--config={self._write('kubelet.json', settings)}",
            f"--kubeconfig={self.kubeconfig}",
            f"--root-dir={self.dir}/kubelet",
            f"--cert-dir={self.dir}/kubelet",
            f"--node-ip={NODE_ADDRESS}",
            "--housekeeping-interval=10m",
        )
        self._spawn(
            "kube-proxy",
            f"--kubeconfig={self.kubeconfig}",
            f"--cluster-cidr={POD_NETWORK}",
            "--conntrack-max-per-core=0",
        )
        self.wait_for(lambda: is_ready(self.get(f"/api/v1/nodes/{NODE}")), "the node")

    def _unmount(self):
        """Ends what runs in pods, which outlives the programs that started it."""
        with contextlib.suppress(OSError):
            Path("/sys/fs/cgroup/kubepods/cgroup.kill").write_text("1")
        for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
            if line.split()[1].startswith((str(self.dir), "/run/containerd/")):
                run("umount", "--lazy", line.split()[1])

    def wait_for(self, condition, what):
        deadline = time.monotonic() + CLUSTER_PATIENCE_S
        while not (value := condition()):
            for process in self._processes:
                assert process.running, process.report()
            assert time.monotonic() < deadline, (
                f"gave up on {what}: {self.kubectl('get', 'events', '-A')}"
            )
            time.sleep(1)
        return value

    def request(self, path, method="GET", body=None):
        """The answer's text. To a GET, None if there is no good one yet."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(SERVER + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=PATIENCE_S) as answer:
                return answer.read().decode()
        except urllib.error.URLError as error:
            assert method == "GET", error.read()
            return None

    def get(self, path):
        return json.loads(self.request(path) or "{}")


def is_ready(thing):
    conditions = thing.get("status", {}).get("conditions", [])
    return any((entry["type"], entry["status"]) == ("Ready", "True") for entry in conditions)
