"""Kernels on values rounded to a grid, whose distances come from 8-bit products."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._data import Table
from kstat._engine import Points, engine_for, to_host
from kstat._utils import Array, chunks, spaced
from kstat.kernels._base import Kernel
from kstat.kernels._columns import numeric_values
from kstat.kernels._rows import FIT_ROWS
from kstat.kernels._traits import Traits

FITTING_SHARE = 0.9  # of the columns, whose ranges the 256 levels must cover
COARSEST = 1 / 6  # of a typical deviation: rounding then adds at most .2% to the variance
SPREAD_ROWS = 256


def _nearest(values: Array, steps: Array) -> Array:
    rounded = np.rint(values / steps) * steps
    return np.where(np.isinf(rounded), values, rounded)  # so large a cell is on the grid already


def to_grid(values: Array, steps: Array) -> Array:
    """The nearest multiples of each column's step. Float32 holds those of a power of two."""
    single = values.dtype == np.float32 and bool(
        ((np.frexp(steps)[0] == 0.5) & (steps > 1e-30) & (steps < 1e30)).all()
    )
    steps = steps.astype(np.float32 if single else np.float64)
    if type(values) is not np.ndarray:
        return _nearest(values, steps)
    rounded = np.empty(values.shape, steps.dtype)
    with np.errstate(over="ignore"):
        for rows in chunks(len(values), 2**15 // len(steps) + 1):
            rounded[rows] = _nearest(values[rows], steps)
    return rounded


def _fit_step(samples: Sequence[Array], units: Array, bandwidth: float) -> float:
    """A power of two, so that whole numbers and binary fractions stay as they are; 0 for none."""
    rows = spaced(total := sum(map(len, samples)), SPREAD_ROWS)
    if total <= FIT_ROWS:  # then their order must not matter
        sums = [to_host(values.sum(axis=1, dtype=np.float64)) for values in samples]
        rows = np.argsort(np.concatenate(sums), kind="stable")[rows]
    some = engine_for(*samples).take(samples, rows) / units
    ends = np.array([to_host(end(axis=0)) for v in samples for end in (v.min, v.max)], np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = np.ptp(ends, axis=0) / units
        spread = np.median(np.sqrt(((some - np.median(some, axis=0)) ** 2).mean(axis=1)))
    if not (ranges := ranges[ranges > 0]).size:
        return 0.0
    covering = np.sort(ranges)[int(FITTING_SHARE * len(ranges))] / 255
    finest = COARSEST * min(spread or math.inf, bandwidth / math.sqrt(2 * len(units)))
    step = min(2 ** np.ceil(np.log2(covering)), 2 ** np.floor(np.log2(finest)))
    return float(step) if 1e-290 < step < 1e290 else 0.0


@dataclasses.dataclass(frozen=True, repr=False)
class Rounded(Kernel):
    """`kernel.rounded()`. With a bandwidth for each column, `step` is in units of those."""

    kernel: Kernel
    step: float | None = None

    _is_rounded = True

    @property
    def bandwidth(self) -> Any:
        return getattr(self.kernel, "bandwidth", None)

    def _with_bandwidth(self, bandwidth: float) -> Kernel:
        return Rounded(self.kernel._with_bandwidth(bandwidth), self.step)

    def _rounded(self) -> Kernel:
        return self

    @property
    def _distance_power(self) -> int:  # type: ignore[override]
        return self.kernel._distance_power

    @property
    def _traits(self) -> Traits:
        """It cannot tell apart what lies within one step."""
        return self.kernel._traits._replace(
            separates_probabilities=False, separates_measures=False, positive=False
        )

    @property
    def _is_fitted(self) -> bool:
        return self.step is not None and self.kernel._is_fitted

    @property
    def _n_columns(self) -> int:
        return self.kernel._n_columns

    def _on_grid(self, table: Table) -> Table:
        table = self.kernel._arranged(table)
        steps = self.kernel._column_units(table) * (self.step or 0.0)
        if not self.step or (table.values.dtype.kind != "f" and not (1 % steps).any()):
            return table
        return table._replace(values=to_grid(numeric_values(table, self.kernel), steps))

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        kernel = self.kernel._fit(tables)
        if self.step is not None:
            return Rounded(kernel, self.step)
        width = getattr(kernel, "bandwidth", math.inf)
        values = [numeric_values(table, kernel, narrow=True) for table in tables]
        units = kernel._column_units(tables[0])
        return Rounded(kernel, _fit_step(values, units, 1.0 if isinstance(width, tuple) else width))

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(self._on_grid(table))

    def _centred(self, table: Table) -> Kernel:
        if not self.kernel._is_bounded:  # whose origin should lie on the grid
            table = self._on_grid(table.rows(slice(None, None, table.n_rows // 64 + 1)))
        return Rounded(self.kernel._centred(table), self.step)

    def __repr__(self) -> str:
        return f"{self.kernel!r}.rounded({'' if self.step is None else f'<step {self.step:.6g}>'})"


class Roundable(Kernel):
    """A kernel of Euclidean distances or inner products."""

    def _rounded(self) -> Kernel:
        return Rounded(self)
