"""Each layer of the process jail, seen from a thread whose seccomp filter a debugger has lifted."""

import ctypes
import os
import pwd
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness.api import Api, serve
from harness.monitor import Monitor
from harness.paths import VMM
from harness.process import AS_TESTER, run
from harness.tiny_kernel import HALT, start_tiny, tiny_kernel
from harness.tracee import Tracee

CWD = -100
NAMESPACES = ["user", "mnt", "net", "ipc", "uts"]
CREATE = os.O_CREAT | os.O_WRONLY
RLIMIT_CORE = 4


def missing_layers(guest):
    return set(guest.wait_event("start")["jail"]["missing"])


def directory(lab, name):
    path = lab.path(name)
    path.mkdir()
    path.chmod(0o777)
    (path / "file").write_text("text")
    (path / "file").chmod(0o666)
    return path


class Jailed:
    def __init__(self, lab, options):
        self.sockets, self.allowed, self.outside = (directory(lab, name) for name in "abc")
        inherited = os.open(self.outside, os.O_RDONLY)
        flags = ["--api-sock", self.sockets / "api", "--allow-dir", self.allowed]
        self.guest = start_tiny(lab, HALT, *flags, pass_fds=[inherited], **options)
        os.close(inherited)
        self.guest.wait_event("start")
        self.proc = Path(f"/proc/{self.guest.pid}")

    def call(self, *arguments, thread="console"):
        with Tracee(self.guest.threads()[thread], filtered=False) as tracee:
            return tracee.call(*arguments)


@pytest.fixture(scope="module", params=[{}, AS_TESTER], ids=["root", "tester"])
def jailed(module_lab, request):
    return Jailed(module_lab, request.param)


def test_every_layer_is_reported(jailed):
    assert len(jailed.guest.wait_event("start")["jail"]["in_force"]) == 10
    assert not missing_layers(jailed.guest)
    for name in NAMESPACES:
        assert (jailed.proc / "ns" / name).readlink() != Path("/proc/self/ns", name).readlink()


def test_the_user_namespace_has_no_other_user(jailed):
    assert jailed.call("setuid", 1) == "EINVAL"


def test_the_network_namespace_has_no_link(jailed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = struct.pack("=H", socket.AF_INET) + struct.pack("!H", server.getsockname()[1])
        fd = jailed.call("socket", socket.AF_INET, socket.SOCK_DGRAM, 0)
        target = address + socket.inet_aton("127.0.0.1") + bytes(8)
        assert jailed.call("connect", fd, target, len(target)) == "ENETUNREACH"


def test_the_ipc_namespace_hides_the_hosts_memory(jailed):
    assert ctypes.CDLL(None).shmget(0x7411, 4096, 0o1666) >= 0
    assert jailed.call("shmget", 0x7411, 4096, 0) == "ENOENT"


def test_the_uts_namespace_keeps_names_apart(jailed):
    name = socket.gethostname()
    assert jailed.call("sethostname", "other", 5) == "EPERM"
    run("nsenter", "--target", jailed.guest.pid, "--uts", "hostname", "other")
    assert socket.gethostname() == name


def test_the_root_holds_only_its_directories(jailed):
    for path in (jailed.outside / "file", "/etc/passwd", "/proc/self", "/dev/kvm"):
        assert jailed.call("faccessat", CWD, path, 0) == "ENOENT"
    assert jailed.call("faccessat", CWD, jailed.allowed / ".." / jailed.outside.name, 0) == "ENOENT"
    assert jailed.call("faccessat", CWD, "/", os.W_OK) in ("EROFS", "EACCES")
    mounts = {line.split()[4] for line in (jailed.proc / "mountinfo").read_text().splitlines()}
    assert mounts == {"/", str(jailed.sockets), str(jailed.allowed)}


def test_no_descriptor_leads_out(jailed):
    descriptors = list(jailed.proc.glob("task/*/fd/*"))
    assert descriptors and not [fd for fd in descriptors if fd.is_dir()]


def test_there_are_no_capabilities(jailed):
    status = (jailed.proc / "status").read_text()
    for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb"):
        assert f"Cap{kind}:\t{0:016}\n" in status
    assert jailed.call("chroot", "/") == "EPERM"


def test_landlock_leaves_only_the_allowed_directory_open(jailed):
    assert jailed.call("faccessat", CWD, jailed.sockets / "file", os.R_OK) == 0
    assert jailed.call("openat", CWD, jailed.sockets / "file", os.O_RDONLY) == "EACCES"
    assert jailed.call("openat", CWD, jailed.sockets / "new", CREATE, 0o600) == "EACCES"
    assert jailed.call("symlinkat", "/", CWD, jailed.allowed / "link") == "EACCES"
    assert jailed.call("openat", CWD, jailed.allowed / "file", os.O_RDWR) >= 0


def test_the_limits_cannot_be_raised(jailed):
    assert jailed.call("setrlimit", RLIMIT_CORE, struct.pack("QQ", 1, 1)) == "EPERM"
    assert jailed.call("dup3", 2, 2000, 0) == "EBADF"


def test_the_api_refuses_the_monitor_itself(jailed):
    address = struct.pack("=H", socket.AF_UNIX) + os.fsencode(jailed.sockets / "api") + b"\0"
    fd = jailed.call("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0)
    assert jailed.call("connect", fd, address, len(address)) == 0
    request = b'PATCH /vm HTTP/1.1\r\nContent-Length: 18\r\n\r\n{"state":"Paused"}'
    jailed.call("write", fd, request, len(request))
    jailed.call("read", fd, bytes(256), 256)  # Returns once the API has dealt with it.
    assert Api(jailed.sockets / "api").get("/")["state"] == "Running"


def test_api_paths_stay_in_the_allowed_directory(jailed):
    api = Api(jailed.sockets / "api")
    api.patch("/vm", state="Paused")
    (jailed.allowed / "way out").symlink_to(jailed.sockets)
    for place in (
        jailed.outside,
        jailed.sockets,
        jailed.allowed / "..",
        jailed.allowed / "way out",
    ):
        assert "--allow-dir" in api.refusal("PUT", "/snapshot/create", snapshot_dir=place / "saved")
    api.put("/snapshot/create", snapshot_dir=jailed.allowed / "saved")
    assert (jailed.allowed / "saved/state").exists()


def test_an_api_without_allowed_directories_keeps_the_view(lab):
    guest, api = serve(lab, "--kernel", tiny_kernel(lab, HALT))
    assert missing_layers(guest) == {"root"}
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=directory(lab, "anywhere") / "saved")


@pytest.mark.parametrize("spelling", ["link/vsock", "link/../real/vsock", "./real//vsock", "vsock"])
def test_a_socket_is_found_again_however_its_path_is_spelled(lab, spelling):
    (lab.dir / "real").mkdir()
    (lab.dir / "link").symlink_to(lab.dir / "real")
    guest = start_tiny(lab, HALT, "--vsock", spelling, cwd=lab.dir)
    assert not missing_layers(guest)
    assert (lab.dir / spelling).is_socket()
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")
    assert not (lab.dir / spelling).exists()


def calls_of_a_start(lab, *flags):
    """The first thread's system calls, with the path of each descriptor."""
    log = lab.path("calls")
    guest = lab.monitor(*flags, "--timeout", "1ms", wrapper=["strace", "-y", "-o", log])
    assert guest.ending()[1] == "timeout"
    return log.read_text().splitlines()


def first_call(calls, pattern):
    return next(number for number, call in enumerate(calls) if re.match(pattern, call))


def test_the_process_is_jailed_before_it_loads_a_kernel_or_a_snapshot(lab):
    kernel, saved = tiny_kernel(lab, HALT), lab.path("saved")
    _, api = serve(lab, "--kernel", kernel, "--memory", "16M")
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=saved)
    for flags, loading in (
        (["--kernel", kernel], rf"p?read\w*\(\d+<{re.escape(str(kernel))}>"),
        (["--restore", saved], r"ioctl\(.*KVM_CREATE_VM"),
    ):
        calls = calls_of_a_start(lab, *flags)
        for layer in ("pivot_root", "capset", "landlock_restrict_self"):
            assert first_call(calls, layer) < first_call(calls, loading)


def test_a_kernel_that_is_refused_in_the_jail_leaves_no_socket(lab):
    (lab.dir / "junk").write_bytes(bytes(8192))
    guest = lab.monitor("--kernel", lab.dir / "junk", "--vsock", lab.dir / "vsock")
    assert "junk" in guest.refusal()
    assert not (lab.dir / "vsock").exists()


def test_a_missing_layer_is_reported_or_refused(lab):
    lab.sysctl("user.max_user_namespaces", 0)
    strict = start_tiny(lab, HALT, "--vsock", lab.dir / "vsock", **AS_TESTER)
    assert "user_namespace" in strict.refusal(1) and "--jail auto" in strict.stderr.text
    assert not (lab.dir / "vsock").exists()

    guest = start_tiny(lab, HALT, "--jail", "auto", **AS_TESTER)
    lost = {f"{name}_namespace" for name in ("user", "mount", "network", "ipc", "uts")} | {"root"}
    assert missing_layers(guest) == lost
    guest.stderr.wait_for("without the jail's user_namespace layer")


def test_root_can_choose_the_user_the_network_and_the_cgroup(lab):
    cgroup = Path("/sys/fs/cgroup/thimble-jail")
    cgroup.mkdir()
    lab.defer(cgroup.rmdir)
    run("ip", "netns", "add", "jail")
    lab.defer(run, "ip", "netns", "delete", "jail")
    run("ip", "-n", "jail", "tuntap", "add", "inside", "mode", "tap")

    flags = ["--uid", 1234, "--gid", 5678, "--netns", "/run/netns/jail", "--cgroup", cgroup]
    guest = start_tiny(lab, HALT, *flags, "--net", "tap=inside", "--vsock", lab.dir / "vsock")
    assert not missing_layers(guest)
    proc = Path(f"/proc/{guest.pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    assert [status[key].split() for key in ("Uid", "Gid", "Groups")] == [
        ["1234"] * 4,
        ["5678"] * 4,
        [],
    ]
    assert (proc / "ns/net").stat().st_ino == Path("/run/netns/jail").stat().st_ino
    assert (cgroup / "cgroup.procs").read_text().split() == [str(guest.pid)]


@pytest.mark.parametrize("flag", ["--netns", "--cgroup", "--allow-dir"])
def test_a_missing_place_is_refused(lab, flag):
    assert "nowhere" in start_tiny(lab, HALT, flag, lab.dir / "nowhere").refusal()


def test_it_runs_in_the_layout_of_firecrackers_jailer(lab):
    """A pivoted root with the binary, /dev/kvm and the guest's files, and no /proc."""
    user = pwd.getpwnam("tester")
    root = lab.dir / "firecracker/id/root"
    for name in ("dev", "run", "old"):
        (root / name).mkdir(parents=True)
    shutil.copy(VMM, root / "firecracker")
    shutil.copy(shutil.which("busybox"), root)
    tiny_kernel(lab, HALT).rename(root / "kernel")
    for name in ("first", "second"):
        lab.disk().rename(root / name)
    os.mknod(root / "dev/kvm", 0o20600, os.stat("/dev/kvm").st_rdev)
    run("chown", "-R", "tester:tester", root)

    script = f"""
        mount --bind {root} {root} && cd {root} && pivot_root . old && /busybox umount -l /old
        exec /busybox nsenter -F -S {user.pw_uid} -G {user.pw_gid} /firecracker \
            --id id --start-time-us 1 --start-time-cpu-us 2 --parent-cpu-time-us 3 \
            --api-sock /run/firecracker.socket --jail strict --events /events
    """
    guest = lab.adopt(Monitor(["unshare", "--mount", "sh", "-ec", script], root / "events"))
    path = root / "run/firecracker.socket"
    as_the_monitor_names_it = Path("/run/firecracker.socket")
    as_the_monitor_names_it.symlink_to(path)
    lab.defer(as_the_monitor_names_it.unlink)
    api = Api(as_the_monitor_names_it)
    api.put("/boot-source", kernel_image_path="/kernel")
    api.put("/drives/d", drive_id="d", path_on_host="first", is_root_device=True)
    api.put("/vsock", guest_cid=3, uds_path="v.sock")
    api.action("InstanceStart")
    assert missing_layers(guest) == {"root"}
    api.patch("/drives/d", drive_id="d", path_on_host="/second")
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")
    assert not path.exists()
