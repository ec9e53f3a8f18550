"""Rounding never decides a result."""

import numpy as np
import pytest
from support import assert_close, assert_level

import kstat
from kstat import kernels as k
from kstat import reference
from kstat.gram import using_routes

HUGE = 999_999_999


@pytest.mark.parametrize("n", [200, 1000])
@pytest.mark.parametrize("row", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_huge_cell_under_distance(g, n, row, dtype):
    x = g.normal(size=n).astype(dtype)
    y = x + g.normal(size=n).astype(dtype)
    x[row] = HUGE
    options = {"kernel": k.Distance()}
    assert kstat.cka(x, y, **options) == pytest.approx(reference.cka(x, y, **options), abs=1e-5)
    assert kstat.hsic_test(x, y, **options, rng=0).pvalue < 1e-3
    assert kstat.mmd_test(x, y + 1, **options, rng=0).pvalue < 1e-3


@pytest.mark.parametrize("test", [kstat.hsic_test, kstat.mmd_test])
def test_the_level_beside_a_huge_float32_cell(g, test):
    draws = g.normal(size=(120, 2, 400)).astype("f4")
    draws[:, 0, 7] = HUGE
    pvalues = np.array([test(*d, kernel=k.Distance(), null="spectral").pvalue for d in draws])
    assert_level(pvalues)
    assert_level(1 - pvalues, [0.2])


@pytest.mark.parametrize("kernel", [k.Polynomial(), k.Linear(), k.Distance()], ids=repr)
@pytest.mark.parametrize("other", [k.Matern(), k.Gaussian()], ids=repr)
def test_the_routes_agree_with_the_tiles_beside_a_huge_cell(g, kernel, other):
    x, y = g.normal(size=(2, 5000))
    y[7] = HUGE
    options = {"kernel": (other, kernel), "null": "spectral"}
    routed = kstat.hsic_test(x, y, **options).details["z"]
    with using_routes("tiles"):
        assert routed == pytest.approx(kstat.hsic_test(x, y, **options).details["z"], abs=1e-3)


@pytest.mark.parametrize("method", ["nystrom", "block", "linear"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_other_methods_beside_a_huge_cell(g, method, dtype):
    x, y = g.normal(size=(2, 6000)).astype(dtype)
    x[0] = HUGE
    options = {"kernel": k.Distance(), "method": method, "rng": 0}
    assert kstat.mmd_test(x, y, **options).pvalue > 0.01
    assert kstat.mmd_test(x, y + 1, **options).pvalue < 0.001
    if method != "linear":
        assert kstat.hsic_test(x, y, **options).pvalue > 0.01
        assert kstat.hsic_test(x, y + np.clip(x, -5, 5), **options).pvalue < 0.001


@pytest.mark.parametrize("test", [kstat.hsic_test, kstat.mmd_test])
def test_a_wide_kernel_is_recomputed_or_refused(g, test):
    x, noise = g.normal(size=(2, 300, 2)).astype("f4")
    y, options = noise + 0.1 * x + 0.1, {"kernel": k.Gaussian(3e3), "rng": 0}
    single, double = test(x, y, **options), test(x.astype("f8"), y.astype("f8"), **options)
    assert single.pvalue == pytest.approx(double.pvalue)
    assert single.pvalue < 0.5
    with pytest.raises(ValueError, match="rounding would decide"):
        test(x, y, kernel=k.Gaussian(1e7))
    x[5] = 1e17
    with pytest.raises(ValueError, match="rounding would decide"):
        test(x, y, kernel=k.Distance())


def test_float32_polynomials_keep_the_bound(g):
    x, kernel = g.normal(size=(300, 3)).astype("f4"), k.Polynomial(5)
    dense = reference.gram(x, kernel=kernel)
    assert_close(
        kstat.gram.multiply(x, vectors=np.eye(300)[:, :40], kernel=kernel),
        dense[:, :40],
        np.abs(dense).max(),
    )


@pytest.mark.parametrize("exponent", [0.1, 0.5, 1.5])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_distance_with_an_exponent(g, exponent, scale, each_simd_path):
    x, kernel = scale * g.normal(size=(40, 9))[g.integers(40, size=70)], k.Distance(exponent)
    dense = reference.gram(x, kernel=kernel)
    assert_close(kstat.gram.multiply(x, vectors=np.eye(70), kernel=kernel), dense, dense.max())
    gaps = np.linalg.norm(x[:, None] - x, axis=2) ** exponent
    energy = 2 * gaps[:30, 30:].mean() - gaps[:30, :30].mean() - gaps[30:, 30:].mean()
    assert 2 * kstat.mmd2(x[:30], x[30:], kernel=kernel, estimator="biased") == pytest.approx(
        energy
    )


def test_one_unresolved_member_does_not_spoil_an_aggregate(g):
    x, noise = 1e-3 * g.normal(size=(2, 300))
    kernel = k.Aggregate(*map(k.Gaussian, np.logspace(-3, 5, 5)))
    assert kstat.mmd_test(x, x + 2 * noise, kernel=kernel, rng=0).pvalue < 0.01
    assert kstat.hsic_test(x, x + noise, kernel=kernel, rng=0).pvalue < 0.01


def test_screens_beside_a_huge_cell_and_in_tiny_units(g):
    x, noise = g.normal(size=(2, 1000))
    y, linear = x + noise, {"kernel": k.Linear()}
    for screen, other in (kstat.screen.independence, y), (kstat.screen.two_sample, y + 1):
        tiny, plain = screen(1e-60 * x, 1e-60 * other, **linear), screen(x, other, **linear)
        assert tiny.log_pvalue == pytest.approx(plain.log_pvalue)
    x[0] = HUGE
    found = kstat.screen.independence(x, y, kernel=k.Distance())
    assert found.alignment[0] == pytest.approx(reference.cka(x, y, kernel=k.Distance()), rel=0.02)
    assert found.pvalue[0] < 1e-20
    with pytest.raises(ValueError, match="rounding would decide"):
        kstat.screen.independence(x, y, **linear)


@pytest.mark.parametrize("kind", [kstat.stream.BlockHSIC, kstat.stream.IncrementalHSIC])
@pytest.mark.parametrize(
    ("kernel", "scale", "offset"),
    [(k.Linear(), 1e-60, 0), (k.Polynomial(), 1, 1e9), (k.Gaussian(1.0), 1e-7, 0)],
    ids=str,
)
def test_streams_refuse_what_they_cannot_resolve(g, kind, kernel, scale, offset):
    x, test = scale * g.normal(size=1024) + offset, kind(kernel=kernel)
    with pytest.raises(ValueError, match=r"rescale|rounding would decide"):  # noqa: PT012
        test.update(x, x)
        test.result()
