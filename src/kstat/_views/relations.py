"""Features that show a change in how columns go together, though each alone looks the same."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._linalg import by_bin, inverse_root, matmul
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat._views.column_words import Contrast
from kstat._views.columns import common_codes
from kstat._views.findings import Description, called, name_of, spelt
from kstat.kernels._layout import Layout
from kstat.kernels._rows import comparable_codes

SHARES = {"residual": 0.25, "misfit": 0.35, "product": 0.4}
MOST_TERMS = 48  # of a wider table, those that go most closely with another are taken...
COMPARED_TERMS, COMPARED_ROWS = 1024, 512  # ...among so many, on so many rows
LEVELS = 8  # of each categorical column
RELATED = 0.1  # the least share of a column's variance that the others explain, for a residual
RIDGE = 1e-6
PRODUCT_CELLS, BIN_CELLS = 2**22, 2**14  # in all and a bin; more take a matrix product for each


def _deviations(values: Array) -> Array:
    centred = values - values.mean(axis=0)
    return np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values) + 1e-12)


def _cells(layout: Layout, rows: Table, scores: Array, positions: Array, codes: Array) -> Array:
    """[row, term]: a column's normal scores if the code is NaN, and otherwise its indicator."""
    count = np.count_nonzero(codes != codes)
    numbers = scores.take(np.searchsorted(layout.numeric, positions[:count]), axis=1)
    if count == len(codes):
        return numbers
    coded, places = np.unique(positions[count:], return_inverse=True)
    labels = comparable_codes(rows.columns(coded.tolist()))
    return np.hstack([numbers, labels[:, places] == codes[count:]])


def _choose_terms(
    layout: Layout, rows: Table, scores: Array, rng: Generator
) -> tuple[Array, Array]:
    """The column of each, and its code or NaN."""
    numeric, coded = layout.numeric, [k for k in layout.coded if k not in layout.unknown]
    positions, codes = list(numeric[:COMPARED_TERMS]), [math.nan] * len(numeric[:COMPARED_TERMS])
    for k in coded[: (COMPARED_TERMS - len(positions)) // LEVELS]:
        levels = common_codes(comparable_codes(rows.columns([k])), LEVELS)
        levels = levels[len(levels) == 2 :]
        positions += [k] * len(levels)
        codes += levels.tolist()
    owners, every = np.array(positions, np.int64), np.array(codes)
    if len(owners) <= MOST_TERMS:
        return owners, every
    drawn = draw_rows(rows.n_rows, COMPARED_ROWS, rng)
    some = _cells(layout, rows.rows(drawn), scores[drawn], owners, every)
    some = ((some - some.mean(axis=0)) / _deviations(some)).T.astype(np.float32, order="C")
    closest = (np.abs(matmul(some, some)) * (owners[:, None] != owners)).max(axis=1)
    kept = np.sort(np.argsort(-closest, kind="stable")[:MOST_TERMS])
    return owners[kept], every[kept]


@dataclasses.dataclass(frozen=True, eq=False)
class RelationView:
    """The features are each related column's residual, then its square, then the products."""

    layout: Layout
    shares: Array
    positions: Array  # for each term
    codes: Array
    centres: Array
    scales: Array
    weights: Array  # [residual, term]
    explained: Array  # the terms that have a residual...
    partners: Array  # ...and the one that explains most of each
    pairs: tuple[Array, Array]
    farthest: float = math.inf  # where terms and residuals are clipped

    @staticmethod
    def fit(layout: Layout, rows: Table, scores: Array, rng: Generator) -> "RelationView | None":
        """None if there is only one column."""
        positions, codes = _choose_terms(layout, rows, scores, rng)
        if len(set(positions.tolist())) < 2:
            return None
        cells = _cells(layout, rows, scores, positions, codes).astype(np.float64)
        centres, scales, (n, m) = cells.mean(axis=0), _deviations(cells), cells.shape
        across = np.ascontiguousarray((terms := (cells - centres) / scales).T)
        root = inverse_root(matmul(across, across) / n + RIDGE * np.eye(m))
        precision = matmul(root.T.copy(), root.T.copy())
        related = precision.diagonal() * (1 - m / n) > 1 / (1 - RELATED)
        explained = np.flatnonzero(related & (codes != codes) & across.any(axis=1))
        weights = precision[explained]
        weights /= np.abs(matmul(weights, terms)).mean(axis=1, keepdims=True) + 1e-100
        left, right = np.nonzero(positions[:, None] < positions)
        counts = len(explained), len(explained), len(left)
        shares = np.repeat(np.array([*SHARES.values()]) / np.maximum(counts, 1), counts)
        links = (
            np.abs(precision) / np.sqrt(precision.diagonal()) * (positions[:, None] != positions)
        )
        fit = centres, scales, weights, explained, links[explained].argmax(axis=1)
        return RelationView(layout, shares / shares.sum(), positions, codes, *fit, (left, right))

    def parts(self, rows: Table, scores: Array) -> tuple[Array, Array]:
        """[row, term] and [row, residual]."""
        cells = _cells(self.layout, rows, scores, self.positions, self.codes)
        terms = (cells - self.centres) / self.scales
        # Neither a few huge residuals nor a close fit of most rows may hide the others.
        residuals = np.arcsinh(matmul(terms, self.weights))
        return terms.clip(-self.farthest, self.farthest), residuals.clip(
            -self.farthest, self.farthest
        )

    def sums(self, rows: Table, scores: Array, sizes: Array) -> Array:
        """[bin, feature], for rows in the order of their bins."""
        (terms, residuals), (left, right) = self.parts(rows, scores), self.pairs
        if len(terms) * len(left) <= min(PRODUCT_CELLS, BIN_CELLS * len(sizes)):
            products = by_bin(terms.take(left, axis=1) * terms.take(right, axis=1), sizes)
        else:
            parts = (part.T.copy() for part in np.split(terms, np.cumsum(sizes[:-1])))
            products = np.array([matmul(part, part)[left, right] for part in parts])
        return np.hstack([by_bin(residuals, sizes), by_bin(residuals**2, sizes), products])

    def _called(self, term: int, samples: Sequence[Table]) -> str:
        position, code = int(self.positions[term]), float(self.codes[term])
        name = called(samples[0], position)
        return name if code != code else f"{name} = {spelt(samples, position, code)}"

    def describe(self, feature: int, contrast: Contrast) -> Description:
        samples, sign = contrast.samples, contrast.sign
        count, label = len(self.explained), samples[contrast.sample].label
        if feature < 2 * count:
            terms = self.explained[feature % count], self.partners[feature % count]
            own, other = (self._called(term, samples) for term in terms)
            words = ("is higher", "is lower") if feature < count else ("varies more", "varies less")
            text = (
                f"{own} {words[int(sign < 0)]} in {label} given the other columns, chiefly {other}"
            )
        else:
            terms = tuple(side[feature - 2 * count] for side in self.pairs)
            own, other = (self._called(term, samples) for term in terms)
            change = "higher" if sign > 0 else "lower"
            text = f"the correlation of {own} and {other} is {change} in {label}"
        positions = tuple(int(self.positions[term]) for term in terms)
        return Description(
            "relation", tuple(name_of(samples[0], k) for k in positions), text, (positions,)
        )
