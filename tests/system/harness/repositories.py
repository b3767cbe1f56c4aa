"""One web server with what git, pip, apt and npm fetch. Each finds a package named "greeting"."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile
from http.server import SimpleHTTPRequestHandler

from harness.image_registry import write
from harness.process import run

GREETING = "hello from afar"
WHEEL, DEB, TARBALL = "greeting-1-py3-none-any.whl", "greeting_1_all.deb", "greeting-1.0.0.tgz"
GIT_ENV = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
GIT_AUTHOR = ["-c", "user.name=Tester", "-c", "user.email=tester@git.test"]


def add_git(root):
    write(root / "work/greeting", GREETING)
    for arguments in (
        ["init"],
        ["add", "."],
        [*GIT_AUTHOR, "commit", "-m", "Greet"],
        ["clone", "--bare", ".", root / "greeting.git"],
    ):
        run("git", "-C", root / "work", *arguments, env=GIT_ENV)


def add_wheel(root):
    write(root / "simple/greeting/index.html", f'<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>')
    notes = {
        "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(root / WHEEL, "w") as wheel:
        wheel.writestr("greeting.py", f"print({GREETING!r})")
        for name, text in notes.items():
            wheel.writestr(f"greeting-1.dist-info/{name}", text)


def add_deb(root):
    def describe(name):
        data = (root / name).read_bytes()
        return hashlib.sha256(data).hexdigest(), len(data)

    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    write(root / "deb/DEBIAN/control", control)
    write(root / "deb/etc/greeting", GREETING)
    run("dpkg-deb", "--build", "-Zgzip", root / "deb", root / DEB)
    write(
        root / "Packages",
        control + "Filename: {}\nSHA256: {}\nSize: {}\n".format(DEB, *describe(DEB)),
    )
    release = "Date: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:\n {} {} Packages\n"
    write(root / "Release", release.format(*describe("Packages")))


def add_node_module(root, site):
    package = {"name": "greeting", "version": "1.0.0"}
    files = {"package.json": json.dumps(package), "index.js": f"console.log({GREETING!r})"}
    with tarfile.open(root / TARBALL, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512((root / TARBALL).read_bytes()).digest()).decode()
    version = package | {"dist": {"tarball": f"{site}/{TARBALL}", "integrity": f"sha512-{digest}"}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    write(root / "npm/greeting", json.dumps(listing))


class RepositoryHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        host, given = self.headers["Host"], self.headers["Authorization"]
        self.server.seen.append((host, given))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        wanted = self.server.passwords.get(host)
        if wanted and given not in wanted:
            self.answer(401, 'WWW-Authenticate: Basic realm="tests"')
        elif self.path.startswith("/greeting.git/"):
            self.answer_as_git(body)
        else:
            super().do_GET()

    do_POST = do_GET  # noqa: N815

    def answer(self, status, headers, body=b""):
        head = f"HTTP/1.1 {status} -\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def answer_as_git(self, body):
        path, _, query = self.path.partition("?")
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        headers, _, body = output.partition(b"\r\n\r\n")
        self.answer(200, headers.decode(), body)

    def log_message(self, *_):
        pass


class Repositories:
    """`serve` is for a Server, and `site` is the URL at which npm finds that.

    `passwords` maps a host to the values of Authorization that it takes; other hosts need none.
    `seen` has the Host and the Authorization of each request.
    """

    def __init__(self, lab, site, passwords):
        self.root, self.passwords, self.seen = lab.path("repositories"), passwords, []
        write(self.root / "index.html", GREETING)
        add_git(self.root)
        add_wheel(self.root)
        add_deb(self.root)
        add_node_module(self.root, site)

    def serve(self, connection):
        RepositoryHandler(connection, ("", 0), self, directory=self.root)
