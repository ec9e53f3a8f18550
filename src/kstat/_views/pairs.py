"""Dependence between single columns: each feature of one variable against each of the other."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import stdtr

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._linalg import by_bin, matmul
from kstat._utils import Array
from kstat._views.columns import common_codes, label_share
from kstat._views.findings import CONSIDERED, Description, Lead, called, name_of, spelt
from kstat.kernels._layout import Layout
from kstat.kernels._rows import comparable_codes
from kstat.nulls._resample import (
    ENOUGH_EXCEEDANCES,
    Pools,
    draw_seeds,
    relabelled,
    resampled_pvalue,
    until_enough,
)
from kstat.nulls._tail import skewed_log_tail

# A numeric column's features, with their shares of the level: its normal score, the square of
# that, and then cosines of its rank. benchmarks/view_power.py measures them.
SHARES = np.array([0.5, 0.2, 0.05, 0.06, 0.05, 0.035, 0.025, 0.02, 0.015, 0.015, 0.01, 0.01, 0.01])
LEVEL, MISSING = -1, -2  # the kinds of the other features
MISSING_SHARE = 0.1
MOST_LEVELS = 32
CLIP = 2.7  # scores; bounded features keep the tail of their products near the normal one
RUNS = 16  # into which a series is cut, for the variance of a sum
SHORTLIST = 64
DRAWN_CELLS = 2**19


@dataclasses.dataclass(frozen=True)
class Basis:
    """Features of a variable's columns, with mean 0 and variance 1."""

    values: Array  # [feature, row], in float32
    shares: Array
    positions: Array
    kinds: Array
    codes: Array
    tables: Sequence[Table]  # for each feature

    @staticmethod
    def of(layout: Layout, table: Table, depth: int, strata: Array | None = None) -> "Basis":
        """With `depth` features of each numeric column. `strata` are the sizes of runs of rows."""
        numeric = np.array(layout.numeric)
        parts = list[Any]([np.zeros((0, table.n_rows), np.float32)])
        facts = []
        if layout.scores is not None:
            scores = layout.scores(table.floats(), layout.numeric).T.astype(np.float32, order="C")
            # A logistic curve stands for the normal one, and Chebyshev's recurrence for cosines.
            waves = (
                [np.float32(1), np.sin(np.tanh(0.85 * scores) * np.float32(math.pi / 2))]
                if depth > 2
                else []
            )
            while 1 < len(waves) < depth:
                waves.append(2 * waves[1] * waves[-1] - waves[-2])
            scores = scores.clip(-CLIP, CLIP)
            parts += [scores, scores * scores, *waves[2:]][:depth]
            shares = SHARES[:depth] / SHARES[:depth].sum()
            facts += [np.broadcast_arrays(s, numeric, kind, 0) for kind, s in enumerate(shares)]
            if table.keeps_missing:
                parts.append(np.isnan(table.values[:, numeric]).T)
                facts.append(np.broadcast_arrays(MISSING_SHARE, numeric, MISSING, 0))
        for k in sorted({*layout.coded, *layout.uninformative} - {*layout.unknown}):
            cells = comparable_codes(table.columns([k]))[:, 0]
            levels = common_codes(cells, min(MOST_LEVELS, 3 * depth))
            levels = levels[int(len(levels) == 2 and np.isin(cells, levels).all()) :]
            parts.append(cells == levels[:, None])
            facts.append(np.broadcast_arrays(1 / max(len(levels), 1), k, LEVEL, levels))
        values = np.concatenate(parts, dtype=np.float32)
        if strata is not None and len(strata) > 1:
            values -= (by_bin(values.T, strata) / strata[:, None]).T.repeat(strata, axis=1)
        values -= values.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
        deviations = np.sqrt(np.einsum("fi,fi->f", values, values) / table.n_rows)
        live, width = deviations > 1e-4, len(numeric)
        for start in range(width, depth * width, width or 1):  # a flag has only one feature
            own = slice(start, start + width)
            products = np.einsum("fi,fi->f", values[:width], values[own]) / table.n_rows
            live[own] &= np.abs(products) < 0.999 * deviations[:width] * deviations[own]
        values = values if live.all() else values[live]
        values /= deviations[live, None]
        shares, positions, kinds, codes = np.hstack([np.zeros((4, 0)), *map(np.array, facts)])[
            :, live
        ]
        positions = positions.astype(np.int64)
        counts = np.bincount(positions, kinds == LEVEL)[positions]
        shares *= label_share(counts) / np.bincount(positions, shares)[positions]
        shares /= shares.sum() or 1.0
        return Basis(values, shares, positions, kinds, codes, [table] * len(values))

    @staticmethod
    def joined(bases: Sequence["Basis"]) -> "Basis":
        values, shares, positions, kinds, codes = (
            np.concatenate([getattr(basis, field.name) for basis in bases])
            for field in dataclasses.fields(Basis)[:5]
        )
        tables = [table for basis in bases for table in basis.tables]
        return Basis(values, shares / len(bases), positions, kinds, codes, tables)

    def first(self, count: int) -> "Basis":
        values, shares, *others = (getattr(self, f.name)[:count] for f in dataclasses.fields(self))
        return Basis(values, shares / (shares.sum() or 1), *others)

    def linear(self) -> Points:
        """The scores and indicators under the linear kernel."""
        return Points.metric(
            Operation.DOT, self.values[self.kinds <= 0].T.astype(np.float64, order="C")
        )

    def score_beside(self, feature: int) -> int:
        """The normal score of which the feature is a square or a cosine; or the feature itself."""
        scores = np.flatnonzero((self.positions == self.positions[feature]) & (self.kinds == 0))
        own = [k for k in scores.tolist() if self.tables[k] is self.tables[feature]]
        return int(own[0]) if own and self.kinds[feature] > 0 else feature

    def called(self, feature: int) -> str:
        table, position = self.tables[feature], int(self.positions[feature])
        name, kind = called(table, position, table.label), self.kinds[feature]
        if kind == LEVEL:
            return f"{name} = {spelt([table], position, self.codes[feature])}"
        return (
            f"{name} being missing"
            if kind == MISSING
            else f"extreme values of {name}"
            if kind == 1
            else name
        )


def _moments(values: Array) -> Array:
    """Each feature's skewness and excess kurtosis."""
    squares = values * values
    sums = np.einsum("fi,fi->f", squares, values), np.einsum("fi,fi->f", squares, squares)
    return np.array(sums, np.float64) / values.shape[1] - [[0], [3]]


class Cells:
    """The correlation of every pair of features. Each has a share of the level."""

    def __init__(self, left: Basis, right: Basis) -> None:
        self.left, self.right, self.n = left, right, left.values.shape[1]
        self._logs = np.log(left.shares), np.log(right.shares)
        self._moments = _moments(left.values), _moments(right.values)
        z = matmul(left.values, right.values) * (math.sqrt(self.n - 1) / self.n)
        at = np.flatnonzero(np.abs(z) >= min(2.0, np.abs(z).max()))
        a, b = np.divmod(at, z.shape[1])
        evidence = self._evidence(z[a, b], a, b)
        best = np.flatnonzero(evidence >= np.sort(evidence)[-CONSIDERED:][0])
        best = best[np.argsort(-evidence[best], kind="stable")[:CONSIDERED]]
        self.a = a[best]
        self.b = b[best]
        self.z = z[a[best], b[best]]
        self.evidence = evidence[best]

    def _evidence(self, z: Array, a: Array, b: Array) -> Array:
        """The logarithm of a cell's share over its p-value, for independent rows."""
        third, fourth = self._moments[0][:, a] * self._moments[1][:, b]
        # Rare values of either sign leave no skewness, but their products still come in jumps.
        skewness = np.maximum(third * np.sign(z), np.sqrt(fourth.clip(0))) / math.sqrt(self.n)
        return self._logs[0][a] + self._logs[1][b] - skewed_log_tail(np.abs(z), skewness)

    def allow_for(self, sizes: Array) -> None:
        """Keep the strongest cells, and take their variances from sums over runs of rows."""
        a, b, z, evidence = (part[:SHORTLIST] for part in (self.a, self.b, self.z, self.evidence))
        products = (self.left.values[i] * self.right.values[j] for i, j in zip(a, b, strict=True))
        sums = np.array(
            [np.add.reduceat(one, np.cumsum(sizes) - sizes, dtype=np.float64) for one in products]
        )
        totals, freedom = sums.sum(axis=1), max(len(sizes) - 1, 1)
        variances = (
            ((sums - np.outer(totals, sizes / self.n)) ** 2).sum(axis=1) * len(sizes) / freedom
        )
        tails = 2 * stdtr(freedom, -np.abs(totals) / np.sqrt(variances + 1e-300))
        evidence = np.minimum(
            evidence, self._logs[0][a] + self._logs[1][b] - np.log(tails + 1e-300)
        )
        best = np.argsort(-evidence, kind="stable")
        self.a, self.b, self.z, self.evidence = a[best], b[best], z[best], evidence[best]

    def permuted(self, pools: Pools, n_resamples: int, rng: Generator) -> float:
        """The exact p-value of the strongest cell, if the rows of `right` trade within `pools`."""
        left, right, least = self.left.values, self.right.values, self.evidence[0] - 1e-3
        left, right, swapped = (
            (right, left, True) if len(right) > len(left) else (left, right, False)
        )
        # No cell's evidence exceeds the normal one's by much, which spares most of them the tail.
        needed = math.sqrt(max(2 * (least - self._logs[0].max() - self._logs[1].max()) - 8, 0))
        step = max(DRAWN_CELLS // (len(right) * max(self.n, len(left))), 1)
        seeds, hits, done = draw_seeds(n_resamples, rng), np.zeros(n_resamples, bool), 0
        while done < n_resamples and hits.sum() < ENOUGH_EXCEEDANCES:
            part = slice(done, done := done + min(step, done + 2 * ENOUGH_EXCEEDANCES))
            moved = right.take(relabelled(np.arange(self.n), pools, seeds[part]), axis=1)
            z = matmul(left, moved.reshape(-1, self.n)).reshape(len(left), len(right), -1)
            z *= math.sqrt(self.n - 1) / self.n
            a, b, moves = np.unravel_index(np.flatnonzero(np.abs(z) >= needed), z.shape)
            found = self._evidence(z[a, b, moves], *((b, a) if swapped else (a, b))) >= least
            hits[part][moves[found]] = True
        return resampled_pvalue(until_enough(hits))

    @property
    def work(self) -> float:
        """For one permutation, in multiply-adds."""
        p, q = sorted([len(self.left.values), len(self.right.values)])
        return self.n * (100.0 + p * (q + 30))

    def positions(self, cell: int) -> tuple[tuple[int, ...], ...]:
        return (int(self.left.positions[self.a[cell]]),), (int(self.right.positions[self.b[cell]]),)

    def _describe(self, cell: int) -> Description:
        bases, features = (self.left, self.right), [self.a[cell], self.b[cell]]
        plain = [basis.score_beside(k) for basis, k in zip(bases, features, strict=True)]
        correlation = self.z[cell] / math.sqrt(self.n - 1)
        # A monotonic relation also relates the squares and cosines, and one of those may win.
        linear = (
            np.einsum("i,i->", self.left.values[plain[0]], self.right.values[plain[1]]) / self.n
        )
        if abs(linear) >= 0.8 * abs(correlation):
            features, correlation = plain, linear
        sides = list(zip(bases, features, strict=True))
        both = " and ".join(basis.called(k) for basis, k in sides)
        if max(basis.kinds[k] for basis, k in sides) > 1:
            text = f"{both} are related, but not monotonically"
        else:
            text = f"{both} have a correlation of {correlation:.2g}"
        names = tuple(name_of(basis.tables[k], int(basis.positions[k])) for basis, k in sides)
        return Description("pair", names, text, self.positions(cell))

    def leads(self, offset: float) -> list[Lead]:
        return [
            (e + offset, functools.partial(self._describe, k)) for k, e in enumerate(self.evidence)
        ]
