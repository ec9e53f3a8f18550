"""Functions in a kernel's space, held as weighted rows."""

import functools
import math
import numbers
from typing import Any

import numpy as np

from kstat._data import Schema, Table, match_kinds, pool, read_samples, read_variables
from kstat._engine import times
from kstat._utils import Array, require_memory
from kstat.kernels import Kernel
from kstat.kernels._choice import (
    centred_points,
    check_readable,
    columns_read,
    fit_kernel,
    reads_alike,
)
from kstat.kernels._columns import check_numbers


def own_copy(table: Table, dtype: Any = None) -> Table:
    """The table, safe from later changes to the user's array."""
    values = table.floats()
    require_memory(8.0 * values.size, f"a copy of {table.label}")
    return table._replace(values=np.array(values, dtype, order="C"), spell=None)


def one_column(table: Table) -> Array:
    """One finite number for each row."""
    if table.categorical:
        raise TypeError(f"{table.label} must hold numbers, not labels")
    if table.n_columns != 1:
        raise ValueError(f"{table.label} has shape {table.values.shape}; give one number a row")
    column = table.values[:, 0].astype(np.float64)
    if np.isnan(column).any():
        raise ValueError(f"{table.label} has missing cells; pass nan_policy='omit' to drop them")
    return column


def values_on(function: Any, table: Table, name: str) -> Array:
    """A kernel mean, or any function of the float array of rows, at each row of the table."""
    if isinstance(function, KernelMean):
        return function._at(table)
    if not callable(function):
        raise TypeError(f"{name} must be a KernelMean or a function, not {type(function).__name__}")
    check_numbers(table, name)
    rows = table.floats().view()
    rows.flags.writeable = False
    named = {f"{name}({table.label})": function(rows), table.label: np.zeros(len(rows))}
    return one_column(read_variables(named, "raise", 1)[0][0])


def _alike(first: Table, second: Table) -> list[Table]:
    """Two tables with the same columns, precision and reading of missing cells."""
    tables = match_kinds([first, Schema.of(first).arrange(second, first.label)])
    dtype = np.result_type(*(table.floats() for table in tables))
    keeps = first.keeps_missing or second.keeps_missing
    return [
        table._replace(values=table.values.astype(dtype, copy=False), keeps_missing=keeps)
        for table in tables
    ]


class KernelMean:
    """A sample as a function: the mean of the kernel centred at each of its rows.

    Parameters
    ----------
    x : array_like or table
        Rows by columns, as for `kstat.mmd2`.
    kernel : Kernel, optional
        The default is `Auto()`. What it leaves open is fitted on `x`, whatever the weights. Means
        combine only under one fitted kernel, so for several samples pass `kernel.fit(x, y)`.
    weights : array_like, optional
        One real number for each row, used as given. They may be negative. The default is 1/n.
    nan_policy : {"raise", "omit", "keep"}
        "omit" drops rows with a missing cell, and "keep" treats missing as a value.

    Notes
    -----
    It is the function Σ wᵢ·k(·, xᵢ). Call it on rows to evaluate it. `a + b`, `a - b`, `-a`, `2 *
    a` and `a / 2` are such functions too, and compute no kernel values.

    It keeps a copy of the rows, and can be pickled. Each operation is exact, in linear memory.

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    Under `Linear` the kernel means are the ordinary means, here (2, 0) and (5, 4).

    >>> from kstat.embedding import KernelMean
    >>> a = KernelMean([[1, 0], [3, 0]], kernel=kstat.kernels.Linear())
    >>> b = KernelMean([[5, 4]], kernel=a.kernel)
    >>> a([[1, 1], [10, 1]]), a.inner(b), (a - b).norm()
    (array([ 2., 20.]), 10.0, 5.0)
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a mean reaches __rmul__

    def __init__(
        self,
        x: Any,
        *,
        kernel: Kernel | None = None,
        weights: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        named = {"x": x} if weights is None else {"x": x, "weights": weights}
        (table, *given), _ = read_variables(named, nan_policy, 1, [columns_read(kernel)])
        weights = one_column(given[0]) if given else np.full(table.n_rows, 1 / table.n_rows)
        self._kernel = fit_kernel(kernel, [table])
        self._table = own_copy(table)
        self._weights = weights
        check_readable(self._kernel, table)

    @staticmethod
    def _of(kernel: Kernel, table: Table, weights: Array) -> "KernelMean":
        mean = KernelMean.__new__(KernelMean)
        mean._kernel, mean._table, mean._weights = kernel, table, weights
        return mean

    @property
    def kernel(self) -> Kernel:
        """The fitted kernel."""
        return self._kernel

    @property
    def weights(self) -> Array:
        """The weight of each row, read-only. A sum has the rows of its terms, in order."""
        view = self._weights.view()
        view.flags.writeable = False
        return view

    def __call__(self, points: Any, *, nan_policy: str | None = None) -> Array:
        """Evaluate the function, at the cost of n kernel values for each point.

        Parameters
        ----------
        points : array_like or table
            Rows with the function's columns.
        nan_policy : {"raise", "omit", "keep"}, optional
            By default missing cells are kept if the function's own were, and otherwise refused.
            "omit" gives NaN for such rows.

        Returns
        -------
        ndarray
            One value for each row.
        """
        policy = nan_policy or ("keep" if self._table.keeps_missing else "raise")
        points = [points] if isinstance(points, (numbers.Real, str)) else points
        (table,), _ = read_samples(
            {"points": points}, "keep" if policy == "omit" else policy, 0, self._kernel._reads
        )
        if policy != "omit":
            return self._at(table)
        whole = np.flatnonzero(~np.isnan(table.floats()).any(axis=1))
        values = np.full(table.n_rows, np.nan)
        values[whole] = self._at(table.rows(whole)._replace(keeps_missing=False))
        return values

    def _at(self, table: Table) -> Array:
        if not table.n_rows:
            return np.zeros(0)
        own, other = map(self._kernel._embed, _alike(self._table, table))
        return times(other, own, self._weights)

    def _check_same_space(self, other: "KernelMean") -> None:
        if not isinstance(other, KernelMean):
            raise TypeError(f"other must be a KernelMean, not {type(other).__name__}")
        if other._kernel == self._kernel and not reads_alike(self._kernel, other._kernel):
            raise ValueError(
                f"{self._kernel!r} goes by the order of the columns, which differs between the two "
                "functions; build the second with kernel=first.kernel"
            )
        if other._kernel != self._kernel:
            raise ValueError(
                f"the functions have different kernels, {self._kernel!r} and {other._kernel!r}; "
                "build both with kernel=kernel.fit(x, y), or use witness(x, y)"
            )

    @functools.cached_property
    def _balanced(self) -> bool:
        """Whether the weights sum to 0, so that products may use the kernel that rounds less."""
        return bool(abs(self._weights.sum()) <= 1e-15 * np.abs(self._weights).sum())

    def inner(self, other: "KernelMean") -> float:
        """Take the inner product with another function in the kernel's space.

        Parameters
        ----------
        other : KernelMean
            With the same fitted kernel.

        Returns
        -------
        float
            Σ wᵢ·other(xᵢ). It costs one kernel value for each pair of a row here and a row there.
        """
        self._check_same_space(other)
        own, theirs = _alike(self._table, other._table)
        kernel = self._kernel._centred(own) if self._balanced and other._balanced else self._kernel
        values = times(kernel._embed(own), kernel._embed(theirs), other._weights)
        return float((self._weights * values).sum())

    def norm(self) -> float:
        """Take the norm in the kernel's space, in time O(n²·d).

        Returns
        -------
        float
            The root of Σ wᵢ·wⱼ·k(xᵢ, xⱼ).

        Notes
        -----
        The sum rounds at 1e-12 of the kernel's values. So a norm below about 1e-6 (1e-3 for
        float32) cannot be told from 0.
        """
        kernel, table = self._kernel, self._table
        points = centred_points(kernel, table) if self._balanced else kernel._embed(table)
        return math.sqrt(max((self._weights * times(points, None, self._weights)).sum(), 0))

    def __add__(self, other: "KernelMean") -> "KernelMean":
        if not isinstance(other, KernelMean):
            return NotImplemented
        self._check_same_space(other)
        table = pool(_alike(self._table, other._table))._replace(label=self._table.label)
        return self._of(self._kernel, table, np.concatenate([self._weights, other._weights]))

    def __radd__(self, other: int) -> "KernelMean":
        """For `sum`, which starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> "KernelMean":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        if not math.isfinite(factor):
            raise ValueError(f"a kernel mean's factor must be finite, not {factor!r}")
        return self._of(self._kernel, self._table, float(factor) * self._weights)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "KernelMean":
        return self * (1 / float(divisor))

    def __neg__(self) -> "KernelMean":
        return self * -1.0

    def __sub__(self, other: "KernelMean") -> "KernelMean":
        return self + -other if isinstance(other, KernelMean) else NotImplemented

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{self._table.n_rows:,} rows>, kernel={self._kernel!r})"


def witness(
    x: Any, y: Any, *, kernel: Kernel | None = None, nan_policy: str = "raise"
) -> KernelMean:
    """Find where two samples differ: the kernel mean of `x` less that of `y`.

    Parameters
    ----------
    x, y : array_like or table
        The samples, as for `kstat.mmd2`.
    kernel : Kernel, optional
        The default is `Auto()`. Pass a test's `result.kernel` to see what that test saw.
    nan_policy : {"raise", "omit", "keep"}
        As for `kstat.mmd2`.

    Returns
    -------
    KernelMean
        A function that is positive where `x` has more mass, and negative where `y` has.

    Notes
    -----
    Its squared norm is the biased MMD². Divided by its norm, it is the unit-norm function whose
    mean differs most between the samples. The rows of `x` where it is highest are the most typical
    of the difference.

    It is an estimate, and is not 0 for two samples of one distribution. Test before you read it.

    References
    ----------
    - Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A kernel two-sample test. JMLR 13.

    Examples
    --------
    The wider sample has more mass in both tails.

    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000))
    >>> kstat.embedding.witness(x, 2 * y)([-4, 0, 4]).round(2)
    array([-0.11,  0.25, -0.12])
    """
    samples, _ = read_samples({"x": x, "y": y}, nan_policy, 1, columns_read(kernel))
    fitted = fit_kernel(kernel, samples)
    first, second = (
        KernelMean._of(fitted, sample, np.full(sample.n_rows, 1 / sample.n_rows))
        for sample in samples
    )
    check_readable(fitted, samples[0])
    return first - second
