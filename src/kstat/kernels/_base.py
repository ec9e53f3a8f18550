"""What every kernel can do, and the kernels made of other kernels."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from kstat._data import Reads, Schema, Table, label_samples, read_samples
from kstat._engine import Points
from kstat._utils import Array, check_positive, column_tuple
from kstat._utils.checks import Columns
from kstat.kernels._traits import Traits, combined_traits

FITTED_ON = "the data that the kernel was fitted on"
GLANCED_ROWS = 8
VERY_WIDE = 4096  # columns, at which even a few dozen rows take long to sort
WIDEST = 10.0  # times the gaps between rows: a bandwidth that leaves float32 digits to spare
MAX_DEPTH = 32  # of a chain of sums or products; a longer one is regrouped, to spare the stack


class Kernel:
    """The base of all kernels: a measure of similarity between two rows.

    Notes
    -----
    Kernels are immutable, and compare by value. `a + b`, `a * b` and `2 * a` are kernels too; the
    factor must be positive. For a formula of your own use `Custom`, not a subclass.

    Examples
    --------
    >>> from kstat.kernels import Delta, Gaussian, Poisson
    >>> Gaussian().on("speed") * Poisson(period=360).on("direction") + Delta().on("station")
    ((Gaussian(bandwidth=None).on(['speed']) * Poisson(period=360.0, alpha=0.5).on(['direction']))
     + Delta().on(['station']))
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel reaches __rmul__

    def fit(self, *samples: Any, nan_policy: str = "raise") -> "Kernel":
        """Settle everything that the kernel takes from data, such as its bandwidth.

        Parameters
        ----------
        *samples : array_like or table
            One or more samples with the same columns. They are pooled.
        nan_policy : {"raise", "omit", "keep"}
            As for `kstat.mmd2`.

        Returns
        -------
        Kernel
            The fitted kernel. This one is not changed.

        Notes
        -----
        A test fits its kernel in this way, and returns it as `result.kernel`. Fitting a fitted
        kernel changes nothing. One that goes by the order of the columns keeps their names, and
        finds them in any later table.

        The fit does not use `rng` or the sample that a row came from. Up to 100,000 pooled rows it
        does not depend on their order either. Past that it reads a fixed subsample.

        Examples
        --------
        The three distances are 1, 3 and 4.

        >>> kstat.kernels.Gaussian().fit([0, 1], [4])
        Gaussian(bandwidth=3.0)
        """
        if not samples:
            raise TypeError("fit needs at least one sample")
        named = label_samples(samples)
        return self._fit(read_samples(named, nan_policy, 1, self._reads, in_place=True)[0])

    def on(self, columns: Columns) -> "Kernel":
        """Restrict the kernel to some columns.

        Parameters
        ----------
        columns : str, int or sequence of them
            Names or positions.

        Returns
        -------
        Kernel
            A kernel that ignores the other columns.

        Examples
        --------
        >>> first = kstat.kernels.Linear().on(0)
        >>> kstat.reference.gram([[2, 100]], [[3, 100]], kernel=first)
        array([[6.]])
        """
        return OnColumns(self, column_tuple(columns))

    def rounded(self) -> "Kernel":
        """Round the values to a grid of 256 levels a column, which is faster on wide rows.

        Returns
        -------
        Kernel
            The same formula on rounded values. Its step is fitted on the pooled rows.

        Raises
        ------
        ValueError
            Unless the kernel is or contains `Auto`, `Gaussian`, `Matern`, `InverseMultiquadric`,
            `RationalQuadratic`, `Distance`, `Linear` or `Polynomial`.

        Notes
        -----
        From 32 columns on, the distances between rounded rows come from 8-bit integers. The step is
        part of the kernel, so a test's level stays exact, and `result.kernel` repeats the
        statistic.

        The step is the least power of two whose 256 levels cover the range of nine columns in ten.
        It is at most a sixth of a typical deviation, and of σ/√(2d) for d columns and bandwidth σ.
        `Auto` rounds its scores to sixteenths. Nothing is clipped: a column that outgrows the grid
        is only slower.

        Examples
        --------
        >>> x = np.random.default_rng(0).normal(size=(1000, 64))
        >>> kstat.kernels.Gaussian(10.0).rounded().fit(x)
        Gaussian(bandwidth=10.0).rounded(<step 0.03125>)
        """
        if not (rounded := self._rounded())._is_rounded:
            raise ValueError(
                f"rounding cannot speed up {self!r}; it serves Auto, Gaussian, Matern, "
                "InverseMultiquadric, RationalQuadratic, Distance, Linear and Polynomial"
            )
        return rounded

    @property
    def characteristic(self) -> bool | None:
        """Whether MMD with this kernel tells any two distributions apart.

        Returns
        -------
        bool or None
            None if no known rule decides.

        Examples
        --------
        >>> from kstat.kernels import Gaussian, Linear, Sinc
        >>> [k.characteristic for k in (Gaussian() * Sinc(), Linear() + Sinc(), Gaussian().on(0))]
        [True, False, None]
        """
        return self._traits.characteristic

    # Each kernel states its own properties, so that no caller asks for its type.

    _is_plain_gaussian: ClassVar[bool] = False  # of the raw cells, in one metric
    _reads_ranks: ClassVar[bool] = False  # only, so its features are standard scores
    _distance_power: ClassVar[int] = 0  # p, if it is exp(−c·(a distance/bandwidth)^p)
    _schema: Schema | None = None  # of the columns that it was fitted on, if their order matters

    @property
    def _goes_by_order(self) -> bool:
        return False

    @property
    def _parts(self) -> tuple["Kernel", ...]:
        """The kernels that it is made of."""
        return tuple(value for value in vars(self).values() if isinstance(value, Kernel))

    @property
    def _members(self) -> tuple["Kernel", ...]:
        """The kernels that a test chooses among."""
        return (self,)

    @property
    def _traits(self) -> Traits:
        return Traits()

    @property
    def _is_fitted(self) -> bool:
        return all(part._is_fitted for part in self._parts)

    @property
    def _is_bounded(self) -> bool:
        """Known to be, by a modest number, on any finite rows."""
        return bool(self._parts) and all(part._is_bounded for part in self._parts)

    @property
    def _is_rounded(self) -> bool:
        return any(part._is_rounded for part in self._parts)

    def _rounded(self) -> "Kernel":
        """With each part rounded that gains from it."""
        parts = {name: one for name, one in vars(self).items() if isinstance(one, Kernel)}
        other = copy.copy(self)
        other._set(**{name: part._rounded() for name, part in parts.items()})
        return other

    def _with_bandwidth(self, bandwidth: float) -> "Kernel":
        return dataclasses.replace(self, bandwidth=bandwidth)  # type: ignore[type-var]

    def _column_units(self, table: Table) -> Array:
        """What it divides each column by, up to a common factor."""
        return np.ones(table.n_columns)

    def _may_round(self, table: Table) -> bool:
        """False if a glance shows that its values differ by far more than their rounding."""
        if not (self._parts and self._is_bounded):
            return True
        return any(part._may_round(table) for part in self._parts)

    @property
    def _n_columns(self) -> int:
        """The number that it demands, or 0."""
        return 0

    def _coded_columns(self, table: Table) -> set[int]:
        """Those that it takes for categories."""
        return {k for part in self._parts for k in part._coded_columns(table)}

    def _for_variable(self, foreign: set[Hashable]) -> "Kernel":
        """When several variables share the kernel: for one that lacks the `foreign` columns."""
        return self

    def _for_screen(self, table: Table) -> tuple["Kernel", set[int], float]:
        """The kernel of one numeric column, the columns of categories, and 1 − k of a mismatch."""
        return self, set(table.categorical), -math.expm1(-0.5)

    def _columns_read(self, table: Table) -> set[int]:
        parts = self._parts
        return (
            {k for part in parts for k in part._columns_read(table)}
            if parts
            else {*range(table.n_columns)}
        )

    @property
    def _reads(self) -> Reads | None:
        """For a `Reader`: None if it reads every column."""
        selects = self._parts and all(part._reads for part in self._parts)
        return self._columns_read if selects else None

    def _notes(self, table: Table) -> list[str]:
        """On the columns that it cannot judge."""
        return [note for part in self._parts for note in part._notes(table)]

    @property
    def _is_blind(self) -> bool:
        """Whether no column that it reads could show anything."""
        return bool(self._parts) and all(part._is_blind for part in self._parts)

    @property
    def _schemas(self) -> tuple[Schema | None, ...]:
        """Of the parts that go by the order of the columns. Equality does not compare these."""
        own = (self._schema,) * self._goes_by_order
        return sum((part._schemas for part in self._parts), own)

    def _bound_to(self, table: Table) -> Self:
        if self._schema is not None or table.names is None or not self._goes_by_order:
            return self
        bound = copy.copy(self)
        bound._set(_schema=Schema.of(table))
        return bound

    def _arranged(self, table: Table) -> Table:
        return table if self._schema is None else self._schema.arrange(table, FITTED_ON)

    def _fit(self, tables: Sequence[Table]) -> "Kernel":
        return self._bound_to(tables[0])

    def _embed(self, table: Table) -> Points:
        """The rows as the engines read them. The kernel must be settled."""
        raise TypeError(f"{type(self).__name__} is not a complete kernel; see kstat.kernels.Custom")

    def _centred(self, table: Table) -> "Kernel":
        """A kernel that differs by f(x) + f(y), which no statistic sees, and rounds less."""
        return self

    def _set(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum._of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product._of(self, other)
        return Scaled(self, other) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__

    def __radd__(self, other: int) -> "Kernel":
        """For `sum`, which starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented


@dataclasses.dataclass(frozen=True, repr=False)
class OnColumns(Kernel):
    """`kernel.on(columns)`."""

    kernel: Kernel
    columns: tuple[Hashable, ...]

    def __post_init__(self) -> None:
        if not self.columns:
            raise ValueError("on() needs at least one column")

    def _positions(self, table: Table) -> list[int]:
        if self._schema is None or self._schema.names is None or table.names is None:
            return table.locate(self.columns)
        inner = {k for start, stop in self._schema.vectors for k in range(start + 1, stop)}
        return table.locate([name for k, name in enumerate(self._schema.names) if k not in inner])

    def select(self, table: Table) -> Table:
        return table.columns(self._positions(table))

    def _around(self, kernel: Kernel) -> "OnColumns":
        other = copy.copy(self)
        other._set(kernel=kernel)
        return other

    @property
    def _traits(self) -> Traits:
        """Whether it separates depends on whether the data has other columns."""
        inner, terms = self.kernel._traits, frozenset([frozenset(self.columns)])
        return Traits(positive=inner.positive, band_limited=inner.band_limited, terms=terms)

    @property
    def _goes_by_order(self) -> bool:
        return any(isinstance(column, int) for column in self.columns)

    @property
    def _reads(self) -> Reads:
        return self._columns_read

    def _columns_read(self, table: Table) -> set[int]:
        positions = self._positions(table)
        return {positions[k] for k in self.kernel._columns_read(table.columns(positions))}

    def _notes(self, table: Table) -> list[str]:
        return self.kernel._notes(self.select(table))

    def _may_round(self, table: Table) -> bool:
        some = self.select(table.rows(slice(GLANCED_ROWS)))
        return not self._is_bounded or self.kernel._may_round(some)

    def _coded_columns(self, table: Table) -> set[int]:
        positions = self._positions(table)
        return {positions[k] for k in self.kernel._coded_columns(self.select(table))}

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        selected = [self.select(table) for table in tables]
        return self._around(self.kernel._fit(selected))._bound_to(selected[0])

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(self.select(table))

    def _centred(self, table: Table) -> Kernel:
        return self._around(self.kernel._centred(self.select(table)))

    def __repr__(self) -> str:
        return f"{self.kernel!r}.on({list(self.columns)})"


@dataclasses.dataclass(frozen=True, repr=False)
class Scaled(Kernel):
    """`factor * kernel`."""

    kernel: Kernel
    factor: float

    def __post_init__(self) -> None:
        self._set(factor=check_positive("a kernel's factor", self.factor))

    @property
    def _traits(self) -> Traits:
        return self.kernel._traits

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        return Scaled(self.kernel._fit(tables), self.factor)

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(table).apply("affine", self.factor)

    def _centred(self, table: Table) -> Kernel:
        return Scaled(self.kernel._centred(table), self.factor)

    def __repr__(self) -> str:
        return f"({self.factor!r} * {self.kernel!r})"


@dataclasses.dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    @classmethod
    def _of(cls, left: Kernel, right: Kernel) -> Kernel:
        def terms(kernel: Kernel) -> list[Kernel]:
            return terms(kernel.left) + terms(kernel.right) if isinstance(kernel, cls) else [kernel]

        def balanced(some: list[Kernel]) -> Kernel:
            half = len(some) // 2
            return cls(balanced(some[:half]), balanced(some[half:])) if half else some[0]

        pair = cls(left, right)
        for side in ("left", "right"):
            deepest, depth = pair, 0
            while isinstance(deepest := getattr(deepest, side), cls):
                depth += 1
            if depth >= MAX_DEPTH:
                return balanced(terms(pair))
        return pair

    @property
    def _traits(self) -> Traits:
        return combined_traits(
            self.left._traits, self.right._traits, multiply=isinstance(self, Product)
        )

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        return type(self)(self.left._fit(tables), self.right._fit(tables))


class Sum(_Pair):
    """`left + right`."""

    def _embed(self, table: Table) -> Points:
        return self.left._embed(table) + self.right._embed(table)

    def _centred(self, table: Table) -> Kernel:
        return Sum(self.left._centred(table), self.right._centred(table))

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(_Pair):
    """`left * right`."""

    def _embed(self, table: Table) -> Points:
        return self.left._embed(table) * self.right._embed(table)

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"
