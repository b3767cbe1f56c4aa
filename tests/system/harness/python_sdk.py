"""Has the Python package, in this process and its children, work on a Sandbox's guests."""

import gc
import os
import shutil
from pathlib import Path

from harness.paths import BUILD, ROOT
from thimble import _library


def use_sdk(sandbox, monkeypatch):
    """Returns the installation that is used: the one that has the sandbox's `thimble`."""
    home = Path(sandbox.command[-1]).parents[1]
    if home != BUILD:
        (home / "lib").mkdir()
        shutil.copy(BUILD / "lib/libthimble.so.0", home / "lib")
    source = ROOT / "sdk/python/src"
    for name, value in (sandbox.env | {"THIMBLE_HOME": home, "PYTHONPATH": source}).items():
        monkeypatch.setenv(name, str(value))
    _library.functions.cache_clear()
    return home


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))
