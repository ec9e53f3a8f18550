"""Kernels with nothing to fit: inner products, equality, and the user's own function."""

import dataclasses
from collections.abc import Callable

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points, Step
from kstat._utils import Array, check_count, check_positive
from kstat.kernels._base import VERY_WIDE, Kernel
from kstat.kernels._columns import check_numbers, may_hold_huge_cells, numeric_values
from kstat.kernels._rounded import Roundable
from kstat.kernels._rows import comparable_codes
from kstat.kernels._traits import Traits


@dataclasses.dataclass(frozen=True)
class Linear(Roundable):
    """The inner product, which sees only means and covariances.

    Notes
    -----
    k = x·y. MMD² is the squared gap between the means, and HSIC the sum of the squared covariances.
    It is not characteristic. On rows of unit length it is the cosine similarity.

    Examples
    --------
    The means are 1 and 4.

    >>> round(kstat.mmd2([0, 2], [3, 5], kernel=kstat.kernels.Linear(), estimator="biased"), 6)
    9.0
    """

    _traits = Traits(band_limited=True)

    def _may_round(self, table: Table) -> bool:
        return may_hold_huge_cells(table)

    def _embed(self, table: Table) -> Points:
        return Points.metric(Operation.DOT, numeric_values(table, self))

    def _centred(self, table: Table) -> Kernel:
        count = 64 if table.n_columns < VERY_WIDE else 5
        some = table.rows(slice(None, None, max(table.n_rows // count, 1)))
        # Saved streams hold sums about this origin, the median of those rows.
        ordered = np.sort(numeric_values(some, self), axis=0)
        low, high = ordered[(some.n_rows - 1) // 2], ordered[some.n_rows // 2]
        return _Linear(tuple((low / 2 + high / 2).tolist()))


@dataclasses.dataclass(frozen=True)
class _Linear(Kernel):
    """(x − origin)·(y − origin)."""

    origin: tuple[float, ...]

    def _embed(self, table: Table) -> Points:
        values = numeric_values(table, self)
        origin = np.asarray(self.origin, dtype=values.dtype, like=values)
        return Points.metric(Operation.DOT, values - origin)


@dataclasses.dataclass(frozen=True)
class Polynomial(Roundable):
    """A power of the inner product, which compares moments up to its degree.

    Parameters
    ----------
    degree : int
        From 1 to 64.
    offset : float
        At least 0. At 0 only the moments of exactly that degree count.
    scale : float
        Above 0.

    Notes
    -----
    k = (scale·x·y + offset)^degree. It is not characteristic, and computes in float64. The kernel
    of KID, for d columns, is `Polynomial(3, scale=1 / d)`.

    Examples
    --------
    >>> kstat.reference.gram([2], [0, 1, 2], kernel=kstat.kernels.Polynomial(2))
    array([[ 1.,  9., 25.]])
    """

    degree: int = 2
    offset: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            degree=check_count("degree", self.degree, 1, 64),
            offset=check_positive("offset", self.offset, zero=True),
            scale=check_positive("scale", self.scale),
        )

    @property
    def _traits(self) -> Traits:
        return Traits(positive=self.offset > 0, band_limited=True)

    def _embed(self, table: Table) -> Points:
        # The power multiplies the rounding of each product, past the bound of float32.
        values = numeric_values(table, self).astype(np.float64, copy=False)
        products = Points.metric(Operation.DOT, values, self.scale**0.5)
        return products.apply("power", self.offset, self.degree)


@dataclasses.dataclass(frozen=True)
class Delta(Kernel):
    """The kernel of labels: 1 if two rows are equal in every column, and otherwise 0.

    Notes
    -----
    Columns may be of any kind. MMD² is the sum of the squared gaps between the shares of each
    distinct row. It is characteristic on a countable set, and useless where no two rows are equal.

    Examples
    --------
    The shares of "a" and of "b" each differ by a half.

    >>> x, y = ["a", "a", "a", "b"], ["a", "b", "b", "b"]
    >>> round(kstat.mmd2(x, y, kernel=kstat.kernels.Delta(), estimator="biased"), 6)
    0.5
    """

    _traits = Traits(True, True, domain="countable")
    _is_bounded = True

    def _coded_columns(self, table: Table) -> set[int]:
        return set(range(table.n_columns))

    def _may_round(self, table: Table) -> bool:
        return False

    def _for_screen(self, table: Table) -> tuple[Kernel, set[int], float]:
        return self, self._coded_columns(table), 1.0

    def _embed(self, table: Table) -> Points:
        return Points.metric(Operation.MISMATCH, comparable_codes(table)).apply("indicator")


@dataclasses.dataclass(frozen=True)
class Custom(Kernel):
    """A kernel computed by your own Python function.

    Parameters
    ----------
    function : callable
        Takes read-only float arrays of shapes (m, d) and (n, d), and returns the (m, n) kernel
        values. It must be symmetric and positive definite.

    Notes
    -----
    It is called on blocks of rows, so memory stays linear, but it is slower than a compiled kernel.
    It reads only numbers: for labels, multiply it by `Delta` on their columns, or use
    `Precomputed`. A stream or baseline with this kernel can be pickled, but not saved.

    Examples
    --------
    >>> overlap = kstat.kernels.Custom(lambda a, b: np.minimum(a, b.T))
    >>> round(kstat.mmd2([1, 2], [3, 4], kernel=overlap), 12)
    1.0
    """

    function: Callable[[Array, Array], Array]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Custom needs a function of two arrays, not {self.function!r}")

    _goes_by_order = True

    def _evaluate(self, a: Array, b: Array) -> Array:
        a, b = a.view(), b.view()
        a.flags.writeable = b.flags.writeable = False
        block = np.asarray(self.function(a, b))
        if block.shape != (len(a), len(b)) or block.dtype.kind not in "biuf":
            raise ValueError(
                f"Custom's function got arrays of shapes {a.shape} and {b.shape}, so it "
                f"must return real numbers of shape {(len(a), len(b))}, "
                f"not {block.dtype} of shape {block.shape}"
            )
        return block

    def _embed(self, table: Table) -> Points:
        table = self._arranged(table)
        check_numbers(table, "Custom's function")
        return Points((Step(Operation.GIVEN, function=self._evaluate),), (table.floats(),))
