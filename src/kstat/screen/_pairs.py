"""The test of each pair of coded columns, with a tail that holds where permutations cannot reach.

Γ, its exact permutation variance and its limit law are as in nulls/_limit.py, from features.
The limit law takes the cross-covariance of the features to be normal. Where a few rows dominate
it is not, so z is first shrunk by the ratio of the true large-deviation rate to the normal one, in
the direction of the observed dependence. On a 2×2 table that turns Pearson's χ² into the G-test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._engine.builds import crosstabs
from kstat._statistics.centring import u_from_double
from kstat._utils import Array, chunks, progress_bar, thread_count
from kstat.nulls._limit import permutation_deviation
from kstat.nulls._tail import cantelli_log_tail, spectra_log_tail
from kstat.screen._levels import Column

OUTPUTS = {"products": 5, "powers": 4, "rates": 1}  # see kstat_ext/crosstabs.pyx
BATCH_CELLS = 1e7  # per thread, between checks for Ctrl-C
BATCH_PAIRS = 2**13  # whose intermediate arrays stay in cache
CORRECTED_FROM = 0.5  # a smaller z is not worth the correction: its p-value is above about .17


class Tests(NamedTuple):
    n_rows: Array
    gamma: Array
    alignment: Array
    log_pvalue: Array


class _Sums:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.job = crosstabs.Columns(columns)
        self.complete = np.array([column.complete for column in columns])
        self.levels = np.array([len(column.counts) for column in columns])
        self.n_rows = len(columns[0].codes)
        self.widths = np.array([len(c.counts) if c.features is None else 0 for c in columns])
        self.bounded = np.array([column.bounded for column in columns])
        self.scales = np.array([column.scale for column in columns])
        self._powers = self("powers", *[np.arange(len(columns))] * 2)

    def __call__(self, name: str, left: Array, right: Array) -> Array:
        out = np.zeros((len(left), OUTPUTS[name]))
        cells = np.cumsum(self.n_rows + self.levels[left] * self.levels[right] / 4)
        threads = thread_count() if len(left) and cells[-1] > 1e5 else 1
        start = 0
        while start < len(left):
            stop = threads + int(np.searchsorted(cells, cells[start] + threads * BATCH_CELLS))
            part, start = slice(start, stop), stop
            self.job.run(name, left[part], right[part], out[part], threads)
        return out.T

    def powers(self, own: Array, other: Array) -> Array:
        """Once per column, and again for each partner that omits rows."""
        found, fewer = self._powers[:, own], ~self.complete[other]
        found[:, fewer] = self("powers", own[fewer], other[fewer])
        return found


def _shape(n: Array, trace: Array, powers: Array) -> tuple[Array, Array, Array]:
    """S, which is 0 if it is only rounding; and the top eigenvalue and tr(A³), were S to be 1."""
    squares, cubes, top, diagonals = powers
    square_sum = u_from_double(n, squares, diagonals, trace * trace)
    varies = (square_sum > 1e-10 * squares) & (trace > 1e-20 * n)
    size = np.sqrt(np.where(varies, square_sum, 1.0))
    top = np.clip(top / size, 1e-6, 1.0)
    return square_sum * varies, top, np.clip(cubes / size**3, top**3, top)


def _test_some(sums: _Sums, left: Array, right: Array) -> Tests:
    # A wide column is cheaper on the left, where it only picks a row of the table.
    swap = sums.widths[right] > sums.widths[left]
    left, right = np.where(swap, right, left), np.where(swap, left, right)
    n_rows, product, diagonals, *traces = sums("products", left, right)
    n = np.maximum(n_rows, 4)
    left_powers, right_powers = sums.powers(left, right), sums.powers(right, left)
    left_squares, left_top, left_cubes = _shape(n, traces[0], left_powers)
    right_squares, right_top, right_cubes = _shape(n, traces[1], right_powers)
    live = np.flatnonzero((n_rows >= 4) & (left_squares > 0) & (right_squares > 0))
    gamma, alignment = np.where(n_rows >= 4, 0.0, np.full((2, len(n)), np.nan))
    gamma[live] = u_from_double(n, product, diagonals, traces[0] * traces[1])[live]
    alignment[live] = gamma[live] / np.sqrt(left_squares[live]) / np.sqrt(right_squares[live])

    sizes, size_of = np.unique(n[live], return_inverse=True)
    deviations = np.array([permutation_deviation(int(size), 1.0, 1.0) for size in sizes])
    z = alignment[live] / deviations[size_of]
    shrunk, far = z.copy(), z > CORRECTED_FROM
    # The rate is that of the biased statistic. An outlier can rule that one while the unbiased one
    # rests on other rows, so there z may not pass its biased counterpart.
    biased = ((n - 1) * product - traces[0] * traces[1])[live]
    biased /= np.sqrt(2 * left_powers[0, live]) * np.sqrt(right_powers[0, live])
    np.minimum(z, biased, out=shrunk, where=far & ~(sums.bounded[left] & sums.bounded[right])[live])
    shrunk[far] *= sums("rates", left[live[far]], right[live[far]])[0]
    shrunk[far] = np.maximum(shrunk[far], CORRECTED_FROM)
    tail = spectra_log_tail(shrunk, (left_top * right_top)[live], (left_cubes * right_cubes)[live])
    log_pvalue = np.zeros(len(n))
    # Cantelli's inequality always holds, and is the sharper on very sparse tables.
    log_pvalue[live] = np.minimum(tail, cantelli_log_tail(z))
    gamma *= sums.scales[left] * sums.scales[right]
    return Tests(n_rows.astype(np.int64), gamma, np.clip(alignment, -1, 1), log_pvalue)


def run_tests(columns: Sequence[Column], left: Array, right: Array) -> Tests:
    """Of columns[left[k]] against columns[right[k]]. Γ is NaN if they share fewer than 4 rows."""
    sums, count = _Sums(columns), len(left)
    everywhere = np.broadcast_to(np.int64(sums.n_rows), count)
    n_rows = everywhere if sums.complete.all() else everywhere.copy()
    tests = Tests(n_rows, *(np.empty(count) for _ in range(3)))
    with progress_bar("pairs of columns") as report:
        for some in chunks(count, min(BATCH_PAIRS, 2**28 // sums.n_rows + 16)):
            found = _test_some(sums, left[some].astype(np.int64), right[some].astype(np.int64))
            for whole, part in zip(tests, found, strict=True):
                if whole is not everywhere:
                    whole[some] = part
            report(some.stop / count)
    return tests
