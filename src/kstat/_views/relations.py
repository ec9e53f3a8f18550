"""Features that show a change in how columns go together, though each alone looks the same."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._linalg import inverse_root, matmul
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat._views.column_words import Contrast
from kstat._views.columns import by_bin, common_codes
from kstat._views.findings import Description, called, name_of, spelt
from kstat.kernels._layout import Layout
from kstat.kernels._rows import comparable_codes

SHARES = {"residual": 0.25, "misfit": 0.35, "product": 0.4}
MOST_TERMS = 48  # of a wider table, those that go most closely with another are taken...
COMPARED_TERMS, COMPARED_ROWS = 1024, 512  # ...among so many, on so many rows
LEVELS = 8  # of each categorical column
RELATED = 0.1  # the least share of a column's variance that the others explain, for a residual
RIDGE = 1e-6
PRODUCT_CELLS = 2**20  # more are summed by a matrix product for each bin


def _standardised(values: Array) -> Array:
    values = values - values.mean(axis=0)
    return values / np.sqrt(np.einsum("ij,ij->j", values, values) / len(values) + 1e-12)


def _terms(
    layout: Layout, rows: Table, scores: Array, rng: Generator
) -> tuple[Array, Array, Array]:
    """[row, term] normal scores and indicators; the column of each; and its code, or NaN."""
    numeric, coded = layout.numeric, [k for k in layout.coded if k not in layout.unknown]
    parts = [scores[:, :COMPARED_TERMS]]
    positions, codes = list(numeric[:COMPARED_TERMS]), [math.nan] * len(numeric[:COMPARED_TERMS])
    for k in coded[: (COMPARED_TERMS - len(positions)) // LEVELS]:
        cells = comparable_codes(rows.columns([k]))
        levels = common_codes(cells, LEVELS)
        levels = levels[len(levels) == 2 :]
        parts.append(cells == levels)
        positions += [k] * len(levels)
        codes += levels.tolist()
    values, owners = np.hstack(parts), np.array(positions)
    if len(owners) > MOST_TERMS:
        some = _standardised(values[draw_rows(len(values), COMPARED_ROWS, rng)]).T.astype(
            np.float32, order="C"
        )
        closest = (np.abs(matmul(some, some)) * (owners[:, None] != owners)).max(axis=1)
        kept = np.sort(np.argsort(-closest, kind="stable")[:MOST_TERMS])
        return (
            _standardised(values[:, kept].astype(np.float64)),
            owners[kept],
            np.array(codes)[kept],
        )
    return _standardised(values.astype(np.float64)), owners, np.array(codes)


@dataclasses.dataclass(frozen=True, eq=False)
class RelationView:
    """The features are each related column's residual, then its square, then the products."""

    sums: Array
    shares: Array
    positions: Array  # for each term
    codes: Array
    explained: Array  # the terms that have a residual...
    partners: Array  # ...and the one that explains most of each
    pairs: tuple[Array, Array]

    @staticmethod
    def of(
        layout: Layout, rows: Table, scores: Array, sizes: Array, rng: Generator
    ) -> "RelationView | None":
        """From rows in the order of their bins; None if there is only one column."""
        terms, positions, codes = _terms(layout, rows, scores, rng)
        if len(set(positions.tolist())) < 2:
            return None
        across, (n, m) = np.ascontiguousarray(terms.T), terms.shape
        root = inverse_root(matmul(across, across) / n + RIDGE * np.eye(m))
        precision = matmul(root.T.copy(), root.T.copy())
        related = precision.diagonal() * (1 - m / n) > 1 / (1 - RELATED)
        explained = np.flatnonzero(related & (codes != codes) & across.any(axis=1))
        residuals = matmul(terms, precision[explained]) if len(explained) else terms[:, :0]
        # Neither a few huge residuals nor a close fit of most rows may hide the others.
        residuals = np.arcsinh(residuals / (np.abs(residuals).mean(axis=0) + 1e-300))
        left, right = np.nonzero(positions[:, None] < positions)
        if n * len(left) <= PRODUCT_CELLS:
            products = by_bin(terms.take(left, axis=1) * terms.take(right, axis=1), sizes)
        else:
            parts = (part.copy() for part in np.split(across, np.cumsum(sizes[:-1]), axis=1))
            products = np.array([matmul(part, part)[left, right] for part in parts])
        sums = np.hstack([by_bin(residuals, sizes), by_bin(residuals**2, sizes), products])
        counts = len(explained), len(explained), len(left)
        shares = np.repeat(np.array([*SHARES.values()]) / np.maximum(counts, 1), counts)
        links = (
            np.abs(precision) / np.sqrt(precision.diagonal()) * (positions[:, None] != positions)
        )
        partners = links[explained].argmax(axis=1)
        return RelationView(
            sums, shares / shares.sum(), positions, codes, explained, partners, (left, right)
        )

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
