"""Coordinates of a sample in a few orthonormal functions of its kernel's space."""

from typing import NamedTuple

import numpy as np

from kstat._input import Table
from kstat._points import Array
from kstat.embedding._mean import KernelMean
from kstat.gram import _door
from kstat.gram._anchor import anchored, most_central
from kstat.gram._spectrum import factor_within
from kstat.kernels import Kernel
from kstat.kernels._choice import centred_points

ROUNDING = 1e-13  # of a kernel value, relative to the largest


class Features(NamedTuple):
    """`values @ values.T` is the centred kernel matrix, but for a trace of at most `rest`."""

    values: Array
    rest: float
    trace: float
    kernel: Kernel
    support: Table  # the pivots, then the anchor
    whitening: Array

    def function(self, coordinates: Array) -> KernelMean:
        """The function that is `values @ coordinates` on the sample, up to a constant."""
        weights = np.einsum("i,ij->j", coordinates, self.whitening)
        return KernelMean._of(self.kernel, self.support, np.append(weights, -weights.sum()))


def centred_features(
    kernel: Kernel, table: Table, rank: int, tolerance: float, rng: np.random.Generator
) -> Features:
    """Factor k(·, x) − k(·, anchor) for a central row, so that an offset costs no accuracy."""
    points = centred_points(kernel, table)
    row = most_central(points)
    anchor = points[row]
    points = anchored(points, anchor)
    whole = float(_door.paired(points, points).sum())
    noise = ROUNDING * len(points) * abs(_door.paired(anchor, anchor).item())
    factor = factor_within(points, rank, max(tolerance, noise / whole if whole > 0 else 1), rng)
    whitening, values = factor.whitening(), factor.features
    values -= values.mean(axis=0)
    rest = float(factor.residual.sum())
    trace = float(np.einsum("ij,ij->", values, values)) + rest
    support = table.rows(np.append(factor.pivots, row))
    return Features(values, rest, trace, kernel, support, whitening)
