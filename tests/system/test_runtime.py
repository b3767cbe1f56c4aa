"""thimble-runtime on real guests, with the test in the engine's place."""

import fcntl
import json
import os
import signal
import socket
import stat
import struct
import termios
from pathlib import Path

import pytest

from harness.paths import THIMBLE
from harness.pods import (
    STATE,
    Runtime,
    assert_no_guest_is_left,
    bind,
    busybox_root,
    configuration,
    pod_network,
    pod_processes,
)
from harness.process import PATIENCE_S, run, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pod_kernel")]

MIB = 1 << 20
IDLE = "trap 'exit 3' TERM; echo ready; while :; do sleep 1000 & wait; done"
SANDBOX = {"annotations": {"io.kubernetes.cri.container-type": "sandbox"}}


@pytest.fixture(scope="module")
def root(module_lab):
    return busybox_root(module_lab)


@pytest.fixture(scope="module")
def runtime(module_lab):
    return Runtime(module_lab).adopt_stand_ins()


def guest_of(container):
    command = THIMBLE, "ls", "--json", "--label", f"container={container.name}"
    return json.loads(run(*command, env={"THIMBLE_STATE_DIR": str(STATE)}))[0]


def cgroup_of(pid):
    return Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().strip()[3:])


class Pod:
    def __init__(self, runtime, root):
        self.runtime, self.root = runtime, root
        self.network, self.address, self.gateway = pod_network(runtime.lab)
        self.lead = runtime.create(
            configuration(root, IDLE, joins={"network": self.network}) | SANDBOX
        )
        self.lead.start()

    def add(self, script, *mounts, shares=("network", "ipc", "uts"), **options):
        joins = self.lead.namespaces(*shares)
        return self.runtime.create(configuration(self.root, script, mounts, joins, **options))

    def run(self, script, *mounts, **options):
        """Returns the status and all the output."""
        container = self.add(script, *mounts, **options).start()
        status = container.wait()
        container.stderr.wait_for_end()
        self.runtime("delete", container.name)
        return status, container.stdout.text + container.stderr.text

    def as_guests_root(self, script):
        """Runs a script outside any container, in the share. Returns all its output."""
        name, state = guest_of(self.lead)["name"], {"THIMBLE_STATE_DIR": str(STATE)}
        run(THIMBLE, "cp", self.root / "bin/busybox", f"{name}:/busybox", env=state)
        script = f"cd /run/grants; ({script}) 2>&1; :"
        return run(THIMBLE, "exec", name, "/busybox", "sh", "-c", script, env=state)

    def grants(self):
        return {path.name for path in (self.runtime.root / self.lead.name / "grants").iterdir()}


@pytest.fixture(scope="class")
def pod(runtime, root):
    yield Pod(runtime, root)
    runtime.delete_all()
    assert_no_guest_is_left()


@pytest.fixture
def volume(lab):
    path = lab.path("volume")
    path.mkdir()
    path.chmod(0o777)
    return path


class TestInOnePod:
    def test_streams_status_and_states(self, pod, runtime):
        container = pod.add("uname -r; cat; echo bad >&2; exit 7")
        assert container.status == "created"
        assert container.stdout.text == ""
        container.start().stdout.wait_for("-thimble")
        assert container.status == "running"
        assert "stop it first" in runtime.refusal("delete", container.name)
        container.input.write(b"typed")
        container.input.close()
        assert container.wait() == 7
        assert container.stdout.text.endswith("typed")
        container.stderr.wait_for("bad")
        assert container.status == "stopped"
        assert "container not running" in runtime.refusal("kill", container.name)
        runtime("delete", container.name)
        assert "does not exist" in runtime.refusal("state", container.name)

    def test_writes_to_the_root_stay_in_the_guest_and_in_one_container(self, pod, root):
        assert pod.run("echo x >/new; rm /bin/ls; cat /new") == (0, "x\n")
        assert pod.run("ls /new")[0] == 1
        assert {path.name for path in root.iterdir()} == {"bin", "tmp"}

    def test_a_missing_program_fails_the_creation_and_leaves_nothing(self, pod, volume):
        before = pod.grants()
        with pytest.raises(RuntimeError, match="executable file `nothing` not found"):
            pod.add("", bind(volume, "/v"), args=["nothing"])
        assert pod.grants() == before

    def test_volumes_keep_numeric_owners(self, pod, volume):
        (volume / "group").mkdir()
        os.chown(volume / "group", 5, 6)
        (volume / "group").chmod(0o2777)
        script = "cd /v; stat -c %u:%g group; echo >a; mkdir b; ln -s a c; echo >group/d"
        user = {"uid": 1234, "gid": 99}
        assert pod.run(script, bind(volume, "/v"), user=user) == (0, "5:6\n")
        assert pod.run("cd /v; echo >e; chown 7:8 e; chmod 6755 e", bind(volume, "/v")) == (0, "")
        assert (
            pod.run("chmod 2750 /v/group; stat -c %a:%g /v/group", bind(volume, "/v"))[1]
            == "2750:6\n"
        )
        owners = [os.lstat(volume / name)[4:6] for name in ("a", "b", "c", "group/d", "e")]
        assert owners == [(1234, 99)] * 3 + [(1234, 6), (7, 8)]
        assert stat.S_IMODE((volume / "e").stat().st_mode) == 0o755

    def test_containers_share_a_volume_with_its_fifos_and_a_part_of_it(self, pod, volume):
        (volume / "part").mkdir()
        before = pod.grants()
        script = "until [ -p /v/pipe ]; do sleep 0.1; done; cat /v/pipe; cat /v/part/file"
        reader = pod.add(script, bind(volume, "/v", "ro")).start()
        script = "ls /v/part; echo there >/part/file; mkfifo /v/pipe; echo hello >/v/pipe"
        assert pod.run(script, bind(volume, "/v"), bind(volume / "part", "/part")) == (0, "")
        assert reader.wait() == 0
        assert reader.stdout.text == "hello\nthere\n"
        pod.runtime("delete", reader.name)
        assert pod.grants() == before

    def test_the_host_keeps_what_is_read_only_so(self, pod, volume):
        """Root in the guest, outside any container, tries the whole share."""
        pod.runtime.delete_all(but=pod.lead.name)
        container = pod.add("echo ready; cat", bind(volume, "/v", "ro"))
        container.start().stdout.wait_for("ready")
        before = pod.grants()
        output = pod.as_guests_root("""for name in root-* volume-* .; do echo >$name/x; done
            rmdir volume-*; rm *.json; mv volume-* other""")
        assert [line for line in output.splitlines() if "Read-only" not in line] == []
        assert len(output.splitlines()) >= 7
        assert pod.grants() == before
        assert list(volume.iterdir()) == []
        pod.runtime("delete", "--force", container.name)

    def test_read_only_holds_inside_a_writable_volume_and_for_later_mounts(self, pod, volume, lab):
        (volume / ".git").mkdir()
        followed = lab.mount("--make-shared", "-t", "tmpfs", "followed")
        (followed / "later").mkdir()
        mounts = bind(volume, "/v"), bind(volume / ".git", "/v/.git", "ro")
        container = pod.add("cat", *mounts, bind(followed, "/f", "ro", "rslave"))
        run("mount", "-t", "tmpfs", "later", followed / "later")
        pod.as_guests_root(
            "for v in volume-*; do touch $v/a $v/.git/a $v/later/a; mv $v/.git $v/b; done"
        )
        assert sorted(path.name for path in volume.rglob("*")) == [".git", "a"]
        assert list((followed / "later").iterdir()) == []
        pod.runtime("delete", container.name)

    def test_the_monitor_is_as_exposed_to_the_oom_killer_as_any_container(self, pod):
        score = Path(f"/proc/{guest_of(pod.lead)['monitor_pid']}/oom_score_adj")
        for given, expected in (500, "500\n"), (-997, "500\n"):
            assert pod.run("cat /proc/self/oom_score_adj", oomScoreAdj=given) == (0, f"{given}\n")
            assert score.read_text() == expected

    def test_updates_of_a_config_map_and_of_one_file_are_seen(self, pod, volume):
        for version in "12":
            (volume / version).mkdir()
            (volume / version / "key").write_text(version)
        (volume / "..data").symlink_to("1")
        (volume / "key").symlink_to("..data/key")
        (volume / "hosts").write_text("short")
        script = 'cat /v/key /etc/hosts; until [ "$(cat /v/key /etc/hosts)" = 2longer ]; do :; done'
        mounts = bind(volume, "/v", "ro"), bind(volume / "hosts", "/etc/hosts")
        container = pod.add(script, *mounts).start()
        container.stdout.wait_for("1short")
        (volume / "next").symlink_to("2")
        (volume / "next").rename(volume / "..data")
        (volume / "hosts").write_text("longer")
        assert container.wait() == 0

    def test_shared_memory_is_the_guests_own(self, pod, lab):
        source = lab.mount("-t", "tmpfs", "-o", "size=3m", "shm") / "shm"
        source.mkdir()
        memory = bind(source, "/dev/shm")
        assert pod.run("echo kept >/dev/shm/a", memory) == (0, "")
        status, output = pod.run("cat /dev/shm/a; df -k /dev/shm", memory)
        assert output.startswith("kept\n")
        assert " 3072 " in output
        assert os.listdir(memory["source"]) == []

    @pytest.mark.parametrize(
        ("mount", "words"),
        [
            (bind("/dev/kvm", "/k"), "host's device /dev/kvm"),
            (bind("/missing", "/m"), "cannot find /missing"),
            (bind("/tmp", "/t", "rshared"), "Bidirectional"),
            ({"type": "ext4", "source": "/dev/vda", "destination": "/d"}, "host's ext4"),
        ],
    )
    def test_mounts_that_are_refused(self, pod, mount, words):
        with pytest.raises(RuntimeError, match=words):
            pod.add("true", mount)

    def test_namespaces_are_joined_only_within_the_pod(self, pod, root, lab):
        stranger = lab.spawn("unshare", "--net", "sh", "-c", "echo ready; cat")
        stranger.stdout.wait_for("ready")
        assert "sleep 1000" in pod.run("ps", shares=["network", "pid"])[1]
        assert "sleep 1000" not in pod.run("ps")[1]
        for joins, words in (
            (pod.lead.namespaces("network") | {"ipc": "/proc/1/ns/ipc"}, "outside its pod"),
            ({"network": "/proc/1/ns/net"}, "host's network namespace"),
            ({"network": f"/proc/{stranger.pid}/ns/net"}, "a container outside it"),
        ):
            with pytest.raises(RuntimeError, match=words):
                pod.runtime.create(configuration(root, "true", joins=joins))

    def test_user_capabilities_seccomp_and_limits_are_a_containers_own(self, pod):
        rules = [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]
        linux = {"seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}}
        limits = [{"type": "RLIMIT_CORE", "hard": 2**64 - 1, "soft": 2**64 - 1}]
        script = "ulimit -c; grep CapEff /proc/self/status; mkdir /tmp/a"
        status, output = pod.run(script, linux=linux, rlimits=limits, capabilities={})
        assert output.startswith("unlimited\nCapEff:\t0000000000000000\n")
        assert "No space left" in output
        assert pod.run("mkdir /tmp/a") == (0, "")

    def test_the_guest_has_the_pods_network(self, pod):
        status, output = pod.run("ip addr show eth0; ip route; ip -6 route; cat /proc/net/arp")
        for words in ("mtu 1400", f"{pod.address}/24", "::2/64", f"default via {pod.gateway}"):
            assert words in output
        assert "ee:ee:ee:ee:ee:ee" in output
        server = pod.add("echo ready; nc -l -p 8080 -e cat").start()

        def connect():
            try:
                return socket.create_connection((pod.address, 8080), PATIENCE_S)
            except ConnectionRefusedError:
                return None

        with wait_until(connect) as connection:
            connection.sendall(b"ping")
            assert connection.recv(10) == b"ping"
        assert server.wait() == 0

    def test_a_low_port_takes_a_capability_as_under_runc(self, pod):
        assert "bind: Permission denied" in pod.run("httpd -p 80 2>&1")[1]

    def test_the_loopback_on_the_host_leads_to_the_guests(self, pod):
        server = pod.add("mkdir /w; echo inner >/w/a; httpd -p 127.0.0.1:8081 -h /w; echo up; cat")
        server.start().stdout.wait_for("up")
        fetch = "curl", "-sS", "--noproxy", "*", "http://127.0.0.1:8081/a"
        assert run("nsenter", f"--net={pod.network}", *fetch) == "inner\n"

    def test_exec_with_signals_and_a_kill_on_the_host(self, pod, runtime):
        assert (
            pod.lead.sh("id -u; pwd; echo $A", "-u", "5", "--cwd", "/tmp", "-e", "A=b")
            == "5\n/tmp\nb"
        )
        assert runtime.attempt("exec", pod.lead.name, "sh", "-c", "exit 9").returncode == 9
        assert "not found" in runtime.refusal("exec", pod.lead.name, "nothing")
        polite, stubborn = pod.lead.spawn(IDLE), pod.lead.spawn("echo ready; exec sleep 4321")
        for process, number, status in (polite, signal.SIGTERM, 3), (stubborn, signal.SIGKILL, -9):
            process.stdout.wait_for("ready")
            assert "sleep 4321" in runtime("ps", pod.lead.name) or process is polite
            os.kill(process.pid, number)
            assert process.wait() == status
        wait_until(lambda: "sleep 4321" not in runtime("ps", pod.lead.name))
        assert json.loads(runtime("ps", "--format", "json", pod.lead.name)) == [pod.lead.pid]

    @pytest.mark.parametrize("kind", ["container", "exec"])
    def test_a_terminal(self, pod, kind):
        script = """trap 'stty size' WINCH; tty; read line; echo "<$line>"
            trap 'seq 3000; exit 4' INT; echo armed; while :; do sleep 0.1; done"""
        if kind == "exec":
            process = pod.lead.spawn(script, terminal=True)
        else:
            process = pod.add(script, terminal=True).start()
        process.stdout.wait_for(r"/dev/pts/\d+\r\n")
        process.input.write(b"ax\x7fb\r")
        process.stdout.wait_for("<ab>\r\narmed")
        fcntl.ioctl(process.input, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
        process.stdout.wait_for("33 111")
        process.input.write(b"\x03")
        assert process.wait() == 4
        assert process.stdout.text.endswith("2999\r\n3000\r\n")

    def test_pause_resume_update_and_kill(self, pod, runtime):
        mount = {"type": "cgroup2", "destination": "/cgroup"}
        config = configuration(pod.root, IDLE, [mount], pod.lead.namespaces("network"))
        config["linux"]["namespaces"].append({"type": "cgroup"})
        container = runtime.create(config).start()
        container.stdout.wait_for("ready")
        runtime("update", "--resources=-", container.name, input='{"pids": {"limit": 77}}')
        assert container.sh("cat /cgroup/pids.max") == "77"
        huge = json.dumps({"memory": {"limit": 1 << 40}})
        assert "cannot grow" in runtime.refusal("update", "-r", "-", container.name, input=huge)
        runtime("pause", container.name)
        runtime("kill", container.name)
        assert container.status == "paused"
        assert "paused" in runtime.refusal("exec", container.name, "true")
        runtime("resume", container.name)
        assert container.wait() == 3

    def test_running_out_of_memory_is_137_and_an_event_of_the_hosts(self, pod):
        limit = {"resources": {"memory": {"limit": 16 * MIB}}}
        for script, kills in (("exec tail /dev/zero", 1), ("exit 137", 0)):
            container = pod.add(script, linux=limit)
            events = cgroup_of(container.pid) / "memory.events"
            assert container.start().wait() == 137
            assert f"oom_kill {kills}\n" in events.read_text()
        assert pod.lead.status == "running"


@pytest.fixture
def alone(runtime):
    yield runtime
    runtime.delete_all()
    assert_no_guest_is_left()
    assert list(runtime.root.iterdir()) == []
    assert [path for path in Path("/sys/fs/cgroup/pods").iterdir() if path.is_dir()] == []


def test_a_lone_container_is_sized_from_its_limits_and_has_hooks(alone, root, lab):
    resources = {"memory": {"limit": 128 * MIB}, "cpu": {"quota": 150000, "period": 100000}}
    # An image can make Podman say that it is a sandbox.
    config = configuration(root, "exec cat", linux={"resources": resources}) | SANDBOX
    log = lab.path("hooks")
    config["hooks"] = {
        kind: [{"path": "/bin/sh", "args": ["sh", "-c", f"(cat; echo) >>{log}"]}]
        for kind in ("prestart", "poststart", "poststop")
    }
    container = alone.create(config).start()
    guest, cgroup = guest_of(container), cgroup_of(container.pid)
    assert (guest["cpus"], guest["memory_bytes"]) == (2, 196 * MIB)
    assert (cgroup / "cpu.max").read_text() == "150000 100000\n"
    assert 228 * MIB < int((cgroup / "memory.max").read_text()) < 230 * MIB
    processes = pod_processes()
    assert {"thimble-keeper", "thimble-vmm", "thimble-share"} < set(processes.values())
    assert set(map(cgroup_of, processes)) == {cgroup}
    alone("kill", container.name, "KILL")
    assert container.wait() == 137
    alone("delete", container.name)
    states = list(map(json.loads, log.read_text().splitlines()))
    assert [state["status"] for state in states] == ["created", "running", "stopped"]
    assert states[0]["pid"] == container.pid


def test_a_sandbox_is_sized_from_the_pods_cgroup_and_no_annotation_counts(alone, root, lab):
    runtime = Runtime(lab, "--systemd-cgroup")
    lab.defer(runtime.delete_all)
    pod_cgroup = Path("/sys/fs/cgroup/kube.slice/kube-pod1.slice")
    pod_cgroup.mkdir(parents=True)
    for folder in pod_cgroup.parent.parent, pod_cgroup.parent:
        (folder / "cgroup.subtree_control").write_text("+memory +cpu")
    (pod_cgroup / "memory.max").write_text("256M")
    other = alone.create(configuration(root, IDLE))
    config = configuration(root, IDLE, linux={"cgroupsPath": "kube-pod1.slice:cri:one"}) | SANDBOX
    config["annotations"] |= {
        "io.kubernetes.cri.sandbox-id": other.name,
        "run.oci.seccomp.receiver": "/x",
    }
    container = runtime.create(config)
    assert cgroup_of(container.pid) == pod_cgroup / "cri-one.scope"
    assert guest_of(container)["memory_bytes"] == 222 * MIB
    assert guest_of(container)["name"] != guest_of(other)["name"]
    runtime.delete_all()


@pytest.mark.parametrize("arguments", ["kill {} 9", "delete --force {}"])
def test_a_guest_that_ignores_sigkill_ends_all_the_same(alone, root, arguments):
    container = alone.create(configuration(root, IDLE)).start()
    os.kill(guest_of(container)["monitor_pid"], signal.SIGSTOP)
    alone(*arguments.format(container.name).split())
    assert container.wait() == -9


def test_the_end_of_the_guest_ends_each_container_and_frees_the_network(alone, root):
    pod = Pod(alone, root)
    member = pod.add(IDLE).start()
    os.kill(guest_of(pod.lead)["monitor_pid"], signal.SIGKILL)
    assert (member.wait(), pod.lead.wait()) == (137, 137)
    member.stderr.wait_for("thimble-runtime: .*guest")
    alone.delete_all()
    assert "thimble0" not in run("ip", "-netns", pod.network.name, "link")
    run("busybox", "ping", "-c", "1", pod.address)


def test_a_policy_sets_the_defaults_and_grants_nothing(alone, root, lab):
    policy = lab.path("policy.json")
    runtime = Runtime(lab, "--policy", policy)
    policy.write_text('{"allow": ["public"]}')
    with pytest.raises(RuntimeError, match='a pod cannot have "allow"'):
        runtime.create(configuration(root, "true"))
    policy.write_text('{"memory": "200M", "jail": "strict"}')
    assert guest_of(runtime.create(configuration(root, "true")))["memory_bytes"] == 200 * MIB
    runtime.delete_all()
