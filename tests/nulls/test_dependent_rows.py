"""What the default tests do about series and copies that nobody declared."""

import dask.array as da
import numpy as np
import pytest
from scipy.signal import lfilter
from support import assert_close, assert_level, assert_power

import kstat
from kstat import screen
from kstat.kernels import Auto
from kstat.nulls import BlockPermutation, Permutation, Shift, Spectral, WildBootstrap


def series(g, *shape):
    """AR(.9) with variance 1, along the second axis."""
    noise = g.normal(size=(shape[0], shape[1] + 100, *shape[2:]))
    return lfilter([0.19**0.5], [1, -0.9], noise, axis=1)[:, 100:]


def clusters(g, *shape):
    return 0.65 * g.normal(size=(shape[0], shape[1] // 5)).repeat(5, axis=1) + g.normal(size=shape)


@pytest.mark.parametrize("draw", [series, clusters])
@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
def test_level_on_rows_that_come_in_runs(g, test, draw):
    assert_level([test(*draw(g, 2, 400), rng=g).pvalue for _ in range(120)], [0.05])


def test_the_result_says_what_ran(g):
    x, y = series(g, 2, 600)
    for test, nulls in (kstat.mmd_test, BlockPermutation), (kstat.hsic_test, Shift | WildBootstrap):
        result, plain = test(x, y, rng=0), test(x, y, null="permutation", rng=0)
        assert isinstance(result.null, nulls)
        assert "neighbouring rows of x and y are alike" in result.notes[0]
        assert (result.exact_level, plain.exact_level, plain.notes) == (False, True, ())
        assert_close(result.statistic, plain.statistic)
        assert plain.pvalue < result.pvalue


def test_power_on_series(g):
    draws = [series(g, 2, 500) for _ in range(40)]
    assert_power([kstat.mmd_test(x, y + 1.2, rng=g).pvalue for x, y in draws], 0.85)
    assert_power([kstat.hsic_test(x, x + y, rng=g).pvalue for x, y in draws[:15]], 0.9)


def test_one_series_beside_independent_rows_needs_no_other_null(g):
    result = kstat.hsic_test(series(g, 1, 500)[0], g.normal(size=500), rng=0)
    assert (result.null, result.notes) == (Spectral(), ())


@pytest.mark.parametrize("lazy", [False, True])
def test_series_past_the_exact_limit(g, low_limit, lazy):
    x, y = (da.from_array(v, chunks=(1500, 2)) if lazy else v for v in series(g, 2, 4000, 2))
    for test, other in (kstat.mmd_test, y + 0.6), (kstat.hsic_test, x + y):
        result = test(x, y, rng=0)
        assert result.method != "exact"
        assert "are alike" in result.notes[0]
        assert test(x, other, rng=0).pvalue < 0.01 < result.pvalue


def test_screens_and_the_joint_test_allow_for_series(g):
    x, y = series(g, 2, 500, 130)
    y[:, 0] += 3
    found = screen.two_sample(x, y)
    assert_level(found.pvalue[1:], [0.05])
    assert found.top(1).column.tolist() == [0]
    assert "are alike" in found.notes[0]
    assert_level(screen.independence(x[:300, :17]).pvalue, [0.05])
    assert kstat.dhsic_test(*x.T[:4], rng=0).pvalue > 0.01
    assert kstat.dhsic_test(*x.T[:4], null="spectral", rng=0).pvalue < 1e-6


def test_the_conditional_test_doubts_residuals_that_form_a_series(g):
    (a, b, z), (c, d) = series(g, 3, 500), g.normal(size=(2, 500))
    assert "neighbouring rows are still alike" in kstat.conditional_test(z + a, z + b, z).notes[0]
    assert kstat.conditional_test(z + c, z + d, z).notes == ()
    days = np.arange(500) % 5  # rows are regrouped by stratum, but checked in their own order
    assert "still alike" in kstat.conditional_test(a, b, days, rng=0).notes[0]


def test_sorted_rows_keep_their_test_and_a_rejection_is_doubted(g):
    x, y = np.sort(g.normal(size=(2, 400)))
    quiet, loud = kstat.mmd_test(x, x[::-1], rng=0), kstat.mmd_test(x, y + 0.5, rng=0)
    assert (quiet.null, quiet.notes) == (Permutation(), ())
    assert (loud.null, loud.pvalue) == (Permutation(), 1e-4)
    related = kstat.hsic_test(x, x + g.normal(size=400), rng=0)
    assert related.pvalue < 1e-9
    for result in (loud, related):
        assert "are sorted, or follow a trend" in result.notes[0]


@pytest.mark.parametrize(
    ("rows", "edit"), [(25, lambda v: 1.5), (15, lambda v: 1000 * abs(v)), (150, lambda v: v + 2)]
)
def test_a_fault_in_one_stretch_is_a_difference_and_no_series(g, rows, edit):
    draws = g.normal(size=(15, 2, 500, 3))
    draws[:, 1, :rows, 0] = edit(draws[:, 1, :rows, 0])
    assert_power([kstat.mmd_test(x, y, rng=g).pvalue for x, y in draws], 0.95)


def test_independent_rows_are_left_alone(g):
    for x, y in g.normal(size=(60, 2, 150, 4)):
        named = kstat.mmd_test(x, y, kernel=Auto(), null="permutation", rng=0)
        assert kstat.mmd_test(x, y, kernel=Auto(), rng=0).pvalue == named.pvalue


def copied(g, n, width=2):
    return g.normal(size=(n, width))[g.integers(n, size=2 * n)]


@pytest.mark.parametrize("kernel", [None, "adaptive"])
def test_copies_stay_together(g, kernel):
    draws = [(copied(g, 60), copied(g, 60)) for _ in range(120)]
    results = [kstat.mmd_test(x, y, kernel=kernel, rng=g) for x, y in draws]
    assert_level([result.pvalue for result in results])
    assert "copies of others" in results[0].notes[0]
    assert_close(results[0].statistic, kstat.reference.mmd2(*draws[0], kernel=results[0].kernel))
    assert kstat.mmd_test(draws[0][0], draws[0][1] + 1.5, kernel=kernel, rng=g).pvalue < 0.01


def test_copies_count_once_in_tests_of_dependence(g):
    draws = [copied(g, 200).T for _ in range(120)]
    results = [kstat.hsic_test(x, y, rng=g) for x, y in draws]
    assert_level([result.pvalue for result in results])
    assert_close(results[0].statistic, kstat.reference.hsic(*draws[0]))
    assert results[0].sample_sizes == (400,)
    assert_level(screen.independence(copied(g, 200, 17)).pvalue)
    assert_level(screen.two_sample(copied(g, 200, 130), copied(g, 200, 130)).pvalue)


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: g.poisson(20, (2, 500, 2)),
        lambda g: g.normal(size=(2, 500)).round(2),
        lambda g: np.log(g.integers(1, 400, (2, 500))),
        lambda g: g.lognormal(size=(2, 500)) * (g.random((2, 500)) < 0.5),
    ],
)
def test_honest_ties_are_no_copies(g, draw):
    for _ in range(5):
        x, y = draw(g)
        assert kstat.mmd_test(x, y, rng=0).notes == kstat.hsic_test(x, y, rng=0).notes == ()


def test_a_stuck_value_is_a_difference(g):
    x, y = g.normal(size=(2, 1000))
    y[g.random(1000) < 0.05] = 0.25
    result = kstat.mmd_test(x, y, rng=0)
    assert (result.pvalue, result.notes) == (1e-4, ())
    assert "is exactly 0.25 in" in result.findings[0].text


def test_several_stuck_values_are_a_difference(g):
    x, y = g.normal(size=(2, 400, 2))
    y[g.permutation(400)[:120]] = g.normal(size=(10, 2)).repeat(12, axis=0)
    result = kstat.mmd_test(x, y, rng=0)
    assert (result.pvalue, result.notes) == (1e-4, ())


def test_copies_in_one_sample_only(g):
    draws = [
        (g.permutation(x[:60].repeat(4, axis=0)), y) for x, y in g.normal(size=(120, 2, 240, 3))
    ]
    assert_level([kstat.mmd_test(x, y, rng=g).pvalue for x, y in draws])


def test_a_screen_of_series_reaches_far_enough_for_a_lone_pair(g):
    x = lfilter([1], [1, -0.7], g.normal(size=(500, 20)), axis=0)
    x[:, 1] += 2 * x[:, 0]
    found = screen.independence(x).significant(0.001)
    assert (found.column.tolist(), found.other.tolist()) == ([0], [1])


def test_a_linear_relation_of_series_is_called_a_correlation(g):
    x, y = series(g, 2, 1000)
    texts = [f.text for f in kstat.hsic_test(x, x + 0.3 * y, rng=0).findings if f.view == "pair"]
    assert texts[0].startswith("x and y have a correlation of 0.9")


def test_one_pair_of_series_among_many_columns_decides_the_null(g):
    x, y = g.normal(size=(2, 2000, 100))
    x[:, 1], noise = lfilter([1], [1, -0.7], g.normal(size=(2, 2000)))
    y[:, 1] = x[:, 1] + noise
    result = kstat.hsic_test(x, y, rng=0)
    assert isinstance(result.null, Shift | WildBootstrap)
    assert len(result.notes) == 1
    assert (1, 1) in [found.columns for found in result.findings]
