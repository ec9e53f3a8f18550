"""Build an outside Cython module against the installed package, and call through it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

import kstat
from kstat import reference
from kstat.kernels import Gaussian, Laplacian

CALLER = """
from kstat cimport capi

cdef capi.Sample sample(const double[:, :] a):
    return capi.Sample(&a[0, 0], a.shape[0], a.shape[1], a.strides[0] // 8)

def call(x, y, int kind, double bandwidth, bint unbiased, double[::1] out, int threads=2):
    cdef capi.Sample a = sample(x), b = sample(y)
    cdef capi.Kernel k = capi.Kernel(<capi.KernelKind>kind, bandwidth)
    cdef capi.Kernel other = capi.Kernel(capi.GAUSSIAN, 3)
    cdef double total, mmd2, hsic
    cdef int status
    with nogil:
        total, status = capi.total(k, a, b, threads), capi.row_sums(k, a, b, &out[0], threads)
        mmd2 = capi.mmd2(k, a, b, unbiased, threads)
        hsic = capi.hsic(k, a, other, b, unbiased, threads)
    return total, mmd2, hsic, status
"""


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (folder / "outside_caller.pyx").write_text(CALLER)
    # Cython finds kstat/capi.pxd on sys.path, which an editable install may bypass.
    path = os.pathsep.join([str(Path(kstat.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "outside_caller.pyx"]
    subprocess.run(
        command, cwd=folder, check=True, env={**os.environ, "PYTHONPATH": path, "CFLAGS": "-O0"}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("outside_caller").call


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize(("kind", "kernel"), [(0, Gaussian(2.0)), (1, Laplacian(2.0))])
def test_values_match_the_reference(call, g, kind, kernel, estimator):
    z = g.normal(size=(700, 12))
    x, y, out = z[:, :5], z[:, 4:9], np.empty(700)
    total, mmd2, hsic, status = call(x, y, kind, 2.0, estimator == "unbiased", out)
    dense = reference.gram(x, y, kernel=kernel)
    assert status == 0
    assert_close(out, dense.sum(axis=1), 700)
    assert_close(total, dense.sum(), dense.size)
    assert_close(mmd2, reference.mmd2(x, y, kernel=kernel, estimator=estimator))
    assert_close(hsic, reference.hsic(x, y, kernel=(kernel, Gaussian(3.0)), estimator=estimator))
    assert call(x, y, kind, 2.0, estimator == "unbiased", out, 1) == (total, mmd2, hsic, 0)


@pytest.mark.parametrize(
    ("y", "kind", "bandwidth"),
    [
        (np.full((5, 2), np.nan), 0, 1),
        (np.ones((4, 3)), 0, 1),
        (np.ones((5, 2)), 0, 0),
        (np.ones((5, 2)), 9, 1),
    ],
)
def test_bad_arguments_give_nan(call, y, kind, bandwidth):
    *values, status = call(np.ones((5, 2)), y, kind, bandwidth, True, np.empty(5))
    assert np.isnan(values).all()
    assert status == -1
