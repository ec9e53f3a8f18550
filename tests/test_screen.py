import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import chi2, false_discovery_control, hypergeom
from support import assert_level, assert_power

import kstat
from kstat import reference, screen
from kstat._statistics.spectrum import Spectrum
from kstat.kernels import Auto, Delta, Distance, Gaussian, Linear
from kstat.nulls._tail import chi2_log_tail, spectra_log_tail


def table(g, n, shift=0.0, holes=0.0):
    z = g.normal(size=n) + shift
    frame = pd.DataFrame(
        {
            "z": z,
            "skewed": np.exp(z + g.normal(size=n)),
            "count": g.poisson(np.exp(z / 2)).astype(float),
            "sparse": (z > 1.3) * g.lognormal(size=n),
            "colour": np.array(["red", "green", "blue"])[(z > 0) + g.integers(2, size=n)],
            "shop": [f"s{k}" for k in (8 * z + g.integers(9, size=n)).astype(int)],
            "id": [f"{g.random()}" for _ in range(n)],
            "constant": 3.0,
        }
    )
    return frame.mask(g.random(frame.shape) < holes)


@pytest.mark.parametrize("n", [30, 400])
@pytest.mark.parametrize(("policy", "holes"), [("raise", 0), ("omit", 0.2), ("keep", 0.2)])
def test_two_sample_matches_the_dense_statistic(g, n, policy, holes):
    x, y = table(g, n, 0, holes), table(g, n + 9, 0.7, holes)
    result = screen.two_sample(x, y[y.columns[::-1]], nan_policy=policy)
    kernels = {name: Delta() if name == "id" and policy != "keep" else None for name in x}
    expected = [reference.mmd2(x[[c]], y[[c]], kernel=kernels[c], nan_policy=policy) for c in x]
    assert result.column.tolist() == list(x)
    np.testing.assert_allclose(result.statistic, expected, rtol=0.01, atol=2e-5)
    rows = x.count() + y.count() if policy == "omit" else 2 * n + 9
    np.testing.assert_array_equal(result.n_rows, rows)


@pytest.mark.parametrize(("policy", "holes"), [("raise", 0), ("omit", 0.2), ("keep", 0.2)])
def test_independence_matches_the_dense_statistic(g, policy, holes):
    x = table(g, 300, holes=holes).drop(columns="constant")
    result = screen.independence(x, nan_policy=policy)
    fitted = {name: Auto().fit(x[[name]], nan_policy=policy) for name in x}
    if policy != "keep":  # alone, the default kernel refuses labels that never repeat
        fitted["id"] = Delta()
    for k, (a, b) in enumerate(zip(result.column, result.other, strict=True)):
        options = {"kernel": (fitted[a], fitted[b]), "nan_policy": policy}
        expected = reference.hsic(x[[a]], x[[b]], **options)
        assert result.statistic[k] == pytest.approx(expected, rel=0.01, abs=5e-6), (a, b)
        if b != "id":
            expected = reference.cka(x[[a]], x[[b]], **options)
            assert result.alignment[k] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("kernel", [Gaussian(), Linear(), Distance(), Delta(), Auto(bandwidth=2)])
def test_other_kernels(g, kernel):
    x = g.poisson(5, size=(100, 3))
    y = x[:, :2] + g.poisson(2, size=(100, 2))
    expected = [[reference.hsic(a, b, kernel=kernel) for b in y.T] for a in x.T]
    actual = screen.independence(x, y, kernel=kernel).matrix("statistic")
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.max(expected))


def test_integer_codes_can_be_marked_in_either_table(g):
    x = pd.DataFrame({"code": g.integers(9, size=200), "z": g.normal(size=200)})
    y = pd.DataFrame({"target": x.code % 3 + g.normal(size=200)})
    marked = screen.independence(x, y, kernel=Auto(categorical="code"))
    named = screen.independence(x.astype({"code": str}), y)
    np.testing.assert_allclose(marked.log_pvalue, named.log_pvalue, rtol=1e-9)


def test_two_sample_is_independence_from_the_labels(g):
    x, y = table(g, 20), table(g, 300, 0.8)
    pooled = screen.independence(pd.concat([x, y]), np.repeat([0, 1], [20, 300]))
    found = screen.two_sample(x, y, kernel=Auto())
    np.testing.assert_allclose(found.log_pvalue, pooled.log_pvalue, rtol=1e-6)


def test_the_tail_matches_the_whole_spectrum():
    z = np.array([-0.5, 0.0, 0.3, 2, 8, 20, 300])
    decay = 0.4 ** np.arange(12)
    for weights in [np.ones(1), np.ones(30), decay, np.outer(decay, decay).ravel()]:
        weights = weights / np.linalg.norm(weights)
        expected = [chi2_log_tail(Spectrum(weights, np.ones(len(weights))), one) for one in z]
        actual = spectra_log_tail(z, weights[0], (weights**3).sum())
        np.testing.assert_allclose(actual, expected, rtol=0.01, atol=0.1)
    assert spectra_log_tail(np.array([-5.0]), 1.0, 1.0) == 0


@pytest.mark.parametrize(("n", "a", "b"), [(1000, 10, 10), (1000, 3, 200), (5000, 100, 100)])
def test_flags_follow_the_exact_law_where_chi_squared_fails(n, a, b):
    shared = np.arange(2, min(a, 16) + 1)
    x = np.arange(n) < a
    y = np.column_stack([np.roll(np.arange(n) < b, a - k) for k in shared])
    exact = hypergeom.sf(shared - 1, n, a, b)
    pvalues = screen.independence(x, y).pvalue
    assert (pvalues >= 0.8 * exact).all()
    assert np.log(pvalues[-1]) <= 0.6 * np.log(exact[-1])
    assert chi2.sf(n * np.corrcoef(x, y[:, -1])[0, 1] ** 2, 1) < 0.1 * exact[-1]


@pytest.mark.parametrize("kind", ["normal", "small", "sparse", "categories", "missing"])
def test_level_in_the_tail(g, kind):
    x = g.normal(size=(20 if kind == "small" else 300, 250))
    if kind == "sparse":
        x *= g.random(x.shape) < 0.03
    if kind == "missing":
        x[g.random(x.shape) < 0.4] = np.nan
    if kind == "categories":
        x = np.minimum(g.zipf(2.0, x.shape), 30)
    kernel = Delta() if kind == "categories" else None
    result = screen.independence(x, kernel=kernel, nan_policy="omit")
    assert_level(result.pvalue, (0.01, 1e-3, 1e-4, 1e-5))


def test_outliers_under_an_unbounded_kernel(g):
    # U-centring hides each column's largest value, and the next largest share a row by chance.
    x = g.normal(size=(200, 2))
    x[0, 0], x[1, 1], x[2:4] = 1e6, 1e6, 300
    assert screen.independence(x, kernel=Linear()).pvalue[0] > 1 / 200**2


def test_level_and_power_of_two_samples(g):
    x, y = g.standard_cauchy((2, 100, 1500))
    assert_level(screen.two_sample(x[:15], y).pvalue, (0.05, 0.01, 1e-3))
    x, y = g.normal(size=(2, 100, 300))
    assert_power(screen.two_sample(x, y + 0.5).pvalue, 0.8)  # the t-test has .94


def test_finds_a_shift_and_a_rare_flag_among_a_thousand_columns(g):
    x, y = g.normal(size=(2, 1000, 1000))
    y[:, 3] += 0.35
    x[:, 8], y[:, 8] = 0, np.arange(1000) < 30
    assert set(screen.two_sample(x, y).significant(0.01).column) == {3, 8}


def test_many_rows_and_many_categories(g):
    n = 150_000
    x, y = g.normal(size=(2, n, 3)).astype("f4")
    x[:, 1], y[:, 1] = 0, np.arange(n) < 40
    x[:, 2], y[:, 2] = g.integers(10_000, size=n), g.integers(9_800, size=n)
    result = screen.two_sample(x, y, kernel=Auto(categorical=2))
    assert result.pvalue[0] > 1e-3
    assert result.pvalue[1:].max() < 1e-6
    codes = np.column_stack([x[:, 2], x[:, 2] // 2, np.arange(n), np.arange(n)[::-1]])
    pvalues = screen.independence(codes, kernel=Delta()).pvalue
    assert pvalues[0] < 1e-20
    assert pvalues[1:].min() > 1e-3


def test_nothing_to_test_gives_one():
    x = np.column_stack([np.zeros(6), np.zeros(6), np.full(6, np.nan), np.arange(6)])
    y = np.column_stack([np.zeros(6), np.r_[np.zeros(5), 3], np.arange(6), np.full(6, np.nan)])
    result = screen.two_sample(x, y, nan_policy="omit")
    assert result.pvalue.tolist() == [1, 1, 1, 1]
    np.testing.assert_array_equal(result.statistic, [0, 0, np.nan, np.nan])
    assert screen.two_sample(x, y, nan_policy="keep").pvalue[2] < 0.05
    assert (screen.independence(x, nan_policy="omit").pvalue == 1).all()


def test_threads_and_row_order_do_not_matter(g):
    x = table(g, 2000, holes=0.1)
    results = []
    for threads in (1, 3):
        with kstat.options(threads=threads):
            results.append(screen.independence(x, nan_policy="omit").to_dict())
    assert results[0] == results[1]
    shuffled = screen.independence(x[::-1].drop(columns="id"), nan_policy="omit")
    expected = screen.independence(x.drop(columns="id"), nan_policy="omit")
    np.testing.assert_allclose(shuffled.log_pvalue, expected.log_pvalue, rtol=1e-6)


def test_the_result_is_a_table(g):
    x = table(g, 200)
    result = pickle.loads(pickle.dumps(screen.independence(pl.from_dict(x.to_dict("list")))))
    assert len(result) == 28
    np.testing.assert_array_equal(result.adjusted_pvalue, false_discovery_control(result.pvalue))
    assert json.loads(json.dumps(result.to_dict()))["other"][:2] == ["skewed", "count"]
    for backend in ("pandas", "polars", "pyarrow"):
        assert result.to_frame(backend).shape == (28, 8)
    grid = result.matrix("pvalue")
    np.testing.assert_array_equal(grid, grid.T)
    assert grid[0, 2] == result.pvalue[1]
    assert result.top(3).pvalue.tolist() == sorted(result.pvalue)[:3]
    assert result.top(by="statistic").statistic[0] == result.statistic.max()
    assert len(result.significant()) == (result.adjusted_pvalue <= 0.05).sum()
    assert repr(result).splitlines()[2].startswith(result.top(1).column[0])
    assert "0 tests" in repr(result.top(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: screen.independence(x[:, 0]), "one column"),
        (lambda x: screen.independence(x[:3]), "at least 4"),
        (lambda x: screen.independence(x, x[:5]), "same number of rows"),
        (lambda x: screen.independence(x, kernel=(None, None)), "one kernel"),
        (lambda x: screen.independence(np.zeros((4, 10**6))), "GB of memory"),
        (lambda x: screen.two_sample(x, x * np.nan), "column 0 of y"),
        (lambda x: screen.two_sample(x, x, nan_policy="drop"), "nan_policy"),
        (lambda x: screen.two_sample(x, x, kernel="rbf"), "kstat.kernels"),
        (lambda x: screen.two_sample(x, x, kernel=Auto().fit(x)), "unfitted"),
        (lambda x: screen.two_sample(x, x).top(by="size"), "choose from"),
    ],
)
def test_bad_input(g, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(g.normal(size=(10, 3)))


def test_top_of_more_pairs_than_one_chunk(g):
    result = kstat.screen.independence(g.normal(size=(30, 400)))
    for count in (0, 7, 70_000):
        expected = np.sort(result.log_pvalue)[:count]
        np.testing.assert_array_equal(result.top(count).log_pvalue, expected)
