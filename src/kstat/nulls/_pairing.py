"""Permutation tests of independence, at a bounded cost.

Shuffling one variable's rows costs a whole pass each time, so only small samples do that. Larger
ones relabel bins if a variable has few distinct values, and otherwise shuffle features.
"""

import math

import numpy as np

from kstat._dask import gathered
from kstat._points import Array
from kstat._result import Verdict
from kstat.gram import _door
from kstat.nulls._bins import bin_resampler, plan_bins
from kstat.nulls._centred import MAX_FEATURES, Centred, rounding
from kstat.nulls._kinds import Permutation
from kstat.nulls._resample import feature_resampler, table_resampler

ALL_ROWS = 256  # up to here rows are shuffled, whatever the variables
MAX_ROWS = 1024  # and up to here unless one is categorical: two matrices of 8 MB
MAX_LEVELS = 32
COARSE_CELLS = 36
FEATURE_TERMS = 8e6  # rows × features × features in one draw, which then takes about 2 ms
WELL_CAPTURED = 0.5


def _levels(variable: Centred, most: int) -> Array | None:
    """A code for each row's distinct value, if there are at most `most` of them."""
    arrays = variable.points.arrays[:-1]  # the last holds the centring
    if len(set(gathered(arrays[0][: 4 * most, 0]).tolist())) > most:  # which usually settles it
        return None
    codes: Array | int = 0
    for column in (column for array in arrays for column in array.T):
        values, code = np.unique(gathered(column), return_inverse=True)
        values, codes = np.unique(codes * len(values) + code, return_inverse=True)
        if len(values) > most:
            return None
    return np.asarray(codes)


def is_coarse(left: Centred, right: Centred) -> bool:
    """Whether the data is a small contingency table, whose statistic moves in visible steps."""
    first = _levels(left, COARSE_CELLS // 2)
    return first is not None and _levels(right, COARSE_CELLS // (int(first.max()) + 1)) is not None


def _shuffle_rows(
    left: Centred, right: Centred, null: Permutation, rng: np.random.Generator, hurry: bool
) -> Verdict:
    n = len(left.offsets)
    rows = np.arange(n)
    table, weights = left.block(rows), right.block(rows) / (n * (n - 3))
    tolerance = left.noise * math.sqrt(right.square_sum) + right.noise * math.sqrt(left.square_sum)
    tolerance += 2.0**-46 * math.sqrt(left.square_sum) * math.sqrt(right.square_sum)
    resampler = table_resampler(table, weights, [rows])
    return resampler.verdict(4 * tolerance / (n * (n - 3)), null, rng, hurry=hurry, permuted="rows")


def _relabel_bins(
    labels: Centred,
    codes: Array,
    other: Centred,
    null: Permutation,
    rng: np.random.Generator,
    hurry: bool,
) -> Verdict:
    """The k-sample test of `other` between the distinct values of `labels`."""
    n, sizes = len(codes), np.bincount(codes)
    by_level = np.argsort(codes, kind="stable")
    one_each = labels.points[by_level[np.cumsum(sizes) - 1]]
    weights = _door.matrix(one_each, one_each)[0] / (n * (n - 3))
    bins = plan_bins(sizes, null.bins)
    sums = _door.group_sums(other.points[by_level[bins.shuffled_rows(rng)]], bins.sizes)[0]
    resampler, tolerance = bin_resampler(sums, bins, weights, rounding(other.points), other.size)
    return resampler.verdict(
        tolerance, null, rng, hurry=hurry, permuted="bins", bins=len(bins.sizes)
    )


def _captured(variable: Centred, features: Array) -> float:
    """About the share of S that the features explain."""
    squares = features * features
    explained = (squares.sum(axis=0) ** 2).sum() - (squares.sum(axis=1) ** 2).sum()
    return float(explained) / variable.square_sum


def _shuffle_features(
    left: Centred,
    right: Centred,
    z: float,
    null: Permutation,
    rng: np.random.Generator,
    hurry: bool,
) -> Verdict:
    n = len(left.offsets)
    count = min(max(int(math.sqrt(FEATURE_TERMS / n)) // 4 * 4, 8), MAX_FEATURES)
    a, b = (variable.principal_features(rng)[:, :count] for variable in (left, right))
    resampler = feature_resampler(a / math.sqrt(n * (n - 3)), b)
    tolerance = 2.0**-46 * (a * a).sum() * (b * b).sum() / (n * (n - 3))
    tolerance += (
        100
        * max(rounding(left.points), rounding(right.points))
        * (math.sqrt(left.square_sum) * math.sqrt(right.square_sum) / n / (n * (n - 3)))
    )
    verdict = resampler.verdict(tolerance, null, rng, hurry=hurry, permuted="features")
    if min(_captured(left, a), _captured(right, b)) >= WELL_CAPTURED:
        return verdict
    # Features miss dependence among a few close pairs, but that makes z huge, and Cantelli's
    # inequality bounds the exact permutation p-value by z alone. The two share the level.
    pvalue = min(2 * verdict.pvalue, 2 / (1 + max(z, 0.0) ** 2), 1.0)
    details = {**verdict.details, "bounded_by_variance": True}
    return verdict._replace(pvalue=pvalue, log_pvalue=math.log(pvalue), details=details)


def permute_pairing(
    left: Centred,
    right: Centred,
    z: float,
    null: Permutation,
    rng: np.random.Generator,
    hurry: bool,
) -> Verdict:
    """An exact test. `z` is the statistic over its permutation standard deviation."""
    n = len(left.offsets)
    if n > ALL_ROWS:
        choices = [
            (codes.max(), side, codes)
            for side, variable in enumerate((left, right))
            if (codes := _levels(variable, MAX_LEVELS)) is not None
        ]
        if choices:
            _, side, codes = min(choices)
            labels, other = (right, left) if side else (left, right)
            return _relabel_bins(labels, codes, other, null, rng, hurry)
    if n <= MAX_ROWS:
        return _shuffle_rows(left, right, null, rng, hurry)
    return _shuffle_features(left, right, z, null, rng, hurry)
