"""The program of `./dev bench io-native`, whose device threads have the monitor's filters."""

import pytest

from harness.paths import BUILD
from harness.process import run

pytestmark = pytest.mark.native


@pytest.mark.parametrize("workload", ["vsock-from-guest", "vsock-to-guest", "unix-stream"])
def test_a_workload_ends_with_its_two_figures(lab, workload):
    figures = run(BUILD / "tests/bench/io/io-native", workload, "20", cwd=lab.dir).split()
    assert [figure.isdigit() for figure in figures] == [True, True]
