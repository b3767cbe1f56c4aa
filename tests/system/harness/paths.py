"""Where the programs under test are, and what they run on."""

import os
import platform
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("THIMBLE_BUILD_DIR", ROOT / "build"))
ARCH = os.environ.get("THIMBLE_ARCH", platform.machine().replace("aarch64", "arm64"))
IS_CROSS_BUILD = (BUILD / "sysroot").exists()
IN_RIG = "THIMBLE_RIG" in os.environ

VMM = BUILD / "bin/thimble-vmm"
THIMBLE = BUILD / "bin/thimble"
KERNEL = BUILD / "share/thimble/vmlinux"
PROBE = BUILD / "tests/system/probe"
ARTIFACTS = BUILD / "tests/system/artifacts"
