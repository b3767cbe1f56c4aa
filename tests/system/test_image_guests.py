"""Guests that start from an image by name, and commits, as an ordinary user meets them."""

import json
import os
import struct

import pytest

from harness.image_registry import PATH, busybox_layer, layer_of
from harness.process import AS_TESTER, run

GIB = 1 << 30
SLOW_S = 3000
XATTRS = {
    "security.capability": struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0),
    "user.a": b"\n\0",
}
SETTINGS = {
    "Env": [PATH, "FROM=image"],
    "User": "7",
    "WorkingDir": "/work",
    "Entrypoint": ["sh", "-c", 'echo "$0 $(id -u) $PWD $FROM ${TOKEN-unset}"'],
    "Cmd": ["default"],
}


@pytest.fixture(scope="module")
def user(module_lab, image_registry):
    marked = layer_of({"gone": b"", "marked": b""}, xattrs=XATTRS)
    image_registry.add("tiny:1", [busybox_layer(), marked], **SETTINGS)
    user = image_registry.sandbox(module_lab, **AS_TESTER)
    assert user("run", "--image", "tiny:1", "--events", "events") == "default 7 /work image unset"
    return user


def as_root(user, name, script):
    return user.sh(name, script, "--user", "0")


def test_the_start_event_names_the_image_and_its_defaults(module_lab, user):
    events = map(json.loads, (module_lab.dir / "events").read_text().splitlines())
    (policy,) = [event["annotation"]["policy"] for event in events if event["event"] == "start"]
    assert (policy["image"], policy["memory_bytes"]) == ("tiny:1", GIB)
    assert GIB < policy["scratch_bytes"] <= 32 * GIB


MAKE_FILES = r"""
mkdir -p /t/sticky /mnt/memory /mnt/bound; cd /t; rm /gone
long=$(printf %0200d 0); mkdir -p $long/$long; seq 30000 >$long/$long/$long
ln $long/$long/$long hard; ln -s $long/$long/$long soft; echo >$(printf 'odd\377\nname')
echo tool >tool; chown 3000000:70001 tool; chmod 4751 tool; chown -h 5:6 soft; chmod 1777 sticky
mkfifo pipe; mknod device c 291 70000; : >empty; touch -d '2001-02-03 04:05:06' tool
echo '{}' >/oci-layout; echo '{' >/manifest.json; : >.wh.tool
mount -t tmpfs none /mnt/memory; touch /mnt/memory/file /dev/shm/file; mount --bind /t /mnt/bound
"""
LIST_FILES = """
cd /t; find . ! -type d -exec stat -c '%N %A %u:%g %h %s %t:%T %Y' {} + | sort | cat -v
stat -c '%n %A %u:%g' / */; md5sum hard; cat /manifest.json; test ! -e /gone
"""


def test_a_commit_keeps_the_files_and_settings_but_no_mount_or_secret(lab, user):
    """It is of a fork, whose variables come from its parent's snapshot."""
    small = ["--memory", "128M"]
    user.start("box", "--image", "tiny:1", "--pull", "never", *small, "-e", "TOKEN=hunter2")
    before = as_root(user, "box", MAKE_FILES + LIST_FILES)
    user("fork", "-e", "FROM=flag", "box", "branch")
    assert [guest["source"] for guest in user.guests().values()] == ["tiny:1"] * 2

    entry = json.loads(user("commit", "--json", "branch", "mine"))
    user("stop", "box", "branch")
    assert (entry["name"], entry["origin"], entry["digest"]) == ("mine:latest", "commit", None)
    listing = run("unsquashfs", "-ls", "-d", "", entry["path"], errors="replace").splitlines()
    outside = [name for name in listing if name.startswith(("/proc", "/sys", "/dev", "/mnt/"))]
    assert outside == ["/dev", "/mnt/bound", "/mnt/memory", "/proc", "/sys"]
    run("unsquashfs", "-d", lab.dir / "out", entry["path"], "marked")
    assert {name: os.getxattr(lab.dir / "out/marked", name) for name in XATTRS} == XATTRS
    with open(entry["path"], "rb") as image:
        assert b"hunter2" not in image.read()

    assert "remove it first" in user.refusal("image", "pull", "mine")
    user("image", "prune", "--older-than", "1h")
    user.start("again", "--image", "mine", *small, "--copy-limit", "1M")
    assert as_root(user, "again", LIST_FILES) == before
    assert "larger --copy-limit" in user.refusal("commit", "again", "mine")
    assert "NAME or NAME:TAG" in user.refusal("commit", "again", f"mine@sha256:{'0' * 64}")
    user("stop", "again")
    user("image", "prune")
    assert user("image", "ls", "-q") == "mine:latest"
    assert user("run", "--image", "mine", *small) == "default 7 /work image unset"
    user.wait_until_clean()


@pytest.mark.slow
def test_on_a_small_tmpfs_the_guest_meets_a_full_disk(lab, image_registry, user):
    small = image_registry.sandbox(lab, **AS_TESTER)
    state = lab.mount("-t", "tmpfs", "-o", "size=1M,mode=700,uid=tester", "none")
    small.env["THIMBLE_STATE_DIR"] = str(state)
    assert "is full; make room" in small.refusal("run", "--image", "tiny:1")

    run("mount", "-o", "remount,size=40M", state)
    fill = ["--user", "0", "--no-entrypoint", "sh", "-c", "cat /dev/zero 2>&1 >/fill; sync"]
    assert "No space left" in small("run", "--image", "tiny:1", *fill)


@pytest.mark.slow
def test_templates_and_snapshots_outlast_the_name(lab, image_registry, user):
    own = image_registry.sandbox(lab, **AS_TESTER)
    del own.env["THIMBLE_TEMPLATE_DIR"]
    own("run", "--image", "tiny:1")
    own.wait_until_clean()
    own.start("box", "--image", "tiny:1", "--events", "events")
    assert '"template"' in (lab.dir / "events").read_text()

    as_root(own, "box", "echo kept >/file")
    own("image", "rm", "tiny:1")
    own("snapshot", "box", "saved", timeout=SLOW_S)
    own.start("clone", "--from", "saved")
    own("sleep", "clone", timeout=SLOW_S)
    own("commit", "clone", "mine")
    assert own("run", "--image", "mine", "--no-entrypoint", "cat", "/file") == "kept"
