"""Choose the Gaussian ridge for what the selected terms leave: its width, rank and penalty."""

import math
from typing import NamedTuple

import numpy as np

from kstat._linalg import eigen, matmul
from kstat._utils import Array
from kstat.conditional._fit import RIDGES, UNDERSMOOTHING, Smoother
from kstat.conditional._selection import Selection, outside, squares

FIRST_RANK = 100
USED_UP = 0.7  # the rank doubles, and the kernel narrows, while the ridge uses this share of it


class Penalties(NamedTuple):
    """Before undersmoothing."""

    best: float  # for the lead, by leave-one-out error; the evidence takes strong noise for signal
    least: float  # that leaves half of the free rows: with few, a ridge could fit them all
    used: float  # the degrees of freedom of the best, once undersmoothed


def _penalties(selection: Selection, features: Array) -> Penalties:
    """For a ridge on these features, beside the selected terms."""
    basis, strata, residual = selection.basis, selection.strata, selection.residuals[selection.lead]
    parts = outside(strata.demean(features), basis)
    spectrum, axes = eigen(matmul(parts, parts))
    spectrum, parts = spectrum.clip(0), matmul(parts.T, axes)
    used = (1 - (1 + spectrum / (UNDERSMOOTHING * RIDGES[:, None])) ** -2).sum(axis=1)
    start = min((2 * used > strata.dof - len(basis)).sum(), len(RIDGES) - 1)
    gains = 1 / (spectrum + RIDGES[start:, None])
    errors = residual - matmul(gains * np.einsum("nf,n->f", parts, residual), parts)
    leverages = (1 / strata.sizes)[strata.codes] + squares(basis.T) + matmul(gains, parts * parts)
    costs = squares(errors / (1 - leverages).clip(0.05))
    # A smaller penalty must gain more than chance would give it: two noise variances.
    best = start + np.flatnonzero(costs <= (1 + 2 / len(residual)) * costs.min())[-1]
    return Penalties(RIDGES[best], RIDGES[start], used[best])


def choose_smoother(
    selection: Selection, mapping: Array, max_rank: int, tolerance: float
) -> tuple[Smoother, Penalties]:
    """Starting from a learnt `mapping`."""
    z, rank = selection.z.coordinates, min(FIRST_RANK, max_rank)
    while True:
        smoother = Smoother.of(z, mapping, rank, tolerance)
        penalties = _penalties(selection, smoother(z))
        if rank == max_rank or penalties.used < USED_UP * rank:
            return smoother, penalties
        mapping = mapping * math.sqrt(min(2, max_rank / rank))
        rank = min(2 * rank, max_rank)
