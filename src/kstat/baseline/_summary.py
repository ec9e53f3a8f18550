"""The default test's views against a summary of the reference, for independent rows.

Nothing is permuted. Each statistic has a p-value from the reference's moments and a share of the
level, and the least ratio of the two is the test's. Statistics that go together count as fewer:
how many is measured once, on the reference.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import chdtri, ndtri

from kstat._data import Table
from kstat._linalg import matmul
from kstat._statistics.effects import PROBED_ROWS, EffectScale, plain_columns
from kstat._utils import Array, chunks
from kstat._views.detail import BANDWIDTH_ROWS
from kstat._views.findings import (
    LISTED_BELOW,
    MOST_FINDINGS,
    Description,
    Lead,
    all_names,
    as_findings,
    called,
    name_of,
    strongest,
)
from kstat._views.samples import SHARES, WHOLE_VIEWS
from kstat.baseline._columns import ColumnEffects, ColumnSummary
from kstat.baseline._features import FeatureSummary
from kstat.baseline._heaps import Heap, HeapSummary
from kstat.baseline._kernels import KernelSummary, Measured
from kstat.kernels import Kernel
from kstat.kernels._adaptive import fine_kernels
from kstat.kernels._layout import Layout
from kstat.methods._base import Outcome
from kstat.nulls import Spectral
from kstat.nulls._pvalues import Calibration, as_if_independent

DETAIL_ROWS, DETAIL_REACH = 3072, 0.01
HEAP_SHARES = (0.02, 0.04)  # at one value, and beyond the range
BINS, DRAWS, OVERLAP_AT = 256, 4000, 0.15
SCORED_FEATURES = 5


class Batch(NamedTuple):
    """Consecutive windows, and what all views read of them."""

    rows: Table
    sizes: Array
    scores: Array  # NaN where a cell is missing
    sums: Array
    means: Array
    plain: Array

    def window(self, k: int) -> slice:
        return slice(start := int(self.sizes[:k].sum()), start + int(self.sizes[k]))


class Evidence(NamedTuple):
    """[window, statistic] log p-values: of the kernels, features, G-tests, and the two heaps."""

    logs: Array
    z: Array
    heaps: list[tuple[Heap, Heap]]
    kernels: list[Measured]


class Summary:
    """`rows` are in random order. Without `views` only the kernel decides."""

    def __init__(
        self,
        kernel: Kernel,
        layout: Layout,
        rows: Table,
        mean: float | None,
        views: bool,
        rng: Generator,
    ) -> None:
        self.rows, self.layout, self.views = rows, layout, views
        self.features = features = FeatureSummary(layout, rows, rng)
        scores = self._marked(rows, features.columns.scores(rows))
        self.columns, self._heaps = ColumnSummary(features, rows, scores), HeapSummary(scores)
        self.kernels = [KernelSummary(kernel, rows, mean)]
        self._plain = plain_columns(kernel, rows)
        some, few = rows.rows(slice(DETAIL_ROWS)), rows.rows(slice(BANDWIDTH_ROWS))
        reach = np.array([DETAIL_REACH * math.sqrt(DETAIL_ROWS / max(some.n_rows, 128))])
        for fine in fine_kernels(layout, lambda _: few, reach, some.n_rows) if views else ():
            self.kernels.append(KernelSummary(fine, some, single=True))
        parts: list[Any] = [
            [SHARES["joint"], SHARES["detail"]][: len(self.kernels)],
            views * SHARES["columns"] * features.column_shares,
            views * SHARES["relations"] * features.relations.shares if features.relations else [],
            views * SHARES["columns"] * features.test_shares,
            views * bool(layout.numeric) * np.array(HEAP_SHARES),
        ]
        self.shares = np.concatenate(parts) / sum(map(np.sum, parts))
        self._log_shares = np.log(self.shares + 1e-300)
        first = len(self.kernels)
        self._of_features = slice(first, first + len(features.totals))
        self._of_tests = slice(self._of_features.stop, -2)
        self._overlap = self._measure_overlap(rng) if views and rows.n_rows >= 2 * BINS else 1.0

    def _marked(self, rows: Table, scores: Array) -> Array:
        if not rows.keeps_missing:
            return scores
        return np.where(np.isnan(rows.floats()[:, self.layout.numeric]), np.nan, scores)

    def _measure_overlap(self, rng: Generator) -> float:
        """How often any statistic passes its share of `OVERLAP_AT`, beside independent ones.

        Normal weights on bins of the reference give them all with their correlations.
        """
        sizes = np.full(BINS, min(self.rows.n_rows, DETAIL_ROWS) // BINS)
        sums = self.features.sums(self.rows.rows(slice(sizes.sum())), sizes)
        sums -= sums.mean(axis=0)
        live = (norms := np.linalg.norm(sums, axis=0)) > 1e-6
        sums = (sums / np.where(live, norms, np.inf)).T.astype(np.float32, order="C")
        weights, limits = rng.standard_normal((DRAWS, BINS), np.float32), OVERLAP_AT * self.shares
        needed, passed = ndtri(limits[self._of_features] / 2) ** 2, np.zeros(DRAWS, bool)
        cells = self.features.by_test(1.0 * live[None])[0].clip(2)
        for some in chunks(DRAWS, 2**20 // len(sums) + 1):
            squares = np.square(matmul(weights[some], sums))
            tests = self.features.by_test(squares) * (1 - 1 / cells)
            passed[some] = (squares > needed).any(axis=1)
            passed[some] |= (tests > chdtri(cells - 1, limits[self._of_tests])).any(axis=1)
        for kernel, limit in zip(self.kernels, limits, strict=False):
            values = np.einsum("db,db->d", matmul(weights, kernel.table(sizes)), weights)
            passed |= values > np.quantile(values, 1 - limit)
        unseen = limits[-2:].sum() + limits[self._of_features][~live].sum()
        return min(-math.log1p(-passed.mean()) / (OVERLAP_AT - unseen), 1.0) or 1.0

    def read(self, rows: Table, sizes: Array) -> Batch:
        scores = self.features.columns.scores(rows)
        sums = self.features.sums(rows, sizes, scores)
        return Batch(
            rows, sizes, self._marked(rows, scores), sums, *self.columns.plain(rows, sizes)
        )

    def effects(self, batch: Batch) -> ColumnEffects:
        return self.columns.effects(batch.scores, batch.sums, batch.sizes, batch.plain)

    def weigh(self, batch: Batch) -> Evidence:
        sums, sizes = batch.sums, batch.sizes
        found = [kernel.measure(kernel.embed(batch.rows), sizes) for kernel in self.kernels]
        stuck = (self._heaps.at_one_value(batch.scores[batch.window(k)]) for k in range(len(sizes)))
        heaps = list(zip(stuck, self._heaps.beyond_range(batch.scores, sizes), strict=True))
        z, pairs = self.features.deviations(sums, sizes), zip(self.kernels, found, strict=True)
        parts = [
            *(kernel.log_pvalues(own.mmd2, sizes) for kernel, own in pairs),
            self.features.log_pvalues(sums, sizes, z),
            self.features.test_log_pvalues(sums, sizes),
            np.array([[heap.log_pvalue for heap in own] for own in heaps]),
        ]
        return Evidence(np.column_stack(parts), z, heaps, found)

    def _ratios(self, logs: Array) -> Array:
        return np.where(self.shares > 0, logs - self._log_shares, np.inf)

    def _combined(self, logs: Array) -> Array:
        least = self._ratios(logs).min(axis=1)
        if not self.views:
            return least
        # Far out, statistics overlap less.
        fading = np.sqrt(math.log(OVERLAP_AT) / np.minimum(least, math.log(OVERLAP_AT)))
        return as_if_independent(least + math.log(self._overlap) * fading)

    def _feature_of(self, statistic: int, ratios: Array) -> int:
        """That which says best what a feature, or a G-test, has found."""
        own, view = ratios[self._of_features], self.features.columns
        feature = statistic - self._of_features.start
        if feature >= len(own):
            beside = view.features_beside(feature - len(own))
            feature = int(beside[own[beside].argmin()])
        if feature < len(view.owners):  # cells that go missing move all their column's features
            missing = view.missing_features().get(int(view.owners[feature]), feature)
            return missing if own[missing] < math.log(LISTED_BELOW) else feature
        return feature

    def _describe_heap(self, batch: Batch, k: int, heap: Heap) -> Description:
        position, rows = self.layout.numeric[heap.column], batch.window(k)
        cells = batch.rows.values[rows][heap.holds(batch.scores[rows]), position]
        if heap.low == heap.high:
            view, state = "category", f"exactly {cells[0]}"
        else:
            view, edge = "tail", self.rows.values[:, position]
            state = (
                f"above {np.nanmax(edge):.6g}"
                if heap.high > 1e9
                else f"below {np.nanmin(edge):.6g}"
            )
        here, there = 100 * np.divide(heap.counts, [batch.sizes[k], self.rows.n_rows])
        text = f"is {state} in {here:.3g}% of {batch.rows.label}, against {there:.3g}%"
        return Description(
            view, (name_of(self.rows, position),), f"{called(self.rows, position)} {text}"
        )

    def _leads(self, batch: Batch, found: Evidence, k: int, most: int) -> Iterator[Lead]:
        ratios = self._ratios(found.logs[k])

        def describe(statistic: int) -> Description:
            if statistic < len(self.kernels):
                view = [*WHOLE_VIEWS][statistic]
                return Description(view, all_names(self.rows), WHOLE_VIEWS[view])
            if statistic >= len(ratios) - 2:
                return self._describe_heap(batch, k, found.heaps[k][statistic - len(ratios)])
            means = np.array([batch.means[k], self.columns.moments[1, 0]])
            window = batch.sums[k], int(batch.sizes[k]), [self.rows, batch.rows], means
            return self.features.describe(self._feature_of(statistic, ratios), *window)

        for statistic in np.argsort(ratios)[:most].tolist():
            yield -ratios[statistic], functools.partial(describe, statistic)

    def outcomes(self, batch: Batch, found: Evidence, every_finding: bool) -> Iterator[Outcome]:
        joint, measured = self.kernels[0], found.kernels[0]
        spreads, units = joint.spreads(batch.sizes, measured)
        at_least = batch.plain[:, self._plain].max(axis=1, initial=0.0)
        for k, log_pvalue in enumerate(self._combined(found.logs).tolist()):
            mmd2, own = float(measured.mmd2[k]), math.exp(found.logs[k, 0])
            test = Calibration.from_tail(mmd2, log_pvalue, Spectral(), joint_pvalue=own)
            leads = self._leads(batch, found, k, 20 * MOST_FINDINGS if every_finding else 3)
            findings = as_findings(strongest(leads, test.pvalue)) if self.views else ()
            rows = 4 / (1 / batch.sizes[k] + 1 / PROBED_ROWS)
            scale = EffectScale.of(units[k], rows, mmd2, at_least[k])
            yield Outcome(
                "exact", "unbiased MMD²", mmd2, test, spreads[k], findings=findings, scale=scale
            )

    def column_log_pvalues(self, found: Evidence) -> Array:
        """Of the first window: for each column, Šidák's of its own statistics."""
        features = self.features
        owners = np.r_[features.columns.owners, features.columns.tested]
        shares = np.r_[features.column_shares, features.test_shares]
        logs = np.r_[
            found.logs[0, self._of_features][: features.count], found.logs[0, self._of_tests]
        ]
        totals, least = (
            np.bincount(owners, shares, self.rows.n_columns),
            np.full(self.rows.n_columns, 5.0),
        )
        np.minimum.at(least, owners, logs - np.log(shares / (totals[owners] + 1e-300) + 1e-300))
        for heap, share in zip(found.heaps[0], HEAP_SHARES, strict=True):
            if heap.log_pvalue:
                own, count = self.layout.numeric[heap.column], len(self.layout.numeric)
                least[own] = min(least[own], heap.log_pvalue - math.log(2 * share * count))
        return as_if_independent(least[self.columns.positions])

    def row_scores(self, batch: Batch, found: Evidence) -> Array:
        """For one window: each row's part in the kernels and the leading features, by evidence."""
        ratios, n = self._ratios(found.logs[0]), batch.rows.n_rows
        weights, parts = np.sqrt((-ratios - 1).clip(0)), []
        weights[0] = max(weights[0], 0.3)
        for kernel, own, weight in zip(self.kernels, found.kernels, weights, strict=False):
            # A ratio, since a row far from everything is what a difference would miss.
            floor = 0.05 * abs(kernel.mean) + 1e-300
            positive = kernel.kernel._is_bounded and min(own.within.min(), own.across.min()) >= 0
            ratio = (own.within + floor) / (own.across + floor) if positive else None
            parts.append((weight, own.within - own.across if ratio is None else np.log(ratio)))
        for heap, weight in zip(found.heaps[0], weights[-2:], strict=True):
            parts += [(weight, 1.0 * heap.holds(batch.scores))] if weight else []
        first, leading = self._of_features.start, dict[int, float]()
        for statistic in first + np.argsort(ratios[first:-2])[:SCORED_FEATURES]:
            if weights[statistic]:
                leading.setdefault(self._feature_of(int(statistic), ratios), weights[statistic])
        some = (batch.rows.rows(at) for at in chunks(n * bool(leading), 2**20 // len(ratios) + 1))
        each = [self.features.sums(t, np.ones(t.n_rows, np.int64))[:, [*leading]] for t in some]
        for k, (feature, weight) in enumerate(leading.items()):
            parts.append(
                (weight, np.sign(found.z[0, feature]) * np.concatenate([e[:, k] for e in each]))
            )
        total = sum(weight * (own - own.mean()) / (own.std() or 1.0) for weight, own in parts)
        return np.divide(total, np.std(total) or 1.0)
