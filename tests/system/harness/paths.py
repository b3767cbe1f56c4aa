"""Where the programs under test are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("THIMBLE_BUILD_DIR", ROOT / "build"))

VMM = BUILD / "bin/thimble-vmm"
THIMBLE = BUILD / "bin/thimble"
KERNEL = BUILD / "share/thimble/vmlinux"
PROBE = BUILD / "tests/system/probe"
ARTIFACTS = BUILD / "tests/system/artifacts"
