"""`Baseline`: its statistic, level and power, its table of groups, and its files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.signal import lfilter
from support import assert_close, assert_level, assert_power

import kstat
from kstat import Baseline, reference
from kstat import kernels as k
from kstat.baseline import _reference
from kstat.nulls import BlockPermutation, Permutation, Spectral

STORED = Path(__file__).with_name("stored") / "Baseline.v1.kstat"


def table(g, n):
    size = g.lognormal(size=n)
    return pd.DataFrame(
        {
            "size": size,
            "price": (size * g.lognormal(0, 0.3, n)).round(1),
            "age": np.where(g.random(n) < 0.02, np.nan, g.standard_t(3, n)),
            "site": g.choice(["north", "south", "east"], n, p=[0.6, 0.39, 0.01]),
            "shop": g.integers(300, size=n).astype(str),
            "flag": g.random(n) < 0.003,
            "constant": 1.0,
        }
    )


@pytest.fixture(scope="module")
def baseline():
    return Baseline(table(np.random.default_rng(1), 3000), nan_policy="keep")


def each(baseline, rows, n, **options):
    return baseline.test_groups(rows, by=np.arange(len(rows)) // n, **options)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", [None, k.Gaussian(), k.Matern(), k.Distance()], ids=repr)
def test_the_statistic_is_the_unbiased_mmd2(g, kernel, dtype):
    x, y = (g.normal(size=(n, 3)).astype(dtype) for n in (1000, 60))
    result = Baseline(x, kernel=kernel).test(y + 0.3)
    assert_close(result.statistic, reference.mmd2(x, y + 0.3, kernel=result.kernel), 3, dtype)
    assert isinstance(result.null, Permutation if kernel == k.Distance() else Spectral)
    assert result.sample_sizes == (1000, 60)
    screen = kstat.screen.two_sample(x, y + 0.3)
    np.testing.assert_allclose(result.columns.statistic, screen.statistic, atol=0.006)
    np.testing.assert_allclose(result.columns.alignment, screen.alignment, atol=0.003)
    json.dumps(result.to_dict())


@pytest.mark.parametrize("n", [5, 30, 300])
def test_level_on_mixed_rows(g, n):
    found = [
        each(Baseline(table(g, 3000), nan_policy="keep"), table(g, 100 * n), n) for _ in range(4)
    ]
    assert_level(np.concatenate([one.pvalue for one in found]), (0.2, 0.05, 0.01, 0.001))


def test_power_is_near_that_of_the_best_test(g):
    """A z-test of the right column has power .96 here, and .81 at the level's 20th part."""
    rows = g.normal(size=(6000, 5)) + 0.38 * np.eye(5)[0]
    assert_power(each(Baseline(g.normal(size=(4000, 5))), rows, 100).pvalue, 0.7)


CHANGES = {
    "'site' is a rare label": lambda w, some: w.assign(site=w.site.mask(some, "west")),
    "'size' is missing": lambda w, some: w.assign(size=w["size"].mask(some)),
    "'age' is exactly 0.25": lambda w, some: w.assign(age=w.age.mask(some, 0.25)),
    "'age' has a mean": lambda w, some: w.assign(age=w.age.mask(some, 1000 + w["size"])),
    "'constant' is": lambda w, some: w.assign(constant=1.0 + some),
}


@pytest.mark.parametrize("text", CHANGES)
def test_findings_columns_and_rows(g, baseline, text):
    some = np.arange(400) % 16 == 0
    window = CHANGES[text](table(g, 400), some)
    result = baseline.test(window)
    assert result.pvalue < 1e-6
    assert str(result.findings[0]).startswith(text)
    assert result.columns.top(1).column.tolist() == [text.split("'")[1]]
    assert some[np.argsort(-baseline.score_rows(window))[:25]].sum() >= 20


def test_a_window_may_come_in_another_form(g, baseline):
    window = table(g, 200)
    expected = baseline.test(window)
    for other in (window[window.columns[::-1]], pl.from_pandas(window)):
        assert baseline.test(other).pvalue == pytest.approx(expected.pvalue)
    single = baseline.test(window.astype({"size": "f4", "price": "f4", "age": "f4"}))
    assert single.pvalue == pytest.approx(expected.pvalue, rel=0.01)


def test_margin(g):
    baseline, rows = Baseline(g.normal(size=(8000, 2))), g.normal(size=(60_000, 2))
    assert_level(each(baseline, rows + np.array([0.3, 0]), 400, margin=0.3).pvalue, (0.1, 0.05))
    assert_power(each(baseline, rows[:12_000] + np.array([0.6, 0]), 400, margin=0.3).pvalue, 0.95)
    large = baseline.test(rows[:10_000] + 0.1, margin=0.3)
    assert large.details["pvalue_without_margin"] < 0.001 < 0.9 < large.pvalue
    assert not large.findings


def test_groups_match_single_tests(g, baseline):
    frame = table(g, 1501).assign(
        day=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(1501) % 3, "D")
    )
    frame.loc[frame.day == "2026-01-02", "price"] *= 1.5
    frame.loc[1500, "day"] = pd.Timestamp("2026-02-01")
    found = baseline.test_groups(frame, by="day")
    assert [*map(str, found.group)] == ["2026-01-01", "2026-01-02", "2026-01-03", "2026-02-01"]
    assert found.n_rows.tolist() == [500, 500, 500, 1]
    for at, (_, rows) in enumerate(list(frame.groupby("day"))[:3]):
        result = baseline.test(rows.drop(columns="day"))
        row = [found[name][at] for name in ("pvalue", "effect_size", "effect_low", "effect_high")]
        assert row == pytest.approx(
            [result.pvalue, result.effect_size, *result.effect_interval()], 1e-4
        )
        np.testing.assert_allclose(found.column_effects[at], result.columns.effect_size, atol=1e-9)
    assert np.isnan(found.pvalue[3])
    assert "price" in found.significant(0.001).finding.item()
    assert found.to_frame().shape == (4, 8)
    assert len(kstat.plot.groups(found).child_axes[1].images) == 1


@pytest.mark.parametrize("labels", [[1.0, 2.0, np.nan], ["a", "b", None]])
def test_a_group_whose_rows_are_all_omitted_is_listed(g, labels):
    x, y = g.normal(size=(2, 90))
    y[:30] = y[60:] = np.nan
    found = Baseline(x, nan_policy="omit").test_groups(y, by=np.repeat(labels, 30))
    assert (found.group.tolist(), found.n_rows.tolist()) == (labels[:2], [0, 30])
    assert np.isnan(found.pvalue).tolist() == [True, False]
    with pytest.raises(ValueError, match="count"):
        found.top(-1)


def test_periods_keep_their_local_time_unless_two_share_it(g):
    x = pd.DataFrame({"x": g.normal(size=40)})

    def periods(start, step):
        times = pd.date_range(start, periods=2, freq=step, tz="UTC").tz_convert("Europe/Paris")
        return [*map(str, Baseline(x).test_groups(x.assign(t=times.repeat(20)), by="t").group)]

    assert periods("2026-02-28 23:00", "D") == ["2026-03-01", "2026-03-02"]
    assert len(periods("2026-10-25 00:00", "h")) == 2  # the clocks go back


def test_the_reference_may_hold_the_column_of_labels(g):
    frame = pd.DataFrame({"x": g.normal(size=1400), "arm": ["control"] * 1200 + ["a", "b"] * 100})
    frame.loc[frame.arm == "b", "x"] += 1
    found = Baseline(frame[:1200]).test_groups(frame[1200:], by="arm")
    assert (found.columns, found.significant(0.001).group.tolist()) == (("x",), ["b"])


def test_a_short_window_of_a_series_is_ranked_among_the_references(g):
    def series(n):
        return lfilter([1], [1, -0.9], g.normal(size=n + 100))[100:]

    baseline = Baseline(series(2000), kernel=k.Auto())
    assert_level(
        each(baseline, np.concatenate([series(30) for _ in range(120)]), 30).pvalue, (0.05,)
    )
    result = baseline.test(series(30) + 12, margin=0.5)
    assert result.null == BlockPermutation(length=30, gap=0)
    assert result.pvalue < 0.05


def test_declared_groups_and_strata(g):
    def subjects(count, name):
        ids = np.arange(count).repeat(10)
        return pd.DataFrame(
            {
                "x": g.normal(size=count)[ids] + g.normal(size=len(ids)),
                "id": [f"{name}{i}" for i in ids],
            }
        )

    baseline = Baseline(
        subjects(40, "r").sample(frac=1, random_state=g), groups="id", null=Permutation(99)
    )
    frame = subjects(720, "w").assign(batch=np.arange(7200) // 60)
    assert_level(baseline.test_groups(frame, by="batch", groups="id").pvalue)
    strata = np.repeat([0, 1], 200)
    by_stratum = Baseline(g.normal(size=400) + 3 * strata, strata=strata)
    window = {"window": g.normal(size=100) + 3 * strata[110:210], "strata": strata[110:210]}
    assert by_stratum.test(**window).pvalue > 0.01
    with pytest.raises(ValueError, match="margin needs an interval"):
        by_stratum.test(**window, margin=0.1)


def test_copies_in_a_window_count_once(g):
    baseline = Baseline(g.normal(size=(2000, 2)))
    result = baseline.test(g.permutation(g.normal(size=(80, 2)).repeat(5, axis=0)))
    assert "copies" in result.notes[-1]


def test_the_summary_is_bounded_and_its_own(g, monkeypatch):
    monkeypatch.setattr(_reference, "KEPT_ROWS", 1500)
    rows, window = np.sort(g.normal(size=50_000)), g.normal(size=200)
    baseline = Baseline(rows)
    result = baseline.test(window)
    assert (baseline.n_rows, result.sample_sizes) == (50_000, (1500, 200))
    assert result.pvalue > 0.001
    rows[:] = 0
    assert baseline.test(window) == result
    assert len(pickle.dumps(baseline)) < 40_000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "adaptive", "null": Permutation(99)},
        {"kernel": k.Aggregate(k.Auto(), k.Delta().on("site"))},
        {"method": kstat.methods.Nystrom(8)},
    ],
    ids=["default", "adaptive", "aggregate", "method"],
)
def test_files_and_pickles(g, tmp_path, options):
    baseline, window = (
        Baseline(table(g, 1100), nan_policy="omit", **options),
        table(g, 100).assign(site="north"),
    )
    baseline.save(path := tmp_path / "saved")
    expected = baseline.test(window)
    assert (
        expected.n_omitted == window.age.isna().sum() == np.isnan(baseline.score_rows(window)).sum()
    )
    assert (
        Baseline.load(path).test(window)
        == expected
        == pickle.loads(pickle.dumps(baseline)).test(window)
    )
    with pytest.raises(ValueError, match="not a saved kstat stream"):
        kstat.stream.load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        Baseline.load(path)


def stored_rows(start, stop):
    i = np.arange(start, stop)
    return pd.DataFrame({"a": np.sin(i * i), "b": np.where(np.cos(i**3) > 0.3, "yes", "no")})


def test_a_stored_baseline_still_tests():
    """The file was written once, from stored_rows(0, 1000), and is never to be replaced."""
    window = stored_rows(1000, 1100).assign(b="no")
    result = Baseline.load(STORED).test(window)
    assert_close(
        result.statistic, reference.mmd2(stored_rows(0, 1000), window, kernel=result.kernel)
    )
    assert "'b' is " in str(result.findings[0]) + str(result.findings[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, w: b.test(w.drop(columns="age")), "only the reference has \\['age'\\]"),
        (lambda b, w: b.test(w.assign(site=1)), "numeric, but categorical in the reference"),
        (lambda b, w: b.test(w[:1]), "at least 2"),
        (lambda b, w: b.test(w, margin=-1), "margin must be non-negative"),
        (lambda b, w: b.test(w, strata="site"), "with both the reference and the window"),
        (lambda b, w: b.test_groups(w, by="day"), "names no column"),
        (lambda b, w: b.test_groups(w, by=[1, 2]), "one label for each"),
        (lambda b, w: Baseline(w[:7], nan_policy="keep"), "at least 8"),
        (lambda b, w: Baseline(w, null="shift"), "does not apply"),
    ],
)
def test_bad_input(g, baseline, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(baseline, table(g, 50))


@pytest.mark.parametrize("n", [8, 40, 1200])
def test_odd_references(g, n):
    for make in (
        lambda n: np.ones(n),
        lambda n: g.choice(["a", "b"], n),
        lambda n: pd.DataFrame({"v": list(g.normal(size=(n, 5)))}),
        lambda n: pd.DataFrame(
            {"v": list(g.normal(size=(n, 5))), "empty": np.nan, "x": g.random(n)}
        ),
        lambda n: g.integers(256, size=(n, 40)).astype(np.uint8),
    ):
        baseline = Baseline(make(n), nan_policy="keep")
        assert baseline.test(make(6)).pvalue > 1e-4
        assert np.isfinite(baseline.score_rows(make(6))).all()
        assert len(each(baseline, make(9), 3)) == 3


def test_scores_leave_out_the_column_of_the_units(g):
    frame = pd.DataFrame({"a": g.normal(size=300), "subject": np.arange(100).repeat(3)})
    baseline = Baseline(frame, groups="subject")
    expected = baseline.score_rows(frame[["a"]][:60])
    assert_close(baseline.score_rows(frame[:60], groups="subject"), expected)


def test_a_printed_result_shows_its_margin(g):
    x, y = g.normal(size=(2, 100))
    assert "margin    0.25" in repr(Baseline(x).test(y, margin=0.25))
