"""Names that the examples in docstrings and docs may use without importing them."""

import numpy as np
import pytest

import kstat


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(kstat=kstat, np=np)
