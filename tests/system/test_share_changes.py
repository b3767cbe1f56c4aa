"""Overlay shares in real guests: `thimble diff` and `thimble apply`."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from harness.process import run
from harness.sandbox import Sandbox
from harness.trees import make_tree, read_tree

BEFORE = {
    "edited": "one\ntwo\n",
    "same": "same\n",
    "gone": "gone\n",
    "script": "true\n",
    "link": "-> same",
    "moved/inner/file": "moved\n",
    "emptied/old": "old\n",
    "emptied/deep/old": "old\n",
    "to-file/old": "old\n",
    "to-folder": "old\n",
}
EDITS = r"""echo three >>edited; touch same; rm gone; chmod +x script; ln -sf edited link
    mv moved renamed; rm -r emptied to-file to-folder; mkdir -p emptied/deep to-folder
    echo new | tee emptied/new to-file to-folder/new 'odd "name'; printf '\0\1' >binary"""
AFTER = {
    "edited": "one\ntwo\nthree\n",
    "same": "same\n",
    "script": "true\n",
    "link": "-> edited",
    "renamed/inner/file": "moved\n",
    "binary": "\0\1",
} | dict.fromkeys(["emptied/new", "to-file", "to-folder/new", 'odd "name'], "new\n")
FOLDERS = ["all", "clash", "guarded", "later", "arrival", "live"]


@pytest.fixture(scope="module")
def box(module_lab):
    """Each test has a folder of the share to itself."""
    thimble, src = Sandbox(module_lab), module_lab.path("src")
    make_tree(src, {f"{top}/{name}": text for top in FOLDERS for name, text in BEFORE.items()})
    make_tree(src / "guarded", {"sub/.env": "secret\n", "sub/a": "a\n", ".git/hooks/x": "x\n"})
    (single := module_lab.path("single")).write_text("old\n")
    shares = ["-v", f"{src}:/src:overlay", "-v", f"{single}:/single:overlay"]
    thimble.start("box", *shares, "--hide", ".env", "--protect", ".git/hooks")

    def edit(folder, script):
        return thimble.sh("box", script, "-w", f"/src/{folder}")

    return SimpleNamespace(thimble=thimble, src=src, single=single, edit=edit)


def test_changes_are_listed_patched_and_applied(box, lab):
    box.edit("all", EDITS)
    assert read_tree(box.src / "all") == BEFORE
    assert box.thimble("diff", "box", "all").replace("/src/all/", "").splitlines() == [
        *(
            "A binary",
            "M edited",
            "D emptied/deep/old",
            "A emptied/new",
            "D emptied/old",
            "D gone",
            "M link",
        ),
        *("D moved/", "D moved/inner/", "D moved/inner/file", 'A odd "name'),
        *("A renamed/", "A renamed/inner/", "A renamed/inner/file", "M script"),
        *("D to-file/", "A to-file", "D to-file/old", "D to-folder", "A to-folder/"),
        "A to-folder/new",
    ]

    shutil.copytree(box.src, patched := lab.path("patched"), symlinks=True)
    patch = box.thimble.attempt("diff", "--patch", "box", "/src/all/").stdout
    run("git", "apply", input=patch, cwd=patched)
    box.thimble("apply", "box", "./all")
    for result in (patched / "all", box.src / "all"):
        assert read_tree(result) == AFTER
        assert os.access(result / "script", os.X_OK)
        assert not (result / "moved").exists()
    assert box.thimble("diff", "box", "all") == ""


def test_a_file_that_the_host_changed_too_stops_all_of_it(box):
    box.edit("clash", "echo guest >>edited; echo guest >added; rm gone")
    (box.src / "clash/edited").write_text("host\n")
    assert "/src/clash/edited has changed on the host" in box.thimble.refusal(
        "apply", "box", "clash"
    )
    assert read_tree(box.src / "clash") == BEFORE | {"edited": "host\n"}
    changes = json.loads(box.thimble("diff", "--json", "box", "clash"))
    assert [change["path"] for change in changes if change["conflict"]] == ["/src/clash/edited"]

    assert "no change at clash/typo" in box.thimble.refusal("apply", "box", "clash/typo")
    assert box.thimble("apply", "box", "clash/added") == "A /src/clash/added"
    box.thimble("apply", "--force", "box", "clash")
    assert (box.src / "clash/edited").read_text() == "one\ntwo\nguest\n"


def test_what_the_guest_has_seen_or_applied_is_no_conflict(box):
    edited = box.src / "later/edited"
    edited.write_text("host\n")
    for text in ("host\nguest\n", "host\nguest\nguest\n"):
        box.edit("later", "echo guest >>edited")
        box.thimble("apply", "box", "later")
        assert edited.read_text() == text
    edited.write_text("the host again\n")
    assert box.thimble("diff", "box", "later") == ""


def test_a_folder_that_the_host_moved_in_is_not_deleted(box):
    box.edit("arrival", "rm -r emptied")
    (box.src / "arrival/moved").rename(box.src / "arrival/emptied/precious")
    assert "emptied/precious/inner/file has changed" in box.thimble.refusal(
        "apply", "box", "arrival"
    )


def test_a_running_program_follows_the_hosts_saves(box):
    script = """cd /src/live; cat edited gone; read go; cat edited
        until [ "$(cat gone 2>&1 | grep -c 'No such')" = 1 ]; do sleep 0.1; done"""
    program = box.thimble.spawn("exec", "-i", "box", "sh", "-ec", script)
    program.stdout.wait_for("gone")
    (box.src / "live/draft").write_text("saved by a rename\n")
    (box.src / "live/draft").rename(box.src / "live/edited")
    (box.src / "live/gone").unlink()
    program.popen.stdin.write(b"go\n")
    program.succeed()
    assert program.stdout.text.endswith("gone\nsaved by a rename\n")


def test_hidden_and_protected_paths_are_left_out(box):
    box.edit("guarded", "rm -r sub; echo mine >.env; echo evil >.git/hooks/x; ln -s /x moved/.git")
    box.edit("guarded", "touch .git/config")
    patch = box.thimble.attempt("diff", "--patch", "box", "guarded")
    assert "secret" not in patch.stdout
    assert "leaves out the changes in .git (1)" in patch.stderr
    listing = box.thimble("apply", "box", "guarded").splitlines()
    assert [line.split()[1] for line in listing if "left out" in line] == [
        f"/src/guarded/{name}" for name in (".env", ".git/hooks/", "moved/.git")
    ]
    (box.src / "guarded/.git/config").unlink()
    assert read_tree(box.src / "guarded") == BEFORE | {
        "sub/.env": "secret\n",
        ".git/hooks/x": "x\n",
    }


def test_one_file_has_an_overlay(box):
    box.thimble.sh("box", "echo new >>/single")
    assert box.single.read_text() == "old\n"
    assert box.thimble("apply", "box", "/single") == "M /single"
    assert box.single.read_text() == "old\nnew\n"


def test_a_workspace_keeps_the_changes_for_the_next_guest(thimble, lab):
    make_tree(src := lab.path("src"), BEFORE)
    flags = ["-v", f"{src}:/src:overlay", "--workspace", lab.path("kept"), "--scratch", "32M"]
    thimble("run", *flags, "sh", "-c", "echo guest | tee /src/same /src/edited")
    (src / "same").write_text("host\n")
    thimble.start("b", *flags)
    assert thimble("diff", "b") == "M /src/edited\nM /src/same  (changed on the host too)"
    thimble("stop", "b")
    make_tree(other := lab.path("other"), BEFORE)
    assert thimble("run", *flags[2:], "-v", f"{other}:/src:overlay", "cat", "/src/same") == "same"
