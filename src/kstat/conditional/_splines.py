"""The additive part of a regression on z."""

import math

import numpy as np

from kstat._linalg import inverse_root, matmul
from kstat._utils import Array
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs, Spline, Terms, spline_size

CURVED = 1.5  # standard errors of a gain, from which a spline keeps its full size
JITTER = 1e-9  # a column's categories add up to a constant


def shows_curve(gain: float, features: int, noise: Array) -> bool:
    """Whether some features explain more than chance would, of targets with these variances."""
    error = math.sqrt(2 * features * (noise * noise).sum())
    return bool(gain > features * noise.sum() + CURVED * error)


def choose_splines(z: Inputs, targets: Array, strata: Strata) -> list[Spline]:
    """A full spline for each column that shows any sign of a curve, and one bend for the rest.

    Idle features cost power. The targets are [target, row], with mean 0 in each stratum.
    """
    columns = z.coordinates.T
    if 4 * len(columns) > strata.dof:  # even their slopes are then left to the ridge
        return []
    size = spline_size(strata.dof, max(z.positions.shape[1], 1))
    splines = [Spline.of(column, size) for column in columns]
    features = Terms(splines)(z)
    lengths = np.sqrt(np.einsum("ij,ij->i", features, features).clip(1e-300))
    features = strata.demean(features / lengths[:, None])
    root = inverse_root(matmul(features, features) + JITTER * np.eye(len(features)))
    inverse, cross = matmul(root.T, root.T), matmul(targets, features)
    weights = matmul(cross, inverse)
    left = np.einsum("tn,tn->t", targets, targets) - np.einsum("tf,tf->t", weights, cross)
    noise, stop = left / (strata.dof - len(features)), 0
    for k, spline in enumerate(splines):
        curve = slice(stop + 1, stop := stop + 1 + spline.bends)
        if spline.bends > 1:
            own = weights[:, curve].T
            gain = (own * np.linalg.solve(inverse[curve, curve], own)).sum()
            if not shows_curve(gain, spline.bends, noise):
                splines[k] = Spline.of(columns[k], 2)
    return splines
