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
    """The base of the kernels that fall with the distance between raw rows.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        As for `Gaussian`.

    Notes
    -----
    Use a subclass: `Gaussian`, `Laplacian`, `Matern`, `InverseMultiquadric` or `RationalQuadratic`.
    To add a compiled kernel of the distance, subclass it; see docs/architecture.md.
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
    """The Gaussian (RBF) kernel on the raw columns: the textbook choice.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        σ: one number, or one for each column, in the order of the first sample's columns. The
        default is the median nonzero distance between the pooled rows. Past 2,048 rows that is the
        median of a fixed subsample.

    Notes
    -----
    k = exp(−r²/2σ²), with r the Euclidean distance. It is characteristic. Columns are not scaled,
    so one with large units drowns the others.

    Conventions differ between libraries, so set σ when you compare. A kernel written exp(−γr²) has
    σ = 1/√(2γ), and one written exp(−r²/s²) has σ = s/√2.

    References
    ----------
    - Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    >>> kstat.reference.gram([0], [0, 1, 2, 4], kernel=kstat.kernels.Gaussian(2.0)).round(3)
    array([[1.   , 0.882, 0.607, 0.135]])
    """

    _distance_power = 2
    _is_plain_gaussian = True

    def _embed(self, table: Table) -> Points:
        return self._distances(table, math.sqrt(0.5), smooth=True).apply("exponential", -LOG2_E)


@dataclasses.dataclass(frozen=True)
class Laplacian(Radial):
    """A kernel of the L1 distance, with a sharp peak that sees fine detail.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        σ, as for `Gaussian`. The default is the median nonzero L1 distance.

    Notes
    -----
    k = exp(−‖x − y‖₁/σ), with ‖·‖₁ the sum of absolute differences. It is characteristic. For the
    same profile of the Euclidean distance, use `Matern(nu=0.5)`.

    Examples
    --------
    >>> kernel = kstat.kernels.Laplacian(2.0)
    >>> kstat.reference.gram([[0, 0]], [[1, 0], [1, 1], [2, 0]], kernel=kernel).round(3)
    array([[0.607, 0.368, 0.368]])
    """

    _metric = Operation.MANHATTAN
    _distance_power = 1
    _rounded = Kernel._rounded

    def _embed(self, table: Table) -> Points:
        return self._distances(table, 1.0, smooth=False).apply("exponential", -LOG2_E)


@dataclasses.dataclass(frozen=True)
class Matern(Radial):
    """A kernel of the Euclidean distance, rougher than the Gaussian.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        σ, as for `Gaussian`.
    nu : {0.5, 1.5, 2.5}
        The smoothness ν.

    Notes
    -----
    With r the distance and s = √(2ν)·r/σ, the three kernels are exp(−s), (1 + s)·exp(−s) and (1 + s
    + s²/3)·exp(−s). All are characteristic.

    References
    ----------
    - Rasmussen and Williams (2006). Gaussian Processes for Machine Learning. MIT Press.

    Examples
    --------
    >>> kstat.reference.gram([0], [0, 1, 2, 4], kernel=kstat.kernels.Matern(2.0)).round(3)
    array([[1.   , 0.785, 0.483, 0.14 ]])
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
    """A kernel that falls slowly with distance, so that far rows still count.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        σ, as for `Gaussian`.

    Notes
    -----
    k = 1/√(1 + r²/σ²), with r the Euclidean distance. It is characteristic.

    Examples
    --------
    >>> kernel = kstat.kernels.InverseMultiquadric(2.0)
    >>> kstat.reference.gram([0], [0, 2, 20], kernel=kernel).round(3)
    array([[1.   , 0.707, 0.1  ]])
    """

    def _embed(self, table: Table) -> Points:
        return self._distances(table, 1.0, smooth=True).apply("inverse_root")


@dataclasses.dataclass(frozen=True)
class RationalQuadratic(Radial):
    """A mixture of Gaussian kernels of many bandwidths.

    Parameters
    ----------
    bandwidth : float or sequence of float, optional
        σ, as for `Gaussian`.
    alpha : float
        α, above 0. As it grows the kernel approaches `Gaussian`.

    Notes
    -----
    k = (1 + r²/2ασ²)^−α, with r the Euclidean distance. It is characteristic.

    References
    ----------
    - Rasmussen and Williams (2006). Gaussian Processes for Machine Learning. MIT Press.

    Examples
    --------
    >>> kernel = kstat.kernels.RationalQuadratic(2.0)
    >>> kstat.reference.gram([0], [0, 2, 20], kernel=kernel).round(3)
    array([[1.   , 0.667, 0.02 ]])
    """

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
    """The kernel of the energy distance and of distance covariance. It needs no bandwidth.

    Parameters
    ----------
    exponent : float
        a, above 0 and below 2. A small one tempers heavy tails.

    Notes
    -----
    k = ½(‖x‖ᵃ + ‖y‖ᵃ − ‖x − y‖ᵃ). The energy distance is 2·MMD², and the squared distance
    covariance is 4·HSIC. It is characteristic among distributions with a finite moment of order a.
    It is unbounded, so outliers weigh heavily.

    References
    ----------
    - Sejdinovic, Sriperumbudur, Gretton and Fukumizu (2013). Equivalence of distance-based and
      RKHS-based statistics in hypothesis testing. Annals of Statistics 41.

    Examples
    --------
    The energy distance between two samples:

    >>> kernel = kstat.kernels.Distance()
    >>> round(2 * kstat.mmd2([0, 1], [3, 4], kernel=kernel, estimator="biased"), 6)
    5.0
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
