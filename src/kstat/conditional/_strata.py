"""Sums over consecutive groups of rows. Arrays are [feature, row]."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kstat._linalg import matmul
from kstat._utils import Array

BATCH_ROWS = 2**15
ENGINE_TERMS = 20_000  # in a stratum's product, from which a call of its own pays


class Strata(NamedTuple):
    sizes: Array

    @staticmethod
    def of(sorted_codes: Array) -> "Strata":
        ends = np.flatnonzero(sorted_codes[1:] != sorted_codes[:-1]) + 1
        return Strata(np.diff(ends, prepend=0, append=len(sorted_codes)))

    @property
    def codes(self) -> Array:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def dof(self) -> int:
        return int(self.sizes.sum()) - len(self.sizes)

    def batches(self) -> Iterator[tuple[slice, "Strata"]]:
        """Runs of whole strata, short enough for a matrix to be kept for each stratum."""
        edges = np.concatenate([[0], np.cumsum(self.sizes)])
        count = max(edges[-1] // BATCH_ROWS, 1)
        cuts = np.unique(np.searchsorted(edges, np.arange(count + 1) * edges[-1] // count))
        for first, last in itertools.pairwise(cuts):
            yield slice(edges[first], edges[last]), Strata(self.sizes[first:last])

    def sums(self, values: Array) -> Array:
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1)

    def scatter(self, left: Array, right: Array) -> Array:
        """[stratum, i, j]: the sums of left[i]·right[j]."""
        if left.size * len(right) < ENGINE_TERMS * len(self.sizes):
            return np.stack([self.sums(left * line) for line in right]).T
        parts = (np.split(lines, np.cumsum(self.sizes[:-1]), axis=1) for lines in (left, right))
        return np.stack([matmul(a, b) for a, b in zip(*parts, strict=True)])

    def demean(self, values: Array) -> Array:
        """In place."""
        means = self.sums(values) / self.sizes
        values -= means if len(self.sizes) == 1 else means.repeat(self.sizes, axis=-1)
        return values
