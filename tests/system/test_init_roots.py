"""thimble-init with unusual roots, with workspaces, and with guests that use everything up."""

import os
import shutil
import signal

import pytest

from harness.init_protocol import IMAGE_TOOL, InitGuest, Type
from harness.process import run

BUSYBOX = shutil.which("busybox")


def test_a_root_of_one_program_works(lab):
    tree, image = lab.path("tree"), lab.path("ext4")
    tree.mkdir()
    shutil.copy(BUSYBOX, tree / "busybox")
    (tree / "proc").write_text("not a directory")
    run("mke2fs", "-q", "-t", "ext4", "-d", tree, image, "8M")
    before = image.read_bytes()

    guest = InitGuest(lab, root=image).set_up(hostname="bare", dns="10.0.0.53")
    script = (
        "echo >/tmp/a && echo >/dev/shm/b && read name </etc/hostname && echo $name /proc/1/exe"
    )
    assert guest.run(["/busybox", "sh", "-c", script], user="5") == "bare /proc/1/exe"
    guest.run(["/busybox", "unshare", "-U", "/busybox", "true"], user="root:root")
    guest.run(["/busybox", "rm", "/busybox"])
    guest.shut_down()
    assert image.read_bytes() == before


def test_a_root_that_is_no_file_system_and_a_missing_init_are_reported(lab):
    guest = InitGuest(lab, "--disk", lab.disk())
    assert "cannot mount the root image" in guest.first.refusal(Type.SETUP, root="/dev/vdb")
    assert "cannot run /none" in guest.connect().refusal(Type.SETUP, root="/dev/vda", init="/none")
    guest.shut_down()


def test_pid_1_is_handed_to_the_images_init(lab):
    guest = InitGuest(lab).set_up(init=["sh", "-c", "sleep 1000 & wait"])
    assert guest.run("tr '\\0' ' ' </proc/1/cmdline") == "sh -c sleep 1000 & wait"
    assert guest.run("cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj") == "-1000\n0"
    assert guest.attempt("exit 9").status == 9


def open_workspace(lab, disk):
    return InitGuest(lab, "--disk", disk).set_up(scratch="/dev/vdb", hostname="work")


def test_a_workspace_is_left_clean_and_opens_even_when_full(lab):
    disk = lab.path("workspace")
    run(IMAGE_TOOL, "scratch", disk, "8M")
    guest = open_workspace(lab, disk)
    guest.run("echo kept >/root/note; rm /bin/vi; mv /var /moved")
    guest.start("exec 3>/tmp/open; rm /tmp/open; echo ready; sleep 1000").wait_for("ready")
    full = guest.attempt("cat /dev/zero >/fill; while mkdir /tmp/$((i += 1)); do :; done")
    assert b"No space left" in full.stderr
    guest.shut_down()
    run("e2fsck", "-fn", disk)
    assert "needs_recovery" not in run("dumpe2fs", "-h", disk)
    # Later releases must find the files here.
    assert run("debugfs", "-R", "cat /v1/upper/root/note", disk) == "kept\n"

    guest = open_workspace(lab, disk)
    guest.run(
        "test ! -e /bin/vi -a ! -e /var -a -d /moved/log && rm /fill && echo more >>/root/note"
    )
    guest.connect().request(Type.SYNC)
    guest.monitor.kill()
    assert open_workspace(lab, disk).run("cat /root/note") == "kept\nmore"


def guest_on_a_small_host_disk(lab, is_scratch):
    """Returns a guest whose /dev/vdb is a sparse ext4, and the host's directory that holds that."""
    host = lab.mount("-t", "tmpfs", "-o", "size=32m", "tmpfs")
    run(IMAGE_TOOL, "scratch", host / "disk", "64M")
    guest = InitGuest(lab, "--disk", host / "disk")
    return guest.set_up(**{"scratch": "/dev/vdb"} if is_scratch else {}), host


def fill(directory):
    room = os.statvfs(directory)
    (directory / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize))


WRITE = "dd if=/dev/urandom bs=64k count=32 status=none"


@pytest.mark.parametrize(
    ("preparation", "write", "name"),
    [
        (None, f"{WRITE} of=/f", "writable layer"),
        (None, f"{WRITE} of=/f conv=fsync 2>&1 | grep 'Input/output error'", "writable layer"),
        ("mkdir '/a b' && mount /dev/vdb '/a b'", f"{WRITE} of='/a b/f'", "mounted on /a b in"),
        pytest.param("true", f"{WRITE} of=/dev/vdb seek=700", "/dev/vdb", marks=pytest.mark.slow),
    ],
    ids=["scratch", "fsync", "mounted", "raw"],
)
def test_a_write_that_failed_earlier_fails_sync_and_shutdown(lab, preparation, write, name):
    guest, host = guest_on_a_small_host_disk(lab, is_scratch=not preparation)
    guest.run(preparation or "true")
    guest.connect().request(Type.SYNC)
    fill(host)
    # Like write-back in the background, sync() tells nobody.
    guest.run(f"{write} && sync")
    (host / "filler").unlink()
    for request in Type.SYNC, Type.SHUTDOWN:
        assert name in guest.connect().refusal(request)


def test_a_journal_that_failed_earlier_fails_sync(lab):
    guest, host = guest_on_a_small_host_disk(lab, is_scratch=True)
    guest.connect().request(Type.SYNC)
    run("fallocate", "--dig-holes", host / "disk")
    fill(host)
    guest.run("mkdir /only-metadata && sync")
    (host / "filler").unlink()
    assert "writable layer" in guest.connect().refusal(Type.SYNC)


@pytest.mark.slow
def test_a_disk_that_the_guest_mounted_is_left_clean(lab):
    disk = lab.disk(ext4=True)
    guest = InitGuest(lab, "--disk", disk).set_up()
    guest.run("mount /dev/vdb /mnt && echo kept >/mnt/note")
    guest.shut_down()
    assert "needs_recovery" not in run("dumpe2fs", "-h", disk)
    assert run("debugfs", "-R", "cat /note", disk) == "kept\n"


@pytest.mark.slow
def test_init_works_without_psi(lab):
    guest = InitGuest(lab, "--memory", "64M", "--cmdline", "psi=0").set_up()
    guest.run("sleep 1.5; test ! -e /proc/pressure")
    hog = guest.attempt(["dd", "if=/dev/zero", "of=/dev/null", "bs=40M", "ibs=39M"])
    assert hog.fields == {"status": "137", "signal": "9", "out_of_memory": "dd"}


def test_init_outlasts_full_memory_and_a_fork_bomb(lab):
    guest = InitGuest(lab, "--memory", "64M").set_up()
    for directory in "/tmp", "/dev/shm", "/dev":
        assert b"No space left" in guest.attempt(f"cat /dev/zero >{directory}/fill").stderr
    guest.run("rm /tmp/fill /dev/shm/fill /dev/fill")

    hog = guest.attempt(["dd", "if=/dev/zero", "of=/dev/null", "bs=40M", "ibs=39M"])
    assert hog.status == 128 + signal.SIGKILL

    # A low limit, so that the bomb soon reaches it.
    guest.run("echo 120 >/proc/sys/kernel/threads-max")
    bomb = guest.start("b() { while :; do b & done; }; b 2>&1 & exec sleep 1000")
    bomb.wait_for("can't fork")
    bomb.send(Type.SIGNAL, signal=int(signal.SIGKILL))
    assert bomb.outcome().status == 128 + signal.SIGKILL
    assert guest.run("echo alive") == "alive"
    guest.shut_down()
