"""Level and power of the tests over many draws, and their edge cases."""

import dataclasses
import itertools
import json
import pickle

import numpy as np
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat.kernels import Auto, Delta, Distance, Gaussian, Linear
from kstat.nulls import Gamma, Permutation, Spectral

QUICK = Permutation(199)

TWO_SAMPLE_NULLS = {
    "rows": lambda g: g.normal(size=(2, 15, 2)),
    "sorted bins": lambda g: np.sort(g.normal(size=(2, 400))),
    "coprime": lambda g: (g.standard_cauchy(151), g.standard_cauchy(307)),
    "unbalanced": lambda g: (g.normal(size=5), np.sort(g.normal(size=500))),
    "rare flag": lambda g: g.random((2, 300)) < 0.02,
    "three, one tiny": lambda g: [np.sort(g.normal(size=n)) for n in (300, 4, 400)],
}


@pytest.mark.parametrize("case", TWO_SAMPLE_NULLS)
def test_mmd_level(g, case):
    null = Permutation(199, bins=64)
    assert_level(
        [kstat.mmd_test(*TWO_SAMPLE_NULLS[case](g), null=null, rng=g).pvalue for _ in range(500)]
    )


INDEPENDENT = {
    "small": (lambda g: g.normal(size=(2, 12)), None, "rows"),
    "smooth": (lambda g: g.normal(size=(2, 300, 2)), None, None),
    "table": (lambda g: g.random((2, 120)) < 0.4, None, "rows"),
    "rare flags": (lambda g: g.random((2, 300)) < 0.04, None, "bins"),
    "sparse kernel": (lambda g: g.normal(size=(2, 80, 10)), Gaussian(0.5), "rows"),
    "heavy tails": (lambda g: g.standard_cauchy((2, 1030)), Linear(), "features"),
}


@pytest.mark.parametrize("case", INDEPENDENT)
def test_hsic_level_on_each_route(g, case):
    draw, kernel, route = INDEPENDENT[case]
    results = [kstat.hsic_test(*draw(g), kernel=kernel, rng=g) for _ in range(300)]
    assert_level([result.pvalue for result in results])
    assert {result.details.get("permuted") for result in results} == {route}
    assert {result.exact_level for result in results} == {route is not None}


@pytest.mark.parametrize("null", [Spectral(), Gamma()], ids=repr)
@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
def test_approximate_nulls_track_the_permutation_law(g, test, null):
    x, noise = g.normal(size=(2, 200, 2))
    y = noise + (0.2 if test is kstat.mmd_test else 0.1 * x)
    exact = test(x, y, kernel=Auto(), null=Permutation(20_000), rng=0)
    approximate = test(x, y, kernel=Auto(), null=null)
    assert 0.002 < exact.pvalue < 0.5
    assert approximate.pvalue == pytest.approx(exact.pvalue, rel=0.35)
    assert_close(approximate.statistic, exact.statistic)
    assert approximate.details["z"] == pytest.approx(
        exact.statistic / exact.null_distribution.std(), rel=0.05
    )


@pytest.mark.parametrize(("m", "n"), [(100, 100), (1000, 1000), (20, 2000)])
def test_mmd_power_is_that_of_the_z_test(g, m, n):
    shift = 2.8 * np.sqrt(1 / m + 1 / n)  # power .8 for the two-sided z-test, which Linear is
    draws = [(g.normal(shift, size=m), g.normal(size=n)) for _ in range(120)]
    assert_power(
        [kstat.mmd_test(*pair, kernel=Linear(), null=QUICK, rng=g).pvalue for pair in draws], 0.78
    )


@pytest.mark.parametrize(("n", "null"), [(400, "auto"), (200, QUICK), (1100, QUICK)])
def test_hsic_power_is_that_of_the_correlation_test(g, n, null):
    draws = [(x, noise + 2.8 / n**0.5 * x) for x, noise in g.normal(size=(120, 2, n))]
    assert_power(
        [kstat.hsic_test(*pair, kernel=Linear(), null=null, rng=g).pvalue for pair in draws], 0.78
    )


def test_permutation_pvalue_matches_enumeration(g):
    z = np.r_[g.normal(1.0, size=4), g.normal(size=6)].round()
    splits = [np.isin(np.arange(10), chosen) for chosen in itertools.combinations(range(10), 4)]
    values = np.array([kstat.reference.mmd2(z[split], z[~split]) for split in splits])
    result = kstat.mmd_test(z[:4], z[4:], kernel=Auto(), null=Permutation(40_000), rng=0)
    assert result.pvalue == pytest.approx((values >= values[0] - 1e-12).mean(), abs=0.01)


@pytest.mark.parametrize("moved", [0, 1, 2])
def test_each_of_very_unequal_samples_can_be_the_odd_one(g, moved):
    samples = [g.normal(size=n) for n in (4000, 4000, 10)]
    samples[moved] += 3.0 if moved == 2 else 0.2
    assert kstat.mmd_test(*samples, null=QUICK, rng=0).pvalue == 0.005


def test_many_samples(g):
    samples = list(g.normal(size=(300, 12)) + g.normal(size=(300, 1)))
    assert kstat.mmd_test(*samples, null=QUICK, rng=0).pvalue == 0.005
    with pytest.raises(ValueError, match="501 samples"):
        kstat.mmd_test(*g.normal(size=(501, 2)))


def test_hsic_finds_dependence_on_each_bounded_route(g):
    x = g.normal(size=3000)
    rare = kstat.hsic_test(x, x > 2.8, rng=0)
    assert (rare.details["permuted"], rare.pvalue) == ("bins", 1e-4)
    assert_close(rare.null_distribution.mean(), 0, 1e12 * rare.statistic / 10)
    heavy = g.standard_cauchy(3000)
    tails = kstat.hsic_test(heavy, heavy + x, kernel=Distance(), rng=0)
    assert tails.details["permuted"] == "features"
    assert tails.pvalue < 1e-3
    ids = np.arange(3000)
    ids[:100] //= 2  # only 50 pairs of rows are alike, and in both variables
    assert kstat.hsic_test(ids, 2 * ids, kernel=Delta(), rng=0).pvalue < 1e-4


def test_never_zero(g):
    x = g.normal(size=100)
    assert kstat.mmd_test(x, x + 10, null=Permutation(99), rng=0).pvalue == 0.01
    x = g.normal(size=5000)
    result = kstat.hsic_test(x, x, rng=0)
    assert result.pvalue > 0
    assert -np.inf < result.log_pvalue < -1000
    assert "clamped" in repr(result)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("null", ["auto", "permutation", "spectral", "gamma"])
@pytest.mark.parametrize("kernel", [None, Gaussian(), Distance(), Linear()], ids=repr)
def test_one_if_nothing_varies(g, kernel, null, dtype):
    options = {"kernel": kernel, "null": null}
    for n in (6, 700):
        still = np.full((n, 5), 0.1, dtype)
        odd = still.copy()
        odd[-1] = 3  # every relabelling ties
        for y in (still, odd):
            assert kstat.mmd_test(still, y, **options).pvalue == 1
            assert kstat.hsic_test(g.normal(size=n).astype(dtype), y, **options).pvalue == 1


def test_zero_median_distance(g):
    flag = g.random(500) < 0.1
    assert kstat.hsic_test(flag, flag + g.normal(size=500), kernel=Gaussian(), rng=0).pvalue < 1e-3
    assert (
        kstat.mmd_test(g.random(30) < 0.7, g.random(600) < 0.1, kernel=Gaussian(), rng=0).pvalue
        < 1e-3
    )


def test_no_overflow_past_55_000_rows(g):
    x, y = g.normal(size=(2, 60_000)).astype("f4")
    result = kstat.hsic_test(x, y, rng=0)
    assert abs(result.details["z"]) < 4
    assert 0.001 < result.pvalue < 1


def test_result_is_a_plain_frozen_record(g):
    x, y = g.normal(size=(2, 30))
    result = kstat.mmd_test(x, y, rng=0)
    assert (result.method, result.null, result.exact_level) == ("exact", Permutation(), True)
    reaching = (result.null_distribution >= result.statistic - 1e-13).sum()
    assert result.details["joint_pvalue"] == (1 + reaching) / 10_000
    assert kstat.mmd_test(x, y, kernel=Auto(), rng=0).pvalue == pytest.approx(
        reaching / 1e4, abs=0.02
    )
    assert result.log_pvalue == np.log(result.pvalue)
    assert pickle.loads(pickle.dumps(result)) == result != kstat.mmd_test(x, y, rng=1)
    assert json.loads(json.dumps(result.to_dict()))["sample_sizes"] == [30, 30]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.pvalue = 0


@pytest.mark.parametrize(
    "options",
    [
        {"n_resamples": 0},
        {"n_resamples": 9.5},
        {"bins": 1},
        {"bins": 10**6},
        {"n_resamples": 10**13},
    ],
)
def test_bad_permutation_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Permutation(**options)
