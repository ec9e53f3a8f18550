"""Permutation tests of independence, at a bounded cost.

Shuffling one variable's rows costs a whole pass each time, so only small samples do that. Larger
ones relabel bins if a variable has few distinct values, and otherwise shuffle features.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._engine import Points, rounding
from kstat._statistics.centring import MAX_FEATURES, Centred, tie_tolerance
from kstat._utils import Array
from kstat.nulls._bins import bin_resampler, plan_bins
from kstat.nulls._kinds import Permutation
from kstat.nulls._pvalues import Calibration, or_cantelli
from kstat.nulls._resample import Resampler, feature_resampler, joint_resampler, table_resampler

ALL_ROWS = 256  # up to here rows are shuffled, whatever the variables
MAX_ROWS = 1024  # and up to here unless one is categorical: two matrices of 8 MB
MAX_LEVELS = 32
COARSE_CELLS = 36
FEATURE_TERMS = 8e6  # rows × features × features in one draw, which then takes about 2 ms
WELL_CAPTURED = 0.5

Moves = tuple[Resampler, float, dict[str, Any]]  # with the tolerance for ties, and the details


def _levels(variable: Centred, most: int) -> Array | None:
    """A code for each row's distinct value, if there are at most `most` of them."""
    arrays = variable.points.arrays[:-1]  # the last holds the centring
    if (
        len(set(_engine.to_host(arrays[0][: 4 * most, 0]).tolist())) > most
    ):  # which usually settles it
        return None
    codes: Array | int = 0
    for column in (column for array in arrays for column in array.T):
        values, code = np.unique(_engine.to_host(column), return_inverse=True)
        values, codes = np.unique(codes * len(values) + code, return_inverse=True)
        if len(values) > most:
            return None
    return np.asarray(codes)


def is_coarse(left: Centred, right: Centred) -> bool:
    """Whether the data is a small contingency table, whose statistic moves in visible steps."""
    first = _levels(left, COARSE_CELLS // 2)
    return first is not None and _levels(right, COARSE_CELLS // (int(first.max()) + 1)) is not None


def _shuffle_rows(left: Centred, right: Centred) -> Moves:
    n = len(left.offsets)
    rows = np.arange(n)
    table, weights = left.block(rows), right.block(rows) / (n * (n - 3))
    tolerance = tie_tolerance(left, right) / (n * (n - 3))
    return table_resampler(table, weights, [rows]), tolerance, {"permuted": "rows"}


def _relabel_bins(
    labels: Centred, codes: Array, other: Centred, null: Permutation, rng: Generator
) -> Moves:
    """The k-sample test of `other` between the distinct values of `labels`."""
    n, sizes = len(codes), np.bincount(codes)
    by_level = np.argsort(codes, kind="stable")
    one_each = labels.points[by_level[np.cumsum(sizes) - 1]]
    weights = _engine.matrix(one_each, one_each)[0] / (n * (n - 3))
    bins = plan_bins(sizes, null.bins)
    sums = _engine.group_sums(other.points[by_level[bins.shuffled_rows(rng)]], bins.sizes)[0]
    resampler, tolerance = bin_resampler(sums, bins, weights, rounding(other.points), other.size)
    return resampler, tolerance, {"permuted": "bins", "bins": len(bins.sizes)}


def captured(variable: Centred, features: Array) -> float:
    """About the share of S that the features explain."""
    squares = features * features
    explained = (squares.sum(axis=0) ** 2).sum() - (squares.sum(axis=1) ** 2).sum()
    return float(explained) / variable.square_sum


def feature_count(n: int) -> int:
    return min(max(int(math.sqrt(FEATURE_TERMS / n)) // 4 * 4, 8), MAX_FEATURES)


def _shuffle_features(left: Centred, right: Centred, rng: Generator) -> Moves:
    n = len(left.offsets)
    a, b = (variable.principal_features(rng)[:, : feature_count(n)] for variable in (left, right))
    error = 100 * max(rounding(left.points), rounding(right.points))
    tolerance = 2.0**-46 * (a * a).sum() * (b * b).sum()
    tolerance += error * math.sqrt(left.square_sum) * math.sqrt(right.square_sum) / n
    details: dict[str, Any] = {"permuted": "features"}
    if min(captured(left, a), captured(right, b)) < WELL_CAPTURED:
        details["bounded_by_variance"] = True
    return feature_resampler(a / math.sqrt(n * (n - 3)), b), tolerance / (n * (n - 3)), details


def _moves(left: Centred, right: Centred, null: Permutation, rng: Generator) -> Moves:
    n = len(left.offsets)
    choices = [
        (codes.max(), side, codes)
        for side, variable in enumerate((left, right))
        if n > ALL_ROWS and (codes := _levels(variable, MAX_LEVELS)) is not None
    ]
    if choices:
        _, side, codes = min(choices)
        labels, other = (right, left) if side else (left, right)
        return _relabel_bins(labels, codes, other, null, rng)
    return _shuffle_rows(left, right) if n <= MAX_ROWS else _shuffle_features(left, right, rng)


def permute_pairing(
    left: Centred, right: Centred, z: float, null: Permutation | None, rng: Generator
) -> Calibration:
    """An exact test. `z` is the statistic over its permutation standard deviation."""
    chosen = null or Permutation()
    resampler, tolerance, details = _moves(left, right, chosen, rng)
    test = resampler.calibrate(tolerance, chosen, rng, stop_early=null is None, z=z, **details)
    return or_cantelli(test, z, 0.5) if "bounded_by_variance" in details else test


def permute_jointly(points: Points, null: Permutation | None, rng: Generator) -> Calibration:
    """dHSIC of the outputs, with each variable's rows shuffled separately."""
    points = points.astype(np.float64)
    tables = _engine.matrix(points, points)
    size = np.abs(tables.prod(axis=0)).mean() + math.prod(np.abs(t).mean() for t in tables)
    return joint_resampler(tables).calibrate(
        1e-13 * size, null or Permutation(), rng, stop_early=null is None, permuted="rows"
    )
