"""Shared by the tests, the benchmarks, and the examples in docstrings and docs."""

import numpy as np
import pytest

import kstat


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(kstat=kstat, np=np)
