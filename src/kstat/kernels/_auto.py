"""The default kernel."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import check_positive, column_tuple
from kstat.kernels._base import Kernel
from kstat.kernels._radial import LOG2_E
from kstat.kernels._rows import (
    comparable_codes,
    fitting_rows,
    invariant_keys,
    median_distance,
    representative_rows,
)
from kstat.kernels._scores import Scores
from kstat.kernels._traits import FULL_SPECTRUM

MISMATCH = 2.0  # the mean squared difference of two unit-variance scores
MEDIAN_ROWS = 512  # the median of their pairs is within about 2% of the median of all


@dataclasses.dataclass(frozen=True)
class Layout:
    """The columns that `Auto` was fitted on."""

    names: tuple[Hashable, ...] | None
    numeric: tuple[int, ...]
    coded: tuple[int, ...]
    labelled: tuple[int, ...]  # the coded columns that held strings or categories
    scores: Scores | None

    def match(self, table: Table) -> Table:
        width, other = len(self.numeric) + len(self.coded), "the data that the kernel was fitted on"
        return table.matched_to(self.names, width, other).with_kinds(self.labelled, other)

    def squared_distances(
        self, table: Table, scale: float = 1.0, *, smooth: bool = False
    ) -> Points:
        """scale² times the squared distance between rows."""
        table = self.match(table)
        parts = []
        if self.scores is not None:
            values = table.floats()
            scores = self.scores(values, self.numeric)
            if table.keeps_missing:
                missing = np.isnan(values[:, list(self.numeric)]).astype(scores.dtype)
                scores = np.concatenate([scores, missing * math.sqrt(MISMATCH)], axis=1)
            parts.append(Points.metric(Operation.SQUARED, scores, scale, smooth=smooth))
        if self.coded:
            codes = comparable_codes(table.columns(self.coded))
            parts.append(Points.metric(Operation.MISMATCH, codes, MISMATCH * scale**2))
        return parts[0] if len(parts) == 1 else parts[0] + parts[1]


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Auto(Kernel):
    """The default: a Gaussian on normal scores, which neither units, skew nor outliers blind.

    Each numeric column is replaced by the normal scores of its pooled mid-ranks, scaled to unit
    variance. A mismatch in a categorical column adds 2 to the squared distance r². The kernel is
    exp(−r²/2σ²), with σ the median nonzero distance.

    A fitted `Auto` keeps the map as knots, so it applies to new rows: values beyond the knots stay
    distinct, an unseen category is a mismatch, and a constant column counts once it moves. Under
    `nan_policy="keep"` a missing number scores 0, and adds 2 to r² against any present one.

    Parameters
    ----------
    categorical
        Names or positions of numeric columns that hold category codes.
    bandwidth
        σ in units of scores, to replace the median.
    """

    categorical: Any = ()
    bandwidth: float | None = None
    layout: Layout | None = None

    _traits = FULL_SPECTRUM
    _is_bounded = _reads_ranks = True
    _distance_power = 2

    def __post_init__(self) -> None:
        self._set(categorical=() if self.categorical is None else column_tuple(self.categorical))
        if self.bandwidth is not None:
            self._set(bandwidth=check_positive("bandwidth", self.bandwidth))

    @property
    def _is_fitted(self) -> bool:
        return self.layout is not None and self.bandwidth is not None

    @property
    def _n_columns(self) -> int:
        return len(self.layout.numeric) + len(self.layout.coded) if self.layout else 0

    def _coded_columns(self, table: Table) -> set[int]:
        return {*table.categorical, *table.locate(self.categorical)}

    def _for_variable(self, foreign: set[Hashable]) -> Kernel:
        marked = [column for column in self.categorical if column not in foreign]
        return dataclasses.replace(self, categorical=marked) if self.categorical else self

    def _for_screen(self, table: Table) -> tuple[Kernel, set[int], float]:
        if self.layout is not None:
            raise ValueError("kernel is fitted on each column, so pass Auto() unfitted")
        # By default a mismatch is the median distance.
        exponent = 0.5 if self.bandwidth is None else MISMATCH / (2 * self.bandwidth**2)
        return Auto(bandwidth=self.bandwidth), self._coded_columns(table), -math.expm1(-exponent)

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        if self._is_fitted:
            return self
        sample = fitting_rows(tables)
        sample = sample._replace(values=sample.floats())
        coded = tuple(sorted(self._coded_columns(sample)))
        numeric = tuple(k for k in range(sample.n_columns) if k not in coded)
        scores = Scores.fit(sample, tables, numeric) if numeric else None
        layout = Layout(sample.names, numeric, coded, sample.categorical, scores)
        bandwidth = self.bandwidth
        if bandwidth is None:
            if sample.n_rows > MEDIAN_ROWS:
                keys = invariant_keys(sample, coded)
                sample = sample.rows(representative_rows(keys, MEDIAN_ROWS))
            bandwidth = median_distance(tables, sample, layout.squared_distances)
        return Auto(categorical=self.categorical, bandwidth=bandwidth, layout=layout)

    def _embed(self, table: Table) -> Points:
        assert self.layout is not None and self.bandwidth is not None  # noqa: PT018
        scale = math.sqrt(0.5) / self.bandwidth
        return self.layout.squared_distances(table, scale, smooth=True).apply(
            "exponential", -LOG2_E
        )

    def __repr__(self) -> str:
        shown = [f"categorical={list(self.categorical)}"] * bool(self.categorical)
        if self.bandwidth is not None:
            shown.append(f"bandwidth={self.bandwidth:.6g}")
        if self.layout is not None:
            shown.append(
                f"<{len(self.layout.numeric)} numeric, {len(self.layout.coded)} categorical>"
            )
        return f"Auto({', '.join(shown)})"
