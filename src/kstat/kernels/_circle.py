"""Kernels of angles and other periodic quantities (Fukumizu, example 2).

With δ = 2π(x − y)/period, each is a series Σ aₙ·exp(inδ), and is characteristic on the circle if
aₙ > 0 for every n ≠ 0. Several columns lie on a torus, where the kernel is the product over them.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points
from kstat._utils import Array, check_count, check_per_column, check_positive, require_memory
from kstat.kernels._base import Kernel
from kstat.kernels._columns import numeric_values, spread_over_columns
from kstat.kernels._traits import Traits

MAX_ORDER = 1000  # harmonic n magnifies the rounding of an angle n times
MAX_ALPHA = 0.999  # and Poisson's peak 1/(1 − α) times
MAX_ANGLES = 32  # a product of more cosines is nearly 0, and surely not what was meant
FEW_HARMONICS = 6  # past this two sines cost less than an inner product of features
MERGED_FEATURES = 16  # one more step of a program costs as much as this many features


def _series(turns: Sequence[Array], coefficients: Sequence[float]) -> Points:
    """The product over columns of a₀ + 2·Σ aₙ·cos nδ, as inner products of features."""
    terms = [(n, 0.0, math.sqrt(2 * a if n else a)) for n, a in enumerate(coefficients) if a]
    terms += [(n, 0.25, size) for n, _, size in terms if n]  # a sine lags by a quarter turn
    width = max(len(terms), 5) * (len(turns) + 2)
    require_memory(8.0 * width * len(turns[0]), "the Fourier features")
    harmonics, lags, sizes = np.asarray(terms).T
    groups: list[Array] = []
    for turn in turns:
        features = sizes * np.cos(math.tau * (turn * harmonics - lags))
        if groups and groups[-1].shape[1] * len(terms) <= MERGED_FEATURES:
            features = (groups.pop()[:, :, None] * features[:, None]).reshape(len(turn), -1)
        groups.append(features)
    return Points.product(Points.metric(Operation.DOT, features) for features in groups)


def _sine_ratios(turns: Sequence[Array], count: int) -> Points:
    """The product over columns of sin(count·δ/2)/sin(δ/2), with δ in [0, π]."""
    gaps = (Points.metric(Operation.MANHATTAN, turn) for turn in turns)
    return Points.product(gap.apply("sine_ratio", count) for gap in gaps)


@dataclasses.dataclass(frozen=True)
class Periodic(Kernel):
    """A kernel with a period: one number, or one for each column."""

    period: Any = dataclasses.field(default=math.tau, kw_only=True)

    _has_every_harmonic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set(period=check_per_column("period", self.period))

    @property
    def _traits(self) -> Traits:
        full = self._has_every_harmonic
        return Traits(full, full, positive=True, band_limited=not full, domain=self.period)

    @property
    def _goes_by_order(self) -> bool:
        return isinstance(self.period, tuple)

    def _turns(self, table: Table) -> list[Array]:
        """Each column as a share of its period, in [0, 1]. The remainder loses no offset's bits."""
        periods = spread_over_columns("period", self.period, table, self)
        # Rounding a float32 angle would break the accuracy bound at any sharp peak.
        values = numeric_values(table, self).astype(np.float64, copy=False)
        return [values[:, k : k + 1] % period / period for k, period in enumerate(periods)]


@dataclasses.dataclass(frozen=True)
class CircleQuadratic(Periodic):
    """A characteristic kernel of angles or times of day, with nothing to tune.

    Parameters
    ----------
    period : float or sequence of float, optional
        One number, or one for each column: 360 for degrees, 24 for hours. The default is 2π.

    Notes
    -----
    k = (π − δ)², with δ = 2π(x − y)/period taken in [0, 2π). Its Fourier coefficients are a₀ = π²/3
    and aₙ = 2/n². On several columns it is the product over them.

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    23:00 is as near to 01:00 as to 21:00.

    >>> clock = kstat.kernels.CircleQuadratic(period=24)
    >>> kstat.reference.gram([23], [1, 11, 21], kernel=clock).round(2)
    array([[6.85, 0.  , 6.85]])
    """

    _has_every_harmonic = True

    def _embed(self, table: Table) -> Points:
        # (π − δ)² is even about δ = 0 and about δ = π, so |x − y| needs no wrapping.
        gaps = (Points.metric(Operation.MANHATTAN, turn, math.tau) for turn in self._turns(table))
        return Points.product(gap.apply("power", -math.pi, 2) for gap in gaps)


@dataclasses.dataclass(frozen=True)
class Poisson(Periodic):
    """A characteristic kernel of angles, with a peak whose width can be set.

    Parameters
    ----------
    alpha : float
        α, above 0 and at most 0.999. The peak is about 1 − α radians wide.
    period : float or sequence of float, optional
        As for `CircleQuadratic`.

    Notes
    -----
    k = 1/(1 − 2α·cos δ + α²), with δ = 2π(x − y)/period. Its Fourier coefficients are aₙ = α^|n|/(1
    − α²). The paper's example 2 gives them without the factor 1/(1 − α²).

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    >>> compass = kstat.kernels.Poisson(0.5, period=360)
    >>> kstat.reference.gram([0], [0, 90, 180, 350], kernel=compass).round(2)
    array([[4.  , 0.8 , 0.44, 3.77]])
    """

    alpha: float = 0.5

    _has_every_harmonic = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=check_positive("alpha", self.alpha))
        if self.alpha > MAX_ALPHA:
            raise ValueError(f"alpha must be above 0 and at most {MAX_ALPHA}, not {self.alpha!r}")

    def _embed(self, table: Table) -> Points:
        # The denominator as (1 − α)² + α·chord² does not cancel at the peak.
        angles = (math.tau * turn for turn in self._turns(table))
        places = (np.concatenate([np.cos(angle), np.sin(angle)], axis=1) for angle in angles)
        chords = (Points.metric(Operation.SQUARED, place) for place in places)
        floor = (1 - self.alpha) ** 2
        return Points.product(c.apply("affine", self.alpha, floor) for c in chords).apply(
            "reciprocal", 1
        )


@dataclasses.dataclass(frozen=True)
class Cosine(Periodic):
    """The cosine of the gap between two angles. It compares only their mean resultants.

    Parameters
    ----------
    period : float or sequence of float, optional
        As for `CircleQuadratic`.

    Notes
    -----
    k = cos δ, with δ = 2π(x − y)/period. It has only the first harmonic, so it cannot tell events
    at midnight and noon from events spread over the day.

    It is not the cosine similarity of vectors: for that, use `Linear` on rows of unit length. With
    the default period it refuses a column of vectors, or more than 32 columns.

    Examples
    --------
    >>> kstat.reference.gram([0], [0, 4, 12], kernel=kstat.kernels.Cosine(period=24)).round(2)
    array([[ 1. ,  0.5, -1. ]])
    """

    def _embed(self, table: Table) -> Points:
        if self.period == math.tau and (table.vectors or table.n_columns > MAX_ANGLES):
            raise ValueError(
                f"Cosine is a kernel of angles, but {table.label} looks like vectors; for "
                "their cosine similarity, scale each row to unit length and use Linear(). For "
                "angles, give a period for each column"
            )
        return _series(self._turns(table), [0, 0.5])


@dataclasses.dataclass(frozen=True)
class _Truncated(Periodic):
    order: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(order=check_count("order", self.order, 1, MAX_ORDER))


@dataclasses.dataclass(frozen=True)
class Dirichlet(_Truncated):
    """A kernel of angles that weighs the first harmonics alike, and is blind to the rest.

    Parameters
    ----------
    order : int
        N, the highest harmonic: from 1 to 1,000.
    period : float or sequence of float, optional
        As for `CircleQuadratic`.

    Notes
    -----
    k = sin((N + ½)δ)/sin(δ/2), with δ = 2π(x − y)/period. Its Fourier coefficients are 1 up to N.

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    >>> kernel = kstat.kernels.Dirichlet(2, period=360)
    >>> kstat.reference.gram([0], [0, 90, 180], kernel=kernel).round(2)
    array([[ 5., -1.,  1.]])
    """

    def _embed(self, table: Table) -> Points:
        if self.order <= FEW_HARMONICS:
            return _series(self._turns(table), [1] * (self.order + 1))
        return _sine_ratios(self._turns(table), 2 * self.order + 1)


@dataclasses.dataclass(frozen=True)
class Fejer(_Truncated):
    """A kernel of angles that weighs the first harmonics less and less, and is blind to the rest.

    Parameters
    ----------
    order : int
        N, as for `Dirichlet`.
    period : float or sequence of float, optional
        As for `CircleQuadratic`.

    Notes
    -----
    k = (sin((N + 1)δ/2)/sin(δ/2))²/(N + 1), with δ = 2π(x − y)/period. Its Fourier coefficients are
    1 − |n|/(N + 1) up to N. Unlike `Dirichlet`, it is never negative.

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    >>> kernel = kstat.kernels.Fejer(2, period=360)
    >>> kstat.reference.gram([0], [0, 90, 180], kernel=kernel).round(2)
    array([[3.  , 0.33, 0.33]])
    """

    def _embed(self, table: Table) -> Points:
        turns, count = self._turns(table), self.order + 1
        if self.order <= FEW_HARMONICS:
            return _series(turns, [1 - n / count for n in range(count)])
        ratios = _sine_ratios(turns, count).apply("affine", count ** (-len(turns) / 2))
        return ratios.apply("power", 0, 2)


@dataclasses.dataclass(frozen=True)
class Fourier(Periodic):
    """A kernel of angles with the harmonics that you choose.

    Parameters
    ----------
    coefficients : sequence of float
        a₀, a₁, …: at most 1,001 non-negative numbers, not all 0.
    period : float or sequence of float, optional
        As for `CircleQuadratic`.

    Notes
    -----
    k = a₀ + 2·Σ aₙ·cos nδ, with δ = 2π(x − y)/period. No finite series is characteristic. Time and
    memory grow with the count of nonzero coefficients.

    Examples
    --------
    The second harmonic alone compares axes, whichever way they point.

    >>> axial = kstat.kernels.Fourier([0, 0, 0.5], period=360)
    >>> kstat.reference.gram([10], [100, 190], kernel=axial)
    array([[-1.,  1.]])
    """

    coefficients: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.coefficients) != 1:
            raise TypeError(f"coefficients must be a list of numbers, not {self.coefficients!r}")
        checked = tuple(check_positive("coefficients", a, zero=True) for a in self.coefficients)
        if not any(checked) or len(checked) > MAX_ORDER + 1:
            raise ValueError(
                f"coefficients must be at most {MAX_ORDER + 1:,} numbers, some of them positive"
            )
        self._set(coefficients=checked)

    def _embed(self, table: Table) -> Points:
        return _series(self._turns(table), self.coefficients)
