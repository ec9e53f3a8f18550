"""Tell rows apart, and choose some of them, without regard to their order."""

from collections.abc import Sequence

import numpy as np

from kstat._input import Table
from kstat._points import Array


def comparable_codes(table: Table) -> Array:
    """The values, with missing cells equal to each other and to nothing else."""
    values = table.floats()
    return np.where(np.isnan(values), np.inf, values) if table.keeps_missing else values


def hash_rows(keys: Array) -> Array:
    """Equal rows get equal 64-bit hashes, and others almost never do."""
    salts = np.cumprod(np.full(keys.shape[1], 0x9E3779B97F4A7C15, np.uint64))  # odd, and distinct
    step = max(2**16 // keys.shape[1], 1)
    hashes = []
    for start in range(0, len(keys), step):
        mixed = (keys[start : start + step].astype(np.float64) + 0.0).view(np.uint64)
        for _ in range(2):
            mixed ^= mixed >> np.uint64(32)
            mixed *= salts
        hashes.append((mixed ^ (mixed >> np.uint64(29))).sum(axis=1))
    return np.concatenate(hashes)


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
