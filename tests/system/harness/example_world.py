"""For the rig: the image and the package index that the README's example names."""

import gzip
import os
import subprocess

from harness.image_registry import PATH, Layer, artifact_layer, layer_of, sha256, write
from harness.process import PATIENCE_S
from harness.repositories import Repositories
from harness.sites import PUBLIC, NameServer, Server, make_certificate, use_names

INDEX = "packages.example.org"
# In the emulator, the pull and pip take minutes.
EXAMPLE_LIMIT_S = 10 * PATIENCE_S
# Compiling all of NumPy, with its tests, would take minutes more.
PIP_SETTINGS = b"[install]\ncompile = no\n"


def settings_layer(lab, ca):
    """The image trusts the index's CA, as a real one trusts the public CAs."""
    files = {"etc/ssl/certs/ca-certificates.crt": ca.read_bytes(), "etc/pip.conf": PIP_SETTINGS}
    layer, file = layer_of(files), lab.path("layer")
    file.write_bytes(subprocess.check_output(["zstd"], input=gzip.decompress(layer.content)))
    return Layer(file, sha256(file.read_bytes()), layer.diff_id)


class ExampleWorld:
    """`python:3.12` can be pulled, and https://packages.example.org/simple has NumPy.

    `sandbox` has the state directory, and `index.seen` the requests to the index.
    """

    def __init__(self, lab, image_registry, python_layer, numpy_wheel):
        ca, certificate = make_certificate(lab.path("keys"), [INDEX])
        layers = [artifact_layer(python_layer), settings_layer(lab, ca)]
        image_registry.add("python:3.12", layers, Env=[PATH], Cmd=["python3"])

        self.index, name = Repositories(lab, f"https://{INDEX}", {}), numpy_wheel.name
        (self.index.root / name).symlink_to(numpy_wheel)
        page = f'<!DOCTYPE html><a href="/{name}">{name}</a>'
        write(self.index.root / "simple/numpy/index.html", page)
        Server(lab, self.index.serve, (PUBLIC, 443), certificate)

        self.lab, self.sandbox = lab, image_registry.sandbox(lab)
        use_names(self.sandbox, {}, NameServer(lab).address)

    def run(self, *command, cwd=None):
        """Runs a program that must succeed, with no trace of the checkout. Returns its stdout."""
        kept = ("HOME", "XDG_RUNTIME_DIR", "THIMBLE_STATE_DIR", "THIMBLE_TEMPLATE_DIR")
        env = {name: self.sandbox.env[name] for name in kept} | {"PATH": os.defpath}
        wrapper = self.sandbox.command[:-1]
        process = self.lab.spawn(*wrapper, *command, env=env, cwd=cwd or self.lab.dir)
        assert process.wait(EXAMPLE_LIMIT_S) == 0, process.stderr.text
        return process.stdout.text
