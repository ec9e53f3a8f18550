"""MMD, HSIC and CKA against the reference, and the reference against definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import COMPILED, assert_close

import kstat
from kstat import reference
from kstat.kernels import Gaussian


@given(
    kernel=st.sampled_from(COMPILED),
    sizes=st.tuples(st.integers(4, 150), st.integers(4, 150)),
    d=st.sampled_from([1, 2, 7, 30]),
    dtype=st.sampled_from(["float64", "float32"]),
    estimator=st.sampled_from(["biased", "unbiased"]),
    tied=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_statistics_match_the_reference(kernel, sizes, d, dtype, estimator, tied, seed):
    g = np.random.default_rng(seed)
    x, y = (g.normal(size=(n, d)).round(0 if tied else 9).astype(dtype) for n in sizes)
    options = {"kernel": kernel, "estimator": estimator}
    size = np.abs(reference.gram(np.vstack([x, y]), kernel=kernel)).max()
    assert_close(kstat.mmd2(x, y, **options), reference.mmd2(x, y, **options), size, dtype)
    x, y = x[: min(sizes)], y[: min(sizes)] + x[: min(sizes)]
    size = np.prod([np.abs(reference.gram(v, kernel=kernel)).max() for v in (x, y)])
    assert_close(kstat.hsic(x, y, **options), reference.hsic(x, y, **options), size, dtype)


@pytest.mark.parametrize("estimator", ["biased", "unbiased"])
@pytest.mark.parametrize("kernel", COMPILED, ids=repr)
def test_cka_matches_the_reference(g, kernel, estimator):
    x, noise = g.normal(size=(2, 170, 2)).round(1)
    options = {"kernel": kernel, "estimator": estimator}
    assert_close(kstat.cka(x, x + noise, **options), reference.cka(x, x + noise, **options))
    assert kstat.cka(x, np.full(170, 0.3), **options) == 0


def test_textbook_value_has_no_hidden_scaling():
    x = np.arange(5.0)
    y = x**2

    def mean(pairs):
        return np.mean([np.exp(-((a - b) ** 2) / 8) for a, b in pairs])

    within = mean(itertools.permutations(x, 2)) + mean(itertools.permutations(y, 2))
    result = kstat.mmd_test(x, y, kernel=Gaussian(2.0))
    assert_close(result.statistic, within - 2 * mean(itertools.product(x, y)))
    assert "bandwidth=2.0" in repr(result)
    assert "unbiased" in repr(result)


def test_unbiased_hsic_is_the_u_statistic(g):
    x, y = g.normal(size=(2, 7))
    a, b = reference.gram(x), reference.gram(y)
    terms = [
        a[i, j] * (b[i, j] + b[p, q] - 2 * b[i, p])
        for i, j, p, q in itertools.permutations(range(7), 4)
    ]
    assert_close(reference.hsic(x, y), np.mean(terms))


def test_unbiased_statistics_keep_their_sign(g):
    x, y = g.normal(size=(2, 20, 20))
    assert min(kstat.mmd2(a, b) for a, b in zip(x, y, strict=True)) < -0.005
    assert min(kstat.hsic(a, b) for a, b in zip(x, y, strict=True)) < -0.0005


def test_k_sample_statistic_is_near_the_weighted_pairwise_mean(g):
    samples = [g.normal(shift, size=n) for shift, n in ((0, 300), (1, 500), (3, 800))]
    pairs = list(itertools.combinations(samples, 2))
    values = [kstat.mmd2(a, b, kernel=Gaussian(1.0)) for a, b in pairs]
    expected = np.average(values, weights=[len(a) * len(b) for a, b in pairs])
    for null in ("permutation", "spectral"):
        result = kstat.mmd_test(*samples, kernel=Gaussian(1.0), null=null)
        assert result.statistic == pytest.approx(expected, rel=2e-3)
