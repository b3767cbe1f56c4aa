"""thimble-runtime, driven as an engine drives it; and what the tests of real engines share."""

import contextlib
import ctypes
import io
import itertools
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

from harness.lab import ip
from harness.paths import BUILD
from harness.process import PATIENCE_S, Output, run, wait_until

RUNTIME = BUILD / "bin/thimble-runtime"
STATE = Path("/var/lib/thimble")
PR_SET_CHILD_SUBREAPER = 36
CAPABILITIES = [
    f"CAP_{name}"
    for name in ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_RAW", "SETGID", "SETUID"]
]

_numbers = itertools.count(1)


def busybox_root(lab):
    root = lab.path("root")
    (root / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(run(root / "bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    return root


def bind(source, destination, *options):
    return {"source": str(source), "destination": destination, "options": ["rbind", *options]}


def configuration(root, script, mounts=(), joins=None, linux=None, **process):
    """`joins` maps the types of namespaces to their paths."""
    namespaces = [
        {"type": kind} | ({"path": str(joins[kind])} if kind in (joins or {}) else {})
        for kind in ("pid", "ipc", "uts", "mount", "network")
    ]
    kernels = [("proc", "/proc"), ("tmpfs", "/dev"), ("devpts", "/dev/pts")]
    return {
        "ociVersion": "1.2.0",
        "root": {"path": str(root)},
        "process": {
            "args": ["sh", "-c", script],
            "cwd": "/",
            "env": ["PATH=/bin"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], CAPABILITIES),
        }
        | process,
        "mounts": [{"type": kind, "source": kind, "destination": at} for kind, at in kernels]
        + list(mounts),
        "linux": {"namespaces": namespaces, "cgroupsPath": f"/pods/{next(_numbers)}"}
        | (linux or {}),
    }


def pod_processes():
    """The names of Thimble's living processes, but for a template's builder and its monitor."""
    names = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            is_ours = Path(os.readlink(f"/proc/{pid}/exe")).name.startswith("thimble-")
            if is_ours and ".templates" not in os.readlink(f"/proc/{pid}/cwd"):
                names[int(pid)] = Path(f"/proc/{pid}/comm").read_text().strip()
    return names


def assert_no_guest_is_left():
    wait_until(lambda: not pod_processes(), "the pods' processes to end")
    assert not list(STATE.glob("*.guest"))
    assert "grants" not in Path("/proc/self/mountinfo").read_text()


def keep_guests_on_scratch():
    """Once for each rig, so that modules share their templates."""
    if not STATE.is_mount():
        STATE.mkdir(exist_ok=True)
        Path("/scratch/pods").mkdir(mode=0o700)
        run("mount", "--bind", "/scratch/pods", STATE)


def pod_network(lab):
    """A namespace as a CNI plug-in leaves it: (its path, the pod's address, the host's)."""
    number = next(_numbers)
    name, net = f"pod{number}", f"10.77.{number}"
    ip(
        f"netns add {name}",
        f"link add {name} mtu 1400 type veth peer name eth0 mtu 1400 netns {name}",
        f"addr add {net}.1/24 dev {name}",
        f"addr add fd77:{number}::1/64 dev {name} nodad",
        f"link set {name} up",
    )
    lab.defer(ip, f"netns delete {name}")
    commands = [
        "link set lo up",
        "link set eth0 up",
        f"addr add {net}.2/24 dev eth0",
        f"addr add fd77:{number}::2/64 dev eth0 nodad",
        f"route add default via {net}.1",
        "neighbour add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0",
    ]
    run("ip", "-netns", name, "-batch", "-", input="\n".join(commands) + "\n")
    return Path("/run/netns", name), f"{net}.2", f"{net}.1"


class StandIn:
    """What `create` or `exec --detach` leaves. With a terminal, that is `stdout` and `input`."""

    def __init__(self, runtime, name, arguments, terminal):
        self.runtime, self.name = runtime, name
        pid_file, console = runtime.lab.path("pid"), runtime.lab.path("console")
        flags = ["--pid-file", pid_file, *(["--console-socket", console] if terminal else [])]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(console))
            listener.listen()
            process = runtime.lab.spawn(*runtime.command, *arguments, *flags, name)
            if process.popen.wait(PATIENCE_S) != 0:
                process.wait()
                raise RuntimeError(process.stderr.text)
            self.stdout, self.stderr, self.input = (
                process.stdout,
                process.stderr,
                process.popen.stdin,
            )
            if terminal:
                with listener.accept()[0] as connection:
                    master = socket.recv_fds(connection, 100, 1)[1][0]
                self.stdout, self.input = Output(os.dup(master)), io.FileIO(master, "w")
                runtime.lab.defer(self.input.close)
        self.pid = int(pid_file.read_text())

    def wait(self):
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.stdout.wait_for_end()
        return status

    def start(self):
        self.runtime("start", self.name)
        return self

    def sh(self, script, *flags):
        return self.runtime("exec", *flags, self.name, "sh", "-c", script)

    def spawn(self, script, terminal=False):
        process = self.runtime.lab.path("process.json")
        process.write_text(json.dumps(configuration("", script, terminal=terminal)["process"]))
        return StandIn(self.runtime, self.name, ["exec", "--detach", "-p", process], terminal)

    @property
    def status(self):
        return json.loads(self.runtime("state", self.name))["status"]

    def namespaces(self, *kinds):
        return {kind: f"/proc/{self.pid}/ns/{kind.removesuffix('work')}" for kind in kinds}


class Runtime:
    def __init__(self, lab, *flags):
        self.lab, self.root = lab, lab.path("runtime")
        self.command = [RUNTIME, "--root", self.root, *flags]

    def adopt_stand_ins(self):
        """As an engine's shim does."""
        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.lab.defer(prctl, PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        self.lab.defer(self.delete_all)
        keep_guests_on_scratch()
        return self

    def attempt(self, *arguments, **options):
        options = {"input": "", "timeout": PATIENCE_S} | options
        command = list(map(str, [*self.command, *arguments]))
        return subprocess.run(command, capture_output=True, text=True, **options)

    def __call__(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result
        return result.stdout.strip()

    def refusal(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 1, result
        return result.stderr

    def bundle(self, config):
        bundle = self.lab.path("bundle")
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(config))
        return bundle

    def create(self, config):
        arguments = ["create", "--bundle", self.bundle(config)]
        return StandIn(self, f"c{next(_numbers)}", arguments, config["process"].get("terminal"))

    def delete_all(self, but=None):
        for state in json.loads(self("list", "--format", "json")):
            if state["id"] != but:
                self("delete", "--force", state["id"])
