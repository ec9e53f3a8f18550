import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat import _engine
from kstat._data import read_samples
from kstat._statistics.spectrum import Spectrum
from kstat.kernels import Aggregate, Auto, Custom, Distance, Gaussian, Laplacian, Linear
from kstat.kernels._sharing import embed_members, side_by_side
from kstat.methods import Nystrom
from kstat.nulls import Permutation
from kstat.nulls._pvalues import smallest_pvalue
from kstat.nulls._tail import chi2_log_tail


def cosine(a, b):
    return np.cos(a[:, :1] - b[:, :1].T)


QUICK = Permutation(199, bins=64)
MIXED = Aggregate(
    Gaussian(3.0),
    Laplacian(0.5),
    Gaussian(0.01),
    Distance(),
    Auto(bandwidth=0.3, categorical=0),
    Laplacian(4.0),
    Auto(bandwidth=2.0, categorical=0),
    Custom(cosine),
    Gaussian(),
)


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e9), ("float32", 1e4)])
@pytest.mark.parametrize("d", [2, 30])
def test_shared_distances_give_each_kernel(g, dtype, offset, d):
    x = (offset + g.normal(size=(70, d)) / d**0.5).astype(dtype)
    x[:, 0], x[5] = x[:, 0].round(), x[4] + 0.003
    kernel = Aggregate(*(k for k in MIXED.kernels if k != Distance())).fit(x)
    parts = embed_members(kernel, read_samples({"x": x}, "raise", 1)[0][0])
    points, outputs = side_by_side(parts)
    assert len(points.arrays) == 5  # one each for Gaussian, Laplacian and Custom; two for Auto
    for one, block in zip(kernel.kernels, _engine.matrix(points, points)[outputs], strict=True):
        assert_close(block, kstat.reference.gram(x, kernel=one), dtype=dtype)


@pytest.mark.parametrize("null", ["auto", "spectral", "block_permutation"])
@pytest.mark.parametrize("kernel", ["adaptive", MIXED], ids=["adaptive", "mixed"])
def test_mmd_reports_the_winner(g, kernel, null):
    x, y = g.normal(size=(150, 2)), g.normal(size=(190, 2)).round(0)
    result = kstat.mmd_test(x, y, kernel=kernel, null=null, rng=0)
    assert_close(result.statistic, kstat.reference.mmd2(x, y, kernel=result.kernel))
    details = result.details
    assert details["kernels"][details["best"]] == result.kernel
    assert min(details["pvalues"]) == details["pvalues"][details["best"]] <= result.pvalue < 1e-3
    assert pickle.loads(pickle.dumps(result)) == result
    json.dumps(result.to_dict())


@pytest.mark.parametrize("null", ["auto", QUICK, "gamma", "shift", "wild_bootstrap"], ids=str)
@pytest.mark.parametrize("kernel", ["adaptive", (Aggregate(Gaussian(9), Gaussian(0.05)), None)])
def test_hsic_reports_the_winner(g, kernel, null):
    x = g.random(250)
    y = np.sin(40 * x) + 0.3 * g.normal(size=250)
    result = kstat.hsic_test(x, y, kernel=kernel, null=null, rng=0)
    options = {"kernel": result.kernel, "estimator": result.estimator.split()[0]}
    assert_close(result.statistic, kstat.reference.hsic(x, y, **options))
    assert result.pvalue <= 0.01 < kstat.hsic_test(x, y, kernel=Auto(), null=null, rng=0).pvalue
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize("tied", [False, True])
def test_smallest_pvalue_is_valid_whichever_resample_was_observed(g, tied):
    values = g.normal(size=(4, 100)) + g.normal(size=100)
    values = values.round() if tied else values
    pvalues = np.sort(
        [
            smallest_pvalue(np.roll(values, -at, axis=1), np.full(4, 1e-9), None, True).pvalue
            for at in range(100)
        ]
    )
    ranks = np.arange(1, 101) / 100
    assert (pvalues >= ranks).all()
    assert tied or (pvalues == ranks).all()


def test_copies_of_a_kernel_cost_no_power(g):
    x, y = g.normal(size=(2, 60))
    result = kstat.mmd_test(x, y + 0.4, kernel=Aggregate(*[Gaussian(1)] * 5), rng=0)
    assert {result.pvalue} == set(result.details["pvalues"])
    alone = kstat.mmd_test(x, y + 0.4, kernel=Aggregate(Gaussian(1)), rng=0)
    assert alone.pvalue == kstat.mmd_test(x, y + 0.4, kernel=Gaussian(1), rng=0).pvalue
    assert alone.kernel == Gaussian(1)


def test_level(g):
    draws = np.sort(g.poisson(3, size=(200, 2, 70)), axis=2)
    assert_level([kstat.mmd_test(*d, kernel="adaptive", null=QUICK, rng=g).pvalue for d in draws])
    draws = g.standard_t(2, size=(120, 2, 50))
    assert_level([kstat.hsic_test(*d, kernel="adaptive", rng=g).pvalue for d in draws])


def test_finds_the_shape_of_a_cluster(g):
    pvalues = []
    for _ in range(40):
        centres, noise = g.choice([-20, 20], size=(2, 500, 2)), g.normal(size=(2, 500, 2))
        noise[1, (centres[1] > 0).all(axis=1)] *= 2
        pvalues.append(
            kstat.mmd_test(*centres + noise, kernel="adaptive", null=QUICK, rng=g).pvalue
        )
    assert_power(pvalues, 0.9)


def test_choice_ignores_labels_order_and_units(g):
    z = g.lognormal(size=(700, 3))
    found = [
        kstat.mmd_test(w[:cut], w[cut:], kernel="adaptive", null=QUICK).details["kernels"]
        for w, cut in [(z, 100), (g.permutation(z), 400), (z * [1e-9, 1, 1e9] + [0, 5, 0], 100)]
    ]
    assert found[0] == found[1]
    assert [k.bandwidth for k in found[2]] == pytest.approx([k.bandwidth for k in found[0]])
    assert found[0][0] == Auto().fit(z)


def test_tables_missing_cells_and_outliers(g):
    x, y = (
        pd.DataFrame({"v": g.normal(size=200), "c": g.choice(list("ab"), 200), "still": 1.0})
        for _ in range(2)
    )
    y["v"], x.loc[0, "v"], x.loc[1, "v"] = y["v"].round(), 1e300, np.nan
    result = kstat.mmd_test(x, y, kernel="adaptive", nan_policy="keep", rng=0)
    assert result.pvalue == 1e-4
    assert_close(
        result.statistic, kstat.reference.mmd2(x, y, kernel=result.kernel, nan_policy="keep")
    )
    assert len(kstat.mmd_test(x["c"], y["c"], kernel="adaptive").details["kernels"]) == 1


@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
@pytest.mark.parametrize("kernel", ["adaptive", Aggregate(Gaussian(1), Gaussian(2), Linear())])
def test_one_if_every_relabelling_ties(test, kernel):
    for odd in (0.1, 3.0):
        assert test(np.full(6, 0.1), np.r_[np.full(5, 0.1), odd], kernel=kernel).pvalue == 1


@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
def test_threads_change_nothing(g, test):
    x, y = g.normal(size=(2, 700, 5))
    results = []
    for threads in (1, 3):
        with kstat.options(threads=threads):
            results.append(test(x, y, kernel="adaptive", rng=0))
    assert results[0] == results[1]


@pytest.mark.parametrize("method", [Nystrom(32), "block"], ids=str)
def test_other_methods_try_each_kernel(g, method):
    x, y = g.normal(size=(2, 600))
    kernel = Aggregate(Linear(), Gaussian(1))
    result = kstat.mmd_test(x, 2 * y, kernel=kernel, method=method, rng=0)
    assert result.kernel == Gaussian(1)
    assert result.pvalue < 1e-3


def test_refusals(g):
    x, y = g.normal(size=(2, 20))
    for kernel in ("adaptive", MIXED):
        for call in (kstat.mmd2, kstat.hsic, kstat.cka, kstat.reference.mmd2):
            with pytest.raises(ValueError, match="only mmd_test and hsic_test"):
                call(x, y, kernel=kernel)
    with pytest.raises(ValueError, match="sum or product"):
        kstat.mmd_test(x, y, kernel=MIXED + Linear())
    for count in (0, 65):
        with pytest.raises(ValueError, match="from 1 to 64"):
            Aggregate(*[Linear()] * count)
    with pytest.raises(TypeError, match="separate arguments"):
        Aggregate([Linear()])
    with pytest.raises(TypeError, match="'adaptive'"):
        kstat.mmd_test(x, y, kernel="adaptve")


def test_tail_below_the_support_with_an_empty_weight():
    spectrum = Spectrum(np.array([1.0, -1e-4]), np.array([1.0, 0.0]))
    assert -0.01 < chi2_log_tail(spectrum, -0.9) <= 0


@pytest.mark.parametrize("test", [kstat.mmd_test, kstat.hsic_test])
def test_kernels_may_take_faster_routes_one_by_one(g, test, monkeypatch):
    x, y = g.normal(size=(2, 600))
    options = {"kernel": Aggregate(Gaussian(1), Gaussian(2), Gaussian(0.3)), "rng": 0}
    shared = test(x, y + 0.1 * x, **options)
    for module in ("hsic", "mmd"):
        monkeypatch.setattr(
            f"kstat._statistics.{module}.exact_cost", lambda points, *_, **__: points.n_outputs**3
        )
    apart = test(x, y + 0.1 * x, **options)
    assert_close(apart.statistic, shared.statistic)
    assert apart.details["pvalues"] == pytest.approx(shared.details["pvalues"], rel=1e-6)
