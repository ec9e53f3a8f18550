"""The reference's sums of the default test's features, and their p-values in a window."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc, log_ndtr, xlogy

from kstat._data import Table
from kstat._linalg import matmul
from kstat._utils import Array, chunks
from kstat._views.column_words import Contrast
from kstat._views.columns import LEAST_COUNT, ColumnView
from kstat._views.findings import Description
from kstat._views.relations import RelationView
from kstat.kernels._layout import Layout
from kstat.nulls._tail import heavy_log_tail, hypergeometric_log_tail

SPLIT_FROM, FITTED_SHARE, FITTED_ROWS = 1000, 5, 4096
MOMENT_CELLS, CHUNK_CELLS = 2**21, 2**20
FARTHEST = 3.5  # for the terms and residuals of relations
REFINED_FROM = 1.5  # a smaller z keeps its normal tail
# The mean deviance of a Poisson count, by the logarithm of its mean.
DEVIANCES = (
    (-12, -7, -4.6, -3, -2.3, -1.2, -0.7, 0, 0.7, 1.6, 2.3, 4),
    (0, 0.013, 0.092, 0.3, 0.47, 0.84, 1.01, 1.15, 1.14, 1.05, 1.02, 1),
)


def _relation_powers(view: RelationView, rows: Table, scores: Array) -> Array:
    """[power, feature] means. One more row at the extreme stands for those that the rows lack."""
    (terms, residuals), powers = view.parts(rows, scores), []
    across, extremes = np.ascontiguousarray(terms.T), np.abs(terms).max(axis=0)
    for k in range(1, 5):
        raised = across**k if k < 3 else across * across * across ** (k - 2)
        products = matmul(raised, raised) + np.outer(extremes, extremes) ** k * (k % 2 == 0)
        plain = [(residuals**p).sum(axis=0) + view.farthest**p * (k % 2 == 0) for p in (k, 2 * k)]
        powers.append(np.concatenate([*plain, products[view.pairs]]) / len(terms))
    return np.array(powers)


def _cumulants(powers: Array) -> Array:
    """The variance, skewness and excess kurtosis. A variance that is only rounding is infinite."""
    a, b, c, d = powers
    variance = np.where(b - a * a > 1e-9 * b + 1e-20, b - a * a, np.inf)
    third, fourth = c - 3 * a * b + 2 * a**3, d - 4 * a * c + 6 * a * a * b - 3 * a**4
    return np.array([variance, third / variance**1.5, fourth / variance**2 - 3])


class FeatureSummary:
    """`rows` are in random order. The features of columns come first, then those of relations.

    Labels, common values and relations are chosen on the first rows and summed on the others, since
    on the rows that chose them they would differ from any window.
    """

    def __init__(self, layout: Layout, rows: Table, rng: Generator) -> None:
        m, width = rows.n_rows, rows.n_columns
        held = min(m // FITTED_SHARE, FITTED_ROWS) if m >= SPLIT_FROM else 0
        fitted = rows.rows(slice(held or m))
        some = rows.rows(slice(held, held + max(MOMENT_CELLS // width, 1024)))
        columns = ColumnView.fit(layout, fitted, m)
        self.columns = columns = columns.within_range(some, scores := columns.scores(some))
        relations = RelationView.fit(layout, fitted, columns.scores(fitted), rng)
        self.relations = relations and dataclasses.replace(relations, farthest=FARTHEST)

        step = max(CHUNK_CELLS // width, 1)
        first, rest = (
            sum(
                self.sums(part.rows(at), np.array([at.stop - at.start]))[0]
                for at in chunks(part.n_rows, step)
            )
            for part in (rows.rows(slice(held)), rows.rows(slice(held, None)))
        )
        self.count, spare = len(columns.owners), len(relations.shares) if relations else 0
        chosen = np.r_[columns.are("category", "value"), np.ones(spare, bool)]
        self.totals, self.rows = rest + first * ~chosen, m - held * chosen
        self.counted = np.r_[~columns.are("mean", "rank", "spread"), np.zeros(spare, bool)]

        each = columns.measures(some, scores, np.ones(some.n_rows, np.int64))
        each -= each.mean(axis=0)
        squares = each * each
        powers = [np.array([v.mean(axis=0) for v in (each, squares, each * squares, squares**2)])]
        powers += [_relation_powers(self.relations, some, scores)] if self.relations else []
        self._cumulants = np.zeros((3, len(self.counted)))
        self._cumulants[:, ~self.counted] = _cumulants(np.hstack(powers))

        # What the reference lacks is just what a window may have.
        seen = (self.totals * m / self.rows)[: self.count].clip(LEAST_COUNT, m - LEAST_COUNT)
        self.column_shares, self.tests, self.test_shares = columns.shares(seen, m, paired=False)
        self._cells = np.flatnonzero(self.tests >= 0)
        self._starts = np.unique(self.tests[self._cells], return_index=True)[1]

    def sums(self, rows: Table, sizes: Array, scores: Array | None = None) -> Array:
        """[window, feature]."""
        scores = self.columns.scores(rows) if scores is None else scores
        views: list[ColumnView | RelationView] = [self.columns]
        views += [self.relations] if self.relations else []
        return np.hstack([view.sums(rows, scores, sizes) for view in views])

    def deviations(self, sums: Array, sizes: Array) -> Array:
        """[window, feature]: the gap between the means, in standard errors."""
        n = sizes[:, None]
        pooled = (sums + self.totals) / (n + self.rows)
        variances = np.where(self.counted, pooled * (1 - pooled), self._cumulants[0])
        gaps = sums / n - self.totals / self.rows
        return gaps / np.sqrt(np.maximum(variances, 1e-100) * (1 / n + 1 / self.rows))

    def log_pvalues(self, sums: Array, sizes: Array, z: Array) -> Array:
        logs = math.log(2) + log_ndtr(-np.abs(z).clip(None, REFINED_FROM))
        for is_count in (True, False):
            at = windows, own = np.nonzero((np.abs(z) > REFINED_FROM) & (self.counted == is_count))
            n, m = sizes[windows], self.rows[own]
            if is_count:
                tails = hypergeometric_log_tail(
                    sums[at], sums[at] + self.totals[own], n, m + n, middle=True
                )
                logs[at] = np.minimum(math.log(2) + tails, 0)
            else:
                _, skewness, kurtosis = self._cumulants[:, own]
                skewness = np.sign(z[at]) * skewness * (m - n) / np.sqrt(m * n * (m + n))
                logs[at] = heavy_log_tail(np.abs(z[at]), skewness, kurtosis / n)
        return logs

    def by_test(self, cells: Array) -> Array:
        """[window, test], from [window, feature]."""
        return np.add.reduceat(cells[:, self._cells], self._starts, axis=1)

    def test_log_pvalues(self, sums: Array, sizes: Array) -> Array:
        """G-tests of each column's labels or bands, with the freedom that their counts allow."""
        n, here, there = sizes[:, None], sums[:, self._cells], self.totals[self._cells]
        shares = ((here + there) / (n + self.rows[self._cells])).clip(1e-12)
        expected = n * shares, self.rows[self._cells] * shares
        terms = sum(
            2 * (xlogy(a, a / b) - a + b) for a, b in zip((here, there), expected, strict=True)
        )
        parts = terms, np.interp(np.log(expected[0]), *DEVIANCES)
        deviances, freedom = (np.add.reduceat(part, self._starts, axis=1) for part in parts)
        return np.log(chdtrc((freedom - 1).clip(1), deviances.clip(0)) + 1e-300)

    def label_counts(self, sums: Array, position: int) -> tuple[Array, Array]:
        """[level] in the reference, and [window, level]."""
        own = np.flatnonzero(self.columns.kinds["category"].positions == position)
        return self.totals[own], sums[:, own]

    def describe(
        self, feature: int, sums: Array, n: int, samples: Sequence[Table], means: Array
    ) -> Description:
        """`means` are the columns' own, in the window and in the reference."""
        shares = np.array([sums[feature] / n, self.totals[feature] / self.rows[feature]])
        at_hand = samples[0]._replace(values=means), np.eye(2)
        contrast = Contrast(samples, 1, np.sign(shares[0] - shares[1]), shares, at_hand)
        if feature < self.count or self.relations is None:
            return self.columns.describe(feature, contrast)
        return self.relations.describe(feature - self.count, contrast)
