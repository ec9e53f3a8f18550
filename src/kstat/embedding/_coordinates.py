"""Coordinates of a sample in a few orthonormal functions of its kernel's space."""

from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._data import Table
from kstat._features.anchor import anchored, most_central
from kstat._features.nystrom import NystromMap
from kstat._linalg import factor_within
from kstat._utils import Array
from kstat.embedding._mean import KernelMean
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points

ROUNDING = 1e-13  # of a kernel value, relative to the largest


class Coordinates(NamedTuple):
    """`values @ values.T` is the centred kernel matrix, but for a trace of at most `rest`."""

    values: Array
    rest: float
    trace: float
    kernel: Kernel
    support: Table  # the pivots, then the anchor
    features: NystromMap

    def function(self, coordinates: Array) -> KernelMean:
        """The function that is `values @ coordinates` on the sample, up to a constant."""
        weights = self.features.weights(coordinates)
        return KernelMean._of(self.kernel, self.support, np.append(weights, -weights.sum()))


def centred_coordinates(
    kernel: Kernel, table: Table, rank: int, tolerance: float, rng: np.random.Generator
) -> Coordinates:
    """Factor k(·, x) − k(·, anchor) for a central row, so that an offset costs no accuracy."""
    points = centred_points(kernel, table)
    row = most_central(points)
    anchor = points[row]
    points = anchored(points, anchor)
    whole = float(_engine.paired(points, points).sum())
    noise = ROUNDING * len(points) * abs(_engine.paired(anchor, anchor).item())
    factor = factor_within(points, rank, max(tolerance, noise / whole if whole > 0 else 1), rng)
    features, values = NystromMap.of_factor(points, factor), factor.features
    values -= values.mean(axis=0)
    rest = float(factor.residual.sum())
    trace = float(np.einsum("ij,ij->", values, values)) + rest
    support = table.rows(np.append(factor.pivots, row))
    return Coordinates(values, rest, trace, kernel, support, features)
