"""Tell rows apart, and choose some of them, without regard to their order."""

from collections.abc import Sequence

import numpy as np

from kstat._data import Table
from kstat._utils import Array, hash_rows


def comparable_codes(table: Table) -> Array:
    """The values, with missing cells equal to each other and to nothing else."""
    values = table.floats()
    return np.where(np.isnan(values), np.inf, values) if table.keeps_missing else values


def representative_rows(keys: Array, count: int) -> Array:
    """Evenly spaced rows in the order of their hashes: tied rows keep their share."""
    return np.argsort(hash_rows(keys))[(2 * np.arange(count) + 1) * len(keys) // (2 * count)]


def invariant_keys(sample: Table, coded: Sequence[int]) -> Array:
    """Columns that tell rows apart, and that neither units nor the names of categories change."""
    keys = []
    for k in range(sample.n_columns):
        cells = comparable_codes(sample.columns([k]))[:, 0]
        _, ranks, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if k in coded or len(counts) > 1:
            keys.append(counts[ranks] if k in coded else ranks)
        if k not in coded and len(counts) == len(cells):
            return ranks[:, None]  # a column without ties orders the rows by itself
    return np.stack(keys or [ranks], axis=1)
