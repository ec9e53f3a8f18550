"""What searching over kernels, and the nulls for time series, cost beside the default test."""

from functools import partial

import numpy as np
import pytest

import kstat


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    ("rows", "d"), [(10_000, 1), (10_000, 2), (10_000, 10), (10_000, 100), (20_000, 10)]
)
def test_adaptive_mmd(compare, rows, d):
    test = partial(kstat.mmd_test, *normal(2, rows, d), rng=0)
    job = f"adaptive `mmd_test` beside one kernel, {rows:,} + {rows:,} rows, d = {d}"
    compare(job, partial(test, kernel="adaptive"), test, within=4)


@pytest.mark.parametrize("d", [1, 5])
def test_adaptive_hsic(compare, d):
    test = partial(kstat.hsic_test, *normal(2, 20_000, d), rng=0)
    job = f"adaptive `hsic_test` beside one kernel, 20,000 rows, d = {d} and {d}"
    compare(job, partial(test, kernel="adaptive"), test, within=4)
