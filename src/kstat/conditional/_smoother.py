"""Choose the Gaussian ridge for what the selected terms leave: its width, rank and penalty."""

import math

import numpy as np

from kstat._linalg import eigen, matmul
from kstat._utils import Array
from kstat.conditional._fit import RIDGES, UNDERSMOOTHING, Smoother
from kstat.conditional._selection import Selection, outside, squares

FIRST_RANK = 100
USED_UP = 0.7  # the rank doubles, and the kernel narrows, while the ridge uses this share of it


def _leave_one_out(selection: Selection, features: Array) -> tuple[float, Array]:
    """The best penalty for a ridge of the lead on these further features; and their spectrum.

    The evidence would take a region of stronger noise for signal.
    """
    basis, strata, residual = selection.basis, selection.strata, selection.residuals[selection.lead]
    parts = outside(strata.demean(features), basis)
    spectrum, axes = eigen(matmul(parts, parts))
    spectrum, parts = spectrum.clip(0), matmul(parts.T, axes)
    gains = 1 / (spectrum + RIDGES[:, None])
    errors = residual - matmul(gains * np.einsum("nf,n->f", parts, residual), parts)
    leverages = (1 / strata.sizes)[strata.codes] + squares(basis.T) + matmul(gains, parts * parts)
    costs = squares(errors / (1 - leverages).clip(0.05))
    # A smaller penalty must gain more than chance would give it: two noise variances.
    return RIDGES[costs <= (1 + 2 / len(residual)) * costs.min()].max(), spectrum


def choose_smoother(
    selection: Selection, mapping: Array, max_rank: int, tolerance: float
) -> tuple[Smoother, float]:
    """The features, starting from a learnt `mapping`, and the penalty that predicts best."""
    z, rank = selection.z.coordinates, min(FIRST_RANK, max_rank)
    while True:
        smoother = Smoother.of(z, mapping, rank, tolerance)
        penalty, spectrum = _leave_one_out(selection, smoother(z))
        used = (1 - (1 + spectrum / (UNDERSMOOTHING * penalty)) ** -2).sum()
        if rank == max_rank or used < USED_UP * rank:
            return smoother, penalty
        mapping = mapping * math.sqrt(min(2, max_rank / rank))
        rank = min(2 * rank, max_rank)
