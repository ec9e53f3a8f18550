"""Shared by the tests, the benchmarks, and the examples in docstrings and docs."""

import os
import shutil

import numpy as np
import pytest

import kstat

# Without a GPU, Triton's interpreter runs the GPU's kernels. It reads this as it is imported.
if shutil.which("nvidia-smi") is None:
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(kstat=kstat, np=np)
