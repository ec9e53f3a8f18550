"""What depends on one variable alone: its kernel, an order for its rows, and its components."""

import dataclasses
import functools
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._features.anchor import semidefinite
from kstat._features.landmarks import greedy_map
from kstat._linalg import principal_axes
from kstat._utils import Array, hash_rows, spaced
from kstat.conditional._kernels import fit_smoothed
from kstat.kernels import Auto, Kernel
from kstat.kernels._rows import comparable_codes, invariant_keys

MAX_COMPONENTS = 16
LEAST_SHARE = 0.01  # of the first component's variance; by default one column keeps four
NARROWING = 0.45  # power against cos 3x was .81 here, and .46 at 0.3
FINE = slice(2, 8)
CANDIDATES = 128
AXIS_ROWS = 1024


def scramble(hashes: Array) -> Array:
    return hash_rows((hashes >> np.uint64(11))[:, None])


def codes_of(table: Table, columns: list[int]) -> Array:
    """A number for each distinct row of these columns, counting from 0."""
    codes = np.zeros(table.n_rows, np.int64)
    for at, k in enumerate(columns):
        cells = table.values[:, k]
        values, code = np.unique(cells, return_inverse=True)
        codes = np.unique(codes * len(values) + code, return_inverse=True)[1] if at else code
    return codes


class Variable:
    """One variable under its kernel: x or y, or z if it `is_given`."""

    def __init__(self, table: Table, kernel: Any, is_given: bool = False) -> None:
        # Landmarks are chosen down to residuals that float32 cannot hold.
        self.table = table._replace(values=table.floats().astype(np.float64, copy=False))
        self.kernel = fit_smoothed(kernel, self.table, is_given)
        self.coded = sorted({*table.categorical, *self.kernel._coded_columns(table)})

    @functools.cached_property
    def hashes(self) -> Array:
        """Sorting by these shuffles the rows in a way that ignores their order and their units.

        The names of categories enter only the low bits, to part those that are equally common.
        """
        hashes = hash_rows(invariant_keys(self.table, self.coded))
        if not self.coded:
            return hashes
        names = hash_rows(comparable_codes(self.table.columns(self.coded)))
        return hashes & ~np.uint64(2**32 - 1) | names >> np.uint64(32)

    @functools.cached_property
    def _samples(self) -> tuple[Array, Array]:
        """Candidate landmarks, which hold the commonest rows and the rare; and typical rows."""
        order = np.argsort(self.hashes)
        starts = np.flatnonzero(np.diff(self.hashes[order], prepend=~self.hashes[order[:1]]))
        counts = np.diff(starts, append=len(order))
        chosen = spaced(len(starts), CANDIDATES)
        if len(starts) < len(order):
            chosen = np.concatenate([np.argsort(-counts, kind="stable")[:CANDIDATES], chosen])
        candidates = order[starts[chosen[: len(starts)]]]
        if len(order) <= AXIS_ROWS:
            return candidates, order
        return candidates, np.concatenate([order[spaced(len(order), AXIS_ROWS)], candidates])

    def principal_components(self, kernel: Kernel, count: int, least_share: float) -> Array:
        """[component, row]: the leading centred kernel principal components, at their scale."""
        candidates, typical = self._samples
        points = semidefinite(kernel, self.table.rows(candidates))._embed(self.table)
        basis = greedy_map(points[candidates], 4 * count, 1e-4)
        features = basis.transposed(points[typical])
        size = (features * features).sum()
        if not size:
            return np.zeros((0, len(points)))
        features -= features.mean(axis=1, keepdims=True)
        axes = principal_axes(features, count, least_share, 1e-14 * size)
        if not len(axes):
            return np.zeros((0, len(points)))
        components = basis.combine(axes, points)
        components -= components.mean(axis=1, keepdims=True)
        return components

    @functools.cached_property
    def components(self) -> tuple[Array, int]:
        """The kernel's components, then any fine ones; and the number of the former.

        Under `Auto` a single numeric column gets fine components, which oscillate: those of a
        narrower kernel, without the first few, at equal scale.
        """
        kernel = self.kernel
        coarse = self.principal_components(kernel, MAX_COMPONENTS, LEAST_SHARE)
        if not isinstance(kernel, Auto) or self.table.n_columns > 1 or self.coded:
            return coarse, len(coarse)
        narrow = dataclasses.replace(kernel, bandwidth=NARROWING * (kernel.bandwidth or 1.0))
        fine = self.principal_components(narrow, FINE.stop, LEAST_SHARE)[FINE]
        return np.concatenate([coarse, fine / fine.std(axis=1, keepdims=True)]), len(coarse)
