"""An image in a guest, beside the same image under crun with the settings that Docker gives it."""

import fnmatch
import json
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness.paths import BUILD, KERNEL, ROOT
from harness.process import PATIENCE_S, run
from harness.sandbox import Sandbox
from test_images import BUSYBOX, docker_archive, tar_of

USERS = {"": (0, 0, [0, 9], "/root"), "app": (7, 8, [8, 9], "/srv")}

CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW
    SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"""
MOUNTS = {
    "/proc": "proc nosuid noexec nodev",
    "/dev": "tmpfs nosuid strictatime mode=755 size=65536k",
    "/dev/pts": "devpts nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5",
    "/sys": "sysfs nosuid noexec nodev ro",
    "/sys/fs/cgroup": "cgroup ro nosuid noexec nodev",
    "/dev/mqueue": "mqueue nosuid noexec nodev",
    "/dev/shm": "tmpfs nosuid noexec nodev mode=1777 size=67108864",
}
ETC = {
    "hostname": "box\n",
    "resolv.conf": "",
    "hosts": "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"
    "fe00::0 ip6-localnet\nff00::0 ip6-mcastprefix\nff02::1 ip6-allnodes\nff02::2 ip6-allrouters\n"
    "172.17.0.2 box\n",
}
# The other lines of /proc/self/status count what the process has done, or describe the kernel.
PROCESS_FACTS = "Umask|[UG]id|Groups|SigBlk|SigIgn|Cap.*|NoNewPrivs|oom_score_adj|is PID 1|leads.*"


def elf32(code):
    """A static program for 32-bit x86."""
    base, headers = 0x8048000, 84
    size = headers + len(code)
    file_header = struct.pack("<2H5I6H", 2, 3, 1, base + headers, 52, 0, 0, 52, 32, 1, 0, 0, 0)
    segment = struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096)
    return b"\x7fELF\1\1\1".ljust(16, b"\0") + file_header + segment + code


# push 1; push 0; nanosleep(esp, NULL), with 32-bit times; exit(42 + its result)
NAP_32 = bytes.fromhex("6a01 6a00 89e3 31c9 b8a2000000 cd80 8d582a b801000000 cd80")


@pytest.fixture(scope="module")
def tree(module_lab):
    tree = module_lab.path("tree")
    for name in ("bin", "etc", "tmp", "data/directory"):
        (tree / name).mkdir(parents=True)
    shutil.copy(BUILD / "tests/system/survey", tree / "bin")
    shutil.copy(shutil.which("busybox"), tree / "bin/sh")
    (tree / "bin/nap32").write_bytes(elf32(NAP_32))
    (tree / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:7:8::/srv:/bin/sh\n")
    (tree / "etc/group").write_text("root:x:0:\nextra:x:9:root,app\n")
    (tree / "data/file").touch()
    (tree / "data/one").touch()
    (tree / "data/two").hardlink_to(tree / "data/one")
    run("chmod", "-R", "a+rwx", tree / "data", tree / "bin")
    (tree / "tmp").chmod(0o1777)
    return tree


@pytest.fixture(scope="module")
def thimble(module_lab, tree):
    sandbox = Sandbox(module_lab)
    sandbox("image", "import", tree, "root.img")
    return sandbox


@pytest.fixture(scope="module")
def box(module_lab, thimble):
    """A guest with no link, whose port 80 is forwarded from the socket that this gives."""
    path = module_lab.path("http")
    thimble.start("box", "--rootfs", "root.img", "--forward", f"host:{path}=guest:80")
    return path


def docker_configuration(root, etc, user):
    uid, gid, groups, home = USERS[user]
    capabilities = [f"CAP_{name}" for name in CAPABILITIES.split()]
    held = ["bounding"] if uid else ["bounding", "effective", "permitted"]
    mounts = [
        {"destination": path, "type": kind, "source": kind, "options": options}
        for path, (kind, *options) in ((path, text.split()) for path, text in MOUNTS.items())
    ] + [
        {"destination": f"/etc/{name}", "source": f"{etc}/{name}", "options": ["rbind"]}
        for name in ETC
    ]
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    limits = {"NOFILE": 1 << 20, "NPROC": 2**64 - 1, "CORE": 2**64 - 1}
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root)},
        "hostname": "box",
        "mounts": mounts,
        "process": {
            "args": ["survey"],
            "cwd": "/",
            "env": [path, "HOSTNAME=box", f"HOME={home}"],
            "user": {"uid": uid, "gid": gid, "additionalGids": groups},
            "capabilities": dict.fromkeys(held, capabilities),
            "rlimits": [{"type": f"RLIMIT_{k}", "soft": v, "hard": v} for k, v in limits.items()],
        },
        "linux": {
            "namespaces": [
                {"type": n} for n in ("mount", "network", "uts", "pid", "ipc", "cgroup")
            ],
            "sysctl": {
                "net.ipv4.ip_unprivileged_port_start": "0",
                "net.ipv4.ping_group_range": "0 2147483647",
            },
            "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"],
        },
    }


def survey_under_crun(lab, tree, user):
    bundle = lab.path("bundle")
    for name in ("upper/etc", "work", "etc"):
        (bundle / name).mkdir(parents=True)
    (bundle / "upper/etc/mtab").symlink_to("/proc/mounts")
    for name, text in ETC.items():
        (bundle / "etc" / name).write_text(text)
    layers = f"lowerdir={tree},upperdir={bundle}/upper,workdir={bundle}/work,index=off"
    root = lab.mount("-t", "overlay", "-o", layers, "overlay")
    (bundle / "config.json").write_text(
        json.dumps(docker_configuration(root, bundle / "etc", user))
    )
    command = ["crun", "--root", bundle / "state", "run", "--bundle", bundle, bundle.name]
    return run(*command, input="")


def facts_of(survey):
    pairs = (line.split("\t") for line in survey.splitlines())
    return {
        name.strip(): value.strip()
        for name, value in pairs
        if not name.startswith("process ") or re.fullmatch(f"process ({PROCESS_FACTS})", name)
        if name != "sysctl kernel/tainted"
    }


@pytest.mark.x86_64  # The sysctls that differ depend on the rig's kernel.
def test_only_the_differences_in_the_manual_remain(module_lab, tree, thimble):
    differences, agreed = {}, set()
    for user in USERS:
        flags = ["--rootfs", "root.img", "--hostname", "box", *(["--user", user] if user else [])]
        ours = facts_of(thimble("run", "-i", *flags, "--", "survey", input=""))
        theirs = facts_of(survey_under_crun(module_lab, tree, user))
        for name in ours.keys() | theirs.keys():
            if ours.get(name) == theirs.get(name):
                agreed.add(name.split()[0])
            # Which sysctls exist depends on how each kernel was configured.
            elif not name.startswith("sysctl ") or (name in ours and name in theirs):
                differences[name] = (user, theirs.get(name), ours.get(name))
    assert agreed >= {
        "mount",
        "file",
        "text",
        "limit",
        "process",
        "env",
        "sysctl",
        "identity",
        "can",
    }

    # A comment in each row of the manual names the lines of the survey that the row explains.
    rows = re.findall(r"<!-- survey: (.*?) -->", (ROOT / "docs/from-docker.md").read_text())
    patterns = [pattern for row in rows for pattern in row.split("; ")]
    explained = {name for pattern in patterns for name in fnmatch.filter(differences, pattern)}
    unexplained = sorted(differences.keys() - explained)
    assert not unexplained, "\n".join(f"{name}: {differences[name]}" for name in unexplained)
    assert [pattern for pattern in patterns if not fnmatch.filter(differences, pattern)] == []


def test_the_root_is_one_file_system(thimble, box):
    output = thimble.sh("box", "echo >/new; stat -c %d / /bin/sh /new | uniq; du -sx /").split()
    assert len(output) == 3
    assert int(output[1]) > len(BUSYBOX) >> 10


def fetch(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(PATIENCE_S)
        client.connect(str(path))
        client.sendall(b"GET /passwd HTTP/1.0\r\n\r\n")
        return client.makefile("rb").read()


def test_a_users_server_on_port_80_of_its_host_name_is_reached(thimble, box):
    thimble.sh("box", "httpd -h /etc -p $(hostname -i):80", "--user", "1000")
    assert b"app:x:7" in fetch(box)


@pytest.mark.x86_64
def test_a_32_bit_program_runs(thimble, box):
    assert thimble.attempt("exec", "box", "nap32").returncode == 42


def test_the_kernel_moves_its_stack_at_each_system_call(thimble, box):
    assert "CONFIG_RANDOMIZE_KSTACK_OFFSET_DEFAULT=y" in Path(f"{KERNEL}.config").read_text()
    assert "randomize_kstack_offset" not in thimble.sh("box", "cat /proc/cmdline")


def test_a_guest_whose_devices_were_removed_still_serves_clones_and_wakes(thimble, box):
    thimble.sh("box", "rm -rf /dev/* 2>&1 || test ! -e /dev/urandom; umount -l /proc")
    assert thimble("exec", "box", "/bin/sh", "-c", "echo plain") == "plain"
    assert thimble("exec", "-t", "box", "/bin/sh", "-c", "test -t 0 && echo tty") == "tty"
    thimble("snapshot", "box", "bare")
    assert thimble("run", "--from", "bare", "--", "/bin/sh", "-c", "echo clone") == "clone"
    thimble("sleep", "box")
    thimble("wake", "box")


def test_the_main_command_gets_the_images_stop_signal(module_lab, thimble):
    script = "trap 'exit 3' USR2; trap 'exit 4' TERM; echo up; while :; do sleep 1; done"
    settings = {"StopSignal": "SIGUSR2", "Cmd": ["/sh", "-c", script]}
    archive = module_lab.path("saved.tar")
    archive.write_bytes(docker_archive([tar_of({"sh": BUSYBOX})], settings))
    main = thimble.spawn("run", "--name", "main", "--rootfs", archive)
    main.stdout.wait_for("up")
    other = thimble.spawn("exec", "main", *settings["Cmd"])
    other.stdout.wait_for("up")
    other.send_signal(signal.SIGTERM)
    assert other.wait() == 4
    main.send_signal(signal.SIGTERM)
    assert main.wait() == 3
