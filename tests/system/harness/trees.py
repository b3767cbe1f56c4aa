"""Small trees of files, as dictionaries from paths to contents; and a host that races a guest."""

import ctypes
import os
import random
import threading
from pathlib import Path

from harness.process import run

AT_FDCWD, RENAME_EXCHANGE = -100, 2


def make_tree(top, files):
    """A content that starts with "-> " makes a link."""
    top.mkdir(exist_ok=True)
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            (top / name).symlink_to(content.removeprefix("-> "))
        else:
            (top / name).write_text(content)


def read_tree(top):
    files = {}
    for folder, folders, names in os.walk(top):
        for path in (Path(folder, name) for name in folders + names):
            if path.is_symlink():
                files[str(path.relative_to(top))] = f"-> {os.readlink(path)}"
            elif path.is_file():
                files[str(path.relative_to(top))] = path.read_text(errors="replace")
    return files


class HostRacer:
    """Keeps exchanging what is in `arena` with links to `outside` and to the hidden .env.

    Every file that a guest must not reach holds "secret".
    """

    def __init__(self, arena, outside, owner=None):
        self.arena, self.outside, self.swaps = arena, outside, 0
        self.secrets = {"file": "secret\n", "door/file": "secret\n", "room/file": "secret\n"}
        make_tree(outside, self.secrets)
        inside = dict.fromkeys(self.secrets, "inside\n") | {".env/file": "secret\n"}
        links = {"door.0": outside, "door.1": ".env", "door.2": f"../../{outside.name}/door"}
        links |= {"file.0": outside / "file", "file.1": ".env/file", "room.0": outside / "room"}
        make_tree(arena, inside | {name: f"-> {target}" for name, target in links.items()})
        self.pairs = [(arena / name, arena / name.partition(".")[0]) for name in links]
        if owner:
            run("chown", "-Rh", owner, arena, outside)
        self.stop, self.thread = threading.Event(), threading.Thread(target=self.race)

    def race(self):
        exchange, chance = ctypes.CDLL(None).renameat2, random.Random(1)
        while not self.stop.is_set():
            first, second = map(bytes, chance.choice(self.pairs))
            for _ in range(2):
                self.swaps += exchange(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0
                os.sched_yield()

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stop.set()
        self.thread.join()

    def check(self, seen):
        assert self.swaps > 0
        assert b"secret" not in seen
        assert read_tree(self.outside) == self.secrets
        assert read_tree(self.arena / ".env") == {"file": "secret\n"}
