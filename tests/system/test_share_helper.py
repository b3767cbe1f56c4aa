"""thimble-share, in its jail, against a client that breaks every rule. The monitor is scripted."""

import contextlib
import errno
import json
import os
import random
import resource
import signal
import stat
import struct
from pathlib import Path

import pytest

from harness.process import wait_until
from harness.share_client import IN, ROOT, ShareClient, names
from harness.trees import RENAME_EXCHANGE, HostRacer, make_tree, read_tree

pytestmark = pytest.mark.native

TREE = {
    "file": "file\n",
    "out": "-> ..",
    ".env": "secret\n",
    "sub/.env": "secret\n",
    "sub/file": "file\n",
    "config/a.key": "secret\n",
    ".git/hooks/hook": "hook\n",
    "spare/hooks/hook": "evil\n",
}
RULES = ["--hide", ".env", "--hide", "./config/*.key", "--protect", ".git/hooks"]


@pytest.fixture
def src(lab):
    make_tree(top := lab.path("src"), TREE)
    return top


@pytest.fixture
def guest(scripted, src):
    scripted("start", "-v", f"{src}:/src", *RULES, "a")
    return ShareClient(scripted, "a")


def refusal(action, *arguments):
    with pytest.raises(OSError, match="Errno") as caught:
        action(*arguments)
    return errno.errorcode[caught.value.errno]


def helper_of(sandbox, name):
    processes = json.loads(sandbox("inspect", name))[0]["processes"]
    return {process["program"]: process["pid"] for process in processes}.get("thimble-share")


ATTACKS = {
    "ENOENT": [
        lambda g: g.find(".env"),
        lambda g: g.find("sub/.ENV"),
        lambda g: g.find("sub/.env. "),
        lambda g: g.find("config/a.key"),
        lambda g: g.find("env-twin"),
        lambda g: g.link(".env", "copy"),
    ],
    "EACCES": [
        lambda g: g.make("create", "spare/.env"),
        lambda g: g.make("create", "config/b.\u212aey"),
        lambda g: g.remove(".env"),
        lambda g: g.rename(".env", "plain"),
        lambda g: g.rename("file", ".env"),
        lambda g: g.rename("file", "env-twin", RENAME_EXCHANGE),
    ],
    "EROFS": [
        lambda g: g.write(g.find(".git/hooks/hook"), b"evil"),
        lambda g: g.write(g.find("hook-twin"), b"evil"),
        lambda g: g.open(g.find(".git/hooks/hook"), os.O_RDONLY | os.O_TRUNC),
        lambda g: g.truncate(g.find("hook-twin")),
        lambda g: g.chmod(g.find(".git/hooks"), 0o777),
        lambda g: g.make("create", ".git/hooks/new"),
        lambda g: g.make("mkdir", ".git/HOOK\u017f"),
        lambda g: g.link(".git/hooks/hook", "mine"),
        lambda g: g.remove(".git/hooks/hook"),
        lambda g: g.rename(".git/hooks", ".git/old"),
    ],
    "EPERM": [
        lambda g: g.rename(".git", "old"),
        lambda g: g.rename(".git", "sub/.git"),
        lambda g: g.rename("spare", "sub/.git"),
        lambda g: g.rename("spare", ".git", RENAME_EXCHANGE),
        lambda g: g.rename("config", "open"),
        lambda g: g.symlink("../spare", "sub/.git"),
        lambda g: g.link("out", "sub/.git"),
        lambda g: g.make("mknod", "null", stat.S_IFCHR | 0o666),
        lambda g: g.make("mknod", "disk", stat.S_IFBLK | 0o666),
        lambda g: g.open(g.find("pipe")),
        lambda g: g.open(g.find("out")),
        lambda g: g.chmod(g.find("out"), 0o777),
    ],
    "EXDEV": [lambda g: g.rename("out", "sub/.git")],
    "ENOTDIR": [lambda g: g.make("create", "out/escaped"), lambda g: g.listing(g.find("out"))],
    "EINVAL": [
        lambda g: g.find(".."),
        lambda g: g.call("lookup", ROOT, names("sub/file")),
        lambda g: g.call("lookup", ROOT, b"file"),
        lambda g: g.call("mkdir", ROOT, b"x\0"),
        lambda g: g.rename("file", "whiteout", 4),
        lambda g: g.io("read", node := g.find("file"), g.open(node), 1 << 20),
        lambda g: g.io("write", node := g.find("file"), g.open(node, os.O_RDWR), 9, data=b"x"),
    ],
    "EBADF": [lambda g: g.io("write", node := g.find("file"), g.open(node), 1, data=b"x")],
    "ENOSYS": [lambda g: g.call("setxattr", ROOT, bytes(8) + names("security.capability"))],
    "ESTALE": [
        lambda g: g.call("getattr", 12345),
        lambda g: g.io("read", g.find("sub/file"), g.open(g.find("file")), 1),
    ],
}


@pytest.mark.parametrize("expected", ATTACKS)
def test_an_attack_is_refused_and_changes_nothing(guest, src, expected):
    os.link(src / ".env", src / "env-twin")
    os.link(src / ".git/hooks/hook", src / "hook-twin")
    os.mkfifo(src / "pipe")
    before = read_tree(src), sorted(src.rglob("*"))
    attacks = ATTACKS[expected]
    assert [refusal(attack, guest) for attack in attacks] == [expected] * len(attacks)
    assert (read_tree(src), sorted(src.rglob("*"))) == before


@pytest.mark.parametrize("request_name", ["readdir", "readdirplus"])
def test_a_listing_is_whole_but_for_what_is_hidden(guest, src, request_name):
    many = {f"name-{number}": "" for number in range(300)}
    make_tree(src / "sub", many)
    os.link(src / ".env", src / "sub/twin")
    assert guest.listing(guest.find("sub"), request_name) == sorted([*many, "file"])


def test_a_guard_goes_along_with_its_folder(guest, src):
    guest.rename("sub", "moved")
    assert refusal(guest.find, "moved/.env") == "ENOENT"
    node, folder = guest.find("moved/file"), guest.find("moved")
    listing = guest.open(folder, request="opendir")
    assert guest.read(node) == b"file\n"
    (src / "moved").rename(src.with_name("outside"))
    assert (
        refusal(guest.read, node) == refusal(guest.listing, folder, "readdir", listing) == "ESTALE"
    )
    src.with_name("outside").rename(src / ".git/hooks/moved")
    assert guest.find(".git/hooks/moved") == folder
    assert refusal(guest.write, node, b"evil") == "EROFS"


def test_no_file_gets_a_set_id_bit(guest, src):
    guest.make("create", "made", 0o6755)
    guest.make("mknod", "noded", stat.S_IFREG | 0o6755)
    guest.chmod(guest.find("file"), 0o6755)
    (src / "sub/file").chmod(0o6755)
    assert refusal(guest.link, "sub/file", "twin") == "EPERM"
    guest.write(guest.find("sub/file"), b"evil")
    modes = {(src / name).stat().st_mode for name in ("made", "noded", "file", "sub/file")}
    assert modes == {0o100755}


@pytest.mark.parametrize("mode", ["ro", "overlay"])
def test_a_read_only_share_takes_no_change(scripted, src, mode):
    scripted("start", "-v", f"{src}:/src:{mode}", "a")
    guest = ShareClient(scripted, "a")
    node = guest.find("file")
    attempts = [(guest.write, node, b"x"), (guest.truncate, node), (guest.chmod, node, 0)]
    attempts += [(guest.remove, "file"), (guest.rename, "file", "x"), (guest.link, "file", "x")]
    attempts += [(guest.make, "create", "x"), (guest.make, "mkdir", "x"), (guest.symlink, "y", "x")]
    assert {refusal(*attempt) for attempt in attempts} == {"EROFS"}
    assert (guest.read(node), read_tree(src)) == (b"file\n", TREE)


def test_what_a_read_only_share_covers_is_read_only_through_the_outer_one(scripted, src):
    (src / "sub").rename(src / "[sub]")
    scripted("start", "-v", f"{src}:/src", "-v", f"{src}/[sub]:/src/[sub]:ro", "a")
    guest = ShareClient(scripted, "a")
    assert refusal(guest.write, guest.find("[sub]/file"), b"x") == "EROFS"
    guest.write(guest.find("file"), b"x")


def test_the_hosts_processes_are_out_of_reach(scripted):
    scripted("start", "-v", "/proc:/src:ro", "a")
    guest = ShareClient(scripted, "a")
    assert refusal(guest.read, guest.find(f"{helper_of(scripted, 'a')}/maps")) == "EACCES"


def test_racing_renames_and_link_swaps_from_both_sides(guest, src):
    racer, chance, seen = HostRacer(src / "arena", src.with_name("outside")), random.Random(2), b""
    paths = [f"arena/{name}" for name in ("file", "door/file", "room/file")]
    known = [guest.find(path) for path in paths]
    guest.symlink("../../outside/room", "arena/mine")
    guest.symlink(".env", "arena/mine-too")
    moves = [
        lambda: guest.read(guest.find(chance.choice(paths))),
        lambda: guest.read(chance.choice(known)),
        lambda: guest.write(guest.find(chance.choice(paths)), b"inside"),
        lambda: guest.write(chance.choice(known), b"inside"),
        lambda: guest.make("mknod", "arena/door/new", stat.S_IFREG | 0o644) and None,
        lambda: guest.remove("arena/door/new"),
        lambda: guest.rename("arena/room", chance.choice(["arena/mine", "arena/mine-too"]), 2),
    ]
    outcomes = set()
    with racer:
        for _ in range(6000):
            try:
                seen += chance.choice(moves)() or b""
            except OSError as error:
                outcomes.add(error.errno)
    assert b"inside" in seen
    assert errno.ESTALE in outcomes
    racer.check(seen)


def test_a_request_that_is_sent_again_is_not_done_twice(guest, scripted, src):
    node = guest.find("file")
    handle = guest.open(node, os.O_WRONLY)
    (src / "sub/file").write_bytes(bytes(1000))
    large = guest.find("sub/file")
    read = struct.pack("<QQI20x", guest.open(large), 0, 1000)
    append = struct.pack("<QQI12xI4x", handle, 0, 5, os.O_APPEND) + b"more\n"
    first = guest.call("write", node, append, unique=1000)
    for unique in [*range(2001, 2016)] * 2:
        guest.call("read", large, read, unique=unique)
    scripted("sleep", "a")
    scripted("wake", "a")
    guest.connect()
    assert guest.call("write", node, append, unique=1000) == first
    guest.call("write", node, append, unique=1001)
    assert (src / "file").read_text() == "file\nmore\nmore\n"


def test_a_fork_knows_its_parents_numbers_and_a_clone_does_not(guest, scripted, src, lab):
    node, other = guest.find("sub/file"), guest.find("file")
    handle, others_handle = guest.open(node), guest.open(other)
    scripted("fork", "--hide", "./file", "a", "fork")
    scripted("snapshot", "a", saved := lab.path("saved"))
    scripted("start", "--from", saved, "-v", f"{src}:/src", "clone")
    fork, clone = ShareClient(scripted, "fork"), ShareClient(scripted, "clone")
    fork.numbers = guest.numbers
    assert fork.io("read", node, handle, 9) == b"file\n"
    assert refusal(fork.io, "read", other, others_handle, 9) == "ESTALE"
    assert refusal(fork.find, ".env") == "ENOENT"
    assert clone.find("sub/file") != node
    assert refusal(clone.io, "read", node, handle, 9) == "ESTALE"


def test_a_fork_follows_no_link_that_the_guest_planted(scripted, src):
    scripted("start", "-v", f"{src}:/src", "-v", f"{src}/sub:/sub", "a")
    guest = ShareClient(scripted, "a")
    guest.rename("sub", "old")
    guest.symlink("..", "sub")
    assert "is no longer the folder or file that was shared" in scripted.refusal("fork", "a", "b")


def test_files_outnumber_descriptors_and_both_are_capped(scripted, src):
    make_tree(src / "many", {str(number): "" for number in range(2100)})
    few_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))}
    scripted("start", "--memory", "1M", "-v", f"{src}:/src", "a", **few_files)
    guest = ShareClient(scripted, "a")
    nodes = [guest.find(f"many/{number}") for number in range(2046)]
    assert refusal(guest.find, "many/2046") == "ENFILE"
    guest.send("forget", nodes.pop(), struct.pack("<Q", 1))
    assert guest.read(guest.find("many/2046")) == b""
    for node in nodes[:100]:
        guest.open(node)
    assert refusal(guest.open, nodes[0]) == "ENFILE"
    guest.truncate(nodes[-1])


def test_a_guest_that_reads_nothing_holds_up_only_itself(guest, scripted, src):
    (src / "file").write_bytes(bytes(1 << 18))
    handle = guest.open(node := guest.find("file"))
    for _ in range(64):
        guest.send("read", node, struct.pack("<QQI20x", handle, 0, 1 << 18))
    scripted("fork", "a", "b")
    assert [len(guest.receive()) for _ in range(64)] == [1 << 18] * 64


@pytest.mark.parametrize("length", [0, IN.size - 1, 1 << 30])
def test_an_impossible_length_costs_the_connection(guest, length):
    guest.socket.sendall(IN.pack(length, 1, 1, ROOT))
    with contextlib.suppress(ConnectionResetError):
        assert guest.stream.read(1) == b""
    guest.connect()
    assert guest.read(guest.find("file")) == b"file\n"


def test_the_helper_is_jailed_and_only_there_for_shares(guest, scripted):
    scripted("start", "plain")
    assert helper_of(scripted, "plain") is None
    pid = helper_of(scripted, "a")
    guest.find("file")
    assert "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""
    os.kill(pid, signal.SIGKILL)
    assert "the helper of the guest's shares has ended: Killed" in scripted.refusal("wait", "a")


def test_the_helper_ends_with_its_keeper(guest, scripted):
    guest.find("file")
    os.kill(scripted.guests()["a"]["keeper_pid"], signal.SIGKILL)
    assert guest.stream.read(1) == b""


def test_a_name_stays_text_in_the_record(scripted, src, lab):
    scripted("start", "-v", f"{src}:/src", "--events", events := lab.path("events"), "a")
    ShareClient(scripted, "a").make("mkdir", '"\n\x1b[2J')
    wait_until(lambda: "share_change" in events.read_text(), "the event")
    (change,) = (json.loads(line) for line in events.open() if "share_change" in line)
    assert (change["operation"], change["path"]) == ("mkdir", '/src/"\n\x1b[2J')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-v .", "write HOST:GUEST[:MODE]"),
        ("-v .:src", "absolute path in the guest"),
        ("-v missing:/src", "No such file or directory; create it first"),
        ("-v .:/src:z", "use rw, ro or overlay"),
        ("-v .:/", "cannot cover the guest's root"),
        ("-v .:/a/../b", 'has ".."'),
        ("-v /dev/null:/src", "neither a folder nor a file"),
        ("-v .:/src -v .:/src/:ro", "two shares are at /src"),
        (" ".join(f"-v .:/{number}" for number in range(17)), "limit of 16"),
        ("--hide .env", "add -v HOST:GUEST"),
        ("-v .:/src --hide /home/me/.env", "is not inside a share"),
        ("-v .:/src --protect /src", "is not inside a share"),
        ("-v .:/src --hide ./", "names no path"),
        ("-v .:/src --hide !keep", "cannot take back"),
    ],
)
def test_a_mistake_in_the_options_is_named(scripted, flags, message):
    assert message in scripted.refusal("start", *flags.split(), "a")
    scripted.wait_until_clean()


def test_a_diff_needs_an_overlay(guest, scripted):
    assert "start it with -v HOST:GUEST:overlay" in scripted.refusal("diff", "a")
