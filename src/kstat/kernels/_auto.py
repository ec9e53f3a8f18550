"""The default kernel."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import check_positive, column_tuple
from kstat.kernels._base import FITTED_ON, WIDEST, Kernel
from kstat.kernels._layout import MISMATCH, SCORE_STEP, Layout, note_on_labels
from kstat.kernels._radial import LOG2_E
from kstat.kernels._rows import (
    comparable_codes,
    fitting_rows,
    median_distance,
)
from kstat.kernels._scores import notes_on_spellings
from kstat.kernels._traits import FULL_SPECTRUM


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Auto(Kernel):
    """The default: a Gaussian kernel on normal scores, unharmed by units, skew or outliers.

    Parameters
    ----------
    categorical : str, int or sequence of them, optional
        Names or positions of numeric columns that hold category codes.
    bandwidth : float, optional
        σ in units of scores. The default is the median nonzero distance between pooled rows.
    layout : Layout, optional
        The map from columns to scores. `fit` sets it, so leave it out.
    step : float
        The grid of the scores. `fit` and `rounded` set it, so leave it out.

    Notes
    -----
    The kernel is exp(−r²/2σ²). Each column adds to the squared distance r²:

    - A numeric column adds the squared difference of its normal scores. These come from the pooled
      mid-ranks, and are scaled to unit variance.
    - A categorical column adds 2 if the labels differ.
    - A column of vectors adds its squared distance, scaled so that the median one is 2.
    - Under `nan_policy="keep"` a missing number scores 0, and adds 2 against any present one.

    A column of labels that nearly all differ, such as IDs or free text, is left out of r², and the
    result's `notes` say so. It counts only where a label does repeat, by doubling the kernel of
    those two rows.

    A fitted `Auto` keeps each column's map as knots, so it applies to new rows. Values beyond the
    knots stay distinct, an unseen category is a mismatch, and a constant column counts once it
    moves. Past 512 rows the median is that of a fixed subsample.

    On 64 or more numeric columns and 1,000 or more rows, scores are rounded to sixteenths, as by
    `rounded()`, unless σ is under a fifth of √d for d columns. A column of vectors is rounded only
    by `Auto().rounded()` or beside such scores.

    Scaling each column by itself is wrong where the columns share a geometry, as map coordinates or
    the components of an embedding do. Use `Gaussian()` there, or one column of vectors.

    Examples
    --------
    Only ranks matter, so a change of scale leaves the statistic as it was.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 200))
    >>> print(f"{kstat.mmd2(x, y + 1):.4f} {kstat.mmd2(np.exp(x), np.exp(y + 1)):.4f}")
    0.1343 0.1343
    >>> kstat.kernels.Auto(categorical=[1]).fit(np.c_[x, np.arange(200) % 3])
    Auto(categorical=[1], bandwidth=1.58594, <1 numeric, 1 categorical>)
    """

    categorical: Any = ()
    bandwidth: float | None = None
    layout: Layout | None = None
    step: float = 0.0  # that scores are rounded to

    _traits = FULL_SPECTRUM
    _is_bounded = _reads_ranks = True

    def __post_init__(self) -> None:
        self._set(categorical=() if self.categorical is None else column_tuple(self.categorical))
        if self.bandwidth is not None:
            self._set(bandwidth=check_positive("bandwidth", self.bandwidth))

    @property
    def _is_fitted(self) -> bool:
        return self.layout is not None and self.bandwidth is not None

    @property
    def _is_rounded(self) -> bool:
        return bool(self.step)

    def _rounded(self) -> Kernel:
        return dataclasses.replace(self, step=SCORE_STEP)

    @property
    def _rare_labels(self) -> tuple[int, ...]:
        return self.layout.uninformative if self.layout and not self._is_blind else ()

    @property
    def _distance_power(self) -> int:  # type: ignore[override]
        return 0 if self._rare_labels else 2

    def _may_round(self, table: Table) -> bool:
        return (self.bandwidth or 0.0) > WIDEST * math.sqrt(MISMATCH * table.n_columns)

    @property
    def _n_columns(self) -> int:
        return self.layout.schema.width if self.layout else 0

    def _coded_columns(self, table: Table) -> set[int]:
        if self.layout is None or self.layout.names is None or table.names is None:
            return {*table.categorical, *table.locate(self.categorical)}
        coded = {*self.layout.coded, *self.layout.uninformative} - {*self.layout.unknown}
        names = {self.layout.names[k] for k in coded}
        return {*table.categorical, *(k for k, name in enumerate(table.names) if name in names)}

    @property
    def _is_blind(self) -> bool:
        layout = self.layout
        return layout is not None and len(layout.uninformative) == layout.schema.width

    def _notes(self, table: Table) -> list[str]:
        if (layout := self.layout) is None:
            return []
        odd, merged = layout.uninformative + layout.mostly_unique, []
        if layout.scores is not None:
            merged = [(layout.numeric[k], a, b) for k, a, b in layout.scores.spellings()]
        if not (odd or merged):
            return []
        table = layout.schema.arrange(table.rows(slice(0)), FITTED_ON)
        notes = [note_on_labels(table.describe(k), k in layout.uninformative) for k in odd]
        return notes + notes_on_spellings(table, merged)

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
        layout = Layout.fit(sample, tables, {*sample.locate(self.categorical)})
        bandwidth = self.bandwidth
        if bandwidth is None:
            bandwidth = median_distance(
                tables, layout.typical_rows(sample), layout.squared_distances
            )
        step = self.step or layout.score_step(sample.n_rows, bandwidth)
        return Auto(categorical=self.categorical, bandwidth=bandwidth, layout=layout, step=step)

    def _embed(self, table: Table) -> Points:
        assert self.layout is not None and self.bandwidth is not None  # noqa: PT018
        scale = math.sqrt(0.5) / self.bandwidth
        distances = self.layout.squared_distances(table, scale, smooth=True, step=self.step)
        points = distances.apply("exponential", -LOG2_E)
        if rare := self._rare_labels:
            codes = comparable_codes(self.layout.channels(table)[1].columns(rare))
            mismatches = Points.metric(Operation.MISMATCH, codes, 1 / len(rare))
            return points * mismatches.apply("affine", -1.0, 2.0)
        return points

    def __repr__(self) -> str:
        shown = [f"categorical={list(self.categorical)}"] * bool(self.categorical)
        if self.bandwidth is not None:
            shown.append(f"bandwidth={self.bandwidth:.6g}")
        if (layout := self.layout) is not None:
            n_coded = len(layout.coded) - len(layout.unknown)
            kinds = f"{len(layout.numeric)} numeric, {n_coded} categorical"
            others = {"vector": layout.vectors, "ignored": layout.uninformative}
            kinds += "".join(f", {len(some)} {kind}" for kind, some in others.items() if some)
            shown.append(f"<{kinds}>")
        return f"Auto({', '.join(shown)})" + ".rounded()" * self._is_rounded


def layout_of(fitted: Kernel) -> Layout:
    assert isinstance(fitted, Auto) and fitted.layout is not None  # noqa: PT018
    return fitted.layout
