"""MMD² among samples, from a table of kernel sums between bins of their rows.

Tables leave out each row's pair with itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat import _engine
from kstat._engine import Points, exact_cost
from kstat._statistics.centring import u_centre_table
from kstat._utils import Array, require_memory
from kstat.kernels._sharing import sharing_distances, side_by_side


class Bins(NamedTuple):
    """In order of group. A pool of −1 marks a bin that never moves."""

    groups: Array
    sizes: Array
    pools: Array

    @property
    def group_sizes(self) -> Array:
        return np.bincount(self.groups, self.sizes).astype(np.int64)

    def shuffled_rows(self, rng: np.random.Generator) -> Array:
        """An order for the pooled rows. Bins of sorted input would not be exchangeable."""
        sizes = self.group_sizes
        starts = np.cumsum(sizes) - sizes
        return np.concatenate(
            [at + rng.permutation(n) for at, n in zip(starts, sizes, strict=True)]
        )


def bin_sums(parts: Sequence[Points], sizes: Array) -> Array:
    """[part, bin, bin], in one pass for each distance."""
    if len(parts) == 1:
        return _engine.group_sums(parts[0], sizes)
    require_memory(24.0 * len(parts) * len(sizes) ** 2, "the tables of sums")
    sums = np.empty((len(parts), len(sizes), len(sizes)))
    for group in sharing_distances(parts):
        points, outputs = side_by_side([parts[at] for at in group])
        apart = sum(exact_cost(parts[at], groups=len(sizes)) for at in group)
        if len(group) > 1 and apart < exact_cost(points, groups=len(sizes)):
            # Some can take a faster route alone.
            sums[group] = [_engine.group_sums(parts[at], sizes)[0] for at in group]
        else:
            sums[group] = _engine.group_sums(points, sizes)[outputs]
    return sums


def mmd2_from_sums(sums: Array, m: int, n: int, own: Array | None = None) -> float:
    """From the 2×2 sums without the diagonal: unbiased, or biased given each sample's Σk(x, x)."""
    (xx, xy), (_, yy) = sums.tolist()
    if own is None:
        return xx / (m * (m - 1)) + yy / (n * (n - 1)) - 2 * xy / (m * n)
    return max(float((xx + own[0]) / m**2 + (yy + own[1]) / n**2 - 2 * xy / (m * n)), 0.0)


def exact_mmd2(points: Points, m: int, unbiased: bool) -> float:
    """Between the first m rows and the others."""
    n = len(points) - m
    own = None if unbiased else np.add.reduceat(_engine.paired(points, points)[0], [0, m])
    return mmd2_from_sums(_engine.group_sums(points, np.array([m, n]))[0], m, n, own)


def statistic_scale(sizes: Array) -> float:
    """Makes Σ_g (U-centred sum within g)/(n_g − 1) the unbiased MMD² when there are two groups."""
    total = float(sizes.sum())
    return 2 * (total - 1) / (total**2 - float((sizes.astype(np.float64) ** 2).sum()))


def sample_weights(sizes: Array) -> Array:
    """The weight of each pair of samples' U-centred sum in the statistic."""
    return np.diag(statistic_scale(sizes) / (sizes - 1))


def bin_statistic(sums: Array, bins: Bins) -> float:
    sizes = bins.group_sizes
    starts = np.searchsorted(bins.groups, np.arange(len(sizes)))
    by_group = np.add.reduceat(np.add.reduceat(sums, starts), starts, axis=1)
    return float((u_centre_table(by_group, sizes) * sample_weights(sizes)).sum())
