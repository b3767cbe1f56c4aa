"""The guest's side of run_code(), run on the host, with the real NumPy and matplotlib."""

import json
import socket

import pytest

from harness.paths import ROOT
from thimble._code import _parse

pytestmark = [pytest.mark.native, pytest.mark.slow]


def test_numpy_is_reseeded_in_a_clone_and_figures_come_once(lab, plotting_python):
    source = ROOT / "sdk/python/src/thimble/_interpreter.py"
    server = lab.spawn(plotting_python / "bin/python", "-c", source.read_text(), lab.dir)
    server.stdout.wait_for("ready")

    def ask(code, sandbox):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"\0{lab.dir}")
            connection.sendall(json.dumps({"sandbox": sandbox, "code": code}).encode())
            connection.shutdown(socket.SHUT_WR)
            return _parse(connection.makefile("rb").read())

    drawn = []
    for sandbox in ("parent", "parent", "clone"):
        ask("import numpy as np; np.random.seed(1)", "parent")
        drawn.append(ask("np.random.rand()", sandbox).text)
    assert drawn[0] == drawn[1] != drawn[2]

    plot = ask("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()", "clone")
    assert [figure[:4] for figure in plot.figures] == [b"\x89PNG"]
    assert ask("1", "clone").figures == []
