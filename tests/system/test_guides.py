"""The getting-started page and the guides, run from their own text."""

import subprocess

import pytest

from harness.manual import follow, steps_of
from harness.paths import BUILD, ROOT
from harness.process import AS_TESTER
from harness.sandbox import Sandbox

DOCS = ROOT / "docs"
PAGES = {page.stem: page for page in [DOCS / "getting-started.md", *DOCS.glob("guides/*.md")]}


def faults_of(lab, steps, prefix=BUILD, user=AS_TESTER):
    """Follows the steps as a reader who has `prefix`/bin on the PATH."""
    environment = {
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "HOME": str(lab.dir),
        "THIMBLE_STATE_DIR": Sandbox(lab).env["THIMBLE_STATE_DIR"],
        # The rig has no sudo. A page that uses it is followed as root.
        "BASH_FUNC_sudo%%": '() { "$@"; }',
    }
    shell = lab.spawn("bash", cwd=lab.dir, env=environment, stderr=subprocess.STDOUT, **user)
    return follow(steps, shell)


def check_page(lab, name, slow=False, **options):
    steps = [step for step in steps_of(PAGES[name]) if slow or "slow" not in step.marks]
    assert steps
    faults = faults_of(lab, steps, **options)
    assert not faults, "\n".join(faults)


TESTED_APART = {"embed", "kubernetes", "measure-boot", "node", "python", "study-the-surface"}


@pytest.mark.parametrize("name", sorted(PAGES.keys() - TESTED_APART))
def test_a_page(lab, name):
    check_page(lab, name)


@pytest.mark.x86_64
def test_studying_the_surface(lab):
    check_page(lab, "study-the-surface", user={})


@pytest.mark.slow
def test_the_readme(lab):
    assert faults_of(lab, steps_of(ROOT / "README.md")) == []


def test_embedding(lab, installed_tree):
    check_page(lab, "embed", prefix=installed_tree)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["measure-boot", "run-untrusted-code"])
def test_a_page_with_its_slow_steps(lab, name):
    check_page(lab, name, slow=True)


@pytest.mark.slow
def test_getting_started_with_an_image(lab, small_debian_tar):
    (lab.dir / "python.tar").symlink_to(small_debian_tar)
    check_page(lab, "getting-started", slow=True)


@pytest.mark.native
def test_a_wrong_page_is_noticed(lab):
    page = lab.path("page.md")
    page.write_text(
        "```console\n$ echo one 2\none …\n$ false\n$ echo $?\n1\n$ seq 3\n…\n3\n```\n"
        "<!-- test: numbers vary -->\n```console\n$ echo 1.5 ms\n20 ms\n```\n"
        "<!-- test: skip, a reason -->\n```console\n$ false\n```\n"
        "```console\n$ echo 2\n3\n$ seq 2\n1\n$ test -e missing\n```\n"
        "```sh\nfalse\ntrue\n```\n"
    )
    commands = [fault.split("\n")[0] for fault in faults_of(lab, steps_of(page), user={})]
    assert commands == ["$ echo 2", "$ seq 2", "$ test -e missing", "$ false"]
