"""Products and updates of whole matrices."""

import numpy as np

from kstat._engine import matmul
from kstat._engine.builds import factors
from kstat._ext import bins
from kstat._utils import Array, chunks

subtract_offsets = factors.subtract_offsets


def cross_products(left: Array, right: Array) -> Array:
    """left.T @ right, for tall matrices."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for rows in chunks(len(left) if total.size else 0):
        first = np.ascontiguousarray(left[rows].T)
        total += matmul(first, first if right is left else right[rows].T)
    return total


def by_bin(values: Array, sizes: Array) -> Array:
    """Sums over consecutive groups of rows, some of which may be empty."""
    sums = np.zeros((len(sizes), values.shape[1]))
    assert sizes.sum() == len(values)
    bins.add_cells(np.ascontiguousarray(values, np.result_type(values, np.float32)), sizes, sums)
    return sums
