"""Sums of a kernel matrix K, in linear memory, for use in other libraries.

Functions take one sample, for K[i, j] = k(x[i], x[j]), or two, for K[i, j] = k(x[i], y[j]).
An unfitted kernel is fitted on the pooled rows; pass `kernel.fit(...)` to make sums from separate
calls add up. Time is quadratic. Results are float64.

Examples
--------
>>> from kstat.kernels import Linear
>>> kstat.gram.total([1, 2, 3], kernel=Linear())
36.0
>>> kstat.gram.row_sums([1, 2, 3], kernel=Linear(), diagonal=False)
array([5., 8., 9.])
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from kstat import _engine
from kstat._data import label_samples, read_samples, read_variables
from kstat._engine import Moment, Points, Total, reads_tensors, using_routes
from kstat._utils import Array, check_flag
from kstat.kernels import Kernel
from kstat.kernels._choice import columns_each_reads, columns_read, embed_each, fit_each, fit_kernel

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

__all__ = ["group_sums", "multiply", "operator", "row_moments", "row_sums", "total", "using_routes"]


def _check_policy(nan_policy: str) -> str:
    if nan_policy == "omit":
        raise ValueError(
            "kstat.gram takes nan_policy='raise' or 'keep': omitting rows would shift the results "
            "against your weights and groups, so drop them first"
        )
    return nan_policy


def _prepare(
    x: Any, y: Any, kernel: Kernel | None, nan_policy: str, diagonal: bool = True
) -> tuple[Points, Points | None]:
    if not check_flag("diagonal", diagonal) and y is not None:
        raise ValueError("diagonal=False leaves out each row's pair with itself, so pass only x")
    named = label_samples([x] if y is None else [x, y])
    tables, _ = read_samples(named, _check_policy(nan_policy), 1, columns_read(kernel))
    fitted = fit_kernel(kernel, tables)
    return fitted._embed(tables[0]), None if y is None else fitted._embed(tables[1])


def _per_row(name: str, values: Any, count: int, most_axes: int) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if not 1 <= array.ndim <= most_axes or len(array) != count:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs one entry for each of {count} rows"
        )
    if np.ma.is_masked(values) or not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN, infinity or masked cells")
    return np.ascontiguousarray(array.T, dtype=np.float64)


def _times(rows: Points, columns: Points | None, vectors: Any, diagonal: bool = True) -> Array:
    lines = _per_row("vectors", vectors, len(rows if columns is None else columns), 2)
    return _engine.times(rows, columns, lines, diagonal=diagonal).T


@reads_tensors(is_float=True)
def total(
    x: Any,
    y: Any = None,
    *,
    kernel: Kernel | None = None,
    weights: Any = None,
    diagonal: bool = True,
    nan_policy: str = "raise",
) -> float:
    """The sum of K, or with `weights` the form wᵀKw.

    Parameters
    ----------
    x
        Rows by columns, as for `kstat.mmd2`.
    y
        A second sample. Without it, K pairs the rows of x with each other.
    kernel
        From `kstat.kernels`; None means `Auto()`.
    weights
        A number for each row. With two samples, a pair of such vectors.
    diagonal
        False leaves out the terms i = j. That needs a single sample.
    nan_policy
        "raise" or "keep". Omitting rows would shift them against your weights, so drop them first.

    Returns
    -------
    float
        The sum.

    Examples
    --------
    Sums of parts add up if they share a fitted kernel.

    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> kernel = kstat.kernels.Gaussian().fit(x)
    >>> parts = [kstat.gram.total(part, x, kernel=kernel) for part in (x[:40], x[40:])]
    >>> round(sum(parts), 2), round(kstat.gram.total(x, kernel=kernel), 2)
    (5965.79, 5965.79)
    """
    rows, columns = _prepare(x, y, kernel, nan_policy, diagonal)
    left = right = None
    if weights is not None and columns is None:
        left = right = _per_row("weights", weights, len(rows), 1)
    elif weights is not None and columns is not None:
        if len(weights) != 2:
            raise ValueError("with two samples, weights must be a pair: one vector for each")
        left = _per_row("weights[0]", weights[0], len(rows), 1)
        right = _per_row("weights[1]", weights[1], len(columns), 1)
    sums = _engine.moments(rows, [Total(weights=left)], columns)[0]
    if columns is None:
        sums *= 2
        if diagonal:
            sums += _engine.paired(rows, rows)[0] * (1.0 if left is None else left)
    return float((sums if right is None else sums * right).sum())


@reads_tensors()
def multiply(
    x: Any, y: Any = None, *, vectors: Any, kernel: Kernel | None = None, nan_policy: str = "raise"
) -> Array:
    """The product K @ vectors.

    Parameters
    ----------
    x
        As for `total`.
    y
        As for `total`.
    kernel
        As for `total`.
    nan_policy
        As for `total`.
    vectors
        One vector, or a matrix with one in each column. Each has an entry for each column of K.

    Returns
    -------
    ndarray
        A row for each row of x, and as many axes as `vectors`.

    Examples
    --------
    >>> kstat.gram.multiply([1, 2, 3], vectors=[1, 0, 1], kernel=kstat.kernels.Linear())
    array([ 4.,  8., 12.])
    """
    return _times(*_prepare(x, y, kernel, nan_policy), vectors)


@reads_tensors()
def row_sums(
    x: Any,
    y: Any = None,
    *,
    kernel: Kernel | None = None,
    diagonal: bool = True,
    nan_policy: str = "raise",
) -> Array:
    """The sum of each row of K.

    Parameters
    ----------
    x
        As for `total`.
    y
        As for `total`.
    kernel
        As for `total`.
    diagonal
        As for `total`.
    nan_policy
        As for `total`.

    Returns
    -------
    ndarray
        A sum for each row of x.

    Examples
    --------
    The row with the least sum is the one least like the others.

    >>> kstat.gram.row_sums([0, 1, 2, 9], kernel=kstat.kernels.Gaussian(1.0)).round(2)
    array([1.74, 2.21, 1.74, 1.  ])
    """
    rows, columns = _prepare(x, y, kernel, nan_policy, diagonal)
    return _times(rows, columns, np.ones(len(rows if columns is None else columns)), diagonal)


@reads_tensors()
def row_moments(
    *variables: Any, kernel: Any = None, diagonal: bool = True, nan_policy: str = "raise"
) -> dict[str, Array]:
    """The row sums of K and of its squared entries, in one pass.

    Parameters
    ----------
    *variables
        One variable, with matrix K, or two on the same rows, with matrices K and L.
    kernel
        One kernel for both, or a pair.
    diagonal
        As for `total`.
    nan_policy
        As for `total`.

    Returns
    -------
    dict
        The row sums of K and K∘K under "k" and "kk", where ∘ multiplies entry by entry. Two
        variables also give "l", "ll" and "kl".

    Examples
    --------
    >>> kstat.gram.row_moments([1, 2, 3], kernel=kstat.kernels.Linear())
    {'k': array([ 6., 12., 18.]), 'kk': array([ 14.,  56., 126.])}
    """
    if len(variables) not in (1, 2):
        raise TypeError(f"row_moments takes one or two variables, not {len(variables)}")
    tables, _ = read_variables(
        label_samples(variables), _check_policy(nan_policy), 1, columns_each_reads(kernel, 2)
    )
    kernels = fit_each(kernel, tables)
    points = embed_each(kernels, tables)
    names = ["k", "kk", "l", "ll", "kl"][: 2 if len(tables) == 1 else 5]
    wanted = [Moment(tuple(map("kl".index, name)), mirrored=True) for name in names]
    sums = _engine.moments(points, wanted)
    if check_flag("diagonal", diagonal):
        own = _engine.paired(points, points)
        sums += [own[list(moment.factors)].prod(axis=0) for moment in wanted]
    return dict(zip(names, sums, strict=True))


@reads_tensors()
def group_sums(
    x: Any,
    *,
    groups: Any,
    kernel: Kernel | None = None,
    diagonal: bool = True,
    nan_policy: str = "raise",
) -> Array:
    """The sums of K between each pair of groups.

    Parameters
    ----------
    x
        As for `total`.
    kernel
        As for `total`.
    diagonal
        As for `total`.
    nan_policy
        As for `total`.
    groups
        A label for each row. None may be missing.

    Returns
    -------
    ndarray
        Entry [a, b] sums K over rows in group a and columns in group b, in the order of
        `np.unique(groups)`.

    Examples
    --------
    >>> kstat.gram.group_sums([1, 2, 4], groups=["a", "a", "b"], kernel=kstat.kernels.Linear())
    array([[ 9., 12.],
           [12., 16.]])
    """
    rows, _ = _prepare(x, None, kernel, nan_policy, diagonal)
    read_samples({"groups": groups}, "raise", 1)  # refuses missing labels
    labels = np.asarray(groups)
    if labels.shape != (len(rows),):
        raise ValueError(f"groups has shape {labels.shape}, but x has {len(rows)} rows")
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    table = _engine.group_sums(rows[np.argsort(codes, kind="stable")], sizes)[0]
    if diagonal:
        table[np.diag_indices_from(table)] += np.bincount(codes, _engine.paired(rows, rows)[0])
    return table


def operator(
    x: Any, y: Any = None, *, kernel: Kernel | None = None, nan_policy: str = "raise"
) -> "LinearOperator":
    """K as a SciPy `LinearOperator`, for iterative solvers.

    Parameters
    ----------
    x
        As for `total`.
    y
        As for `total`.
    kernel
        As for `total`.
    nan_policy
        As for `total`.

    Returns
    -------
    scipy.sparse.linalg.LinearOperator
        Each product with it, or with its transpose, is one pass over the pairs of rows.

    Examples
    --------
    >>> from scipy.sparse.linalg import eigsh
    >>> k = kstat.gram.operator(np.linspace(0, 5, 100), kernel=kstat.kernels.Gaussian(1.0))
    >>> np.sort(eigsh(k, 3, v0=np.arange(100.0))[0]).round(1)
    array([16.1, 29.9, 43.7])
    """
    from scipy.sparse.linalg import LinearOperator

    rows, columns = _prepare(x, y, kernel, nan_policy)
    other = rows if columns is None else columns

    def forward(vectors: Array) -> Array:
        return _times(rows, columns, vectors)

    def backward(vectors: Array) -> Array:
        return _times(other, None if columns is None else rows, vectors)

    return LinearOperator((len(rows), len(other)), forward, backward, forward, np.float64, backward)
