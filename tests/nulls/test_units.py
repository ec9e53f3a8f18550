"""Declared groups, strata and pairs."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, assert_level, assert_power

import kstat
from kstat import reference, screen
from kstat.kernels import Gaussian, Linear
from kstat.nulls import Permutation
from kstat.reference._statistics import u_centre

QUICK, MANY = Permutation(99), Permutation(20_000)
KERNEL = Gaussian(1.0)


def subjects(g, sizes, share=0.5):
    """Shuffled rows, so that only their labels can tell which belong together."""
    labels = g.permutation(np.arange(len(sizes)).repeat(sizes))
    values = share**0.5 * g.normal(size=len(sizes))[labels]
    return values + (1 - share) ** 0.5 * g.normal(size=len(labels)), labels


def assert_enumerated(result, values):
    """The first of `values` is the observed one. A sampled p-value errs by at most .0035."""
    values = np.array(values)
    assert result.exact_level
    assert result.pvalue == pytest.approx((values >= values[0] - 1e-12).mean(), abs=0.012)


def mmd_of(pooled, firsts):
    return [reference.mmd2(pooled[first], pooled[~first], kernel=KERNEL) for first in firsts]


def within(strata, values):
    """The U-centred kernel matrix, less what the strata explain."""
    same = strata[:, None] == strata
    centring = np.eye(len(strata)) - same / same.sum(axis=0)
    return centring @ u_centre(np.exp(-(np.subtract.outer(values, values) ** 2) / 2)) @ centring


def test_groups_match_enumeration(g):
    labels = np.arange(7).repeat(3)
    pooled = g.normal(size=7)[labels] + g.normal(size=21) + (labels < 3)
    splits = [np.isin(labels, some) for some in itertools.combinations(range(7), 3)]
    groups = labels[:9], labels[9:]
    result = kstat.mmd_test(pooled[:9], pooled[9:], kernel=KERNEL, groups=groups, null=MANY, rng=0)
    assert_enumerated(result, mmd_of(pooled, splits))
    assert_close(result.statistic, mmd_of(pooled, splits[:1])[0])
    assert "only 35 ways" in result.notes[0]


@pytest.mark.parametrize("role", ["strata", "groups"])
def test_strata_and_groups_in_both_samples_match_enumeration(g, role):
    labels = np.array([0, 0, 1, 1, 1, 0, 0, 1, 1])
    pooled = g.normal(size=9) + 0.7 * (np.arange(9) < 5)
    choices = itertools.combinations([0, 1, 5, 6], 2), itertools.combinations([2, 3, 4, 7, 8], 3)
    splits = [np.isin(np.arange(9), a + b) for a, b in itertools.product(*choices)]
    options = {role: (labels[:5], labels[5:]), "kernel": KERNEL, "null": MANY, "rng": 0}
    result = kstat.mmd_test(pooled[:5], pooled[5:], **options)
    table = within(labels, pooled)
    assert_enumerated(result, [table[np.ix_(split, split)].sum() for split in splits])
    assert_close(result.statistic, mmd_of(pooled, splits[:1])[0])


def test_pairs_match_enumeration(g):
    pooled = np.tile(g.normal(size=6), 2) + g.normal(0, 0.5, 12) + 0.4 * (np.arange(12) < 6)
    splits = [np.r_[kept, ~np.array(kept)] for kept in itertools.product([True, False], repeat=6)]
    result = kstat.mmd_test(pooled[:6], pooled[6:], kernel=KERNEL, paired=True, null=MANY, rng=0)
    assert_enumerated(result, mmd_of(pooled, splits))


def test_hsic_of_groups_matches_enumeration(g):
    x, y = g.normal(size=(2, 5, 3))
    y += 0.5 * x
    orders = map(list, itertools.permutations(range(5)))
    values = [reference.hsic(x.ravel(), y[order].ravel(), kernel=KERNEL) for order in orders]
    options = {"groups": np.arange(5).repeat(3), "kernel": KERNEL, "null": MANY, "rng": 0}
    result = kstat.hsic_test(x.ravel(), y.ravel(), **options)
    assert_enumerated(result, values)
    assert_close(result.statistic, values[0])


def test_hsic_within_strata_matches_enumeration(g):
    x, y = g.normal(size=(2, 8))
    a, b = (within(np.arange(8) // 4, v) for v in (x, x + y))
    halves = itertools.permutations(range(4)), itertools.permutations(range(4, 8))
    orders = [np.r_[first, second] for first, second in itertools.product(*halves)]
    options = {"strata": np.arange(8) // 4, "kernel": KERNEL, "null": MANY, "rng": 0}
    result = kstat.hsic_test(x, x + y, **options)
    assert_enumerated(result, [(a * b[np.ix_(order, order)]).sum() for order in orders])


@pytest.mark.parametrize("count", [12, 300])
def test_level_with_groups_of_unequal_size(g, count):
    found = []
    for _ in range(120):
        (x, gx), (y, gy) = (subjects(g, g.integers(1, 7, k)) for k in (count, count // 2))
        found.append(kstat.mmd_test(x, y, groups=(gx, gy + count), null=QUICK, rng=g).pvalue)
    assert_level(found)


def test_hsic_level_and_power_with_groups(g):
    found = []
    for _ in range(120):
        x, labels = subjects(g, g.integers(2, 6, 25), 0.8)
        y = g.normal(size=25)[labels] + 0.5 * g.normal(size=len(x))
        found.append(kstat.hsic_test(x, y, groups=labels, null=QUICK, rng=g).pvalue)
    assert_level(found)
    assert kstat.hsic_test(x, 2 * x + y, groups=labels, rng=g).pvalue < 0.01


def test_strata_explain_a_difference_and_a_dependence(g):
    differ, depend = [], []
    for _ in range(120):
        sites = [g.choice(3, 60, p=p) for p in ([0.6, 0.3, 0.1], [0.1, 0.3, 0.6])]
        x, y, z = (2 * own + g.normal(size=60) for own in (*sites, sites[0]))
        differ.append(kstat.mmd_test(x, y, strata=sites, null=QUICK, rng=g).pvalue)
        depend.append(kstat.hsic_test(x, z, strata=sites[0], null=QUICK, rng=g).pvalue)
    assert_level(differ)
    assert_level(depend)
    assert max(kstat.mmd_test(x, y, rng=0).pvalue, kstat.hsic_test(x, z, rng=0).pvalue) < 0.01
    assert kstat.mmd_test(x, y + 2, strata=sites, rng=0).pvalue < 0.01


@pytest.mark.parametrize("n", [30, 400])
def test_a_paired_shift_is_found_about_as_by_the_t_test(g, n):
    draws = [3 * g.normal(size=n) + g.normal(size=(2, n)) for _ in range(120)]
    assert_level([kstat.mmd_test(x, y, paired=True, null=QUICK, rng=g).pvalue for x, y in draws])
    moved = [(x, y + 4.5 / n**0.5) for x, y in draws[:60]]
    power = np.mean([stats.ttest_rel(*pair).pvalue <= 0.05 for pair in moved])
    found = [kstat.mmd_test(*pair, paired=True, null=QUICK, rng=g).pvalue for pair in moved]
    assert_power(found, power - 0.08)


def test_labels_of_any_kind_follow_the_rows_that_are_kept(g):
    (x, gx), (y, gy) = subjects(g, [4] * 15), subjects(g, [3] * 15)
    x[[3, 17]], gy = np.nan, gy + 15
    kept, options = ~np.isnan(x), {"kernel": KERNEL, "null": MANY, "rng": 0}
    expected = kstat.mmd_test(x[kept], y, groups=(gx[kept], gy), **options)
    for form in (list, lambda v: pd.Series(v.astype(str)), lambda v: v.astype("datetime64[D]")):
        result = kstat.mmd_test(x, y, groups=(form(gx), form(gy)), nan_policy="omit", **options)
        assert result.statistic == pytest.approx(expected.statistic, abs=1e-12)
        assert result.pvalue == pytest.approx(expected.pvalue, abs=0.15)


def test_an_omitted_row_does_not_shift_the_later_pairs(g):
    x = 10 * g.normal(size=60)
    y = x + g.normal(0.5, 0.2, 60)
    x[0] = np.nan
    assert kstat.mmd_test(x, y, paired=True, nan_policy="omit", rng=0).pvalue < 0.001


@pytest.mark.parametrize("where", ["nystrom", "auto", "dask"])
def test_groups_past_the_exact_limit_and_on_dask(g, where, request):
    if where == "auto":
        request.getfixturevalue("low_limit")
    (x, gx), (y, gy) = subjects(g, [30] * 40, 0.9), subjects(g, [30] * 40, 0.9)
    z, options = g.normal(size=40)[gx] + 0.3 * g.normal(size=1200), {"rng": 0}
    if where == "dask":
        x, y, z = (da.from_array(v, chunks=500) for v in (x, y, z))
    else:
        options["method"] = where
    apart = kstat.mmd_test(x, y, groups=(gx, gy + 40), **options)
    assert (apart.method == "exact") == (where == "dask")
    assert kstat.mmd_test(x, y, **options).pvalue < 0.001 < apart.pvalue
    assert kstat.mmd_test(x, y + 2, groups=(gx, gy + 40), **options).pvalue < 0.001
    options |= {"null": Permutation(499), "groups": gx}
    assert (
        kstat.hsic_test(x, x + z, **options).pvalue < 0.01 < kstat.hsic_test(x, z, **options).pvalue
    )


def test_the_interval_covers_with_groups(g):
    covered = 0
    for _ in range(150):
        (x, gx), (y, gy) = subjects(g, [5] * 40), subjects(g, [5] * 40)
        options = {"groups": (gx, gy + 40), "kernel": Linear(), "null": QUICK, "rng": g}
        low, high = kstat.mmd_test(x, y + 0.7, **options).confidence_interval()
        covered += low <= 0.49 <= high
    assert covered >= stats.binom.ppf(1e-3, 150, 0.94)


def test_screens_take_units(g):
    gx = g.permutation(np.arange(30).repeat(5))
    x, y = g.normal(size=(2, 30, 130))[:, gx] + 0.5 * g.normal(size=(2, 150, 130))
    y[:, 0] += 2.5
    found = screen.two_sample(x, y, groups=(gx, gx + 30))
    assert_level(found.pvalue[1:])
    assert found.top(1).column.tolist() == [0]
    assert found.adjusted_pvalue[0] < 0.02
    assert_level(screen.independence(x, y[:, 1], groups=gx).pvalue)
    after = x[:, :5] + g.normal([0.1, 0, 0, 0, 0], 0.1, (150, 5))
    assert screen.two_sample(x[:, :5], after, paired=True).significant(0.01).column.tolist() == [0]


def test_bad_units(g):
    x, y = g.normal(size=(2, 20))
    a, b = np.arange(20) // 4, np.arange(20) % 2
    for options, error, message in [
        ({"groups": a}, TypeError, "for each of the 2 samples"),
        ({"groups": (a, a[1:])}, ValueError, "each of the 20 rows of y"),
        ({"strata": (a, np.where(a == 3, np.nan, a))}, ValueError, "no label for row 12 of y"),
        ({"groups": (a, a + 5), "strata": (b, b)}, ValueError, "within one stratum"),
        ({"strata": (a, a + 5)}, ValueError, "nothing can be compared"),
        ({"paired": "yes"}, TypeError, "paired"),
        ({"paired": True, "groups": (a, b)}, ValueError, "one group and stratum"),
        ({"paired": True, "null": "spectral"}, ValueError, "does not apply"),
        ({"paired": True, "method": "block"}, ValueError, "shuffles single rows"),
    ]:
        with pytest.raises(error, match=message):
            kstat.mmd_test(x, y, **options)
    with pytest.raises(ValueError, match="not 20 and 19 rows"):
        kstat.mmd_test(x, y[1:], paired=True)
    with pytest.raises(ValueError, match="does not apply"):
        kstat.hsic_test(x, y, groups=a, null="shift")


@pytest.mark.parametrize("sizes", [([50] * 10, [2] * 250), (range(1, 40), [1, 2, 3] * 30)])
def test_level_where_one_sample_has_the_larger_groups(g, sizes):
    results = []
    for _ in range(120):
        (x, gx), (y, gy) = (subjects(g, own) for own in sizes)
        results.append(kstat.mmd_test(x, y, groups=(gx, gy + 99), null=QUICK, rng=g))
    assert_level([result.pvalue for result in results])
    assert "larger in one sample" in results[0].notes[0]
    moved = kstat.mmd_test(x, y + 1.5, groups=(gx, gy + 99), rng=0)
    assert moved.pvalue < 0.01
    assert_close(moved.statistic, reference.mmd2(x, y + 1.5))
    assert moved.confidence_interval().low > 0
