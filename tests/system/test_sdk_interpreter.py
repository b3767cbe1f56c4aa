"""The guest's side of run_code(), run on the host. THIMBLE_TEST_PYTHON can name another Python."""

import ast
import json
import os
import socket
import sys

import pytest

from harness.paths import ROOT
from harness.process import PATIENCE_S, wait_until
from thimble._code import _parse

pytestmark = pytest.mark.native

SOURCE = (ROOT / "sdk/python/src/thimble/_interpreter.py").read_text()
PYTHON = os.environ.get("THIMBLE_TEST_PYTHON", sys.executable)


class Interpreter:
    def __init__(self, lab, python=PYTHON):
        self.address = f"\0{lab.dir}"
        env = {"HOME": lab.dir}
        self.process = lab.spawn(python, "-c", SOURCE, lab.dir, cwd=lab.dir, env=env)
        self.process.stdout.wait_for("ready")

    def send(self, code, sandbox=""):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE_S)
        connection.connect(self.address)
        connection.sendall(json.dumps({"sandbox": sandbox, "code": code}).encode())
        connection.shutdown(socket.SHUT_WR)
        return connection

    def ask(self, code, sandbox=""):
        with self.send(code, sandbox) as connection:
            return _parse(connection.makefile("rb").read())


def test_it_has_the_syntax_of_python_3_7():
    assert ast.parse(SOURCE, feature_version=(3, 7)).body


def test_variables_outlast_an_error_and_a_caller_that_leaves(lab):
    python = Interpreter(lab)
    assert python.ask("x = 'é'; 1 / 0").traceback.endswith("ZeroDivisionError: division by zero\n")
    with python.send("open('begun', 'w')\nwhile True: pass"):
        wait_until((lab.dir / "begun").exists, "the code")
    result = python.ask("print(x); x * 2")
    assert (result.stdout, result.text) == ("é\n", "'éé'")


def test_a_childs_output_keeps_its_place(lab):
    code = "import os; print(1); os.system('echo 2'); print(3)"
    assert Interpreter(lab).ask(code).stdout == "1\n2\n3\n"


def test_the_users_modules_can_have_any_name(lab):
    (lab.dir / "json.py").write_text("raise SystemExit")
    (lab.dir / "own.py").write_text("value = 7")
    python = Interpreter(lab)
    assert python.ask("import own, sys; sys.modules['random'] = own; own.value").text == "7"
    assert python.ask("own.value", "clone").text == "7"


def test_code_may_close_its_output(lab):
    python = Interpreter(lab)
    python.ask("import os; print(end='unsent'); os.close(1)")
    assert python.ask("6 * 7").text == "42"


@pytest.mark.slow
def test_numpy_is_reseeded_in_a_clone_and_figures_come_once(lab, plotting_python):
    ask = Interpreter(lab, plotting_python / "bin/python").ask
    drawn = []
    for sandbox in ("parent", "parent", "clone"):
        ask("import numpy as np; np.random.seed(1)", "parent")
        drawn.append(ask("np.random.rand()", sandbox).text)
    assert drawn[0] == drawn[1] != drawn[2]

    plot = ask("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()", "clone")
    assert [figure[:4] for figure in plot.figures] == [b"\x89PNG"]
    assert ask("1", "clone").figures == []
