"""Real programs on shares, from images that the ordinary user pulls from a registry."""

import contextlib
import io
import json
import re
import shlex
import sqlite3
import tarfile
import urllib.request
import zipfile
from types import SimpleNamespace

import pytest

from harness.process import AS_TESTER, run
from harness.trees import make_tree, read_tree

pytestmark = pytest.mark.slow

SLOW_S = 3000
GIT = "git -c user.name=Tester -c user.email=tester@example.com"


@pytest.fixture(scope="module")
def user(module_lab, image_registry, python_layer, node_layer):
    image_registry.add_python(python_layer)
    image_registry.add_node(node_layer)
    return image_registry.sandbox(module_lab, timeout=SLOW_S, **AS_TESTER)


def make_project(top, files):
    make_tree(top, files)
    run("chown", "-R", "tester:", top)
    return top


def words(line):
    return shlex.split(line.removeprefix("thimble "))


def test_pytest_runs_on_the_current_folder(lab, user):
    files = {
        "answer.py": "ANSWER = 6 * 7\n",
        "test_answer.py": "from answer import ANSWER\ndef test_it(): assert ANSWER == 42\n",
    }
    project = make_project(lab.path("project"), files)
    line = "thimble run --image python:3.12 -v .:/src -w /src -- pytest"
    assert "1 passed" in user(*words(line), cwd=project)
    assert "test_answer.py::test_it" in (project / ".pytest_cache/v/cache/nodeids").read_text()
    assert {path.owner() for path in project.rglob("*")} == {"tester"}

    (project / "answer.py").write_text("ANSWER = 6 * 9 + 0\n")
    result = user.attempt(*words(line), cwd=project)
    assert (result.returncode, "assert 54 == 42" in result.stdout) == (1, True)


DEV_SERVER = """
const fs = require("fs");
require("http").createServer((request, response) => {
    console.log("asked for", request.url);
    fs.readFile("." + request.url, (error, text) => response.end(error ? error.code : text));
}).listen(3000, () => {
    fs.writeFileSync("built.txt", "built\\n");
    console.log("listening");
});
"""


def test_a_dev_server_works_on_an_overlay(lab, user):
    files = {
        "package.json": json.dumps({"scripts": {"dev": "node server.js"}}),
        "server.js": DEV_SERVER,
        "index.html": "hello\n",
        ".env": "KEY=secret\n",
    }
    project = make_project(lab.path("project"), files)
    start = "thimble start --image node:22 -v .:/src:overlay -w /src --hide .env -p 3000 box"
    started = user.attempt(*words(start), cwd=project)
    assert started.returncode == 0, started.stderr
    address = re.search(r"port 3000 of box is published at (\S+)", started.stderr)[1]
    user(*words("thimble exec -d box -- npm run dev"), cwd=project)
    logs = lab.spawn(*user.command, *words("thimble logs -f box"), env=user.env, **AS_TESTER)
    logs.stdout.wait_for("listening")

    def get(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{address}{path}"
        ) as response:
            return response.read().decode()

    assert (get("/index.html"), get("/.env")) == ("hello\n", "ENOENT")
    logs.stdout.wait_for("asked for /.env")

    assert read_tree(project) == files
    assert user(*words("thimble diff box"), cwd=project) == "A /src/built.txt"
    user(*words("thimble apply box"), cwd=project)
    assert read_tree(project) == files | {"built.txt": "built\n"}
    assert (project / "built.txt").owner() == "tester"
    user("stop", "box")
    logs.wait()


def test_npm_installs_a_tarball(lab, user):
    project = make_project(lab.path("project"), {"package.json": "{}"})
    package = {
        "package.json": json.dumps({"name": "answer", "version": "1.0.0", "bin": "main.js"}),
        "main.js": "#!/usr/bin/env node\nconsole.log(6 * 7);\n",
    }
    with tarfile.open(project / "answer.tgz", "w:gz") as archive:
        for name, text in package.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    script = "npm install --offline --no-audit ./answer.tgz >&2; node_modules/.bin/answer"
    flags = ["--image", "node:22", "-v", f"{project}:/src", "-w", "/src"]
    assert user("run", *flags, "sh", "-ec", script) == "42"
    assert read_tree(project / "node_modules/answer") == package
    assert (project / "node_modules/.bin/answer").resolve().name == "main.js"
    assert "node_modules/answer" in (project / "package-lock.json").read_text()


@pytest.fixture(scope="module")
def tools(module_lab, user):
    """A guest with a share at /rw and another at /overlay."""
    rw, overlay = (make_project(module_lab.path(mode), {}) for mode in ("rw", "overlay"))
    shares = ["-v", f"{rw}:/rw", "-v", f"{overlay}:/overlay:overlay"]
    user.start("tools", "--image", "python:3.12", *shares)
    return SimpleNamespace(rw=rw, overlay=overlay, sh=lambda script: user.sh("tools", script))


def host_git(repository, line):
    env = {"PATH": "/usr/bin:/bin"}
    return run(*shlex.split(f"{GIT} {line}"), cwd=repository, env=env, **AS_TESTER).strip()


# On an overlay, `git mv` could not rename a folder of the host's. mv copies it.
GIT_WORK = f"""
git checkout -q -b topic; echo two >>kept; mv sub moved; ln -s kept link; chmod +x kept
git add .; {GIT} commit -q -m second
git checkout -q main; test -f sub/file -a ! -e moved -a ! -x kept
git checkout -q topic; git gc -q --prune=now; echo new >untracked; git status --short
"""
GIT_START = ["init -q -b main", "add .", "commit -q -m first"]
GIT_FILES = {"kept": "one\n", "sub/file": "file\n"}


def check_repository(repository):
    assert host_git(repository, "fsck --strict --full") == ""
    assert host_git(repository, "log --format=%s") == "second\nfirst"
    assert host_git(repository, "status --short") == "?? untracked"
    assert host_git(repository, "ls-files") == "kept\nlink\nmoved/file"
    assert host_git(repository, "count-objects").startswith("0 objects")


def test_git(tools):
    repository = make_project(tools.rw / "git", GIT_FILES)
    start = "; ".join(f"{GIT} {line}" for line in GIT_START)
    assert tools.sh(f"cd /rw/git; {start} {GIT_WORK}") == "?? untracked"
    check_repository(repository)


def test_git_on_an_overlay(user, tools):
    repository = make_project(tools.overlay / "git", GIT_FILES)
    for line in GIT_START:
        host_git(repository, line)
    before = read_tree(repository)
    assert tools.sh(f"cd /overlay/git {GIT_WORK}") == "?? untracked"
    assert read_tree(repository) == before
    user("apply", "tools")
    check_repository(repository)
    assert tools.sh("cd /overlay/git; git fsck; git status --short") == "?? untracked"


def test_pip_installs_a_wheel_in_a_venv(tools):
    project = make_project(tools.rw / "pip", {})
    files = {
        "answer.py": "def main(): print(6 * 7)\n",
        "answer-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1\n",
        "answer-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "answer-1.dist-info/entry_points.txt": "[console_scripts]\nanswer = answer:main\n",
        "answer-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(project / "answer-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    # The venv borrows the image's pip: installing its own would take minutes in the rig.
    script = """cd /rw/pip; python -m venv --without-pip --system-site-packages venv
        venv/bin/python -m pip install -q --no-index *.whl; venv/bin/answer"""
    assert tools.sh(script) == "42"
    (installed,) = project.glob("venv/lib/*/site-packages/answer.py")
    assert installed.read_text() == files["answer.py"]


def test_make_redoes_only_what_the_host_has_changed(tools):
    rules = "all: a.out b.out\n\t@cat $^ >$@\n%.out: %.in\n\tcp $< $@\n"
    project = make_project(tools.rw / "make", {"Makefile": rules, "a.in": "a", "b.in": "b"})
    assert tools.sh("cd /rw/make; make") == "cp a.in a.out\ncp b.in b.out"
    assert "up to date" in tools.sh("cd /rw/make; make")
    (project / "b.in").write_text("B")
    assert tools.sh("cd /rw/make; make") == "cp b.in b.out"
    assert (project / "all").read_text() == "aB"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_with_two_writers(tools, journal):
    add = "insert into t select value, randomblob(300) from generate_series(1, 50);"
    work = f"{add * 4} begin; delete from t; rollback;"
    script = f"""cd /rw
        sql() {{ sqlite3 -bail -cmd '.timeout {SLOW_S * 1000}' {journal}.db "$1"; }}
        sql 'pragma journal_mode = {journal}; create table t(n, b); create index i on t(b)'
        sql '{work}' & sql '{work}'; wait $!
        sql 'delete from t where n > 25; vacuum; select count(*) from t'"""
    assert tools.sh(script).split() == [journal, "200"]
    with contextlib.closing(sqlite3.connect(tools.rw / f"{journal}.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*), max(n) from t").fetchall() == [(200, 25)]


# The child keeps the file mapped, so only the end of the guest can write the pages out.
MAP_AND_LEAVE = """
import mmap, os, signal
mapping = mmap.mmap(os.open("/src/mapped", os.O_RDWR), 0)
mapping[:] = b"x" * len(mapping)
if %r and os.fork() == 0:
    os.setsid()
    for fd in range(3):
        os.close(fd)
    signal.pause()
os._exit(0)
"""


@pytest.mark.parametrize("stays_mapped", [False, True])
def test_what_was_written_to_a_mapping_outlasts_the_run(lab, user, stays_mapped):
    size_bytes = 3_000_001
    project = make_project(lab.path("project"), {"mapped": "." * size_bytes})
    flags = ["--image", "python:3.12", "-v", f"{project}:/src"]
    user("run", *flags, "python", "-c", MAP_AND_LEAVE % stays_mapped)
    content = (project / "mapped").read_text()
    assert (len(content), content.count("x")) == (size_bytes, size_bytes)
