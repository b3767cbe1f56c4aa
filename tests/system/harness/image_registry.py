"""Debian's docker-registry on loopback, with TLS and a password, in place of Docker's own."""

import base64
import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from harness.paths import ARCH
from harness.process import run
from harness.sandbox import Sandbox

USER, PASSWORD = "reader", "open sesame"
# The bcrypt hash of PASSWORD at the lowest cost, since the registry checks it at every request.
PASSWORD_HASH = "$2b$04$ccEyQmeYN4vFz1M9X2mAruh9t5tmVakJ/swJjYMWKvx9aywxPteZS"
PLATFORM = {"os": "linux", "architecture": ARCH.replace("x86_64", "amd64")}
PATH = "PATH=/usr/local/bin:/usr/bin:/bin"

OCI = "application/vnd.oci.image"
OCI_TYPES = f"{OCI}.manifest.v1+json", f"{OCI}.config.v1+json", f"{OCI}.layer.v1.tar+zstd"
DOCKER = "application/vnd.docker"
DOCKER_TYPES = (
    f"{DOCKER}.distribution.manifest.v2+json",
    f"{DOCKER}.container.image.v1+json",
    f"{DOCKER}.image.rootfs.diff.tar.gzip",
)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Layer:
    content: bytes | Path  # Bytes are in gzip, and a file is in zstd.
    digest: str
    diff_id: str


def layer_of(files, links=(), xattrs=()):
    """`files` maps names to the contents of executable files, and `links` names to targets."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            for key, value in dict(xattrs).items():
                member.pax_headers[f"SCHILY.xattr.{key}"] = value.decode()
            archive.addfile(member, io.BytesIO(content))
        for name, target in dict(links).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    packed = gzip.compress(buffer.getvalue(), compresslevel=0, mtime=0)
    return Layer(packed, sha256(packed), sha256(buffer.getvalue()))


def busybox_layer():
    program = Path(shutil.which("busybox"))
    applets = set(run(program, "--list").split()) - {"busybox"}
    links = {f"bin/{name}": "busybox" for name in sorted(applets)}
    return layer_of({"bin/busybox": program.read_bytes()}, links)


def artifact_layer(directory):
    return Layer(directory / "layer", *(directory / "digests").read_text().split())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class ImageRegistry:
    """`address` is its HOST:PORT. Its log, `process.stdout`, has a line for each request."""

    def __init__(self, lab):
        self.lab = lab
        self.dir = lab.path("registry")
        self.storage = self.dir / "docker/registry/v2"
        self.certificate, self.key = self.dir / "certificate", self.dir / "key"
        write(self.dir / "passwords", f"{USER}:{PASSWORD_HASH}\n")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry"
        files = ["-out", self.certificate, "-keyout", self.key]
        run("openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files)
        tls = {"certificate": str(self.certificate), "key": str(self.key)}
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.dir)}},
            "auth": {"htpasswd": {"realm": "tests", "path": str(self.dir / "passwords")}},
            "http": {"addr": "127.0.0.1:0", "secret": "none", "tls": tls},
        }
        write(self.dir / "settings", json.dumps(settings))
        self.process = lab.spawn("docker-registry", "serve", self.dir / "settings", env={})
        self.address = self.process.stderr.wait_for(r"listening on ([\d.:]+), tls")[1].decode()

    def blob_path(self, digest):
        return self.storage / f"blobs/sha256/{digest[:2]}/{digest}/data"

    def _add_blob(self, repository, kind, media_type, content, digest=None):
        digest = digest or sha256(content)
        path = self.blob_path(digest)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif not path.exists():
            path.symlink_to(content)
        write(repository / kind / "sha256" / digest / "link", f"sha256:{digest}")
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": path.stat().st_size}

    def _repository(self, name):
        path = name.partition(":")[0]
        return self.storage / "repositories" / (path if "/" in path else f"library/{path}")

    def _add_manifest(self, name, manifest):
        repository, text = self._repository(name), json.dumps({"schemaVersion": 2} | manifest)
        kind = "_manifests/revisions"
        entry = self._add_blob(repository, kind, manifest["mediaType"], text.encode())
        tag = name.partition(":")[2] or "latest"
        write(repository / "_manifests/tags" / tag / "current/link", entry["digest"])
        return entry

    def add(self, name, layers, platform=PLATFORM, **settings):
        """Holds an image as `name`, such as "python:3.12". Returns its manifest's descriptor.

        It writes the files that a push would leave, which spares the rig's slow CPU the upload.
        `settings` are those of the image's configuration, such as Cmd.
        """
        repository = self._repository(name)
        is_docker = isinstance(layers[0].content, bytes)
        manifest_type, config_type, layer_type = DOCKER_TYPES if is_docker else OCI_TYPES
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{layer.diff_id}" for layer in layers]}
        config = json.dumps(platform | {"config": settings, "rootfs": rootfs}).encode()
        manifest = {
            "mediaType": manifest_type,
            "config": self._add_blob(repository, "_layers", config_type, config),
            "layers": [
                self._add_blob(repository, "_layers", layer_type, layer.content, layer.digest)
                for layer in layers
            ],
        }
        return self._add_manifest(name, manifest) | {"platform": platform}

    def add_index(self, name, descriptors):
        """Holds a list of images of the same repository, one for each platform."""
        media_type = f"{DOCKER}.distribution.manifest.list.v2+json"
        return self._add_manifest(name, {"mediaType": media_type, "manifests": descriptors})

    def add_python(self, python_layer):
        self.add("python:3.12", [artifact_layer(python_layer)], Env=[PATH], Cmd=["python3"])

    def add_node(self, node_layer):
        self.add("node:22", [artifact_layer(node_layer)], Env=[PATH], Cmd=["node"])

    def sandbox(self, lab, address=None, **options):
        """A Sandbox whose user has logged in here, trusts the certificate, and gets Docker's
        images from here, or from `address`. Its `home` holds those settings."""
        address = address or self.address
        sandbox = Sandbox(lab, **options)
        sandbox.home = home = lab.path("home")
        containers = home / ".config/containers"
        redirect = f'[[registry]]\nprefix = "docker.io"\nlocation = "{address}"\n'
        write(containers / "registries.conf", redirect)
        write(containers / "certs.d" / address / "ca.crt", self.certificate.read_text())
        write(home / ".docker/config.json", login(address, PASSWORD))
        if "user" in options:
            run("chown", "-R", options["user"], home)
        for name in list(sandbox.env):
            if name.upper().endswith("_PROXY") or name.startswith(("XDG_", "DOCKER_", "REGISTRY_")):
                del sandbox.env[name]
        # Loopback is never proxied. So a request for any other host ends here too, and is refused.
        proxies = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://{self.address}")
        sandbox.env |= proxies | dict.fromkeys(["HOME", "XDG_RUNTIME_DIR"], os.fspath(home))
        return sandbox


def login(address, password):
    """What `docker login` and `skopeo login` write."""
    secret = base64.b64encode(f"{USER}:{password}".encode()).decode()
    return json.dumps({"auths": {address: {"auth": secret}}})
