"""The regression on z against its dense twin, and its parts against least squares."""

import numpy as np
import pytest

import kstat
from kstat._linalg import KnotScan
from kstat.conditional._fit import RIDGES, Design, Fit, Smoother
from kstat.conditional._selection import Selection
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs
from kstat.reference import _conditional_terms as twin

MEANS = {
    "curve": lambda z: np.sin(2 * z[:, 0]),
    "step": lambda z: 2 * (z[:, 0] > 0.3) + 0.5 * z[:, 1],
    "rule": lambda z: 3.0 * (z[:, 0] > 0) * (z[:, 1] < 0.5),
    "product": lambda z: z[:, 0] * z[:, 1],
    "wave": lambda z: np.sin(12 * z[:, 0]),
}
WIDE_MEANS = {
    "slanted wave": lambda z: 2 * np.sin(4 * z[:, 0] - 3 * z[:, 1]),
    "three factors": lambda z: 2 * z[:, 0] * z[:, 1] * z[:, 2],
    "tree": lambda z: np.where(z[:, 0] > 0, 3.0 * (z[:, 1] > 0.5), 2 * abs(z[:, 2]) - 3),
}


@pytest.mark.parametrize("name", MEANS | WIDE_MEANS)
def test_the_selection_agrees_with_the_twin_to_rounding(g, name):
    z = g.normal(size=(200, 4))
    x = (MEANS | WIDE_MEANS)[name](z) + 0.4 * g.normal(size=200)
    targets, search = np.array([x, np.cos(x / x.std())]), twin.Search(z, z)
    targets -= targets.mean(axis=1, keepdims=True)
    found = Selection(
        Inputs(z, search.positions).take(slice(None)), targets, 2, Strata(np.array([200]))
    )
    curves = twin.splines(z, targets.T)
    terms = search.select(curves, targets.T, targets.T[:, :1])
    assert len(found.terms.products) == terms.shape[1]
    expected = targets @ twin.residual_maker(np.c_[curves, terms])
    np.testing.assert_allclose(found.residuals, expected, atol=1e-6)


@pytest.mark.parametrize("name", MEANS)
def test_the_test_agrees_with_the_twin(name):
    """Landmarks stand in for whole kernels, and now and then that changes a discrete choice."""
    errors = []
    for g in map(np.random.default_rng, range(3)):
        z = g.normal(size=(160, 1 if name in ("curve", "wave") else 2))
        x, y = MEANS[name](z) + 0.5 * (g.normal(size=(2, 160)) + g.normal(size=160))
        result, dense = kstat.conditional_test(x, y, z), kstat.reference.conditional_test(x, y, z)
        errors.append(max(abs(np.divide((result.statistic, result.details["z"]), dense) - 1)))
    assert min(errors) < 0.002
    assert max(errors) < 0.06


@pytest.mark.parametrize("sizes", [[90], [30, 1, 59], [3] * 30])
@pytest.mark.parametrize("has_parent", [False, True])
def test_the_knot_scan_finds_what_refitting_finds(g, sizes, has_parent):
    strata, columns = Strata(np.array(sizes)), g.normal(size=(2, 90))
    columns[1] = columns[1].round(1)
    parent = np.maximum(g.normal(0.5, size=90), 0) if has_parent else np.ones(90)
    basis = np.linalg.qr(
        strata.demean(np.vstack([columns, columns**2, parent**3 + columns[0] ** 3])).T
    )[0].T

    def outside(lines):
        lines = strata.demean(lines)
        return lines - lines @ basis.T @ basis

    residuals, orders = outside(g.normal(size=(3, 90))), np.argsort(-columns, axis=1)
    gains, knots = KnotScan(columns, orders, residuals, basis, strata.sizes)(parent, 1)
    for k, column in enumerate(columns):
        levels = np.unique(column[parent > 0])
        has_rows = ((column > levels[:-1, None]) * (parent > 0)).sum(axis=1) >= 3
        middles, lows = (levels[1:] + levels[:-1])[has_rows] / 2, levels[:-1][has_rows]
        shapes = (middles, column > middles[:, None]), (lows, (column - lows[:, None]).clip(0))
        for shape, (places, terms) in enumerate(shapes):
            terms = outside(parent * terms)
            expected = ((terms @ residuals.T) ** 2).sum(axis=1) / (terms**2).sum(axis=1).clip(1e-9)
            found = gains[k, 0, shape], knots[k, 0, shape]
            assert found == pytest.approx((expected.max(), places[expected.argmax()]), rel=1e-8)


@pytest.mark.parametrize("sizes", [[2500], [2048, 1, 376, 75], [5] * 500])
def test_a_fit_in_chunks_agrees_with_least_squares(g, sizes):
    strata, z = Strata(np.array(sizes)), g.normal(size=(2500, 2))
    targets = strata.demean(np.sin(z.T) + g.normal(size=(2, 2500)))
    terms = np.array([z[:, 0] > 0, z[:, 0] <= 0, z[:, 1] ** 2])  # two add up to a constant
    design = Design(z, Smoother.of(z, np.eye(2), 20, 1e-6), lambda rows: terms[:, rows])
    fit = Fit(design, targets, strata)

    free = strata.demean(terms[1:].copy())
    lines = np.vstack([targets[:1], strata.demean(design.smoother(z))])
    lines -= np.linalg.lstsq(free.T, lines.T)[0].T @ free
    target, features = lines[0], lines[1:]
    scatter, cross = features @ features.T, features @ target
    solutions = np.array([np.linalg.solve(scatter + r * np.eye(22), cross) for r in RIDGES])
    logs = [np.linalg.slogdet(np.eye(22) + scatter / r)[1] for r in RIDGES]
    best = ((strata.dof - 2) * np.log(target @ target - solutions @ cross) + logs).argmin()
    assert (fit.free_terms, fit.penalties[0]) == (2, RIDGES[best])
    residuals = strata.demean(targets - fit.predict(fit.penalties, design))
    np.testing.assert_allclose(residuals[0], target - solutions[best] @ features, atol=1e-8)
    hat = np.linalg.solve(scatter + RIDGES[best] * np.eye(22), scatter)
    assert fit.ridge_freedom(fit.penalties)[0] == pytest.approx(np.trace(2 * hat - hat @ hat))


def test_with_few_rows_the_ridge_does_not_fit_them_all(g):
    for z, noise in g.normal(size=(20, 2, 40, 3)):
        x, y = np.sin(z[:, 0]) + z[:, 2] + noise.T[:2]
        assert min(kstat.conditional_test(x, y, z).details["unexplained"]) > 0.02
