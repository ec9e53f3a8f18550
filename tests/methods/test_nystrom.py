"""The Nyström method."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom
from support import COMPILED, assert_level, assert_power

import kstat
from kstat import kernels as k
from kstat._utils.sampling import deal
from kstat.methods import Nystrom, _nystrom
from kstat.nulls import Permutation, Spectral, _dependence
from kstat.reference._kernels import nystrom_gram
from kstat.reference._statistics import double_centre, u_centre

QUICK = Permutation(199, bins=32)


@pytest.fixture
def small_chunks(monkeypatch):
    """Send small data down the paths of large data."""
    monkeypatch.setattr("kstat._data.table.CHUNK_ROWS", 250)
    monkeypatch.setattr(_nystrom, "IN_MEMORY_ROWS", 0)


@pytest.mark.parametrize("kernel", [*COMPILED, k.Custom(lambda a, b: (a @ b.T) ** 2)])
@pytest.mark.parametrize("estimator", ["unbiased", "biased"])
def test_full_rank_is_exact(g, kernel, estimator):
    x, y = g.normal(size=(2, 40, 3)).round(1)
    y = y + x**2
    for name in ("mmd2", "hsic", "cka"):
        expected = getattr(kstat.reference, name)(x, y, kernel=kernel, estimator=estimator)
        actual = getattr(kstat, name)(
            x, y, kernel=kernel, estimator=estimator, method=Nystrom(80), rng=0
        )
        assert actual == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize(("dtype", "bound"), [("f8", 1e-10), ("f4", 1e-6)])
@pytest.mark.parametrize("null", ["auto", "spectral", "gamma"])
def test_mmd_matches_its_dense_twin(g, small_chunks, dtype, bound, null):
    x, y = g.normal(size=(601, 4)).astype(dtype), (1.2 * g.normal(size=(333, 4))).astype(dtype)
    result = kstat.mmd_test(x, y, method=Nystrom(20), null=null, rng=0)
    gram = nystrom_gram(x, y, landmarks=result.details["landmarks"])
    look_up = k.Custom(lambda a, b: gram[np.ix_(a[:, 0].astype(int), b[:, 0].astype(int))])
    twin = kstat.mmd_test(np.arange(601), np.arange(601, 934), kernel=look_up, null=null, rng=0)
    assert (result.method, result.details["rank"]) == (Nystrom(20), 20)
    assert result.statistic == pytest.approx(twin.statistic, abs=bound)
    assert result.statistic == pytest.approx(kstat.mmd2(x, y, method=Nystrom(20), rng=0), abs=bound)
    if null != "auto":
        assert result.log_pvalue == pytest.approx(twin.log_pvalue, rel=0.1)


def test_hsic_matches_its_dense_twin(g, small_chunks):
    x = g.normal(size=(701, 3))
    y = g.normal(size=(701, 2)) + 0.3 * x[:, :2] ** 2
    options = {"method": Nystrom(15), "rng": 0}
    result = kstat.hsic_test(x, y, null="spectral", **options)
    grams = [
        nystrom_gram(v, landmarks=at)
        for v, at in zip((x, y), result.details["landmarks"], strict=True)
    ]
    a, b = map(u_centre, grams)
    cosine = (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b)
    assert result.statistic == pytest.approx((a * b).sum() / (701 * 698), abs=1e-12)
    assert result.details["z"] == pytest.approx(cosine * (701 * 698 / 2) ** 0.5)
    options |= {"kernel": result.kernel}
    assert kstat.cka(x, y, **options) == pytest.approx(cosine)
    biased = (double_centre(grams[0]) * double_centre(grams[1])).sum() / 701**2
    assert kstat.hsic(x, y, estimator="biased", **options) == pytest.approx(biased)


@pytest.mark.parametrize("kernel", [k.Gaussian(1.0), k.Linear(), k.Distance()], ids=repr)
def test_an_offset_changes_nothing(g, kernel):
    x, y = g.integers(0, 64, size=(2, 200, 2)) / 16
    for call in (kstat.mmd2, kstat.hsic):
        near, far = (
            call(x + at, y + x + at, kernel=kernel, method=Nystrom(30), rng=0) for at in (0, 1e9)
        )
        assert far == pytest.approx(near, rel=1e-8)


@pytest.mark.parametrize("limit", [10**9, 0])
def test_chunks_are_dealt_as_one_shuffle_would(g, monkeypatch, limit):
    monkeypatch.setattr("kstat._utils.sampling.HYPERGEOMETRIC_LIMIT", limit)
    sizes = np.array([[10, 0], [20, 30]])
    dealt = np.array([list(deal(sizes, [25, 25, 10], g)) for _ in range(1000)])
    assert (dealt.sum(axis=1) == sizes).all()
    assert (dealt.sum(axis=(2, 3)) == [25, 25, 10]).all()
    law = hypergeom(60, 20, 25)
    assert dealt[:, 1, 1, 0].mean() == pytest.approx(law.mean(), abs=4 * law.std() / 1000**0.5)
    assert dealt[:, 1, 1, 0].var() == pytest.approx(law.var(), rel=0.2)


SAMPLES = {
    "sorted": lambda g: np.sort(g.normal(size=(2, 600)), axis=1),
    "unbalanced": lambda g: (g.standard_cauchy((12, 2)), g.standard_cauchy((900, 2))),
    "tied": lambda g: g.random((3, 300)) < 0.05,
}


@pytest.mark.parametrize("case", SAMPLES)
def test_mmd_level(g, small_chunks, case):
    runs = (SAMPLES[case](g) for _ in range(200))
    assert_level([kstat.mmd_test(*s, method=Nystrom(8), null=QUICK, rng=g).pvalue for s in runs])


def test_mmd_power(g):
    runs = g.normal(size=(40, 2, 2000, 3))
    tests = [kstat.mmd_test(x, y + 0.08, method=Nystrom(16), null=QUICK, rng=g) for x, y in runs]
    assert_power([result.pvalue for result in tests], 0.85)


@pytest.mark.parametrize("null", ["auto", Permutation(199)], ids=repr)
def test_hsic_level_and_power(g, monkeypatch, null):
    monkeypatch.setattr(_nystrom, "IN_MEMORY_ROWS", 0)
    monkeypatch.setattr(_dependence, "SWAP_BINS", 24)
    runs = g.normal(size=(150, 2, 1200))
    options = {"method": Nystrom(6), "null": null, "rng": g}
    assert_level([kstat.hsic_test(np.sort(x), y, **options).pvalue for x, y in runs])
    assert_power([kstat.hsic_test(x, y + x**2 / 6, **options).pvalue for x, y in runs[:20]], 0.9)


def test_rare_flags_are_not_left_to_the_spectral_null(g):
    x, y = g.random((2, 20_000)) < 0.005
    assert kstat.hsic_test(x, y, method="nystrom", rng=0).exact_level
    assert kstat.hsic_test(x, x | y, method="nystrom", rng=0).pvalue < 1e-3
    assert kstat.hsic_test(*g.normal(size=(2, 20_000)), method="nystrom", rng=0).null == Spectral()


@pytest.mark.parametrize("n", [50, 5000])
@pytest.mark.parametrize("kernel", [None, k.Linear(), k.Distance()], ids=repr)
def test_nothing_varies(g, n, kernel):
    options = {"kernel": kernel, "method": Nystrom(8), "rng": 0}
    same = np.full(n, 0.3)
    assert kstat.mmd_test(same, same, **options).pvalue == 1
    assert kstat.hsic_test(same, g.normal(size=n), **options).pvalue == 1
    assert kstat.cka(same, g.normal(size=n), **options) == 0


def test_tables_with_categories_and_missing_cells(g):
    x, y = (pd.DataFrame({"a": g.normal(size=900), "b": g.choice([*"uvw"], 900)}) for _ in "xy")
    y.loc[:60, "a"] = np.nan
    result = kstat.mmd_test(x, y, method="nystrom", nan_policy="keep", rng=0)
    exact = kstat.mmd2(x, y, nan_policy="keep")
    assert result.statistic == pytest.approx(exact, abs=1e-6)
    assert result.to_dict()["details"]["rank"] == len(result.details["landmarks"])


def test_a_memory_map_is_read_in_chunks(g, tmp_path):
    data = np.memmap(tmp_path / "rows", "u1", "w+", shape=(2, 400_000, 32))
    data[:] = g.integers(0, 256, data.shape, "u1")
    options = {"kernel": k.Gaussian(500.0), "method": Nystrom(8), "rng": 0}
    tracemalloc.start()
    kstat.mmd_test(*data, null=QUICK, **options)
    kstat.hsic(*data, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * data[0].size / 2


def test_threads_change_nothing(g):
    x, y = g.normal(size=(2, 70_000, 3))
    results = []
    for threads in (1, 2):
        with kstat.options(threads=threads):
            tests = (kstat.mmd_test, kstat.hsic_test)
            results.append([test(x, y, method=Nystrom(24), rng=0) for test in tests])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("rank", "error"), [(0, ValueError), (10**6, ValueError), (2.5, TypeError)]
)
def test_bad_rank(rank, error):
    with pytest.raises(error, match="rank must be"):
        Nystrom(rank)
