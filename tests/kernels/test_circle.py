"""Kernels on the circle and torus, the sinc kernel, and which kernels are characteristic."""

import dataclasses
import pickle

import numpy as np
import pytest
from support import assert_close, assert_level, assert_power

import kstat
from kstat import gram, reference
from kstat.kernels import (
    Auto,
    CircleQuadratic,
    Cosine,
    Custom,
    Delta,
    Dirichlet,
    Distance,
    Fejer,
    Fourier,
    Gaussian,
    Laplacian,
    Linear,
    Poisson,
    Polynomial,
    Sinc,
)

TAU = 2 * np.pi
PERIODIC = [
    CircleQuadratic(),
    Poisson(),
    Poisson(0.999),
    Cosine(),
    Dirichlet(),
    Dirichlet(40),
    Fejer(),
    Fejer(7),
    Fejer(40),
    Fourier([0.5, 0, 2, 0.1]),
]


def assert_entries_match(kernel, x, y):
    expected = reference.gram(x, y, kernel=kernel)
    peak = reference.gram(x[:1], kernel=kernel).item()
    assert_close(gram.multiply(x, y, vectors=np.eye(len(y)), kernel=kernel), expected, peak)
    assert_close(gram.total(x[:1], kernel=kernel), peak, peak)


@pytest.mark.usefixtures("each_simd_path")
@pytest.mark.parametrize("kernel", [*PERIODIC, Sinc(), Sinc(40.0)], ids=repr)
def test_each_value_on_hard_input(g, kernel):
    for d in (1, 2, 10):
        x, y = 4 * g.normal(size=(2, 37, d))
        y[:9] = x[:9] + np.array([0, 1e-300, 1e-15, 1e-9, 1e-4, 1e-3, np.pi, TAU, -TAU])[:, None]
        x[9], y[9], y[10], y[11] = 0, -1e-20, TAU - 1e-9, 1e12
        assert_entries_match(kernel, x, y)
        assert_entries_match(kernel, x + 1e9, y + 1e9)
        assert_entries_match(kernel, x.astype("f4") + 1e4, y.astype("f4") + 1e4)


@pytest.mark.usefixtures("each_simd_path")
def test_the_highest_order_and_the_farthest_rows(g):
    x = g.uniform(0, TAU, (30, 1))
    for kernel in (Dirichlet(1000), Fejer(1000), Fourier(np.ones(1001))):
        assert_entries_match(kernel, x, x + 1e-3)
    assert gram.total([1e308, 1e17], [-1e308], kernel=Sinc(9.0)) == 0


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (CircleQuadratic(), lambda d: (np.pi - d % TAU) ** 2),
        (Poisson(0.7), lambda d: 1 / (1 - 1.4 * np.cos(d) + 0.49)),
        (Dirichlet(4), lambda d: np.sin(4.5 * d) / np.sin(d / 2)),
        (Fejer(4), lambda d: (np.sin(2.5 * d) / np.sin(d / 2)) ** 2 / 5),
        (Sinc(3.0), lambda d: np.sin(3 * d) / (np.pi * d)),
    ],
)
def test_the_published_formulas(kernel, formula):
    gaps = np.linspace(-9, 9, 100)
    assert_close(gram.row_sums(gaps, [0], kernel=kernel), formula(gaps), 10)


def test_fourier_coefficients():
    grid, n = TAU * np.arange(4096) / 4096, np.arange(1, 9)
    for kernel, expected in [
        (CircleQuadratic(), np.r_[np.pi**2 / 3, 2 / n**2]),
        (Poisson(0.6), np.r_[1, 0.6**n] / (1 - 0.36)),
    ]:
        found = np.fft.rfft(gram.row_sums(grid, [0], kernel=kernel))[:9] / 4096
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("kernel", PERIODIC[:2] + PERIODIC[3:], ids=repr)
def test_any_period_and_any_origin(g, kernel):
    x, y = g.uniform(0, 1, (2, 50, 2))
    periods = np.array([24, 360])
    own = dataclasses.replace(kernel, period=periods)
    moved = (x + 0.3 + g.integers(-3, 3, x.shape)) * periods, (y + 0.3) * periods
    peak = gram.total(x[:1], kernel=kernel)
    assert_close(
        kstat.mmd2(*moved, kernel=own), reference.mmd2(TAU * x, TAU * y, kernel=kernel), peak
    )
    assert pickle.loads(pickle.dumps(own)) == own == own.fit(x)


@pytest.mark.parametrize("d", range(1, 7))
def test_sinc_is_positive_definite_and_nested(g, d):
    x = g.uniform(0, 3, (150, d))
    narrow, wide = (gram.multiply(x, vectors=np.eye(150), kernel=Sinc(a)) for a in (2.0, 2.5))
    assert np.linalg.eigvalsh(narrow).min() > -1e-12
    assert np.linalg.eigvalsh(wide - narrow).min() > -1e-12


def ripple_on_circle(harmonic):
    """The uniform distribution on a fine grid, less one with a ripple."""
    grid = TAU * np.arange(256) / 256
    return grid, np.cos(harmonic * grid) / 256


def ripple_on_line():
    """A Gaussian density, less the same with a ripple of frequency 6."""
    grid = np.linspace(-24, 24, 961)
    return grid, np.exp(-(grid**2) / 18) / np.sqrt(18 * np.pi) * np.cos(6 * grid) / 20


CORNERS = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]), np.array([0.5, 0.5, -0.5, -0.5])


@pytest.mark.parametrize(
    ("blind", "sighted", "difference"),
    [
        (Cosine(), CircleQuadratic(), ripple_on_circle(2)),
        (Dirichlet(3), Poisson(0.8), ripple_on_circle(4)),
        (Fejer(8), Poisson(0.9) + Cosine(), ripple_on_circle(9)),
        (Fourier([1, 1, 0, 1]), CircleQuadratic(), ripple_on_circle(2)),
        (Cosine() * Fejer(2), Cosine() * Poisson(0.8), ripple_on_circle(4)),
        (Sinc(2.0), Laplacian(1.0), ripple_on_line()),
        (Sinc(2.0) * Sinc(1.0) + Linear(), Gaussian(0.3) * Sinc(2.0), ripple_on_line()),
        (Linear(), Distance(), ([-1, 0, 1], [0.5, -1, 0.5])),
        (Polynomial(2), Gaussian(1.0), ([0, 1, 2, 3], [0.25, -0.75, 0.75, -0.25])),
        (Gaussian(1.0).on(0) + Gaussian(1.0).on(1), Gaussian(1.0), CORNERS),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else repr(value),
)
def test_a_blind_kernel_beside_a_characteristic_one(blind, sighted, difference):
    points, weights = difference
    assert abs(np.sum(weights)) < 1e-14
    assert (blind.characteristic, sighted.characteristic) == (False, True)
    assert abs(gram.total(points, weights=weights, kernel=blind)) < 1e-12
    assert gram.total(points, weights=weights, kernel=sighted) > 1e-3


OWN = Custom(lambda a, b: a @ b.T)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Gaussian() * Laplacian(), True),
        (2 * (Auto() + OWN), True),
        (Distance() + Linear(), True),
        (Gaussian() * Polynomial(), True),
        (Gaussian() * Cosine(period=24), True),
        (Gaussian() * Sinc().on(0), True),
        (Poisson(period=24) * CircleQuadratic(period=24), True),
        (Delta() + Delta(), True),
        (Linear() * Polynomial() + 3 * Sinc().on(0), False),
        (Gaussian().on("a") * Delta().on("b") + Gaussian().on("c"), False),
        (OWN + Linear(), None),
        (Gaussian() * OWN, None),
        (Gaussian() * Delta(), None),
        (Gaussian() * Polynomial(offset=0), None),
        (Distance() * Gaussian(), None),
        (Poisson(period=12) + Cosine(period=24), None),
        (Poisson() + Linear(), None),
        (Gaussian().on(0), None),
        (Gaussian().on(0) * Gaussian().on(1), None),
        (Gaussian().on(0) + Gaussian().on(-1), None),
        (Gaussian().on(0) + Gaussian().on("a"), None),
    ],
)
def test_rules_for_sums_and_products(kernel, expected):
    assert kernel.characteristic is expected


def test_level_and_power_on_directions(g):
    """Opposite modes have no mean direction, so the cosine kernel stays at its level."""

    def pvalue(kernel, concentration):
        axes = g.vonmises(0, concentration, 60) + np.pi * g.integers(2, size=60)
        null = kstat.nulls.Permutation(199)
        return kstat.mmd_test(axes, g.uniform(0, TAU, 60), kernel=kernel, null=null, rng=g).pvalue

    assert_level([pvalue(Poisson(), 0) for _ in range(150)])
    assert_power([pvalue(Poisson(), 20) for _ in range(50)], 0.95)
    assert np.median([pvalue(Cosine(), 20) for _ in range(50)]) > 0.2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Poisson(1), "alpha"),
        (lambda: Poisson(0), "alpha"),
        (lambda: Cosine(period=[24, 0]), "period"),
        (lambda: Fejer(2.5), "order"),
        (lambda: Dirichlet(1001), "order"),
        (lambda: Fourier([1, -1]), "coefficients"),
        (lambda: Fourier([0, 0]), "coefficients"),
        (lambda: Fourier(3), "coefficients"),
        (lambda: Sinc(np.inf), "bandlimit"),
        (lambda: gram.total(np.eye(3), kernel=Sinc([1, 2])), "bandlimit has 2 values"),
        (lambda: gram.total(np.eye(3), kernel=Cosine(period=[1, 2])), "period has 2 values"),
        (lambda: gram.total(["N", "S"], kernel=Poisson()), "categorical"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
