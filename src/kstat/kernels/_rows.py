"""The rows that kernels are fitted on, chosen without regard to labels or order."""

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from kstat import _engine
from kstat._data import Table, as_labels, pool, pooled_rows
from kstat._engine import Operation, Points, engine_for
from kstat._utils import Array, hash_rows, spaced

FIT_ROWS = 100_000  # past this, kernels are fitted on a fixed subsample
_FEW_DIFFERING = 16


def _codes(values: Array) -> Array:
    return as_labels(np.where(np.isnan(values), np.inf, values))


def comparable_codes(table: Table) -> Array:
    """Numbers that are equal where the labels are. Missing cells equal only each other."""
    values = table.floats()
    return engine_for(values).map_rows(values, _codes, table.n_columns, values.dtype)


@functools.lru_cache(maxsize=4)
def scattered(n: int, count: int) -> Array:
    """Fixed places below n, in no pattern that sorted rows could fall in with."""
    return np.argsort(hash_rows(np.arange(n)[:, None]))[spaced(n, count)]


def representative_rows(values: Array, count: int) -> Array:
    """Evenly spaced rows in the order of their hashes: tied rows keep their share."""
    if values.shape[1] > 1:  # in an order that the columns' own cells decide
        sums = (values.astype(np.float64) + 0.0).view(np.uint64).sum(axis=0)
        values = values[:, np.argsort(sums, kind="stable")]
    return np.argsort(hash_rows(values))[spaced(len(values), count)]


def radii(vectors: Array) -> Array:
    """Each one's distance from their mean, in units of the median one."""
    vectors = np.nan_to_num(vectors.astype(np.float64))
    lengths = np.linalg.norm(vectors - vectors.mean(axis=0), axis=1)
    return lengths / (np.median(lengths) or 1.0)


def invariant_keys(sample: Table, coded: Collection[int]) -> Array:
    """Columns that tell rows apart, and that no unit, rotation or name of a category changes."""
    keys, values, coded, stops = [], sample.floats(), set(coded), dict(sample.vectors)
    for k in (span[0] for span in sample.column_spans()):
        if k in stops:
            cells = np.rint(radii(values[:, k : stops[k]]) * 2**20)
        else:
            cells = _codes(values[:, k]) if k in coded else values[:, k]
        _, ranks, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if k in coded or len(counts) > 1:
            keys.append(counts[ranks] if k in coded else ranks)
        if k not in coded and len(counts) == len(cells):
            return ranks[:, None]  # a column without ties orders the rows by itself
    return np.stack(keys or [ranks], axis=1)


def fitting_rows(tables: Sequence[Table]) -> Table:
    total = sum(table.n_rows for table in tables)
    if total <= FIT_ROWS:
        return pool(tables).to_host()
    # One row from each stretch, at a fixed random place, so that no period in the data is hit.
    edges = np.arange(FIT_ROWS + 1) * total // FIT_ROWS
    return pooled_rows(tables, np.random.default_rng(0).integers(edges[:-1], edges[1:]))


def _unlike(usual: Array, chunk: Table, start: int) -> Table:
    both_missing = (chunk.values != chunk.values) & (usual != usual)
    return chunk.rows(((chunk.values != usual) & ~both_missing).any(axis=1))


def _rows_unlike(usual: Table, tables: Sequence[Table], count: int) -> list[Table]:
    unlike = functools.partial(_unlike, usual.values)
    found = [part for table in tables for part in table.scan(unlike) if part.n_rows]
    rare = pool(found) if found else usual
    if rare.n_rows > count:
        rare = rare.rows(representative_rows(rare.values, count))
    return [usual, rare]


def median_distance(
    tables: Sequence[Table], chosen: Table, distances: Callable[[Table], Points], unit: float = 1.0
) -> float:
    """The median over the pairs of `chosen` rows that differ, or 1 if no rows of `tables` do.

    `distances` embeds rows under a metric whose value is their distance in `unit`, or its square.
    """
    points = distances(chosen).astype(np.float64)
    squared = points.steps[0].operation != Operation.MANHATTAN
    pairs, n = _engine.positive_pairs(points), chosen.n_rows
    if len(pairs) < _FEW_DIFFERING * n and n < sum(table.n_rows for table in tables):
        # Nearly all rows are one row, so nearly all nonzero distances are from it to a rare one.
        differing = np.count_nonzero(_engine.matrix(points, points)[0], axis=1)
        usual = chosen.rows(differing.argmin(keepdims=True))
        points = distances(pool(_rows_unlike(usual, tables, n))).astype(np.float64)
        pairs = _engine.matrix(points[:1], points)[0, 0]
        pairs = pairs[pairs > 0]
    if not len(pairs):
        return 1.0
    half = len(pairs) // 2
    pairs.partition(half)
    middle = np.array([pairs[half], pairs[half] if len(pairs) % 2 else pairs[:half].max()])
    return unit * float((np.sqrt(middle) if squared else middle).mean())
