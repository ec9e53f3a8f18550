"""The default test of dependence: what it finds, what it says, and its level."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat.kernels import Auto
from kstat.nulls import Permutation


def test_a_square_of_one_of_50_columns_is_named(g):
    draws = [(x, x[:, 7] ** 2 / 2 + g.normal(size=500)) for x in g.normal(size=(10, 500, 50))]
    results = [kstat.hsic_test(x, y, rng=g) for x, y in draws]
    assert_power([result.pvalue for result in results], 0.99)
    assert results[0].findings[0].columns == (7, 0)
    assert results[0].findings[0].text.startswith("extreme values of column 7 of x and y have")
    alone = kstat.hsic_test(*draws[0], kernel=Auto(), rng=0)
    assert (results[0].kernel, alone.findings) == (alone.kernel, ())
    assert results[0].details["joint_pvalue"] == pytest.approx(alone.pvalue)
    assert_close(results[0].statistic, kstat.reference.hsic(*draws[0]))


@pytest.mark.parametrize("labels", ["ab", "abcdef"])
def test_a_label_is_named_with_its_correlation(g, labels):
    x = pd.DataFrame(g.normal(size=(400, 10))).add_prefix("c").assign(site=g.choice([*labels], 400))
    flag = 1.0 * (x.site == "b")
    y = 1.5 * flag + g.normal(size=400)
    found = next(f for f in kstat.hsic_test(x, y, rng=0).findings if f.view == "pair")
    assert found.columns[0] == "site"
    assert abs(float(found.text.split()[-1])) == pytest.approx(np.corrcoef(flag, y)[0, 1], abs=0.03)


def test_fine_structure_is_found(g):
    x = g.uniform(0, 14, 1500)
    y = 2 * g.integers(7, size=1500) + x.astype(int) % 2 + g.random(1500)  # a checkerboard
    result = kstat.hsic_test(x, y, rng=0)
    assert result.pvalue < 0.001 < result.details["joint_pvalue"]
    assert result.findings[0].view == "detail"


NULLS = {
    "few rows": lambda g: g.normal(size=(2, 25, 2)),
    "wide": lambda g: g.standard_cauchy((2, 150, 15)),
    "counts": lambda g: g.poisson(0.3, (2, 300, 3)),
    "labels": lambda g: (g.zipf(2, 200).clip(0, 20).astype(str), g.normal(size=(200, 2))),
}


@pytest.mark.parametrize("name", NULLS)
def test_level(g, name):
    null = Permutation(99) if name == "few rows" else "auto"
    assert_level([kstat.hsic_test(*NULLS[name](g), null=null, rng=g).pvalue for _ in range(120)])


@pytest.mark.parametrize("where", ["past the limit", "dask", "groups", "strata", "permutation"])
def test_views_work_everywhere(g, where, request):
    x = g.normal(size=(1200, 40))
    y = x[:, 3] ** 2 / 4 + g.normal(size=1200)
    options = {"null": Permutation(199)} if where in ("groups", "strata", "permutation") else {}
    if where in ("groups", "strata"):
        options[where] = np.arange(1200) // (4 if where == "groups" else 300)
    if where == "past the limit":
        request.getfixturevalue("low_limit")
    if where == "dask":
        x, y = (da.from_array(v, chunks=400) for v in (x, y))
    result = kstat.hsic_test(x, y, rng=0, **options)
    assert result.pvalue <= 0.01 < result.details["joint_pvalue"]
    assert (result.findings[0].columns, result.exact_level) == ((3, 0), bool(options))
