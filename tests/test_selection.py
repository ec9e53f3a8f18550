"""Projections, Theorem 3 of Tanaka et al., and the choice of a band limit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from support import assert_close

from kstat import reference
from kstat.embedding import KernelMean
from kstat.kernels import Delta, Dirichlet, Gaussian, Laplacian, Linear, Polynomial, Sinc
from kstat.selection import projection, smallest_rkhs

BANDS = [Sinc(a) for a in (1.0, 1.5, 2.0, 2.5, 3.0)]


def band_limited(g, limit, side, d, terms=200):
    centres = g.uniform(0, side, (terms, d))
    return KernelMean(centres, kernel=Sinc(limit), weights=g.normal(size=terms))


def noisy(g, n, side, d, noise):
    x, f = g.uniform(0, side, (n, d)), band_limited(g, 2.0, side, d)
    values = f(x)
    return x, values + noise * values.std() * g.normal(size=n), f


@pytest.mark.parametrize(
    ("kernel", "n", "d"),
    [(Sinc(2.0), 12, 2), (Sinc(2.0), 300, 1), (Gaussian(1.0), 150, 2), (Laplacian(3.0), 200, 3)],
)
def test_projection_matches_the_reference(g, kernel, n, d):
    x, new = g.uniform(0, 10, (2, n, d))
    f = KernelMean(g.uniform(0, 10, (9, d)), kernel=kernel, weights=g.normal(size=9))
    fast, dense = projection(x, f, kernel=kernel, rng=0), reference.projection(x, f, kernel=kernel)
    assert fast.norm() == pytest.approx(dense.norm(), rel=1e-6)
    np.testing.assert_allclose(fast(new), dense(new), atol=1e-5)
    np.testing.assert_allclose(fast(x), f(x), atol=1e-5)
    assert fast.error(f.norm()) == pytest.approx((f - fast).norm() ** 2, abs=1e-4)


def test_values_outside_the_range_are_fitted_by_least_squares(g):
    x, y = g.normal(size=(50, 3)), g.normal(size=50)
    slopes = np.linalg.lstsq(x, y)[0]
    found = projection(x, y, kernel=Linear())
    assert_close([*found(np.eye(3)), found.norm()], [*slopes, np.linalg.norm(slopes)], 100)
    assert projection(0 * x, y, kernel=Linear()).error(2) == 4
    assert projection(x, lambda rows: rows[:, 0], kernel=Linear()).norm() == pytest.approx(1)


@given(
    seed=st.integers(0, 2**32),
    d=st.integers(1, 4),
    n=st.integers(1, 25),
    limits=st.lists(st.floats(0.5, 6), min_size=2, max_size=4).map(sorted),
)
def test_theorem_3_the_smallest_space_has_the_least_error(seed, d, n, limits):
    g = np.random.default_rng(seed)
    # One point in each cell keeps G far from singular, so no eigenvalue is dropped.
    x = g.uniform(0, 10, (n, d))
    x[:, 0] = 7 * (np.arange(n) + g.uniform(0, 0.5, n))
    f = KernelMean(x + g.normal(size=(n, d)), kernel=Sinc(limits[0]), weights=g.normal(size=n))
    errors = [projection(x, f, kernel=Sinc(a), rng=g).error(f.norm()) for a in limits]
    assert (np.diff([0, *errors, f.norm() ** 2]) >= -1e-9 * f.norm() ** 2).all()


def test_theorem_3_on_crowded_points(g):
    for d in (1, 2) * 10:
        x, f = g.uniform(0, 10, (60, d)), band_limited(g, 1.0, 10, d, 5)
        errors = [projection(x, f, kernel=kernel, rng=g).error(f.norm()) for kernel in BANDS]
        assert (np.diff([0, *errors]) >= -1e-5 * f.norm() ** 2).all()
        assert errors[-1] > errors[0]


def test_too_small_a_space_shows_in_a_negative_error(g):
    x, f = g.uniform(0, 20, 50), band_limited(g, 3.0, 20, 1)
    assert projection(x, f, kernel=Sinc(1.0), rng=0).error(f.norm()) < -(f.norm() ** 2)


@pytest.mark.parametrize(("side", "d"), [(40, 1), (8, 2)])
def test_selection_matches_the_reference(g, side, d):
    x, y, _ = noisy(g, 200, side, d, 0.2)
    kernels = [*BANDS, Gaussian(), Laplacian(), Linear()]
    fast, dense = (
        smallest_rkhs(x, y + 5, kernels, rng=0),
        reference.smallest_rkhs(x, y + 5, kernels),
    )
    assert fast.kernel == dense.kernel
    np.testing.assert_allclose(fast.scores, dense.scores, atol=1e-3)
    np.testing.assert_allclose(fast.predict(x + 0.1), dense.predict(x + 0.1), atol=1e-3)
    assert (pickle.loads(pickle.dumps(fast)).predict(x) == fast.predict(x)).all()


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize(("n", "side", "d", "runs"), [(300, 40, 1, 40), (400, 10, 2, 10)])
def test_the_true_band_limit_is_found(g, n, side, d, runs, noise):
    found = [smallest_rkhs(*noisy(g, n, side, d, noise)[:2], BANDS, rng=g) for _ in range(runs)]
    assert sum(one.kernel == Sinc(2.0) for one in found) >= binom.ppf(1e-4, runs, 0.95)


def test_a_hundred_thousand_points(g):
    x, y, f = noisy(g, 100_000, 40, 1, 0.5)
    found, size = smallest_rkhs(x, y, BANDS, rng=0), f(x).std()
    assert found.kernel == Sinc(2.0)
    assert found.noise == pytest.approx(0.5 * size, rel=0.01)
    assert np.std(found.predict(x[:999]) - f(x[:999])) < 0.02 * size
    assert projection(x, f, kernel=Sinc(2.0), rng=0).norm() == pytest.approx(f.norm(), rel=1e-4)


def test_units_offsets_and_order_do_not_matter(g):
    x, y, _ = noisy(g, 200, 40, 1, 0.3)
    x = np.round(x * 1024) / 1024
    plain = smallest_rkhs(x, y, BANDS, rng=0)
    moved = smallest_rkhs(x + 1e9, 1e200 * (y + 1e4), [9 * k for k in BANDS[::-1]], rng=1)
    np.testing.assert_allclose(moved.scores[::-1], plain.scores, atol=1e-3)
    np.testing.assert_allclose(moved.predict(x + 1e9) / 1e200 - 1e4, plain.predict(x), atol=1e-3)
    single = smallest_rkhs(x.astype("f4"), y.astype("f4"), BANDS, rng=0)
    np.testing.assert_allclose(single.predict(x.astype("f4")), plain.predict(x), atol=1e-3)


def test_other_nested_families(g):
    x = g.uniform(-3, 3, 400)
    noise = 0.2 * g.normal(size=400)
    degrees, orders = ([kind(k) for k in range(1, 7)] for kind in (Polynomial, Dirichlet))
    assert smallest_rkhs(x, x**3 - 4 * x + noise, degrees, rng=0).kernel.degree == 3
    assert smallest_rkhs(x, np.sin(x) + np.cos(4 * x) + noise, orders, rng=0).kernel.order == 4


def test_frames_with_labels_and_gaps(g):
    frame = pd.DataFrame({"t": g.uniform(0, 20, 300), "kind": g.choice(["a", "b"], 300)})
    y = np.sin(frame.t) * np.where(frame.kind == "a", 1, -1) + 0.1 * g.normal(size=300)
    y[7] = np.nan
    kernels = [Sinc(1.5).on("t"), Sinc(1.5).on("t") * Delta().on("kind")]
    found = smallest_rkhs(frame, y, kernels, nan_policy="omit", rng=0)
    assert found.kernel == kernels[1]
    new = pd.DataFrame({"kind": ["a", "b"], "t": 2.5 * np.pi})
    np.testing.assert_allclose(found.predict(new), [1, -1], atol=0.1)


def test_a_rank_that_is_too_low_is_reported(g):
    x, y, f = noisy(g, 300, 40, 1, 0.1)
    with pytest.warns(UserWarning, match=r"too low for \[Sinc\(bandlimit=3.0\)\]"):
        smallest_rkhs(x, y, [Sinc(1.0), Sinc(3.0)], rank=28, rng=0)
    wide_x, wide_y, _ = noisy(g, 2000, 400, 1, 0.1)
    candidates = [Sinc(0.2), Sinc(2.0)]
    assert smallest_rkhs(wide_x, wide_y, candidates).kernel == Sinc(2.0)
    with pytest.raises(ValueError, match=r"too low for Sinc\(bandlimit=2.0\), which fits"):
        smallest_rkhs(wide_x, wide_y, candidates, rank=48)
    with pytest.raises(ValueError, match="more than rank=28"):
        projection(x, f, kernel=Sinc(3.0), rank=28)


X = np.arange(9.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: smallest_rkhs(X, X, []), "empty"),
        (lambda: smallest_rkhs(X, X, Sinc()), "list of kernels"),
        (lambda: smallest_rkhs(X, X, [1.0, 2.0]), "list of kernels"),
        (lambda: smallest_rkhs(X, X[:5], BANDS), "y has 5"),
        (lambda: smallest_rkhs(X, np.c_[X, X], BANDS), "one number a row"),
        (lambda: smallest_rkhs(X, list("abcdefghi"), BANDS), "numbers"),
        (lambda: smallest_rkhs(X, 0 * X, BANDS), "constant"),
        (lambda: smallest_rkhs(X, X, BANDS, rank=0), "rank"),
        (lambda: projection(X, X, rtol=1e-15), "rtol"),
        (lambda: projection(X, X * np.nan), "missing"),
        (lambda: projection(X, X).error(-1), "norm"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
