"""Shared by the tests, the benchmarks, and the examples in docstrings and docs."""

from collections.abc import Iterator

import numpy as np
import pytest

import kstat


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(kstat=kstat, np=np)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu", help="run every test on this device: cpu or cuda")


@pytest.fixture(autouse=True)
def _device(request: pytest.FixtureRequest) -> Iterator[None]:
    device = request.config.getoption("--device")
    if device != "cpu" and request.node.get_closest_marker("cpu_only"):
        pytest.skip("only for the CPU engine")
    with kstat.options(device=device):
        yield
