"""How far the unbiased MMD² strays from its true value, from a table of sums by bin.

The error is a mean over rows, which grows with the difference between the samples, plus a mean
over pairs, which is all that remains when there is none. The jackknife over bins counts the first
once and the second twice, so the second is estimated apart.
"""

import math

import numpy as np

from kstat._points import Array
from kstat._result import Spread
from kstat.gram import _door
from kstat.nulls._bins import Bins
from kstat.nulls._centred import sample_rows

MIN_BINS = 4  # in each group: fewer leave nothing once the bins' own effects are fitted
SKEWNESS_BINS = 128


def _skewness(errors: Array, row_squares: Array) -> float:
    """Of the weighted χ² whose weights are the eigenvalues of `errors`."""
    rows, chances = sample_rows(row_squares, SKEWNESS_BINS)
    block = errors[np.ix_(rows, rows)] / np.sqrt(np.outer(chances, chances))
    block /= math.sqrt((block * block).sum()) or 1.0
    return math.sqrt(8) * max(float((_door.matmul(block, block) * block).sum()), 0.0)


def bin_spread(sums: Array, bins: Bins, weights: Array) -> Spread | None:
    """For Σ weights[g, h]·(the sum between groups g and h). None if a group has too few bins."""
    groups, sizes, rows = bins.groups, bins.sizes.astype(np.float64), bins.group_sizes
    counts = np.bincount(groups)
    if counts.min() < MIN_BINS:
        return None
    starts, own = np.cumsum(counts) - counts, np.eye(len(rows))
    pairs = np.outer(rows, rows.astype(np.float64)) - np.diag(rows)
    to_group = np.add.reduceat(sums, starts, axis=1)
    means = np.add.reduceat(to_group, starts) / pairs
    # How much nearer each bin's rows are to each group than the other rows of their own group are.
    effects = to_group / (sizes[:, None] * (rows - own[groups])) - means[groups]
    effects *= (1 + own * sizes[starts] / (rows - 2 * sizes[starts]))[groups]

    errors = effects[:, groups] + means[groups][:, groups] / 2
    errors = sums - (errors + errors.T) * np.outer(sizes, sizes)
    np.fill_diagonal(errors, 0)
    cells = np.outer(counts, counts) - np.diag(counts / sizes[starts])
    freedom = np.outer(counts - 1, counts - 1) - np.diag(counts + 1)
    errors *= (weights * np.sqrt(cells / freedom))[groups][:, groups]
    influence = 2 * (effects * (weights * pairs / rows[:, None])[groups]).sum(axis=1)
    unit = float(max(np.abs(errors).max(), np.abs(influence).max()))  # keeps the squares in range
    if not unit:
        return Spread(0.0, 0.0, 0.0, 1.0)
    errors /= unit
    row_squares = np.einsum("ij,ij->i", errors, errors)
    by_group = np.add.reduceat(sizes * (influence / unit) ** 2, starts) * rows / (counts - 1)
    by_pairs, jackknife = 2 * row_squares.sum(), by_group.sum()
    return Spread(
        rows=unit * math.sqrt(max(jackknife - 2 * by_pairs, 0.0)),
        pairs=unit * math.sqrt(by_pairs),
        skewness=_skewness(errors, row_squares) if by_pairs else 0.0,
        freedom=float(jackknife**2 / (by_group**2 / (counts - 1)).sum()) if jackknife else 1.0,
    )
