"""`thimble merge`: a snapshot and its diffs."""

import filecmp
import shutil


def test_a_base_and_its_diffs_merge_into_the_full_snapshot(lab, thimble):
    thimble.start("box", "--track-dirty-pages", "--memory", "64M", "--scratch", "8M")
    thimble("snapshot", "box", "base")
    thimble.sh("box", "echo one >/dev/shm/memory")
    thimble("snapshot", "--diff", "box", "first")
    thimble.sh("box", "echo two >/disk; sync")
    thimble("pause", "box")
    thimble("snapshot", "--diff", "box", "second")
    thimble("snapshot", "box", "full")
    thimble("stop", "box")
    before = sorted(lab.dir.iterdir())

    assert "second is not the diff that follows base" in thimble.refusal(
        "merge", "base", "second", "x"
    )
    assert "lacks its base" in thimble.refusal("merge", "first", "second", "x")
    assert "second exists" in thimble.refusal("merge", "base", "first", "second")
    assert sorted(lab.dir.iterdir()) == before
    shutil.copytree(lab.dir / "first", lab.dir / "filled")
    assert "lost its holes" in thimble.refusal("merge", "base", "filled", "x")

    thimble("merge", "base", "first", "half")
    thimble("merge", "half", "second", "stepwise/")
    thimble("merge", "base", "first", "second", "merged")
    for name in "stepwise", "merged":
        assert filecmp.cmp(lab.dir / name / "memory", lab.dir / "full/memory", shallow=False)
    for name in "base", "first", "second":
        shutil.rmtree(lab.dir / name)
    assert thimble("run", "--from", "merged", "--", "cat", "/dev/shm/memory", "/disk") == "one\ntwo"
