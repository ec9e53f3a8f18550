"""Cores with inner products, as sums over their features: Linear and Polynomial kernels."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from kstat._engine import tiles
from kstat._engine.routes.base import NANOSECOND, Columns, Groups, Summer
from kstat._engine.routes.terms import Core, Declined
from kstat._utils import Array

MAX_FEATURES = 2**24  # 128 MB: the covariances of 4,096 columns
CHUNK_ROWS = 2048  # summed at a time, which also keeps rounding from piling up
CHUNK_VALUES = 2**21
DOMINANT = 100.0  # times the sum of all the other rows' products with themselves


def _arrays(columns: Columns, dots: Core) -> list[Array]:
    """One for each inner product in the core."""
    return [columns.arrays[factor.source] for factor in dots for _ in range(factor.power)]


def _width(arrays: Sequence[Array]) -> int:
    return math.prod(array.shape[1] for array in arrays)


def _features(arrays: Sequence[Array], rows: slice) -> Array:
    """For some rows, each product of one column from every array."""
    blocks = [array[rows].astype(np.float64, copy=False) for array in arrays]
    if not blocks:
        return np.ones((rows.stop - rows.start, 1))
    return functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), blocks)


def own_products(arrays: Sequence[Array]) -> Array:
    """Each row's with itself. The sums add these and take them out, so none may swamp the rest."""
    squares = [np.einsum("ij,ij->i", a, a, dtype=np.float64) for a in arrays]
    own = functools.reduce(np.multiply, squares)
    if 0 < DOMINANT * np.delete(own, top := own.argmax()).sum() < own[top]:
        raise Declined
    return own


class InnerProducts(Summer):
    """A product of inner products. Its features are held as a matrix, of one half by the other."""

    routes = ("features",)

    def __init__(self, columns: Columns, dots: Core, uses: int, groups: int) -> None:
        self.n, self.arrays = columns.n, _arrays(columns, dots)
        self.halves = self.arrays[: len(self.arrays) // 2], self.arrays[len(self.arrays) // 2 :]
        width = _width(self.arrays)
        if width * max(groups, 1) > MAX_FEATURES:
            raise Declined
        if groups:
            each = NANOSECOND * (20 + 3 * width) + groups**2 * width / self.n
        else:
            each = NANOSECOND * (60 + 4 * sum(map(_width, self.halves))) + 2.5 * width
        self.cost = NANOSECOND * 1e5 + self.n * uses * each

    def _chunks(self, arrays: Sequence[Array]) -> list[slice]:
        step = min(CHUNK_VALUES // _width(arrays) + 1, CHUNK_ROWS)
        return [slice(start, min(start + step, self.n)) for start in range(0, self.n, step)]

    @functools.cached_property
    def _own(self) -> Array:
        return own_products(self.arrays)

    def product(self, weights: Array) -> Array:
        chunks = self._chunks(max(self.halves, key=_width))
        moments = np.zeros([_width(half) for half in self.halves])
        for rows in chunks:
            a, b = (_features(half, rows) for half in self.halves)
            if a.shape[1] == 1:
                moments += np.einsum("i,ik->k", a[:, 0] * weights[rows], b)
            else:
                moments += tiles.matmul(np.multiply(a.T, weights[rows], order="C"), b.T)
        sums = -weights * self._own
        for rows in chunks:
            a, b = (_features(half, rows) for half in self.halves)
            images = (
                np.einsum("ik,jk->ij", b, moments)
                if len(moments) == 1
                else tiles.matmul(b, moments)
            )
            sums[rows] += np.einsum("ij,ij->i", a, images)
        return sums

    def _group_totals(self, weights: Array, groups: Groups) -> Array:
        totals = np.zeros((len(groups.starts), _width(self.arrays)))
        for rows in self._chunks(self.arrays):
            present, firsts = np.unique(groups.labels[rows], return_index=True)
            features = _features(self.arrays, rows)
            for group, first, stop in zip(present, firsts, [*firsts[1:], None], strict=True):
                totals[group] += np.einsum(
                    "i,ik->k", weights[rows][first:stop], features[first:stop]
                )
        return totals

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        a = self._group_totals(left, groups)
        b = a if right is left else self._group_totals(right, groups)
        return (tiles.matmul(a, b) - np.diag(groups.sum(left * right * self._own))) / 2


class FeatureByFeature(Summer):
    """Inner products times another core: each feature in turn joins the weights."""

    def __init__(self, columns: Columns, dots: Core, rest: Summer) -> None:
        self.arrays, self.rest = _arrays(columns, dots), rest
        self.routes, self.cost = ("features", *rest.routes), rest.cost

    @staticmethod
    def count(columns: Columns, dots: Core) -> int:
        return _width(_arrays(columns, dots))

    def _each(self) -> Iterator[Array]:
        own_products(self.arrays)
        for chosen in itertools.product(*(array.T for array in self.arrays)):
            yield np.prod(chosen, axis=0, dtype=np.float64)

    def product(self, weights: Array) -> Array:
        parts = (feature * self.rest.product(weights * feature) for feature in self._each())
        return functools.reduce(np.add, parts)

    def half_table(self, left: Array, right: Array, groups: Groups) -> Array:
        parts = (self.rest.half_table(left * f, right * f, groups) for f in self._each())
        return functools.reduce(np.add, parts)
