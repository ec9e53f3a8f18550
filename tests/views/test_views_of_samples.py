"""The default two-sample test: what it finds, what it says, and that its level stays exact."""

import itertools
import json
import pickle
import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, assert_level, assert_power

import kstat
from kstat import screen
from kstat._data import read_samples
from kstat._statistics.mmd import Bins
from kstat._views.columns import ColumnView
from kstat.kernels import Auto
from kstat.kernels._auto import layout_of
from kstat.kernels._rows import comparable_codes
from kstat.nulls import Permutation, _search
from kstat.nulls._bins import Relabelling
from kstat.screen._counts import hypergeometric_log_tail

QUICK = Permutation(199)


def table(g, n=500):
    frame = pd.DataFrame(g.normal(size=(n, 12))).add_prefix("c")
    frame["c5"] = frame.c4 + 0.3 * frame.c5
    return frame.assign(price=g.lognormal(size=n), site=g.choice(list("abcdef"), n))


def some(g, y, share):
    return g.random(len(y)) < share


CHANGES = {
    "a column times ten": (lambda g, y: {"c3": 10 * y.c3}, ("c3",), "in y"),
    "the wrong unit": (
        lambda g, y: {"price": y.price.mask(some(g, y, 0.04), 1000 * y.price)},
        ("price",),
        "'price' ",
    ),
    "a new label": (
        lambda g, y: {"site": y.site.mask(some(g, y, 0.05), "unknown")},
        ("site",),
        "'site' is 'unknown' in",
    ),
    "a correlation": (
        lambda g, y: {"c1": 0.6 * y.c0 + 0.8 * y.c1},
        ("c0", "c1"),
        "the correlation of 'c0' and 'c1' is higher in y",
    ),
    "two modes": (
        lambda g, y: {"c7": 0.95 * np.sign(y.c7) + 0.3 * g.normal(size=len(y))},
        ("c7",),
        "'c7' ",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_found_and_named(g, name):
    change, columns, words = CHANGES[name]
    draws = [(table(g), (y := table(g)).assign(**change(g, y))) for _ in range(10)]
    results = [kstat.mmd_test(x, y, rng=g) for x, y in draws]
    assert_power([result.pvalue for result in results], 0.97)
    named = [
        r for r in results if any(f.columns == columns and words in f.text for f in r.findings)
    ]
    assert len(named) >= 8
    assert [f.pvalue for f in named[0].findings] == sorted(f.pvalue for f in named[0].findings)
    assert f"found     {named[0].findings[0]}" in repr(named[0])


def test_fine_structure_is_found(g):
    x, y = 0.1 * g.normal(size=(2, 1000, 2))
    y[:, 1] = y[:, 0]
    result = kstat.mmd_test(*(v + g.integers(5, size=(1000, 2)) for v in (x, y)), rng=0)
    assert result.pvalue < 0.01 < result.details["joint_pvalue"]
    assert result.findings[0].view == "detail"


@pytest.mark.parametrize("sizes", [(15, 15), (150, 200), (12, 900), (40, 40, 60)])
def test_level(g, sizes):
    def draw(n):
        return np.c_[g.standard_cauchy(n), g.poisson(1, n), g.random(n) < 0.03, g.normal(size=n)]

    results = [kstat.mmd_test(*map(draw, sizes), null=QUICK, rng=g) for _ in range(150)]
    assert_level([result.pvalue for result in results])
    assert all(r.exact_level and bool(r.findings) == (r.pvalue <= 0.05) for r in results)


def test_every_split_together_is_uniform(g):
    """An exact test rejects at most its share of all the ways to deal the same rows."""
    pooled = np.c_[g.lognormal(0, 2, 9), g.normal(size=9)]
    splits = [np.isin(np.arange(9), own) for own in itertools.combinations(range(9), 4)]
    found = [kstat.mmd_test(pooled[s], pooled[~s], null=Permutation(2999), rng=0) for s in splits]
    pvalues = np.array([result.pvalue for result in found])
    # A sampled p-value errs by a tenth of itself, and the pilot moves depend on the split.
    for level in (0.05, 0.1, 0.3):
        assert level - 0.06 <= np.mean(pvalues <= level) <= level + 0.03


def test_the_statistic_kernel_and_interval_are_those_of_auto(g):
    x, y = table(g), table(g).assign(c0=lambda frame: frame.c0 + 0.5)
    result, alone = kstat.mmd_test(x, y, rng=0), kstat.mmd_test(x, y, kernel=Auto(), rng=0)
    assert (result.kernel, alone.findings) == (alone.kernel, ())
    assert_close(result.statistic, kstat.reference.mmd2(x, y))
    assert result.confidence_interval() == pytest.approx(alone.confidence_interval())
    assert pickle.loads(pickle.dumps(result)) == result
    assert json.loads(json.dumps(result.to_dict()))["findings"][0]["columns"] == ["c0"]


def test_the_sums_of_columns_are_plain_counts_and_sums(g):
    frame = table(g, 400)[["c0", "price", "site"]].assign(c0=lambda f: f.c0.clip(lower=0))
    (rows,), sizes = read_samples({"x": frame}, "raise", 2)[0], np.array([150, 0, 250])
    layout = layout_of(Auto()._fit([rows]))
    view, scores = ColumnView.fit(layout, rows, 400), layout.scores(rows.floats(), layout.numeric)
    plain = ((frame.to_numpy()[:, :2] - view.centres) / view.scales).clip(-20, 20)
    expected = []
    for name, positions, settings in view.kinds.values():
        for at, (k, setting) in enumerate(zip(positions, settings, strict=True)):
            if name == "category":
                expected.append(comparable_codes(rows.columns([k]))[:, 0] == setting)
                continue
            own, later = scores[:, k], settings[at + 1 :][positions[at + 1 :] == k]
            inside = (own >= setting) & (own < min([np.inf, *later]))
            by_name = {"mean": plain[:, k], "rank": own, "spread": own**2, "band": inside}
            expected.append(
                (by_name | {"tail": (own >= setting) ^ (setting < 0), "value": own == setting})[
                    name
                ]
            )
    members = np.arange(3)[:, None] == np.arange(3).repeat(sizes)
    assert len(view.kinds["value"].positions) == 1
    np.testing.assert_allclose(
        view.sums(rows, scores, sizes), members @ np.array(expected, float).T, atol=1e-9
    )


@pytest.mark.parametrize("shift", [0.0, 0.45, 0.8])
def test_skipping_features_that_cannot_compete_changes_no_pvalue(g, shift, monkeypatch):
    bins = Bins(np.arange(120) // 60, np.ones(120, np.int64), np.zeros(120, np.int64))
    sums = np.c_[g.normal(size=(120, 30)), g.random((120, 30)) < 0.05]
    sums[:60, 0] += shift
    tests = np.r_[[0] * 5, [1] * 5, [-1] * 50]
    features = _search.FeatureSums(
        sums - sums.mean(axis=0), sums.var(axis=0), np.full(60, 0.01), tests, np.full(2, 0.2)
    )

    def pvalue():
        moves, rng = Relabelling(bins, False), np.random.default_rng(0)
        return _search.search_bins([], features, moves, QUICK, rng, shows_first=False)[0].pvalue

    quick = pvalue()
    monkeypatch.setattr(_search, "NEGLIGIBLE", 1e-300)
    assert pvalue() == quick


@pytest.mark.parametrize("where", ["past the limit", "dask", "groups"])
def test_views_work_everywhere(g, where, request):
    x, y = g.normal(size=(2, 1500, 20))
    y[g.random(1500) < 0.02, 7] += 30
    options = {"groups": np.arange(3000).reshape(2, -1).tolist()} if where == "groups" else {}
    if where == "past the limit":
        request.getfixturevalue("low_limit")
    if where == "dask":
        x, y = (da.from_array(v, chunks=(400, 20)) for v in (x, y))
    result = kstat.mmd_test(x, y, rng=0, **options)
    assert result.pvalue < 1e-3 < result.details["joint_pvalue"]
    assert (result.findings[0].columns, result.exact_level) == ((7,), True)


def test_same_bits_on_any_number_of_threads(g):
    x, y, results = table(g, 1500), table(g, 1500), []
    y["c0"] += 0.13
    for threads in (1, 3):
        with kstat.options(threads=threads):
            results.append(
                (kstat.mmd_test(x, y, rng=0), kstat.hsic_test(x, y.c1 + x.c2 / 9, rng=0))
            )
    assert results[0] == results[1]


def test_a_screen_sees_tails_and_rare_labels(g):
    x, y = table(g, 1000), table(g, 1000)
    y.loc[::50, "price"] *= 1e4
    y.loc[::40, "site"] = "unknown"
    assert sorted(screen.two_sample(x, y).significant(0.01).column) == ["price", "site"]
    assert not len(screen.two_sample(x, y, kernel=Auto()).significant(0.001))


def test_the_tail_of_a_count_is_bounded_closely():
    hits, count = np.array([[0, 8], [20, 20], [3, 64], [45, 64], [400, 1000]]).T
    bound = hypergeometric_log_tail(hits, count, np.array(700), np.array(2000))
    law = stats.hypergeom(2000, 700, count)
    exact = np.minimum(law.logcdf(hits), law.logsf(hits - 1))
    assert (exact - 1e-9 <= bound).all()
    assert (bound < exact + 0.1).all()


@pytest.mark.parametrize(
    "scale", [lambda v: 40.7 + v / 1000, lambda v: (2020 + 2 * v).round(), lambda v: 1e300 * v]
)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_shares_in_findings_are_those_of_the_data(g, scale, missing):
    x, y = g.normal(size=(2, 600))
    x, y = (np.where(g.random(600) < missing, np.nan, scale(v)) for v in (x, y + 2 * (y > 1)))
    pattern = r"is (?:at least (\S+))?(?: and )?(?:below (\S+))? in (\S+)% of y, against (\S+)%"
    findings = kstat.mmd_test(x, y, nan_policy="keep", rng=0).findings
    stated = [found.groups() for one in findings if (found := re.search(pattern, one.text))]
    assert stated
    for low, high, *shares in stated:
        counted = [
            ((v >= float(low or "-inf")) & (v < float(high or "inf"))).mean() for v in (y, x)
        ]
        assert np.array(shares, float) / 100 == pytest.approx(counted, abs=0.006)


def test_missing_cells_and_sentinels_are_called_what_they_are(g):
    x, y = g.normal(size=(2, 500, 2)) @ [[1, 1], [0, 1]]
    gaps, stuck = y.copy(), y.copy()
    gaps[::3, 0], stuck[::10, 1] = np.nan, 99999999
    texts = [f.text for f in kstat.mmd_test(x, gaps, nan_policy="keep", rng=0).findings]
    assert [t for t in texts if "column" in t] == ["column 0 is missing in 33.4% of y, against 0%"]
    assert "exactly 99999999 in 10% of y" in repr(kstat.mmd_test(x, stuck, rng=0).findings)


def test_findings_compare_like_with_like(g):
    sites = [(np.arange(1000) % 10 < count) * 1 for count in (2, 8)]
    x, y = (
        5 * own + g.normal(shift, size=1000) for own, shift in zip(sites, (0, -0.5), strict=True)
    )
    text = next(
        f.text for f in kstat.mmd_test(x, y, strata=sites, rng=0).findings if f.view == "column"
    )
    assert y.mean() > x.mean()
    means = re.search(r"mean of (\S+) in y, against (\S+), like for like", text).groups()
    assert float(means[0]) - float(means[1]) == pytest.approx(-0.5, abs=0.15)
