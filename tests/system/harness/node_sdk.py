"""Runs Node programs that use the package on a Sandbox's guests."""

import re
import shutil
from pathlib import Path

from harness.paths import BUILD
from harness.process import PATIENCE_S


class Node:
    """`programs` is the artifact node_programs. A program imports the package by its name."""

    def __init__(self, sandbox, programs):
        self.lab, self.programs = sandbox.lab, programs
        self.home = Path(sandbox.command[-1]).parents[1]
        if self.home != BUILD:
            (self.home / "lib").mkdir()
            for name in ("libthimble.so.0", "thimble.node"):
                shutil.copy(BUILD / "lib" / name, self.home / "lib")
        self.env = sandbox.env | {"THIMBLE_HOME": str(self.home)}
        (package := self.lab.dir / "node_modules/thimble-sandbox").parent.mkdir()
        package.symlink_to(programs / "src")

    def spawn(self, *arguments, **variables):
        env = self.env | {name: str(value) for name, value in variables.items()}
        return self.lab.spawn("node", *arguments, env=env, cwd=self.lab.dir)

    def start(self, script, **variables):
        (file := self.lab.path("script").with_suffix(".mjs")).write_text(script)
        return self.spawn(file, **variables)

    def check(self, name, **variables):
        """Runs the tests of sdk/node/test/NAME.ts."""
        node = self.spawn("--test-reporter=tap", self.programs / f"test/{name}.js", **variables)
        assert node.wait(3 * PATIENCE_S) == 0, node.stdout.text + node.stderr.text
        assert re.search(r"^# pass [1-9]", node.stdout.text, re.M)
