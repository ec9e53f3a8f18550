"""What every kernel can do, and the kernels made of other kernels."""

import dataclasses
import math
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._data import Table, label_samples, read_samples
from kstat._engine import Points
from kstat._utils import Array, check_positive, column_tuple
from kstat._utils.checks import Columns
from kstat.kernels._traits import Traits, combined_traits


class Kernel:
    """A measure of similarity between rows. Kernels are immutable, and compare by value.

    `a + b`, `a * b` and `2 * a` are kernels too.
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel reaches __rmul__

    def fit(self, *samples: Any, nan_policy: str = "raise") -> "Kernel":
        """The kernel with everything that it takes from data settled on the pooled samples.

        Fitting a fitted kernel changes nothing.

        Examples
        --------
        >>> kstat.kernels.Gaussian().fit([0, 1], [4])
        Gaussian(bandwidth=3.0)
        """
        if not samples:
            raise TypeError("fit needs at least one sample")
        return self._fit(read_samples(label_samples(samples), nan_policy, 1, in_place=True)[0])

    def on(self, columns: Columns) -> "Kernel":
        """The kernel on some columns only, given by name or position."""
        return OnColumns(self, column_tuple(columns))

    @property
    def characteristic(self) -> bool | None:
        """Whether MMD with this kernel tells any two distributions apart; None if unknown."""
        return self._traits.characteristic

    # Each kernel states its own properties, so that no caller asks for its type.

    _is_plain_gaussian: ClassVar[bool] = False  # of the raw cells, in one metric
    _reads_ranks: ClassVar[bool] = False  # only, so its features are standard scores
    _distance_power: ClassVar[int] = 0  # p, if it is exp(−c·(a distance/bandwidth)^p)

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
    def _n_columns(self) -> int:
        """The number that it demands, or 0."""
        return 0

    @property
    def _reads_by_position(self) -> bool:
        return any(part._reads_by_position for part in self._parts)

    def _coded_columns(self, table: Table) -> set[int]:
        """Those that it takes for categories."""
        return {k for part in self._parts for k in part._coded_columns(table)}

    def _for_variable(self, foreign: set[Hashable]) -> "Kernel":
        """When several variables share the kernel: for one that lacks the `foreign` columns."""
        return self

    def _for_screen(self, table: Table) -> tuple["Kernel", set[int], float]:
        """The kernel of one numeric column, the columns of categories, and 1 − k of a mismatch."""
        return self, set(table.categorical), -math.expm1(-0.5)

    def _fit(self, tables: Sequence[Table]) -> "Kernel":
        return self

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
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__


def numeric_values(table: Table, kernel: Kernel) -> Array:
    """The table for a kernel that knows neither categories nor missing cells."""
    name = type(kernel).__name__.lstrip("_")
    if table.categorical:
        raise TypeError(
            f"{table.describe(table.categorical[0])} is categorical, but {name} needs numbers; "
            f"use the default kernel, or {name}().on(numeric) * Delta().on(categorical)"
        )
    values = table.floats()
    if table.keeps_missing and (missing := np.isnan(values).any(axis=0)).any():
        raise ValueError(
            f"{table.describe(int(missing.argmax()))} has missing cells, which {name} cannot keep; "
            "use the default kernel, or nan_policy='omit'"
        )
    return values


def spread_over_columns(name: str, value: Any, table: Table) -> tuple[float, ...]:
    if isinstance(value, tuple) and len(value) != table.n_columns:
        raise ValueError(
            f"{name} has {len(value)} values, but {table.label} has "
            f"{table.n_columns} columns; give one number, or one for each column"
        )
    return value if isinstance(value, tuple) else (value,) * table.n_columns


@dataclasses.dataclass(frozen=True, repr=False)
class OnColumns(Kernel):
    """`kernel.on(columns)`."""

    kernel: Kernel
    columns: tuple[Hashable, ...]

    def __post_init__(self) -> None:
        if not self.columns:
            raise ValueError("on() needs at least one column")

    def select(self, table: Table) -> Table:
        return table.columns(table.locate(self.columns))

    @property
    def _traits(self) -> Traits:
        """Whether it separates depends on whether the data has other columns."""
        inner, terms = self.kernel._traits, frozenset([frozenset(self.columns)])
        return Traits(positive=inner.positive, band_limited=inner.band_limited, terms=terms)

    _reads_by_position = True

    def _coded_columns(self, table: Table) -> set[int]:
        positions = table.locate(self.columns)
        return {positions[k] for k in self.kernel._coded_columns(self.select(table))}

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        return OnColumns(self.kernel._fit([self.select(t) for t in tables]), self.columns)

    def _embed(self, table: Table) -> Points:
        return self.kernel._embed(self.select(table))

    def _centred(self, table: Table) -> Kernel:
        return OnColumns(self.kernel._centred(self.select(table)), self.columns)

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
