"""Shared folders in real guests. test_share_helper.py has the hostile client."""

import json
import os
from types import SimpleNamespace

import pytest

from harness.lab import MIB
from harness.paths import PROBE
from harness.process import AS_TESTER, run, wait_until
from harness.sandbox import Sandbox
from harness.trees import HostRacer, make_tree, read_tree

PROJECT = {
    "main.c": "old\n",
    ".env": "KEY=secret\n",
    ".git/hooks/pre-commit": "true\n",
    "sub/note": "note\n",
}


@pytest.fixture(scope="module")
def box(module_lab):
    """One guest of the ordinary user's, with a share of each kind."""
    lab = module_lab
    thimble, src, docs = Sandbox(lab, **AS_TESTER), lab.path("src"), lab.path("docs")
    make_tree(src, PROJECT)
    make_tree(docs, {"guide": "read me\n", "settings": "a=1\n"})
    run("chown", "-R", "tester:", src, docs)
    shares = [f"{src}:/src", f"{docs}:/src/docs:ro", f"{docs}/settings:/etc/settings"]
    shares += [f"{PROBE}:/bin/probe:ro"]
    flags = [word for share in shares for word in ("-v", share)]
    flags += ["--hide", ".env", "--protect", ".git/hooks", "--events", events := lab.path("events")]
    thimble.start("box", "-w", "/src", *flags)
    return SimpleNamespace(
        thimble=thimble, src=src, docs=docs, events=events, sh=lambda s: thimble.sh("box", s)
    )


def test_the_guest_works_on_the_hosts_files(box):
    box.sh("""mkdir -p new/deep && echo made >new/deep/a && mv new/deep/a new/b && ln new/b new/c
        ln -s b new/link && chmod 750 new/b && touch -d '2001-02-03 04:05:06' new/b
        chown 5:5 new/b && echo more >>new/link && truncate -s 7 new/c
        rmdir new/deep && mkfifo new/pipe""")
    made = box.src / "new/b"
    assert sorted(os.listdir(made.parent)) == ["b", "c", "link", "pipe"]
    assert (made.read_text(), os.readlink(made.with_name("link"))) == ("made\nmo", "b")
    status = made.stat()
    assert (status.st_mode, status.st_nlink, made.owner()) == (0o100750, 2, "tester")
    assert box.sh("stat -c '%i %u' new/b; rm -r new") == f"{status.st_ino} 0"
    assert not made.parent.exists()


def test_large_files_cross_whole(box):
    (box.src / "in").touch()
    run(PROBE, "send", f"file:{box.src / 'in'}", 1, 3 * MIB + 5)
    box.sh(f"probe receive - 1 {3 * MIB + 5} <in && probe send - 2 {3 * MIB + 7} >out")
    run(PROBE, "receive", f"file:{box.src / 'out'}", 2, 3 * MIB + 7)


def test_a_command_sees_what_the_host_did_before_it(box):
    """The second command is sent at once, while the guest's cache still counts as good."""
    script = "read go; cat main.c; ls added 2>&1; stat -c %s main.c"
    first = box.thimble.spawn("exec", "-i", "box", "sh", "-c", f"cat main.c; {script}; exit 0")
    first.stdout.wait_for("old")
    with (box.src / "main.c").open("a") as file:
        file.write("longer\n")
    first.popen.stdin.write(b"go\n")
    first.succeed()
    assert "old\nlonger\n" in first.stdout.text
    (box.src / "added").touch()
    (box.src / "main.c").write_text("old\n")
    assert box.sh("stat -c %s main.c; ls added") == "4\nadded"


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("cat .env", "No such file"),
        ("echo >.ENV", "Permission denied"),
        ("echo >.git/hooks/pre-commit", "Read-only"),
        ("mv .git old", "not permitted"),
        ("echo >docs/guide", "Read-only"),
        ("mount -o remount,bind,rw docs; mount -o remount,rw docs; echo >docs/guide", "Read-only"),
        ("mknod null c 1 3", "not permitted"),
    ],
)
def test_what_is_guarded_stays_so_for_root(box, script, complaint):
    result = box.thimble.attempt("exec", "box", "sh", "-c", script)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert (box.docs / "guide").read_text() == "read me\n"
    assert read_tree(box.src).items() >= PROJECT.items()


def test_one_file_is_shared(box):
    box.sh("echo b=2 >>/etc/settings")
    assert (box.docs / "settings").read_text() == "a=1\nb=2\n"
    (box.docs / "settings").write_text("c\n")
    assert box.sh("cat /etc/settings") == "c"


def test_each_changed_path_is_in_the_record(box):
    box.sh("echo x >noted && mv noted sub/noted && rm sub/noted")

    def changes():
        events = map(json.loads, box.events.read_text().splitlines())
        noted = [event for event in events if "noted" in event.get("path", "")]
        brief = [(event["operation"], event["path"], event.get("to")) for event in noted]
        return [change for change in brief if change[0] != "write"]

    wait_until(lambda: len(changes()) == 3, "the changes")
    assert changes() == [
        ("create", "/src/noted", None),
        ("rename", "/src/noted", "/src/sub/noted"),
        ("remove", "/src/sub/noted", None),
    ]


def test_racing_renames_and_links_reach_nothing_else(box):
    racer = HostRacer(box.src / "arena", box.src.with_name("outside"), owner="tester")
    script = """cd arena; for i in $(seq 12); do
        cat door/file door/.env room/file file; echo guest >>door/file; echo guest >>file
        mv room parked; ln -s ../../outside room; cat room/file; rm room; mv parked room
    done 2>/dev/null; exit 0"""
    with racer:
        seen = box.thimble("exec", "box", "sh", "-c", script)
    assert "inside" in seen
    racer.check(seen.encode())


def test_open_files_last_through_sleep_and_fork(thimble, lab):
    make_tree(src := lab.path("src"), PROJECT)
    thimble.start("a", "-v", f"{src}:/src", "--hide", ".env")
    # It holds a file and a folder open, and always has requests under way. The busy loop is not the
    # shell's child: BusyBox gives up opening a FIFO when a child ends.
    script = """cd /src/sub; exec 3<note 4>>log; mkfifo /tmp/ask /tmp/answer
        (while [ ! -e /tmp/stop ]; do mkdir busy && rmdir busy || echo >/tmp/failed; done &)
        while read order </tmp/ask; do sh -c "$order" >/tmp/answer 2>&1; done"""
    thimble("exec", "-d", "a", "sh", "-c", script)

    def ask(name, order):
        ready = "until [ -p /tmp/answer ]; do sleep 0.05; done"
        return thimble.sh(name, f"{ready}; echo '{order}' >/tmp/ask; cat /tmp/answer")

    assert ask("a", "echo 1 >&4; echo done") == "done"
    thimble("sleep", "a")
    assert ask("a", "echo 2 >&4; touch /tmp/stop; ls /tmp") == "answer\nask\nstop"
    thimble("fork", "--hide", "main.c", "a", "b")
    thimble("stop", "a")
    assert ask("b", "echo 3 >&4; cat <&3; ls -A /src") == "note\n.git\nsub"
    assert (src / "sub/log").read_text() == "1\n2\n3\n"


def test_a_clone_gets_only_the_shares_that_it_is_granted(thimble, lab):
    make_tree(first := lab.path("first"), {"name": "first"})
    make_tree(second := lab.path("second"), {"name": "second"})
    thimble.start("a", "-v", f"{first}:/src", "-v", f"{first}/name:/name")
    assert thimble.sh("a", "cat /src/name /name") == "firstfirst"
    thimble("snapshot", "a", saved := lab.path("saved"))
    script = "cat /src/name /name /more/name 2>/dev/null; grep -c fuse.thimble /proc/mounts; true"
    assert thimble("run", "--from", saved, "sh", "-c", script) == "0"
    grants = ["-v", f"{second}:/src", "-v", f"{first}:/more:ro"]
    assert thimble("run", "--from", saved, *grants, "sh", "-c", script) == "secondfirst2"


def test_a_full_disk_fails_the_write_and_the_guest_goes_on(thimble, lab):
    (small := lab.path("small")).mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64k", "none", small)
    lab.defer(lambda: run("umount", "--lazy", small))
    script = "dd if=/dev/zero of=/src/big bs=32k count=8; rm /src/big; echo fits >/src/small"
    result = thimble.attempt("run", "-v", f"{small}:/src", "sh", "-c", script)
    assert (result.returncode, "No space left" in result.stderr) == (0, True)
    assert read_tree(small) == {"small": "fits\n"}
    thimble.wait_until_clean()


def test_a_share_that_cannot_be_mounted_says_why(thimble, lab):
    make_tree(src := lab.path("src"), PROJECT)
    message = thimble.refusal("run", "-v", f"{src}:/src:ro", "-v", f"{src}:/src/inner", "true")
    assert "/src/inner: cannot make that path: Read-only file system; create it in" in message
    assert "has a folder there" in thimble.refusal("run", "-v", f"{src}/main.c:/etc", "true")
