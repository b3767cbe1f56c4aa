"""Today's build opens the image, the workspace and the snapshot that release 0.1.0 wrote."""

import json
import random
import socket

import pytest

from harness.process import PATIENCE_S
from harness.released import copy_released, released_snapshot

pytestmark = pytest.mark.x86_64


def test_the_image_keeps_its_files_and_settings(thimble, released_files):
    image = released_files / "image.img"
    script = "cat changed; stat -c '%a %u:%g %h %Y' kept; echo $ORIGIN $ENTERED $PWD"

    assert thimble("run", "--rootfs", image, "sh", "-ec", script).splitlines() == [
        "from the image",
        "4751 1234:5678 2 1700000000",
        "image yes /srv",
    ]
    assert "echo $ORIGIN" in json.dumps(json.loads(thimble("image", "inspect", "--json", image)))


def test_the_workspace_keeps_its_changes(thimble, lab, released_files):
    workspace = copy_released(lab, released_files, "workspace.img")
    flags = ["--rootfs", released_files / "image.img", "--workspace", workspace]
    script = "echo *; cat changed; stat -c %a new; seq 10000 | cmp new/numbers"

    assert thimble("run", *flags, "sh", "-ec", script).splitlines() == [
        "changed kept linked new",
        "from the workspace",
        "700",
    ]


def fetch(path, page):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_S)
        connection.connect(str(path))
        connection.sendall(f"GET /{page} HTTP/1.0\r\n\r\n".encode())
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2]


def test_the_snapshots_guest_runs_copies_forwards_and_sleeps(thimble, lab, released_files):
    snapshot, web = released_snapshot(lab, released_files), lab.path("web")
    data = random.Random(1).randbytes(100_000)
    (lab.dir / "in/sub").mkdir(parents=True)
    (lab.dir / "in/sub/data").write_bytes(data)
    (lab.dir / "in/link").symlink_to("sub/data")

    thimble.start("old", "--from", snapshot, f"--forward=host:{web}=guest:8080")
    script = "cat changed /dev/shm/note; echo $(hostname) $GIVEN $ORIGIN $PWD"
    assert thimble.sh("old", script).splitlines() == [
        "from the snapshot",
        "from memory",
        "old at-start image /srv",
    ]
    result = thimble.attempt("exec", "-i", "old", "sh", "-c", "cat >&2; exit 7", input="piped")
    assert (result.returncode, result.stderr) == (7, "piped")
    assert fetch(web, "changed") == b"from the snapshot\n"
    thimble("cp", "in", "old:copied")
    assert "earlier release of Thimble" in thimble.refusal("commit", "old", "kept")
    assert "earlier release of Thimble" in thimble.refusal("fork", "-v", "in:/in", "old", "new")

    thimble("sleep", "old")
    assert thimble.guests()["old"]["state"] == "asleep"
    thimble("wake", "old")
    assert fetch(web, "copied/sub/data") == data
    thimble("cp", "old:copied", "out")
    assert (lab.dir / "out/link").is_symlink()
    assert (lab.dir / "out/link").read_bytes() == data
    (lab.dir / "tar").write_bytes(thimble.attempt("cp", "old:copied/.", "-", text=False).stdout)
    with (lab.dir / "tar").open("rb") as stream:
        thimble("cp", "-", "old:unpacked", stdin=stream)
    assert fetch(web, "unpacked/link") == data
    thimble("stop", "old")
    thimble.wait_until_clean()
