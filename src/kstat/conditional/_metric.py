"""Learn a linear map of z under which a unit Gaussian kernel predicts the targets well.

The outer products of a fit's gradients show which columns and directions matter, and the evidence
then sets their common scale.
"""

import math

import numpy as np

from kstat._linalg import greedy_cholesky, matmul
from kstat._utils import Array, spaced
from kstat.conditional._fit import Design, Fit, Smoother
from kstat.conditional._kernels import gaussian
from kstat.conditional._strata import Strata

RANK = 50
GRADIENT_ROWS = 500
ROUNDS = 3
HALVINGS = 5
SETTLED = 0.1  # a relative change of the metric that is not worth another round


def _gradient_products(fit: Fit, z: Array) -> Array:
    mapping, basis = fit.smoother
    curved, slopes = fit.smoother.split(fit.coefficients(fit.penalties)[1])
    weights, rows = basis.weights(curved), matmul(z, mapping)
    heads = np.concatenate([np.ones((1, basis.rank)), basis.landmarks.arrays[0].T])
    lines = (heads[:, None] * weights).reshape(-1, basis.rank)
    sums = matmul(lines, basis.similarities(gaussian(rows))).reshape(len(heads), -1, len(rows))
    along = (sums[1:] - sums[0] * rows.T[:, None]).reshape(len(mapping), -1)
    gradients = matmul(mapping.T, along.T) + slopes.T.repeat(len(rows), axis=1)
    return matmul(gradients, gradients)


def learn_metric(z: Array, targets: Array, strata: Strata) -> Fit:
    """The best of a few small fits. Its smoother holds the map."""
    width = z.shape[1]

    def fit(mapping: Array) -> Fit:
        return Fit(Design(z, Smoother.of(z, mapping, RANK, 1e-6)), targets, strata)

    best = last = fit(np.eye(width) / math.sqrt(2 * width))
    for _ in range(ROUNDS if width > 1 else 0):
        products = _gradient_products(last, z[spaced(len(z), GRADIENT_ROWS)])
        if not products.trace() > 0:
            break
        # Half of each correlation is noise: with all of it a ten-column null was rejected in 11%.
        metric = (products + np.diag(products.diagonal())) / (2 * products.trace())
        metric = (metric + 1e-4 * np.eye(width)) / 2
        mapping = greedy_cholesky(metric, 0.0, width).features.T
        old, new = (np.einsum("ki,kj->ij", m, m) for m in (last.smoother.mapping, mapping))
        if (np.abs(new - old) < SETTLED * np.sqrt(np.outer(old.diagonal(), old.diagonal()))).all():
            break
        last = fit(mapping)
        best = min(best, last, key=lambda one: one.cost)
    for _ in range(HALVINGS):
        last = fit(2 * best.smoother.mapping)
        if last.cost >= best.cost:
            break
        best = last
    return best
