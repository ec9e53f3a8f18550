"""The conditioning variable: its strata, coordinates to regress on, and weights for the test."""

import functools
import math
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._utils import Array, require_memory, spaced
from kstat.conditional._strata import Strata
from kstat.conditional._variable import Variable, codes_of, scramble
from kstat.kernels import Auto

MAX_INDICATORS = 16  # a column with more categories becomes strata
MAX_COORDINATES = 256
ROWS_PER_CELL = 4  # numbers that repeat this often are treated as categories too
LONE_SHARE = 0.05  # unless more rows than this would be alone, as beside a spike at zero
WEIGHTS = 7  # with four components each for x and y, the test then has 128 terms
MIN_CELLS, MIN_CELL_ROWS = 4, 100  # from which the other categories get a curve each
RUN = 8  # rows of a subsample that come from one stratum together


def _repeats(codes: Array) -> bool:
    """Whether comparing only equal rows loses little."""
    n, sizes = len(codes), np.bincount(codes)
    return len(sizes) * ROWS_PER_CELL <= n and int((sizes == 1).sum()) <= LONE_SHARE * n


class Conditioning:
    """z. `strata`, `coordinates` and `weights` hold the rows in `order`, stratum by stratum.

    If z is discrete its distinct rows are the strata, and there are no coordinates. Otherwise
    the columns with `many` categories make the strata, and the others are coordinates. If there are
    none, the other categorical columns make strata as well, where that leaves them large.
    """

    def __init__(self, table: Table, kernel: Any) -> None:
        table = table._replace(vectors=())  # the regression takes each component by itself
        self.variable = z = Variable(table, kernel, is_given=True)
        n = table.n_rows
        distinct = [len(np.unique(column)) for column in table.values.T]
        varying = [k for k, count in enumerate(distinct) if count > 1]
        # An ID would leave every row alone in its stratum, and hide what the other columns say.
        varying = [k for k in varying if k not in z.coded or distinct[k] < n] or varying
        categories = [k for k in varying if k in z.coded]
        self.is_discrete = categories == varying or (
            max(distinct) * ROWS_PER_CELL <= n and _repeats(codes_of(table, varying))
        )
        self.many = [k for k in categories if distinct[k] > MAX_INDICATORS]
        absorbed = varying if self.is_discrete else self.many
        self._smooth = [k for k in varying if k not in absorbed]
        self._width = sum(distinct[k] if k in z.coded else 1 for k in self._smooth)
        if self._width > MAX_COORDINATES:
            raise ValueError(
                f"z has {self._width:,} columns, counting one for each category, but at most "
                f"{MAX_COORDINATES} can be regressed on; pass its leading principal components"
            )
        self.order: slice | Array = slice(None)
        self.strata = Strata(np.array([n]))
        codes = codes_of(table, absorbed or categories)
        if absorbed or MIN_CELLS <= codes.max() + 1 <= n // MIN_CELL_ROWS:
            codes = self._ranked(codes)
            self.order = np.argsort(codes, kind="stable")
            self.strata = Strata(np.bincount(codes))

    def _ranked(self, codes: Array) -> Array:
        """Categories numbered by what they hold, so that their names do not matter."""
        contents = np.bincount(codes, self.variable.hashes >> np.uint64(44))
        return np.argsort(np.argsort(contents, kind="stable"))[codes]

    def in_input_order(self, values: Array) -> Array:
        """[line, row] values, such as residuals, with the rows as the caller gave them."""
        restored = np.empty_like(values)
        restored[:, self.order] = values
        return restored

    def _indicators(self) -> list[Array]:
        """[row, category], for each column with few, in the order of the input."""
        z = self.variable
        coded = (self._ranked(codes_of(z.table, [k])) for k in self._smooth if k in z.coded)
        return [codes[:, None] == np.arange(codes.max() + 1) for codes in coded]

    @property
    def own_coordinates(self) -> Array:
        """Those that can vary within a stratum."""
        numeric = sum(k not in self.variable.coded for k in self._smooth)
        return self.coordinates if self.many else self.coordinates[:, :numeric]

    @functools.cached_property
    def coordinates(self) -> Array:
        """[row, coordinate]: normal scores, and indicators of missing cells and of categories."""
        z, table = self.variable, self.variable.table
        require_memory(32.0 * table.n_rows * self._width, "the regression on z")
        numeric = [k for k in self._smooth if k not in z.coded]
        parts = []
        if numeric:
            auto = z.kernel
            if not isinstance(auto, Auto):
                auto = Variable(table, Auto(categorical=z.coded)).kernel
            assert isinstance(auto, Auto) and auto.layout and auto.layout.scores  # noqa: PT018
            fitted = auto.layout.numeric
            scores = auto.layout.scores(table.values, fitted)
            parts.append(scores[:, [fitted.index(k) for k in numeric]])
        if table.keeps_missing:
            missing = np.isnan(table.values[:, numeric])
            parts.append(missing[:, missing.any(axis=0)] * math.sqrt(2))
        return np.concatenate([*parts, *self._indicators()], axis=1)[self.order]

    @functools.cached_property
    def positions(self) -> Array:
        """[row, numeric column]: the values moved linearly into [0, 1], which keeps a period."""
        z = self.variable
        values = z.table.values[:, [k for k in self._smooth if k not in z.coded]][self.order]
        values /= np.nanmax(np.abs(values), axis=0)  # or a difference could overflow
        low, high = np.nanquantile(values, [0.01, 0.99], axis=0)
        # Outliers would squeeze the other rows together.
        values = values.clip(2 * low - high, 2 * high - low)
        values = np.nan_to_num(values - np.nanmin(values, axis=0))
        return values / np.maximum(values.max(axis=0), 1e-300)

    def regressor_input(self) -> Array:
        """[row, column]: the numeric columns as they came, then indicators of the categories."""
        z = self.variable
        numbers = np.delete(z.table.values, z.coded, axis=1)
        return np.concatenate([numbers, *self._indicators()], axis=1)[self.order]

    @functools.cached_property
    def weights(self) -> Array:
        """[weight, row]: 1 and functions of z, so that dependence may change sign with it."""
        z = self.variable
        components = z.principal_components(z.kernel, WEIGHTS, 1e-6)[:, self.order]
        if len(components):
            components /= math.sqrt(components.var(axis=1).sum())
        return np.concatenate([np.ones((1, components.shape[1])), components])

    def subsample(self, target: Variable, count: int) -> tuple[Array, Strata]:
        """Positions in `order` that no shuffle of the input changes, and their strata."""
        keys = (self.variable.hashes + scramble(target.hashes))[self.order]
        if len(self.strata.sizes) == 1:
            rows = np.argsort(keys)[spaced(len(keys), count)]
            return rows, Strata(np.array([len(rows)]))
        codes = self.strata.codes
        rows = np.lexsort((keys, codes))
        if len(rows) > count:
            # Single rows would each be alone in their stratum, and tell nothing.
            starts = RUN * spaced(len(rows) // RUN, count // RUN)
            rows = rows[np.add.outer(starts, np.arange(RUN)).ravel()]
        return rows, Strata.of(codes[rows])
