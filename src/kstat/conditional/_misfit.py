"""Find the rows where both regressions fail, as they do beside a jump or a kink in z.

What both miss looks like dependence. But it is a function of z, so it also links a row's x to its
neighbours' y, which true dependence does not. Leaving out a region of z keeps a true null true.
benchmarks/conditional_study.py checks the limits below.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kstat._linalg import matmul, principal_axes
from kstat._utils import Array, chunks, spaced, thread_count
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._products import Products, outer

NEIGHBOURS = (3, 8, 24)  # few for fine misfit, and many for faint
DIMENSIONS = 4  # of z in which they are sought: in more, none is near
LEAST_SHARE = 0.08  # of the evidence that neighbours must repeat...
DEVIATIONS, AGAIN = 2.2, 1.0  # ...by this many standard errors; or fewer, if it is likely
# Misfit is likely once seen, or if both fits use so many degrees of freedom, and per row.
STRAINED_FREEDOM, STRAINED_SHARE = 40, 0.05
REGION = 12  # neighbours whose evidence makes a row suspect
# Dropping all the evidence at once would also erase true dependence that is confined to a region.
DROPPED_EVIDENCE, DROPPED_ROWS = 0.7, (0.02, 0.3)
PROBED_ROWS = 2000


class _Neighbourhoods:
    """Each row's part of the evidence, in an order that no shuffle of the input changes."""

    def __init__(self, products: Products, mappings: Sequence[Array], given: Conditioning) -> None:
        from scipy.spatial import KDTree

        x, y, weights = products.x.values, products.y.values, products.weights
        direction = products.total.transpose(1, 0, 2).reshape(len(y), -1)
        direction = direction / math.sqrt((direction * direction).sum())
        pulls = np.concatenate(
            [
                matmul(outer(x[:, rows], weights[:, rows]).T, direction)
                for rows in chunks(x.shape[1])
            ]
        )
        own = np.einsum("nb,bn->n", pulls, y)
        self.rows = np.lexsort((own, given.variable.hashes[given.order]))
        self.pulls, self.y, self.own = pulls[self.rows], y.T[self.rows], own[self.rows]
        mapping = np.concatenate([one / math.sqrt((one * one).sum()) for one in mappings])
        typical = matmul(mapping, given.coordinates[self.rows[spaced(len(own), PROBED_ROWS)]])
        axes = principal_axes(typical - typical.mean(axis=1, keepdims=True), DIMENSIONS, 1e-6)
        mapping = matmul(axes, mapping.T) if len(axes) else mapping[:1]
        places = matmul(given.coordinates, mapping)[self.rows]
        # A tree cannot split tied rows, and would compare each with all.
        places += 1e-7 * np.random.default_rng(0).random(places.shape)
        self.tree = KDTree(places, balanced_tree=False, compact_nodes=False)

    def around(self, rows: Array, count: int) -> Iterator[tuple[Array, Array]]:
        """Some of the rows at a time, and their neighbours, nearest first."""
        for part in chunks(len(rows), 8192):
            places, ranks = self.tree.data[rows[part]], range(2, count + 2)
            yield rows[part], self.tree.query(places, ranks, workers=thread_count())[1]

    def repeats_evidence(self, deviations: float) -> bool:
        """Whether rows show much of the same dependence with their neighbours' y."""
        n, total = len(self.own), self.own.sum()
        # Strong evidence needs few rows to be measured against.
        count = max(int(80 * n * min((self.own * self.own).sum() / total**2, 1)), PROBED_ROWS)
        sums = np.zeros((2, len(NEIGHBOURS)))
        probed = self.tree.indices[spaced(n, count)]  # in the tree's order, which stays in cache
        for rows, near in self.around(probed, NEIGHBOURS[-1]):
            terms = np.einsum("nb,nkb->nk", self.pulls[rows], self.y[near]).cumsum(axis=1)
            means = terms[:, np.subtract(NEIGHBOURS, 1)] / NEIGHBOURS
            sums += means.sum(axis=0), (means * means).sum(axis=0)
        least = np.maximum(LEAST_SHARE * total * len(probed) / n, deviations * np.sqrt(sums[1]))
        return bool((sums[0] >= least).any())

    def most_suspect_first(self) -> Array:
        """The rows in order of the evidence around them, which leaves out their own."""
        scores = np.empty(len(self.own))
        for rows, near in self.around(self.tree.indices, REGION):
            scores[rows] = self.own[near].sum(axis=1)
        return np.argsort(-scores, kind="stable")


def trusted_rows(
    products: Products, mappings: Sequence[Array], given: Conditioning, *, again: bool
) -> Array | None:
    """The rows away from any misfit that could explain the evidence, or None if there is none."""
    found, n = _Neighbourhoods(products, mappings, given), products.weights.shape[1]
    used = min(side.degrees_of_freedom[:2].max() for side in (products.x, products.y))
    strained = used >= max(STRAINED_FREEDOM, STRAINED_SHARE * n)
    if not found.repeats_evidence(AGAIN if again or strained else DEVIATIONS):
        return None
    suspects = found.most_suspect_first()
    held = np.cumsum(found.own[suspects]) >= DROPPED_EVIDENCE * found.own.sum()
    dropped = int(np.clip(held.argmax(), *np.multiply(DROPPED_ROWS, n)))
    return np.sort(np.arange(n)[given.order][found.rows[suspects[dropped:]]])
