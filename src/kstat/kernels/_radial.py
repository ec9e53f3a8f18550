"""Kernels of the distance between rows, in the units of the raw columns."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import Array, check_per_column, check_positive
from kstat.kernels._base import GLANCED_ROWS, WIDEST, Kernel
from kstat.kernels._columns import may_hold_huge_cells, numeric_values, spread_over_columns
from kstat.kernels._rounded import Roundable
from kstat.kernels._rows import fitting_rows, median_distance, representative_rows
from kstat.kernels._traits import FULL_SPECTRUM, Traits

LOG2_E = math.log2(math.e)
MEDIAN_ROWS = 2048  # all pairs of this many rows take 34 MB and some 30 ms


@dataclasses.dataclass(frozen=True)
class Radial(Roundable):
    """The base of kernels with a bandwidth σ: a number, one per column, or None for the median.

    Subclass it to add a compiled kernel of the distance; see docs/architecture.md.
    """

    bandwidth: Any = None

    _metric: ClassVar[Operation] = Operation.SQUARED
    _traits = FULL_SPECTRUM
    _is_bounded = True

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            self._set(bandwidth=check_per_column("bandwidth", self.bandwidth))

    @property
    def _is_fitted(self) -> bool:
        return self.bandwidth is not None

    def _may_round(self, table: Table) -> bool:
        some = self._arranged(table.rows(slice(GLANCED_ROWS))).floats()
        with np.errstate(over="ignore"):
            gaps = np.abs(some[1:] - some[:-1]) * WIDEST
        widths = np.array(spread_over_columns("bandwidth", self.bandwidth, table, self))
        return 2 * int((gaps > widths).any(axis=1).sum()) < len(some)

    @property
    def _n_columns(self) -> int:
        return len(self.bandwidth) if isinstance(self.bandwidth, tuple) else 0

    @property
    def _goes_by_order(self) -> bool:
        return bool(self._n_columns)

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        if self.bandwidth is not None:
            return self._bound_to(tables[0])
        chosen = fitting_rows(tables)
        values = numeric_values(chosen, self)
        if chosen.n_rows > MEDIAN_ROWS:
            chosen = chosen.rows(representative_rows(values, MEDIAN_ROWS))
        # Measure in a unit near the typical value, so that squares neither overflow nor vanish.
        sizes = np.abs(numeric_values(chosen, self)).max(axis=1)
        unit = 2.0 ** min(max(math.frexp(float(np.median(sizes)))[1], -990), 990)

        def distances(table: Table) -> Points:
            return Points.metric(self._metric, numeric_values(table, self), 1 / unit)

        median = median_distance(tables, chosen, distances, unit)
        return dataclasses.replace(self, bandwidth=median)

    def _column_units(self, table: Table) -> Array:
        own = self.bandwidth if self._n_columns else 1.0
        return np.array(spread_over_columns("bandwidth", own, table, self))

    def _distances(self, table: Table, factor: float, *, smooth: bool) -> Points:
        """The metric of factor · rows / σ."""
        bandwidth = self._column_units(table) if self._n_columns else self.bandwidth
        values = numeric_values(table, self, narrow=self._metric == Operation.SQUARED)
        return Points.metric(self._metric, values, factor / bandwidth, smooth=smooth)


@dataclasses.dataclass(frozen=True)
class Gaussian(Radial):
    """exp(−r²/2σ²), with r the Euclidean distance between raw rows.

    Parameters
    ----------
    bandwidth
        σ: a number, or None for the median nonzero distance, or one number per column, in the
        order of the first sample's columns.
    """

    _distance_power = 2
    _is_plain_gaussian = True

    def _embed(self, table: Table) -> Points:
        return self._distances(table, math.sqrt(0.5), smooth=True).apply("exponential", -LOG2_E)


@dataclasses.dataclass(frozen=True)
class Laplacian(Radial):
    """exp(−L1/σ), with L1 the sum of absolute differences. σ defaults to the median L1."""

    _metric = Operation.MANHATTAN
    _distance_power = 1
    _rounded = Kernel._rounded

    def _embed(self, table: Table) -> Points:
        return self._distances(table, 1.0, smooth=False).apply("exponential", -LOG2_E)


@dataclasses.dataclass(frozen=True)
class Matern(Radial):
    """With s = √(2ν)·r/σ: exp(−s), (1 + s)·exp(−s) or (1 + s + s²/3)·exp(−s).

    Parameters
    ----------
    bandwidth
        σ, as for `Gaussian`.
    nu
        The smoothness ν: 0.5, 1.5 or 2.5.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}")

    def _embed(self, table: Table) -> Points:
        distances = self._distances(table, math.sqrt(2 * self.nu), smooth=self.nu > 1)
        return distances.apply("matern", float(self.nu > 1), (self.nu > 2) / 3)


@dataclasses.dataclass(frozen=True)
class InverseMultiquadric(Radial):
    """1/√(1 + r²/σ²), with σ as for `Gaussian`."""

    def _embed(self, table: Table) -> Points:
        return self._distances(table, 1.0, smooth=True).apply("inverse_root")


@dataclasses.dataclass(frozen=True)
class RationalQuadratic(Radial):
    """(1 + r²/2ασ²)^−α, with σ as for `Gaussian`, which it approaches as `alpha` grows."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=check_positive("alpha", self.alpha))

    def _embed(self, table: Table) -> Points:
        distances = self._distances(table, math.sqrt(0.5), smooth=True)
        if self.alpha == 1:
            return distances.apply("reciprocal", 1.0, 1.0)
        return distances.apply("logarithm", 1 / self.alpha).apply("exponential", -self.alpha)


@dataclasses.dataclass(frozen=True, repr=False)
class Distance(Roundable):
    """½(‖x‖ + ‖y‖ − ‖x − y‖). The energy distance is 2·MMD², and distance covariance² is 4·HSIC.

    Parameters
    ----------
    exponent
        A power for each norm, above 0 and below 2. A small one tempers heavy tails.
    """

    exponent: float = 1.0

    _traits = Traits(separates_probabilities=True)  # those with a finite moment of that order

    def __post_init__(self) -> None:
        self._set(exponent=check_positive("exponent", self.exponent))
        if self.exponent >= 2:
            raise ValueError(f"exponent must be below 2, not {self.exponent!r}; at 2 use Linear()")

    def _may_round(self, table: Table) -> bool:
        return may_hold_huge_cells(table)

    def _embed(self, table: Table) -> Points:
        values = numeric_values(table, self)
        norms = np.linalg.norm(values.astype(np.float64, copy=False), axis=1) ** self.exponent
        return self._centred(table)._embed(table).minus_offsets(-0.5 * norms)

    def _centred(self, table: Table) -> Kernel:
        return _Distance(self.exponent)

    def __repr__(self) -> str:
        return "Distance()" if self.exponent == 1 else f"Distance(exponent={self.exponent!r})"


@dataclasses.dataclass(frozen=True)
class _Distance(Kernel):
    """−½‖x − y‖ to the power."""

    exponent: float

    def _embed(self, table: Table) -> Points:
        squares = Points.metric(Operation.SQUARED, numeric_values(table, self, narrow=True))
        if self.exponent == 1:
            return squares.apply("root", -0.5)
        return squares.astype(np.float64).apply("real_power", -0.5, self.exponent / 2)
