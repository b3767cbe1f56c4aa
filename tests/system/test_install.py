"""Thimble as it is installed, with the checkout out of sight."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from harness.paths import BUILD, ROOT
from harness.process import run

HIDE_CHECKOUT = """
mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 &&
exec setpriv --reuid tester --regid tester --init-groups env -i HOME="$PWD" PATH=/usr/bin:/bin "$@"
"""


def run_as_new_user(lab, *command):
    return run(
        "unshare", "--mount", "sh", "-c", HIDE_CHECKOUT, "sh", BUILD, ROOT, *command, cwd=lab.dir
    )


@pytest.fixture(scope="module")
def prefix(module_lab, installed_tree):
    return Path(shutil.copytree(installed_tree, module_lab.path("a prefix"), symlinks=True))


def test_the_packages_files_are_found_healthy(lab, deb_package):
    run("dpkg-deb", "--extract", deb_package, lab.dir / "root")
    report = json.loads(run_as_new_user(lab, lab.dir / "root/usr/bin/thimble", "doctor", "--json"))

    assert {check["status"] for check in report["checks"]} == {"ok"}
    assert "guest" in [check["name"] for check in report["checks"]]


@pytest.mark.native
def test_a_tree_without_its_kernel_says_so(thimble, prefix):
    kernel = prefix / "share/thimble/vmlinux"
    thimble.lab.defer(kernel.rename(thimble.lab.path("vmlinux")).rename, kernel)
    thimble.command = [prefix / "bin/thimble"]
    assert "name one with --kernel" in thimble.refusal("run", "true")


def test_a_program_builds_against_the_library_and_runs(lab, prefix):
    assert run_as_new_user(lab, prefix / "bin/by-pkg-config", "echo", "hi") == "hi\n"
    assert "libthimble.so.0" in run("readelf", "--dynamic", prefix / "bin/by-cmake")


def complete(prefix, line):
    script = (
        'source "$0"/share/bash-completion/completions/$1;'
        'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _${1/-/_}; echo "${COMPREPLY[@]}"'
    )
    environment = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    return run("bash", "-c", script, prefix, *line.split(" "), env=environment).split()


@pytest.mark.native
def test_completion_and_man_pages_follow_the_help(prefix):
    assert complete(prefix, "thimble sn") == ["snapshot"]
    assert complete(prefix, "thimble run --roo") == ["--rootfs"]
    assert complete(prefix, "thimble image p") == ["pull", "prune"]
    assert complete(prefix, "thimble run --rootfs ") == []
    assert complete(prefix, "thimble run -- ls --h") == []
    assert complete(prefix, "thimble-vmm --ker") == ["--kernel"]
    for page, flag in ("thimble-run", "rootfs"), ("thimble-vmm", "kernel"), ("thimble", "version"):
        text = gzip.decompress((prefix / f"share/man/man1/{page}.1.gz").read_bytes()).decode()
        assert f"\\fB\\-\\-{flag}" in text
