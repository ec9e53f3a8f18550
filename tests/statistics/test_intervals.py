import numpy as np
import pytest
from scipy.stats import binom

import kstat
from kstat.kernels import Gaussian, Linear
from kstat.nulls import Permutation

QUICK = Permutation(9, bins=64)


@pytest.mark.parametrize(("m", "n", "shift"), [(150, 150, 0.35), (200, 70, 1.0)])
def test_coverage(g, m, n, shift):
    truth = 2 * (1 - np.exp(-(shift**2) / 6)) / np.sqrt(3)
    covered = 0
    for _ in range(600):
        x, y = g.normal(size=m), g.normal(shift, size=n)
        low, high = kstat.mmd_test(
            x, y, kernel=Gaussian(1), null=QUICK, rng=g
        ).confidence_interval()
        covered += low <= truth <= high
    assert binom.ppf(1e-4, 600, 0.95) <= covered <= binom.isf(1e-4, 600, 0.95)


@pytest.mark.parametrize("null", [Permutation(9), "spectral"])
@pytest.mark.parametrize("sizes", [(60, 90), (50, 40, 70)])
def test_standard_error_is_the_jackknife_when_the_difference_is_clear(g, sizes, null):
    samples = [g.normal(2 * at, size=(n, 2)) for at, n in enumerate(sizes)]
    options = {"kernel": Gaussian(2.0), "null": Permutation(1)}
    variance = 0
    for at, n in enumerate(sizes):
        fewer = [[np.delete(s, i, 0) if s is samples[at] else s for s in samples] for i in range(n)]
        variance += (n - 1) * np.var([kstat.mmd_test(*s, **options).statistic for s in fewer])
    result = kstat.mmd_test(*samples, kernel=Gaussian(2.0), null=null)
    assert result.standard_error == pytest.approx(np.sqrt(variance), rel=0.04)


def test_standard_error_is_the_null_deviation_when_there_is_none(g):
    result = kstat.mmd_test(*g.normal(size=(2, 500, 30)), rng=0)
    assert result.spread.pairs == pytest.approx(result.null_distribution.std(), rel=0.05)


def test_intervals_are_nested_and_never_negative(g):
    for shift in [0.0] * 20 + [0.3, 3.0]:
        result = kstat.mmd_test(g.normal(size=80), g.normal(shift, size=80), null=QUICK, rng=g)
        wide, narrow = result.confidence_interval(0.99), result.confidence_interval(0.8)
        assert 0 <= wide.low <= narrow.low < narrow.high < wide.high
        assert narrow.low <= max(result.statistic, 0) < narrow.high


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_interval_follows_the_units(g, unit):
    x, y = g.normal(size=(2, 100)) + np.c_[[0, 1]]
    plain, scaled = (kstat.mmd_test(u * x, u * y, kernel=Linear(), rng=0) for u in (1, unit))
    np.testing.assert_allclose(
        scaled.confidence_interval(), np.multiply(plain.confidence_interval(), unit**2)
    )


def test_no_width_if_nothing_varies():
    assert kstat.mmd_test(np.ones(9), np.ones(9)).confidence_interval() == (0, 0)
    apart = kstat.mmd_test(np.ones(9), np.zeros(9))
    assert apart.confidence_interval() == pytest.approx((apart.statistic,) * 2)


def test_refusals(g):
    x, y = g.normal(size=(2, 30))
    for result in (kstat.hsic_test(x, y), kstat.mmd_test(x[:3], y)):
        with pytest.raises(ValueError, match="no standard error"):
            result.confidence_interval()
    for level in (95, 0, np.nan, "0.95"):
        with pytest.raises((ValueError, TypeError), match="confidence_level"):
            kstat.mmd_test(x, y).confidence_interval(level)


def test_the_interval_covers_rare_flags(g):
    kernel, truth = kstat.kernels.Gaussian(1.0), 2 * (1 - np.exp(-0.5)) * 0.03**2
    covered = 0
    for x, y in g.random((600, 2, 100)) < [[0.01], [0.04]]:
        low, high = kstat.mmd_test(
            x, y, kernel=kernel, null=Permutation(9), rng=0
        ).confidence_interval()
        covered += low <= truth <= high
    assert covered >= binom.ppf(1e-3, 600, 0.95)
