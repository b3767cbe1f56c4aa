"""`thimble cp` beside `cp -a`, its tar streams, and copies that are interrupted."""

import contextlib
import hashlib
import io
import os
import random
import re
import signal
import socket
import stat
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness.paths import ROOT, THIMBLE
from harness.process import run, wait_until
from harness.sandbox import Sandbox

MIB = 1 << 20
UMASK = 0o022
ACL = "system.posix_acl_access"
# In the future, so that reading a file leaves it as it is.
ATIME_NS = 4_000_000_000_987_654_321
# Even root is an ordinary user without its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


def make_rich_tree(top):
    def make(name, content=b"x", mode=0o644, xattrs=()):
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)
        for key, value in xattrs:
            os.setxattr(path, key, value)
        return path

    for name in ["a b", "-", "new\nline", "é", "e\u0301", os.fsdecode(b"\xff"), "n" * 255, "..."]:
        make(f"names/{name}", os.fsencode(name))
    for mode in [0o400, 0o600, 0o666, 0o750, 0o1644, 0o2755, 0o4755]:
        make(f"modes/{mode:o}", mode=mode)
    make("none", b"")
    make("data", random.Random(1).randbytes(200_000))
    with make("sparse", b"").open("r+b") as sparse:
        sparse.seek(MIB)
        sparse.write(b"middle")
        sparse.truncate(3 * MIB)
    make("sealed/noted", mode=0o444, xattrs=[("user.note", b"\0\xff"), ("user.empty", b"")])
    make("privileged", xattrs=[("trusted.x", b"1"), ("security.x", b"1")])
    # The owner rw-, user 7 rw-, the group ---, the mask r--, others ---.
    entries = [(1, 6, -1), (2, 6, 7), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    make("acl", xattrs=[(ACL, b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))])
    os.chown(make("foreign"), 1234, 5678)
    for name in ["twin", "sealed/twin"]:
        os.link(top / "data", top / name)
    for name, target in {"near": "data", "dangling": "/no/where", "up": ".."}.items():
        (top / name).symlink_to(target)
    os.link(top / "near", top / "near too", follow_symlinks=False)
    os.mkfifo(top / "fifo", 0o640)
    os.mknod(top / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(top / "socket"))
    os.setxattr(top / "sealed", "user.directory", b"too")
    for name, mode in {"empty": 0o700, "sticky": 0o1777, "sealed": 0o555}.items():
        (top / name).mkdir(exist_ok=True)
        (top / name).chmod(mode)
    for index, path in enumerate([top, *sorted(top.rglob("*"))]):
        mtime_ns = -86_400 * 10**9 if path.name == "none" else 10**18 + index * 1_000_000_007
        os.utime(path, ns=(ATIME_NS, mtime_ns), follow_symlinks=False)


def describe(top):
    """All that a program can find out about each node, by path."""
    nodes, names = {}, {}
    for path in [top, *sorted(top.rglob("*"))]:
        status = path.lstat()
        name = str(path.relative_to(top))
        node = nodes[name] = {
            "type": stat.filemode(status.st_mode)[0],
            "mode": stat.S_IMODE(status.st_mode),
            "owner": (status.st_uid, status.st_gid),
            "atime": status.st_atime_ns,
            "mtime": status.st_mtime_ns,
            "first name": names.setdefault(status.st_ino, name),
            "xattrs": {
                key: os.getxattr(path, key, follow_symlinks=False)
                for key in os.listxattr(path, follow_symlinks=False)
            },
        }
        if node["type"] == "l":
            node["target"] = os.readlink(path)
        if node["type"] == "-":
            node["content"] = hashlib.sha256(path.read_bytes()).hexdigest()
            node["sparse"] = status.st_blocks * 512 < status.st_size // 2
    return nodes


def without_xattrs(node, *prefixes):
    kept = {key: value for key, value in node["xattrs"].items() if not key.startswith(prefixes)}
    return node | {"xattrs": kept}


def without_bits(node, bits):
    return node if node["type"] == "l" else node | {"mode": node["mode"] & ~bits}


# The manual's exceptions: in which directions each holds, and what it makes of a node of `cp -a`.
EXCEPTIONS = {
    "Owners": ("in out", lambda _, node: node | {"owner": (0, 0)}),
    "Set-ID bits": ("out", lambda _, node: without_bits(node, 0o6000)),
    "Your umask": ("out", lambda _, node: without_bits(node, UMASK)),
    "Devices and sockets": ("in out", lambda _, node: node["type"] not in "cbs" and node),
    "FIFOs": ("out", lambda _, node: node["type"] != "p" and node),
    "ACLs": (
        "in out",
        lambda _, node: without_bits(without_xattrs(node, ACL), 0o070 * (ACL in node["xattrs"])),
    ),
    "Other extended attributes": (
        "in out",
        lambda _, node: without_xattrs(node, "security.", "trusted."),
    ),
    "Hard links to symbolic links or FIFOs": (
        "in out",
        lambda name, node: node if node["type"] == "-" else node | {"first name": name},
    ),
}


def with_exceptions(nodes, direction):
    for what, (directions, change) in EXCEPTIONS.items():
        if direction in directions.split():
            changed = {name: new for name, node in nodes.items() if (new := change(name, node))}
            assert changed != nodes, f"the tree has nothing to show {what}"
            nodes = changed
    return nodes


@contextlib.contextmanager
def mounted(lab, disk, options="loop"):
    directory = lab.path("mount")
    directory.mkdir()
    run("mount", "-o", options, disk, directory)
    try:
        yield directory
    finally:
        run("umount", directory)


def make_endless_file(path):
    """Its copy outlasts a test's patience, and yet it takes no time to make."""
    run("fallocate", "-l", "900M", path)
    return path


@pytest.fixture(scope="module")
def rich(module_lab):
    os.umask(UMASK)
    make_rich_tree(top := module_lab.path("rich"))
    return top


@pytest.fixture(scope="module")
def by_cp(module_lab, rich):
    run("cp", "-a", rich, top := module_lab.path("by-cp"))
    return describe(top)


@pytest.fixture(scope="module")
def box(module_lab, rich):
    """The host can fill and inspect this guest's /mnt without `thimble cp`."""
    thimble = Sandbox(module_lab)
    thimble.disk = module_lab.disk(1024 * MIB, ext4=True)
    with mounted(module_lab, thimble.disk) as directory:
        run("cp", "-a", rich, directory / "rich")
        make_endless_file(directory / "endless")
    thimble.start("box", "--disk", thimble.disk, "--copy-limit", "1G")
    thimble.sh("box", "mount /dev/vdb /mnt")
    return thimble


def describe_in_guest(box, name):
    box.sh("box", "umount /mnt; mount /dev/vdb /mnt")
    with mounted(box.lab, box.disk, "loop,ro,norecovery") as directory:
        return describe(directory / name)


@pytest.mark.native
def test_the_manual_lists_the_exceptions_that_are_tested():
    section = (ROOT / "docs/copying.md").read_text().split("## What is kept")[1].split("\n## ")[0]
    assert re.findall(r"^\| (.+?) \|", section, re.M)[1:] == list(EXCEPTIONS)


def test_a_copy_in_is_as_by_cp(box, rich, by_cp):
    result = box.attempt("cp", rich, "box:/mnt/in")
    assert result.returncode == 0, result.stderr
    assert describe_in_guest(box, "in") == with_exceptions(by_cp, "in")
    assert "left out 2 " in result.stderr


@pytest.mark.parametrize("wrapper", [[], UNPRIVILEGED], ids=["root", "user"])
def test_a_copy_out_is_as_by_cp(lab, box, by_cp, wrapper):
    run(*wrapper, THIMBLE, "cp", "box:/mnt/rich", lab.dir / "out", env=box.env)
    assert describe(lab.dir / "out") == with_exceptions(by_cp, "out")


def test_the_guests_root_keeps_as_much_as_a_disk(lab, box, rich, by_cp):
    box("cp", rich, "box:/rich")
    box("cp", f"{rich}/.", "box:/rich")
    box("cp", "box:/rich", lab.dir / "out")
    found, wanted = describe(lab.dir / "out"), with_exceptions(by_cp, "out")
    for node in [*found.values(), *wanted.values()]:
        if node["type"] == "d":
            del node["mtime"]  # The second copy added to them.
    assert found == wanted


def test_what_is_already_there(lab, box):
    box.sh("box", "mkdir -m 755 /d; echo new >/d/file; ln -s d /alias")
    (lab.dir / "alias").mkdir(0o700)
    (lab.dir / "other").write_text("old\n")
    os.link(lab.dir / "other", lab.dir / "alias/file")
    box("cp", "box:/alias", lab.dir)
    assert run("cat", "alias/file", "other", cwd=lab.dir) == "new\nold\n"
    assert stat.S_IMODE((lab.dir / "alias").lstat().st_mode) == 0o700


def test_tar_streams(lab, box, rich, by_cp):
    pack = ["tar", "-cS", "--format=posix", "--xattrs", "--exclude=acl", "-C", rich, "."]
    packer = subprocess.Popen(pack, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with packer:
        box("cp", "-", "box:/mnt/tar", stdin=packer.stdout)
    wanted = with_exceptions(by_cp, "in")
    del wanted["acl"]
    wanted["near too"]["first name"] = "near"
    assert describe_in_guest(box, "tar") == wanted

    (lab.dir / "tar").write_bytes(box.attempt("cp", "box:/mnt/rich", "-", text=False).stdout)
    run("tar", "-xf", "tar", "--no-same-permissions", "--xattrs", cwd=lab.dir)
    found, wanted = describe(lab.dir / "rich"), with_exceptions(by_cp, "out")
    for node in [*found.values(), *wanted.values()]:
        node |= {"atime": None, "sparse": None, "mode": node["mode"] & ~stat.S_ISVTX}
    assert found == wanted


def test_one_file_as_a_tar_stream(box):
    box.sh("box", "echo hello >/é; truncate -s 2G /huge")
    stream = box.attempt("cp", "box:/é", "-", text=False).stdout
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        assert archive.getnames() == ["é"]
        assert archive.extractfile("é").read() == b"hello\n"
        assert "hdrcharset" not in archive.getmember("é").pax_headers
    assert not (box.lab.dir / "-").exists()
    assert "--copy-limit" in box.refusal("cp", "box:/huge", "-")
    assert "No such file" in box.refusal("cp", "box:/missing", "-")
    assert "tar stream" in box.refusal("cp", "-", "box:/tmp", input="no archive\n" * 100)


def test_a_tar_stream_is_not_for_a_terminal(box):
    controller, terminal = os.openpty()
    box.lab.defer(os.close, controller)
    box.lab.defer(os.close, terminal)
    assert "stdin is a terminal" in box.refusal("cp", "-", "box:/tmp", stdin=terminal)
    copier = box.spawn("cp", "box:/etc", "-", stdout=terminal)
    assert copier.wait() == 125 and "stdout is a terminal" in copier.stderr.text


def start_copy(thimble, source, destination, counter):
    """Returns the copier, halted in the middle of a file. `counter` is of /proc/PID/io."""
    copier = thimble.spawn("cp", source, destination)
    io_file = Path(f"/proc/{copier.pid}/io")
    wait_until(
        lambda: int(re.search(rf"{counter}: (\d+)", io_file.read_text())[1]) > MIB // 2
        or not copier.running
    )
    copier.send_signal(signal.SIGSTOP)
    return copier


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("name", ["new", "old"])
def test_a_copy_out_is_interrupted(lab, box, number, name):
    (directory := lab.path("directory")).mkdir()
    (directory / "old").write_text("old")
    copier = start_copy(box, "box:/mnt/endless", directory / name, "wchar")
    copier.send_signal(number)
    copier.send_signal(signal.SIGCONT)
    assert copier.wait() == -number
    assert (os.listdir(directory), (directory / "old").read_text()) == (["old"], "old")


def test_a_disk_fills(lab, box):
    small = lab.mount("-t", "tmpfs", "-o", "size=64k", "none")
    (small / "data").write_text("old")
    box.sh("box", "mkdir /small; mount -t tmpfs -o size=64k none /small; echo old >/small/data")
    source = lab.path("source")
    source.write_bytes(b"x" * MIB)
    for name in ["data", "new"]:
        assert "No space left" in box.refusal("cp", "box:/mnt/rich/data", small / name)
        assert "No space left" in box.refusal("cp", source, f"box:/small/{name}")
    assert (os.listdir(small), (small / "data").read_text()) == (["data"], "old")
    assert box.sh("box", "ls -A /small; cat /small/data").split() == ["data", "old"]


def test_a_guest_is_stopped_in_the_middle_of_copies(lab, thimble):
    endless, workspace = make_endless_file(lab.path("endless")), lab.path("workspace")
    (directory := lab.path("directory")).mkdir()
    thimble.start("box", "--workspace", workspace)
    thimble.sh("box", "mkdir /d; echo old >/d/old; fallocate -l 900M /endless")
    copiers = [
        start_copy(thimble, endless, "box:/d/new", "rchar"),
        start_copy(thimble, endless, "box:/d/old", "rchar"),
        start_copy(thimble, "box:/endless", directory, "wchar"),
    ]
    thimble("stop", "box")
    for copier in copiers:
        copier.send_signal(signal.SIGCONT)
        assert copier.wait() == 125
    assert os.listdir(directory) == []
    with mounted(lab, workspace) as layer:
        assert [(file.name, file.read_text()) for file in layer.rglob("d/*")] == [("old", "old\n")]
