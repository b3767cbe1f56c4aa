"""Images and copies, as an ordinary user meets them."""

import fcntl
import hashlib
import io
import json
import os
import random
import shutil
import signal
import struct
import tarfile
from pathlib import Path

import pytest

from harness.process import AS_TESTER, run, wait_until
from harness.sandbox import Sandbox, parent_of

BUSYBOX = Path(shutil.which("busybox")).read_bytes()
CAP_NET_RAW = 1 << 13
SLOW_S = 3000


@pytest.fixture
def user(lab):
    return Sandbox(lab, **AS_TESTER)


def tar_of(files, **attributes):
    """`files` maps names to contents, and `attributes` some of those names to more of a TarInfo."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            for key, value in attributes.get(name, {}).items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def docker_archive(layers, settings):
    digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
    rootfs = {"diff_ids": [f"sha256:{digest}" for digest in digests]}
    files = dict(zip(digests, layers, strict=True))
    files["config"] = json.dumps({"config": settings, "rootfs": rootfs}).encode()
    files["manifest.json"] = json.dumps([{"Config": "config", "Layers": digests}]).encode()
    return tar_of(files)


def test_a_container_image_brings_its_settings_owners_and_capabilities(lab, user):
    capability = struct.pack("<5I", 0x02000001, CAP_NET_RAW, 0, 0, 0).decode()
    base = tar_of(
        {"sh": BUSYBOX, "cat": BUSYBOX, "gone": b"", "etc/passwd": b"app:x:7:8::/srv:/sh\n"},
        cat={"uid": 70000, "pax_headers": {"SCHILY.xattr.security.capability": capability}},
    )
    script = """
        echo "$0 $(id -u) $PWD $HOME $A $(stat -c %u /cat)" /gon*
        /cat /proc/self/status | sed -n 's/^CapEff:.//p'
        """
    settings = {"Env": ["A=b"], "User": "app", "WorkingDir": "/work", "Cmd": ["default"]}
    archive = lab.path("saved.tar")
    archive.write_bytes(
        docker_archive(
            [base, tar_of({".wh.gone": b""})], settings | {"Entrypoint": ["/sh", "-c", script]}
        )
    )
    expected = f"default 7 /work /srv b 70000 /gon*\n{CAP_NET_RAW:016x}"

    assert user("run", "--rootfs", archive) == expected
    assert json.loads(user("image", "prune", "--json"))["removed"] == 1
    with archive.open("rb") as stream:
        assert '"app"' in user("image", "import", "-", "app.img", stdin=stream)
    archive.unlink()
    assert user("run", "--rootfs", "app.img") == expected
    assert "cannot import" in user.refusal("run", "--rootfs", "/etc/passwd", "--", "true")
    assert "SOURCE FILE" in user.refusal("image", "import", "app.img")


def test_linux_reads_all_of_a_root_that_comes_through_a_pipe(lab, user):
    chance = random.Random(5)
    noise = chance.randbytes(200_000)
    # Long names, so that the directory has a long index.
    files = {f"t/wide/{number:0200}": b"%d\n" % number for number in range(400)}
    files |= {f"t/{size}": noise[:size] for size in (0, 1, 65535, 65536, 65537, 200_000)}
    files |= {"t/copy": noise, "t/holes": bytes(140_000) + b"end", "t/zeros": bytes(70_000)}
    sums = "".join(f"{hashlib.md5(text).hexdigest()}  {name}\n" for name, text in files.items())
    archive = lab.path("root.tar")
    archive.write_bytes(
        tar_of(
            files | {"sh": BUSYBOX, "sums": sums.encode(), "link": b"", "disk": b""},
            link={"type": tarfile.LNKTYPE, "linkname": "t/copy"},
            disk={"type": tarfile.BLKTYPE, "devmajor": 0x123, "devminor": 0x45678},
        )
    )
    script = "md5sum -sc sums; ls t/wide | wc -l; stat -c %h link; stat -c %t:%T disk"
    piped = Sandbox(
        lab, ["bash", "-c", f'"$0" run --rootfs <(gzip -1 <{archive}) "$@"'], **AS_TESTER
    )

    assert piped("--workdir", "/", "--", "/sh", "-ec", script).split() == ["400", "2", "123:45678"]


def importers(sandbox):
    names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in sandbox.processes()}
    return [pid for pid, name in names.items() if name == "thimble-image\n"]


def test_a_prune_takes_no_image_from_a_guest_that_starts(lab, user):
    root = lab.path("root.tar")
    root.write_bytes(tar_of({"file": b""}))
    # An importer takes the cache's lock once the source's times are in the past.
    lock = user.state / ".images/lock"
    wait_until(lambda: user("image", "inspect", root) and lock.exists())
    user("image", "prune")

    with lock.open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        # A start opens its root first, so it need not go on to boot.
        start = user.spawn("run", "--rootfs", root, "--disk", "missing")
        wait_until(lambda: importers(user))
        importer = importers(user)[0]
        status, keeper = Path(f"/proc/{importer}/status"), parent_of(importer)
        os.kill(keeper, signal.SIGSTOP)
    wait_until(lambda: "zombie" in status.read_text())
    assert json.loads(user("image", "prune", "--json"))["removed"] == 1
    os.kill(keeper, signal.SIGCONT)

    assert start.wait() == 125
    start.stderr.wait_for("cannot open disk .*missing")


def test_copies_in_and_out(lab, user):
    source = lab.path("source")
    (source / "a b").mkdir(parents=True)
    (source / "a b/data").write_bytes(random.Random(3).randbytes(1_000_000))
    (source / "link").symlink_to("a b/data")
    user.start("box", "--user", "nobody", "--copy-limit", "2M")

    user("cp", source, "box:/new/tree")
    assert user.sh("box", "cd /new/tree; stat -c %U . link a*/data | uniq") == "nobody"
    user.sh("box", "cd /new/tree; mkfifo pipe; echo >tool; chmod 4755 tool")
    user("cp", "box:/new/tree", "out")
    out = lab.dir / "out"
    assert sorted(os.listdir(out)) == ["a b", "link", "tool"]
    assert (out / "tool").stat().st_mode & 0o7777 == 0o755
    run("diff", "-r", "--no-dereference", "-x", "tool", source, out)

    user.sh("box", "truncate -s 100G /tmp/huge")
    assert "limit of 2097152 bytes" in user.refusal("cp", "box:/tmp/huge", "huge")
    assert "No such file" in user.refusal("cp", "box:/missing", "missing")
    user.sh("box", "mount -t tmpfs -o size=64k none /mnt", "--user", "root")
    assert "No space left" in user.refusal("cp", source, "box:/mnt")
    assert not (lab.dir / "huge").exists()


PROJECT = {
    "Makefile": "check: add\n\tpython3 check.py\n",
    "add.c": "#include <stdlib.h>\nint main(int n, char **v) { return atoi(v[1]) + atoi(v[2]); }\n",
    "check.py": (
        "import os\n"
        "total = os.spawnl(os.P_WAIT, './add', 'add', '20', '22')\n"
        "os.makedirs('results', exist_ok=True)\n"
        "print(total, file=open('results/total', 'w'))\n"
        "raise SystemExit(0 if total == int(os.environ['EXPECTED']) else 7)\n"
    ),
}


def test_a_project_is_built_and_tested_in_debian(lab, user, debian_image):
    project = lab.path("project")
    project.mkdir()
    for name, text in PROJECT.items():
        (project / name).write_text(text)

    user.start("box", "--rootfs", debian_image, "--memory", "256M", "--workdir", "/src")
    user("cp", f"{project}/.", "box:/src")
    assert "cc " in user("exec", "-e", "EXPECTED=42", "box", "--", "make", timeout=SLOW_S)
    user("cp", "box:results", "results")
    assert (lab.dir / "results/total").read_text() == "42\n"
    assert user.attempt("exec", "-e", "EXPECTED=1", "box", "python3", "check.py").returncode == 7
    user("stop", "box")
    user.wait_until_clean()


RUN_A_CONTAINER = """
until systemctl is-active --quiet docker; do
    ! systemctl is-failed docker >&2 || { journalctl -u docker -u containerd >&2; exit 1; }
    sleep 2
done
tar -cC /bin busybox | docker import - local >&2
cat /proc/1/comm
docker info --format '{{.Driver}} {{.CgroupDriver}}'
docker run --rm --memory 32m local /busybox sh -c \
    'echo $$; cat /sys/fs/cgroup/memory.max; ping -c 1 -W 60 172.17.0.1 >&2'
systemctl is-system-running --wait
"""


@pytest.mark.slow
def test_systemd_boots_and_docker_runs_a_container(lab, user, full_kernel, docker_image):
    kernel = shutil.copy(full_kernel, lab.path("vmlinux"))
    image = shutil.copy(docker_image, lab.path("docker.img"))
    flags = ["--kernel", kernel, "--rootfs", image, "--memory", "1G", "--workspace", "work.img"]
    user.start("box", *flags, "--init", "/sbin/init")

    output = user("exec", "box", "--", "sh", "-ec", RUN_A_CONTAINER, timeout=SLOW_S)
    assert output.split() == ["systemd", "overlay2", "systemd", "1", str(32 << 20), "running"]
    user("stop", "box")
    run("e2fsck", "-fn", lab.dir / "work.img")
