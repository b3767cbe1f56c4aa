"""Fixtures of the tests on an Intel host. A boot is slow, so all tests of one kernel share it."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from intel_rig import ROOT, IntelRig, IntelRigs


@pytest.fixture(scope="session")
def rigs(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[IntelRigs]:
    marks = (mark for item in request.session.items for mark in item.iter_markers("bring"))
    rigs = IntelRigs(
        Path(os.environ.get("THIMBLE_BUILD_DIR", ROOT / "build")),
        tmp_path_factory.mktemp("shared"),
        sorted({Path(path) for mark in marks for path in mark.args}),
    )
    yield rigs
    rigs.close()


@pytest.fixture(scope="session", params=["6.12", pytest.param("6.1", marks=pytest.mark.slow)])
def intel(request: pytest.FixtureRequest, rigs: IntelRigs) -> IntelRig:
    return rigs.on(request.param)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Tests that choose their own kernels come last, since they end the rig of the others."""
    items.sort(key=lambda item: "intel" not in item.fixturenames)
