"""The default method, past the size at which it stops being exact."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter
from support import assert_level, assert_power

import kstat
from kstat import kernels as k
from kstat._data import Table
from kstat.methods import _choice
from kstat.nulls import BlockPermutation, Permutation, Spectral

QUICK = Permutation(99, bins=32)
COMBINED = "nystrom + block"


def test_the_default_is_exact_for_200_000_rows_of_ten_columns():
    table = Table(np.zeros((2, 10)), "x")
    assert _choice.exact_rows([k.Auto()], [table]) >= 200_000
    assert _choice.exact_rows([k.Auto()] * 2, [table] * 2) >= 200_000


def test_small_data_gets_the_exact_test(g):
    x, y = g.normal(size=(2, 100, 2))
    for test in (kstat.mmd_test, kstat.hsic_test):
        assert test(x, y, rng=0) == test(x, y, method="exact", rng=0)
    for statistic in (kstat.mmd2, kstat.hsic, kstat.cka):
        assert statistic(x, y, method="auto") == statistic(x, y)


def test_a_cheap_route_keeps_the_default_exact(g):
    x, y = g.integers(0, 50, size=(2, 200_000))
    assert kstat.mmd_test(x, y, null=QUICK, rng=0).method == "exact"


def test_a_rare_cluster_gets_a_landmark(g):
    x, y = g.normal(size=(2, 150_000, 10))
    y[:750] = 0.1 * y[:750] + 2.5 * (-1) ** np.arange(10)
    result = kstat.mmd_test(x, y, null=QUICK, rng=0)
    assert (result.method, result.exact_level) == (COMBINED, True)
    assert result.details["feature_pvalue"] == 1 / 200
    assert result.pvalue == 1 / 100
    json.dumps(result.to_dict())
    chosen = kstat.mmd_test(x, y, method=kstat.methods.Nystrom(16), null=QUICK, rng=0)
    assert any(150_000 <= row < 150_750 for row in chosen.details["landmarks"])


SAMPLES = {
    "sorted": lambda g: (np.sort(g.normal(size=1000)), g.normal(size=1000)),
    "unbalanced": lambda g: (g.standard_cauchy((20, 6)), g.standard_cauchy((3000, 6))),
    "flags": lambda g: g.random((3, 700, 2)) < 0.02,
    "sparse": lambda g: g.integers(0, 3000, size=(2, 1500)),
}


@pytest.mark.parametrize("case", SAMPLES)
def test_mmd_level(g, low_limit, case):
    kernel = k.Delta() if case == "sparse" else None
    runs = [kstat.mmd_test(*SAMPLES[case](g), kernel=kernel, null=QUICK, rng=g) for _ in range(120)]
    assert {result.method for result in runs} == {COMBINED}
    assert_level([result.pvalue for result in runs], (0.2, 0.05))


def test_blocks_find_what_the_landmarks_miss_and_measure_it(g, low_limit):
    """Half of 1,000 categories vanish, so the true MMD² is 1/1000."""
    draws = [(g.integers(0, 1000, 2000), g.integers(0, 500, 2000)) for _ in range(60)]
    runs = [kstat.mmd_test(x, y, kernel=k.Delta(), null=QUICK, rng=g) for x, y in draws]
    assert runs[0].details["blocks"] > 1
    assert_power([result.pvalue for result in runs], 0.85)
    estimates = np.array([result.statistic for result in runs])
    assert estimates.mean() == pytest.approx(1e-3, abs=4 * estimates.std() / 60**0.5)
    errors = [result.standard_error for result in runs]
    assert np.mean(errors) == pytest.approx(estimates.std(), rel=0.35)


@pytest.mark.parametrize("kernel", [k.Linear(), k.Polynomial(), k.Gaussian(10.0)], ids=repr)
def test_an_explained_kernel_gives_the_exact_statistic(g, low_limit, kernel):
    x, y = g.normal(size=(2, 5000))
    y += x**2
    for statistic in (kstat.mmd2, kstat.hsic):
        estimate = statistic(x, y, kernel=kernel, method="auto", rng=0)
        assert estimate == pytest.approx(statistic(x, y, kernel=kernel), rel=1e-2)


def test_hsic_level_and_power(g, low_limit):
    draws = g.normal(size=(120, 2, 1500))
    runs = [kstat.hsic_test(np.sort(x), y, rng=g) for x, y in draws]
    assert {result.method for result in runs} == {COMBINED}
    assert_level([result.pvalue for result in runs], (0.2, 0.05))
    assert_power([kstat.hsic_test(x, y + x**2 / 5, rng=g).pvalue for x, y in draws[:10]], 0.95)


def test_the_hsic_block_finds_fine_dependence(g, low_limit):
    x = g.integers(0, 2000, 3000)
    result = kstat.hsic_test(x, x, kernel=k.Delta(), rng=0)
    assert result.details["block_pvalue"] < 0.01
    assert result.statistic == pytest.approx(kstat.hsic(x, x, kernel=k.Delta()), rel=0.6)


def test_aggregates_find_fine_structure(g, low_limit):
    x, y = g.normal(size=(2, 3000))
    kernel = k.Aggregate(k.Gaussian(1.0), k.Gaussian(0.01))
    result = kstat.mmd_test(x, y.round(1), kernel=kernel, null=QUICK, rng=0)
    assert (result.method, result.kernel, result.pvalue) == (COMBINED, k.Gaussian(0.01), 0.02)
    assert kstat.mmd_test(x, y.round(), kernel="adaptive", rng=0).pvalue < 0.01
    result = kstat.hsic_test(x, x + y, kernel=kernel, rng=0)
    assert (result.method, len(result.details["pvalues"])) == (COMBINED, 4)
    assert result.pvalue < 1e-9


@pytest.mark.parametrize("method", ["auto", "nystrom"])
def test_time_series_nulls_keep_the_rows_in_order(g, low_limit, method):
    x, y = lfilter([1], [1, -0.9], g.normal(size=(2, 700)))
    for test, null in [(kstat.hsic_test, "wild_bootstrap"), (kstat.mmd_test, BlockPermutation())]:
        options = {"kernel": k.Auto(), "null": null, "rng": 0}
        found, exact = (test(x, y, method=one, **options) for one in (method, "exact"))
        assert found.method != "exact"
        assert found.null == exact.null
        assert found.pvalue > 0.05 > test(x, x + y + 2, method=method, **options).pvalue
    with pytest.raises(ValueError, match="does not apply"):
        kstat.mmd_test(x, y, null=BlockPermutation(), method="block")


def test_a_spectral_null_reaches_the_far_tail(g, low_limit):
    x, y = g.normal(size=(2, 2000))
    result = kstat.mmd_test(x, y + 3, null="spectral", rng=0)
    assert (result.method, result.null, result.exact_level) == (COMBINED, Spectral(), False)
    assert result.pvalue > 0
    assert result.log_pvalue < -800


def test_nothing_varies(low_limit):
    same = np.full(2000, 0.3)
    assert kstat.mmd_test(same, same, null=QUICK).pvalue == 1
    assert kstat.hsic_test(same, np.arange(2000)).pvalue == 1


def test_what_has_no_estimate_is_refused(g, low_limit):
    x, y = g.normal(size=(2, 2000))
    for call, estimator in [
        (kstat.mmd2, "biased"),
        (kstat.hsic, "biased"),
        (kstat.cka, "unbiased"),
    ]:
        with pytest.raises(ValueError, match="pass method='exact'"):
            call(x, y, estimator=estimator, method="auto")
    with pytest.raises(ValueError, match="null='nothing' does not apply"):
        kstat.mmd_test(x, y, null="nothing")


def test_threads_change_nothing(g, low_limit):
    x, y = g.normal(size=(2, 70_000, 3))
    results = []
    for threads in (1, 2):
        with kstat.options(threads=threads):
            results.append([test(x, y, rng=0) for test in (kstat.mmd_test, kstat.hsic_test)])
    assert results[0] == results[1]
