"""Snapshots onto files that a client made first, and linked or mounted where the monitor looks."""

import os
import shutil
import signal

import pytest

from harness.api import serve
from harness.lab import MIB
from harness.paths import VMM
from harness.process import run
from harness.tiny_kernel import HALT, tiny_kernel

NAMES = ("state", "memory")


def paused(lab, name="thimble-vmm", *flags):
    program = lab.path("bin") / name
    program.parent.mkdir()
    program.symlink_to(VMM)
    flags = flags or ("--kernel", tiny_kernel(lab, HALT), "--memory", 4, "--track-dirty-pages")
    monitor, api = serve(lab, *flags, program=program)
    api.patch("/vm", state="Paused")
    return monitor, api


def files_in(directory):
    return {"snapshot_path": directory / "state", "mem_file_path": directory / "memory"}


def content(directory):
    return [(directory / name).read_bytes() for name in NAMES]


def make_files(directory, text=""):
    directory.mkdir(exist_ok=True)
    for name in NAMES:
        (directory / name).write_text(text)
    return directory


def share(lab, outside, how, names=NAMES):
    """Returns a new directory in which these files of `outside` appear."""
    inside = lab.path("jail")
    inside.mkdir()
    for name in names:
        if how == "link":
            os.link(outside / name, inside / name)
        else:
            (inside / name).touch()
            run("mount", "--bind", outside / name, inside / name)
            lab.defer(run, "umount", "--lazy", inside / name)
    return inside


def restore_and_stop(lab, directory):
    clone = lab.monitor("--restore", directory)
    clone.wait_event("start")
    clone.send_signal(signal.SIGTERM)
    clone.succeed()


@pytest.mark.parametrize("how", ["link", "mount"])
@pytest.mark.parametrize(
    ("name", "text"), [("thimble-vmm", ""), ("firecracker", "old " * MIB)], ids=["empty", "used"]
)
def test_the_clients_own_files_get_each_snapshot(lab, how, name, text):
    outside = make_files(lab.path("client"), text)
    inside = share(lab, outside, how)
    _, api = paused(lab, name)
    states = set()
    for kind in ("Full", "Diff", "Full"):
        api.put("/snapshot/create", snapshot_type=kind, **files_in(inside))
        assert content(outside) == content(inside)
        assert b"old old" not in content(outside)[1]
        restore_and_stop(lab, outside)
        states.add(content(outside)[0])
    assert len(states) == 3
    assert sorted(os.listdir(inside)) == sorted(NAMES)


@pytest.mark.parametrize("shared", NAMES)
def test_one_file_may_be_linked_and_the_other_not(lab, shared):
    outside = make_files(lab.path("client"))
    inside = share(lab, outside, "link", [shared])
    _, api = paused(lab)
    for kind in ("Full", "Diff"):
        api.put("/snapshot/create", snapshot_type=kind, **files_in(inside))
    assert (inside / shared).samefile(outside / shared)
    restore_and_stop(lab, inside)


def test_a_file_that_a_guest_has_mapped_is_never_written(lab):
    """On overlayfs, a mapping alone would not keep the file's lock."""
    layers = {name: lab.path(name) for name in ("lowerdir", "upperdir", "workdir")}
    for path in layers.values():
        path.mkdir()
    options = ",".join(f"{name}={path}" for name, path in layers.items())
    outside = make_files(lab.mount("-t", "overlay", "-o", options, "overlay"))
    inside = share(lab, outside, "mount")
    _, api = paused(lab, "firecracker")
    api.put("/snapshot/create", **files_in(inside))
    before = content(outside)

    clone = lab.monitor("--restore", outside)
    clone.wait_event("start")
    for kind in ("Full", "Diff"):
        refusal = api.refusal("PUT", "/snapshot/create", snapshot_type=kind, **files_in(inside))
        assert f"{inside}/memory" in refusal and "in use" in refusal
    clone.send_signal(signal.SIGTERM)
    clone.succeed()

    _, own_api = paused(lab, "firecracker", "--restore", inside)
    assert "in use" in own_api.refusal("PUT", "/snapshot/create", **files_in(inside))
    assert content(outside) == before


def test_a_backup_by_hard_links_keeps_the_earlier_snapshot(lab):
    monitor, api = paused(lab)
    saved = make_files(lab.path("saved"))
    api.put("/snapshot/create", **files_in(saved))
    backup, before = share(lab, saved, "link"), content(saved)
    api.put("/snapshot/create", **files_in(saved))
    assert content(backup) == before != content(saved)
    monitor.stderr.wait_for("other hard links")


def test_a_full_disk_leaves_the_files_empty_for_another_try(lab):
    small = make_files(lab.mount("-t", "tmpfs", "-o", "size=8m", "small"))
    inside = share(lab, small, "mount")
    (small / "filler").write_bytes(bytes(shutil.disk_usage(small).free))
    _, api = paused(lab)
    refusal = api.refusal("PUT", "/snapshot/create", **files_in(inside))
    assert f"{inside}/memory: No space left" in refusal
    assert content(small) == [b"", b""]
    (small / "filler").unlink()
    api.put("/snapshot/create", **files_in(inside))
    restore_and_stop(lab, small)
