"""One value is one value, whatever arithmetic or type it came through; real differences survive."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import StandardScaler
from support import assert_close, assert_level

import kstat
from kstat import kernels as k
from kstat import stream


def scaled_and_back(x):
    scaler = StandardScaler().fit(x[:, None])
    return scaler.inverse_transform(scaler.transform(x[:, None]))[:, 0]


TRIPS = {
    "product": lambda x: x * 10 * 0.1,
    "scaler": scaled_and_back,
    "float32 scaler": lambda x: scaled_and_back(x.astype("f4")),
    "json": lambda x: pd.read_json(io.StringIO(pd.DataFrame({"a": x}).to_json())).to_numpy(),
    "float32": lambda x: x.astype("f4"),
    "float16": lambda x: x.astype("f2"),
    "widened float16": lambda x: x.astype("f2").astype("f8"),
    "prices": lambda x: (x + np.linspace(3, 9000, len(x))) - np.linspace(3, 9000, len(x)),
}
LEVELS = [[0.1, 0.2, 0.3], [0, 0.7, 1.1, 2.3, 3], [-1 / 3, 0, 1 / 7, 22.1], [0.3]]


@pytest.mark.parametrize("trip", TRIPS)
@pytest.mark.parametrize("levels", LEVELS, ids=str)
def test_a_round_trip_is_no_difference(g, trip, levels):
    x = g.choice(levels, 600).astype(float)
    y = TRIPS[trip](x)
    assert_close(kstat.mmd2(x, y, estimator="biased"), 0, dtype="float32")
    assert kstat.mmd2(x, y) == pytest.approx(kstat.reference.mmd2(x, y), abs=1e-6)
    assert kstat.screen.two_sample(x, y).pvalue[0] > 0.5
    assert kstat.mmd_test(x, y, kernel="adaptive", rng=0).pvalue > 0.5


def test_coarser_rounding_is_no_difference_and_is_noted(g):
    price, fee = g.uniform(1, 500, 2000).round(2), g.choice([0.1, 0.3], 2000)
    single, tiny = price.astype("f4"), g.integers(1, 4, 2000) / 3e5
    levels = pd.DataFrame({"a": g.choice([19.99, 49.99, 99.99, 299.99], 2000), "n": 1})
    assert kstat.mmd_test(np.zeros(2000), (price + 0.1) - price - 0.1, rng=0).pvalue == 1
    for x, y in [
        (fee, (single + fee.astype("f4")) - single),
        (tiny, TRIPS["json"](tiny)),
        (levels, levels.astype({"a": "f2"})),
    ]:
        for result in kstat.mmd_test(x, y, rng=0), kstat.screen.two_sample(x, y):
            assert np.min(result.pvalue) > 0.5
            assert "for one value, rounded in two ways" in result.notes[0]
    assert kstat.mmd_test(fee, fee * 10 * 0.1, rng=0).notes == ()


def test_rounding_is_no_dependence(g):
    def pvalues():
        price, fee = g.lognormal(4, 2, 300), g.choice([0.1, 0.3], 300)
        paid = (price + fee) - price
        other = price + g.normal(size=300)
        return (
            kstat.hsic_test(price, paid, null="spectral").pvalue,
            kstat.screen.independence(price, paid).pvalue[0],
            kstat.hsic_test(other, paid, kernel=(None, k.Delta()), null="spectral").pvalue,
        )

    for each in zip(*(pvalues() for _ in range(120)), strict=True):
        assert_level(each)


def test_many_rows_and_a_fitted_kernel_agree_on_ties(g):
    whole = g.integers(1, 4, 150_000)
    assert kstat.mmd_test(whole / 10, whole * 0.1, rng=0).pvalue > 0.5
    fitted = k.Auto().fit(np.full(50, 3.0))
    assert kstat.mmd2([3.0] * 9, [0.1 * 3 * 10] * 9, kernel=fitted, estimator="biased") == 0


@pytest.mark.parametrize("kernel", [k.Delta(), k.Auto(categorical=0)], ids=repr)
@pytest.mark.parametrize("trip", ["product", "scaler", "float32", "float16", "json"])
def test_numbers_as_labels(g, kernel, trip):
    x = g.choice([0, 0.1, 0.7, 3], 300)
    y = TRIPS[trip](x)
    assert_close(kstat.mmd2(x, y, kernel=kernel, estimator="biased"), 0, dtype="float32")
    assert kstat.screen.two_sample(x, y, kernel=kernel).pvalue[0] > 0.5
    (test := stream.IncrementalMMD(kernel=kernel, warmup=20)).update(x, x)
    test.update(x, y)
    assert test.result().pvalue > 0.5


def test_categories_of_any_type(g):
    x, flags = g.choice([0.1, 1 / 3, 2.0], 200), g.random(200) < 0.5
    for a, b in [(x, x.astype("f4")), (flags, flags * 1), (flags, flags * 1.0)]:
        assert kstat.mmd2(pd.Categorical(a), pd.Categorical(b), estimator="biased") < 1e-12
    text = pl.Series((flags * 1).astype(str), dtype=pl.Categorical)
    assert kstat.mmd2(pd.Categorical(flags), text, estimator="biased") < 1e-12


@pytest.mark.parametrize(
    ("first", "second", "others"),
    [
        (1.8e9, 1.8e9 + 1, []),
        (1.8e9 + 0.5, 1.8e9 + 1.5, [0]),
        (1.8e9 + 0.001, 1.8e9 + 0.003, []),
        (1.8e15, 1.8e15 + 1, [0]),
        (1e-20, 2e-20, []),
        (0, 1e-20, []),
        (1e-12, 2e-12, [1e-6, 1]),
        (0, 0.5, [1e12]),
        (100.0, 100.01, [150]),
        (100.25, 100.26, [150]),
        (48.858370, 48.858371, []),
        (48.858370, 48.858371, [0]),
        (0.999999, 1, [0.5]),
        (2.0**-24, 2.0**-20, [1]),
        (5 / 1024, 6 / 1024, [-999]),
    ],
)
def test_real_differences_survive(g, first, second, others):
    x, y = (g.choice([one, one, *others], 200) for one in (first, second))
    assert kstat.mmd_test(x, y, rng=0).pvalue == 1e-4
    assert kstat.screen.two_sample(x, y).pvalue[0] < 1e-6


@pytest.mark.parametrize(("centre", "places"), [(1e7, 4), (51.5074, 6), (1.8e9, 4)])
@pytest.mark.parametrize("outlier", [False, True])
def test_fine_measurements_far_from_zero_survive(g, centre, places, outlier):
    x, y = (np.round(centre + g.normal(m, 4, 300) / 10**places, places) for m in (0, 8))
    x[0] *= not outlier
    assert kstat.mmd_test(x, y, rng=0).pvalue == 1e-4
    assert kstat.screen.two_sample(x, y).pvalue[0] < 1e-20
