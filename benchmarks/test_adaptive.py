"""What searching over kernels, or over views, costs beside the test with one kernel."""

import timeit
from functools import partial

import numpy as np
import pytest

import kstat
from kstat.kernels import Auto


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    ("rows", "d"), [(10_000, 1), (10_000, 2), (10_000, 10), (10_000, 100), (20_000, 10)]
)
def test_adaptive_mmd(compare, rows, d):
    test = partial(kstat.mmd_test, *normal(2, rows, d), rng=0)
    job = f"adaptive `mmd_test` beside one kernel, {rows:,} + {rows:,} rows, d = {d}"
    compare(job, partial(test, kernel="adaptive"), partial(test, kernel=Auto()), within=4)


@pytest.mark.parametrize("d", [1, 5])
def test_adaptive_hsic(compare, d):
    test = partial(kstat.hsic_test, *normal(2, 20_000, d), rng=0)
    job = f"adaptive `hsic_test` beside one kernel, 20,000 rows, d = {d} and {d}"
    compare(job, partial(test, kernel="adaptive"), partial(test, kernel=Auto()), within=4)


# Faint evidence costs most: the permutations cannot stop early, nor can many features be skipped.
EVIDENCE = {"a true null": 0.0, "a faint change": 4.5, "a clear change": 20.0}


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize(("rows", "d"), [(1000, 1), (1000, 10), (1000, 100), (10_000, 10)])
def test_views_of_samples(compare, rows, d, evidence):
    x, y = normal(2, rows, d)
    y[:, 0] += EVIDENCE[evidence] * (2 / rows) ** 0.5
    test = partial(kstat.mmd_test, x, y, rng=0)
    job = f"default `mmd_test` beside `Auto()`, {rows:,} + {rows:,} rows, d = {d}, {evidence}"
    compare(job, test, partial(test, kernel=Auto()), within=2.5)


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize(("rows", "d"), [(2000, 1), (2000, 10), (20_000, 5)])
def test_views_of_variables(compare, rows, d, evidence):
    x, y = normal(2, rows, d)
    y[:, 0] += EVIDENCE[evidence] / rows**0.5 * x[:, 0]
    test = partial(kstat.hsic_test, x, y, rng=0)
    job = f"default `hsic_test` beside `Auto()`, {rows:,} rows, d = {d} and {d}, {evidence}"
    compare(job, test, partial(test, kernel=Auto()), within=2.5)


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_views_of_small_samples(record, evidence):
    x, y = normal(2, 200, 10)
    y[:, 0] += EVIDENCE[evidence] / 10
    best = min(timeit.repeat(partial(kstat.mmd_test, x, y, rng=0), number=1, repeat=30))
    job = f"default `mmd_test`, 200 + 200 rows, d = 10, {evidence}"
    record(job, "", "25 ms", best <= 0.025, f"{best * 1e3:.3g} ms")


@pytest.mark.parametrize(("test", "null"), [("mmd_test", "permutation"), ("hsic_test", "spectral")])
def test_the_look_at_the_rows(compare, test, null):
    call = partial(getattr(kstat, test), *normal(2, 2000, 10), rng=0)
    job = f"default `{test}`, 2,000 rows each, d = 10; `null={null!r}`, which trusts the rows"
    compare(job, call, partial(call, null=null), within=1.1)
