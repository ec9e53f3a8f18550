"""Take from a variable's components what z predicts.

Signal that both regressions miss looks like dependence, so each one learns its own linear map of
z, which finds the relevant columns, their directions and their scale, and is then undersmoothed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._features.landmarks import greedy_map
from kstat._features.nystrom import NystromMap
from kstat._linalg import Ridge, greedy_cholesky, matmul
from kstat._utils import Array, chunks, spaced
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._interactions import RIDGES, UNDERSMOOTHING, remove_interactions
from kstat.conditional._kernels import gaussian
from kstat.conditional._strata import Strata
from kstat.conditional._variable import Variable

TUNING_RANK = 50
TUNING_CANDIDATES = 256
TUNING_TARGETS = 8
GRADIENT_ROWS = 500
ROUNDS = 3
HALVINGS = 5
SHARED_CURVES = 3
SETTLED = 0.1  # a relative change of the metric that is not worth another round
FINE_SHARE = 0.2  # where z leaves less of a variable, its fine components are too hard to predict
DETERMINED = 1e-6  # a residual share of the variance that is only the error of the basis


class Residuals(NamedTuple):
    """[component, row], in the order of `Conditioning`."""

    values: Array
    degrees_of_freedom: Array  # that each component's fit used
    effective_rows: Array  # of each stratum, after its own fit

    def take(self, components: slice) -> "Residuals":
        values, used, rows = self
        return Residuals(values[components], used[components], rows)


class Side(NamedTuple):
    """What z leaves of a variable, and its share of the variance of the coarse components."""

    coarse: Residuals
    fine: Residuals
    unexplained: float
    mapping: Array | None = None  # of z's coordinates, as its regression learnt it


def default_rank(n: int) -> int:
    """At a fixed rank the bias of the test would grow with n."""
    return int(100 * min(max(n / 2000, 1), 500) ** 0.2)


def _choose_basis(mapped: Array, count: int, rank: int, tolerance: float) -> NystromMap:
    """From `count` typical and outlying rows."""
    if len(mapped) > count:
        outlying = np.argsort(np.einsum("ij,ij->i", mapped, mapped), kind="stable")[-(count // 4) :]
        mapped = mapped[np.concatenate([spaced(len(mapped), count - count // 4), outlying])]
    return greedy_map(gaussian(mapped), rank, tolerance)


class _Fit(NamedTuple):
    """Of targets on Gaussian features of z @ mapping.T, and on z itself."""

    mapping: Array
    mapped: Array
    basis: NystromMap
    ridge: Ridge
    cost: float
    penalties: Array  # with the best evidence, for each target

    @staticmethod
    def of(mapping: Array, mapped: Array, basis: NystromMap, ridge: Ridge) -> "_Fit":
        costs = ridge.evidence(RIDGES)[0]
        best = float(costs.min(axis=1).sum()), RIDGES[costs.argmin(axis=1)]
        return _Fit(mapping, mapped, basis, ridge, *best)

    def split(self, penalties: Array) -> tuple[Array, Array]:
        """The coefficients of the features, and the slopes."""
        coefficients, rank = self.ridge.coefficients(penalties), len(self.basis.landmarks)
        return coefficients[:, :rank], coefficients[:, rank:] / math.sqrt(self.mapping.shape[1])

    def gradient_products(self) -> Array:
        """The summed outer products of the fitted functions' gradients in z."""
        coefficients, slopes = self.split(self.penalties)
        weights, landmarks = self.basis.weights(coefficients), self.basis.landmarks
        rows = self.mapped[spaced(len(self.mapped), GRADIENT_ROWS)]
        kernel = _engine.matrix(gaussian(rows), landmarks)[0]
        heads = np.concatenate([np.ones((1, len(landmarks))), landmarks.arrays[0].T])
        sums = matmul((heads[:, None] * weights).reshape(-1, len(landmarks)), kernel)
        sums = sums.reshape(len(heads), len(weights), len(rows))
        along = (sums[1:] - sums[0] * rows.T[:, None]).reshape(len(self.mapping), -1)
        gradients = matmul(self.mapping.T, along.T) + slopes.T.repeat(len(rows), axis=1)
        return matmul(gradients, gradients)


def _ridge(
    basis: NystromMap,
    mapped: Array,
    z: Array,
    targets: Array,
    strata: Strata,
    report: Callable[[float], None] | None = None,
) -> Ridge:
    """The targets come without their stratum means; those of the features are taken out here."""
    n, width = z.shape
    size = len(basis.landmarks) + width
    points, codes = gaussian(mapped), strata.codes if len(strata.sizes) > 1 else None
    sums, unfinished = np.zeros((size, size + len(targets))), np.zeros(size)
    for rows in chunks(n):
        lines = np.concatenate(
            [basis.transposed(points[rows]), z[rows].T / math.sqrt(width), targets[:, rows]]
        )
        features = lines[:size]
        sums += matmul(features, lines)
        if codes is None:
            unfinished += features.sum(axis=1)
        else:
            totals = Strata.of(codes[rows]).sums(features)
            totals[:, 0] += unfinished
            continues = rows.stop == n or codes[rows.stop] == codes[rows.stop - 1]
            unfinished, first = totals[:, -1] * continues, codes[rows.start]
            if done := totals.shape[1] - int(continues):
                totals = totals[:, :done] / np.sqrt(strata.sizes[first : first + done])
                sums[:, :size] -= matmul(totals, totals)
        if report is not None:
            report(rows.stop / n)
    scatter = sums[:, :size] - np.outer(unfinished, unfinished) / strata.sizes[-1]
    return Ridge(scatter, sums[:, size:].T, np.einsum("ij,ij->i", targets, targets), strata.dof)


def _learn_mapping(z: Array, targets: Array, strata: Strata) -> _Fit:
    """With a linear map of z under which a unit Gaussian kernel predicts the targets well."""
    width = z.shape[1]

    def fit(mapping: Array) -> _Fit:
        mapped = matmul(z, mapping)
        basis = _choose_basis(mapped, TUNING_CANDIDATES, TUNING_RANK, 1e-6)
        return _Fit.of(mapping, mapped, basis, _ridge(basis, mapped, z, targets, strata))

    best = last = fit(np.eye(width) / math.sqrt(2 * width))
    for _ in range(ROUNDS if width > 1 else 0):
        products = last.gradient_products()
        if not products.trace() > 0:
            break
        # Half of each correlation is noise: with all of it a ten-column null was rejected in 11%.
        metric = (products + np.diag(products.diagonal())) / (2 * products.trace())
        metric = (metric + 1e-4 * np.eye(width)) / 2
        mapping = greedy_cholesky(metric, 0.0, width).features.T
        old, new = (np.einsum("ki,kj->ij", m, m) for m in (last.mapping, mapping))
        if (np.abs(new - old) < SETTLED * np.sqrt(np.outer(old.diagonal(), old.diagonal()))).all():
            break
        last = fit(mapping)
        best = min(best, last, key=lambda one: one.cost)
    for _ in range(HALVINGS):
        last = fit(2 * best.mapping)
        if last.cost >= best.cost:
            break
        best = last
    return best


def _subtract_fit(
    values: Array,
    variable: Variable,
    given: Conditioning,
    rank: int,
    report: Callable[[float], None],
) -> tuple[Residuals, Array]:
    z, strata = given.coordinates, given.strata
    n, width = z.shape
    rows, some = given.subsample(variable, min(max(n // 20, 1000), 1000 * min(width, 10)))
    leading = values[: min(variable.components[1], TUNING_TARGETS)]
    tuned = _learn_mapping(z[rows], some.demean(leading.take(rows, axis=1)), some)
    # Features too weak to stand up to the penalty need not be computed.
    tolerance = min(max(UNDERSMOOTHING * tuned.penalties.min() / n, 1e-8), 1e-4)
    mapped = matmul(tuned.mapping, z).T.copy()
    basis = _choose_basis(mapped[rows], max(4 * rank, 400), rank, tolerance)
    fit = _Fit.of(tuned.mapping, mapped, basis, _ridge(basis, mapped, z, values, strata, report))
    penalties = UNDERSMOOTHING * fit.penalties
    coefficients, slopes = fit.split(penalties)
    fitted = basis.combine(coefficients, gaussian(mapped))
    fitted += matmul(slopes, z)
    values -= strata.demean(fitted)
    effective = np.maximum(strata.sizes - 1, 1)
    if len(strata.sizes) > 1 and (own := given.own_coordinates).size:
        typical = rows[spaced(len(rows), TUNING_CANDIDATES)]
        effective = remove_interactions(values, fitted[:SHARED_CURVES], own, typical, strata)
    return Residuals(values, fit.ridge.degrees_of_freedom(penalties), effective), tuned.mapping


def regress(
    variable: Variable, given: Conditioning, rank: int | None, report: Callable[[float], None]
) -> Side:
    """The variable's components, less their stratum means and their fit on the coordinates."""
    (components, coarse), strata = variable.components, given.strata
    values = strata.demean(np.array(components[:, given.order], order="C"))
    residuals, mapping = Residuals(values, np.zeros(len(values)), strata.sizes), None
    if coarse and not given.is_discrete and given.has_steps_of(variable):
        values[:] = 0
    elif coarse and strata.dof and not given.is_discrete:
        rank = rank or default_rank(variable.table.n_rows)
        residuals, mapping = _subtract_fit(values, variable, given, rank, report)
    left, total = (np.einsum("ij,ij->", a[:coarse], a[:coarse]) for a in (values, components))
    share = float(left / total) if coarse else 0.0
    if share <= (1e-24 if given.is_discrete else DETERMINED):
        share, coarse = 0.0, 0
    fine = slice(coarse, None if share >= FINE_SHARE else coarse)
    return Side(residuals.take(slice(coarse)), residuals.take(fine), share, mapping)
