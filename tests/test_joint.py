import itertools
import json

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat.kernels import Auto, Delta, Distance, Gaussian, Laplacian
from kstat.nulls import Permutation
from kstat.reference._statistics import dhsic as dense_dhsic


@pytest.mark.parametrize("d", [2, 3, 4, 7])
@pytest.mark.parametrize("kernel", [None, Laplacian(), Distance()])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_matches_the_dense_twin(g, d, kernel, dtype):
    variables = (g.normal(size=(d, 131, 2)) + g.normal(size=(131, 1))).astype(dtype)
    expected = dense_dhsic(*variables, kernel=kernel)
    assert_close(kstat.dhsic(*variables, kernel=kernel), expected, 1 + expected, dtype)


def test_two_variables_give_hsic(g):
    x, y = g.normal(size=(2, 300))
    assert_close(kstat.dhsic(x, x * y), kstat.hsic(x, x * y, estimator="biased"))
    expected = kstat.hsic_test(x, y, kernel=Auto(), rng=0).pvalue
    assert kstat.dhsic_test(x, y, kernel=Auto(), rng=0).pvalue == pytest.approx(expected)


def test_matches_r(data):
    cases = json.loads((data / "oracle.json").read_text())
    cases = cases["cases"] if isinstance(cases, dict) else cases
    (case,) = (case for case in cases if case["statistic"] == "dhsic")
    variables = [
        pd.read_csv(data / s["file"], sep=s["sep"])[s["columns"]][slice(*s["rows"])]
        for s in case["samples"]
    ]
    kernel = tuple(Gaussian(one["sigma"]) for one in case["kernels"])
    assert_close(kstat.dhsic(*variables, kernel=kernel), case["value"])
    assert_close(dense_dhsic(*variables, kernel=kernel), case["value"])


def test_permutations_match_enumeration(g):
    x, y, z = g.normal(size=(3, 4))
    kernel, orders = Gaussian(1.0), [list(p) for p in itertools.permutations(range(4))]
    every = np.array([dense_dhsic(x, y[p], z[q], kernel=kernel) for p in orders for q in orders])
    result = kstat.dhsic_test(x, y, z, kernel=kernel, null=Permutation(3000), rng=0)
    assert np.abs(result.null_distribution[:, None] - every).min(axis=1).max() < 1e-12
    assert result.pvalue == pytest.approx((every >= every[0] - 1e-12).mean(), abs=0.04)


@pytest.mark.parametrize("n", [50, 300])
def test_level_and_power(g, n):
    null = Permutation(199) if n == 50 else "auto"
    draws = g.standard_cauchy((200, 3, n))
    assert_level([kstat.dhsic_test(*v, null=null, rng=g).pvalue for v in draws])
    # Each pair is independent, and the three are not.
    found = [kstat.dhsic_test(x, y, x ^ y, null=null, rng=g) for x, y in draws[:20, :2] > 0]
    assert_power([result.pvalue for result in found], 0.95)


@pytest.mark.parametrize("n", [100, 400])
def test_tables_missing_cells_and_threads(g, n):
    x = pd.DataFrame({"a": g.normal(size=n), "b": g.choice(["u", "v"], n)})
    y = g.normal(size=n).astype("f4")
    z = np.where(np.arange(n) < 5, np.nan, x.a + y)
    options = {"kernel": (Gaussian().on("a") * Delta().on("b"), None, None), "nan_policy": "omit"}
    results = []
    for threads in (1, 3):
        with kstat.options(threads=threads):
            results.append(kstat.dhsic_test(x, y, z, rng=0, **options))
    assert results[0] == results[1]
    assert results[0].n_omitted == 5
    assert results[0].pvalue < 1e-3
    assert_close(results[0].statistic, dense_dhsic(x, y, z, **options), dtype="float32")


@pytest.mark.parametrize("n", [50, 300])
def test_nothing_varies(g, n):
    assert kstat.dhsic_test(np.ones(n), g.normal(size=n), np.ones(n), rng=0).pvalue == 1


def test_a_long_test_reports_the_statistic_of_some_rows(g, monkeypatch):
    monkeypatch.setattr("kstat.joint.STATISTIC_ROWS", 500)
    x, y = g.normal(size=(2, 1000))
    result = kstat.dhsic_test(x, y, x + y, rng=0)
    assert result.details["statistic_rows"] == 500
    assert result.statistic == pytest.approx(kstat.dhsic(x, y, x + y), rel=0.3)


def test_bad_input(g):
    x = g.normal(size=10)
    with pytest.raises(ValueError, match="from 2 to 100"):
        kstat.dhsic(x)
    with pytest.raises(ValueError, match="variable 3 has 9"):
        kstat.dhsic(x, x, x[1:])
    with pytest.raises(ValueError, match="2 entries for 3"):
        kstat.dhsic_test(x, x, x, kernel=(None, None))
    with pytest.raises(ValueError, match="does not apply to dhsic_test"):
        kstat.dhsic_test(x, x, x, null="shift")


@pytest.mark.parametrize("null", ["auto", "spectral"])
def test_the_recorded_null_can_be_passed_back(g, null):
    variables = g.normal(size=(3, 300))
    result = kstat.dhsic_test(*variables, null=null, rng=0)
    assert kstat.dhsic_test(*variables, null=result.null, rng=0).pvalue == result.pvalue


@pytest.mark.parametrize("pair", [(0, 1), (3, 71), (98, 99)])
def test_one_dependent_pair_among_100_variables_is_named(g, pair):
    variables = g.normal(size=(100, 150))
    variables[pair[1]] += variables[pair[0]] ** 2
    result = kstat.dhsic_test(*variables, rng=0)
    assert result.pvalue < 1e-3
    assert result.findings[0].columns == tuple((f"variable {k + 1}", 0) for k in pair)


def test_power_does_not_jump_where_dhsic_is_no_longer_shuffled(g):
    draws = g.normal(size=(20, 8, 257))
    draws[:, 5] += 0.33 * draws[:, 2]  # a correlation test at .05 / 28 finds this 97% of the time
    for n in (256, 257):
        null = Permutation(99) if n == 256 else "auto"
        assert_power([kstat.dhsic_test(*v[:, :n], null=null, rng=g).pvalue for v in draws], 0.85)
