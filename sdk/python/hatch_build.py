"""Builds Thimble, and puts its programs, library and kernel into the wheel."""

import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[2]


class NativeFiles(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        subprocess.run([ROOT / "dev", "build"], check=True)
        script = ROOT / "scripts/packaging/make-package-tree.sh"
        subprocess.run([script, ROOT / "build", self.scratch.name], check=True)
        build_data["force_include"][self.scratch.name] = "thimble/_native"
        build_data["pure_python"] = False
        glibc = platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
