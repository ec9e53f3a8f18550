"""MMD, HSIC, CKA and dHSIC from whole matrices, and their means over blocks of rows in order."""

from typing import Any

import numpy as np

from kstat._data import read_samples, read_variables
from kstat._utils import Array, is_unbiased
from kstat.kernels._choice import (
    arrays_as_vectors,
    columns_each_reads,
    columns_read,
    fit_each,
    fit_kernel,
)
from kstat.reference._kernels import dense, gram


def mmd2(
    x: Any, y: Any, *, kernel: Any = None, estimator: str = "unbiased", nan_policy: str = "raise"
) -> float:
    """`kstat.mmd2`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.mmd2`.
    kernel
        As for `kstat.mmd2`.
    estimator
        As for `kstat.mmd2`.
    nan_policy
        As for `kstat.mmd2`.

    Returns
    -------
    float
        The estimate of MMD², as in equations 3 and 5 of Gretton et al. (2012).
    """
    unbiased = is_unbiased(estimator)
    (x, y), _ = read_samples({"x": x, "y": y}, nan_policy, 2, columns_read(kernel))
    kernel = fit_kernel(kernel, [x, y])
    xx, yy, xy = dense(kernel, x, x), dense(kernel, y, y), dense(kernel, x, y)
    if not unbiased:
        return float(xx.mean() + yy.mean() - 2 * xy.mean())
    m, n = xy.shape
    np.fill_diagonal(xx, 0)
    np.fill_diagonal(yy, 0)
    return float(xx.sum() / (m * (m - 1)) + yy.sum() / (n * (n - 1)) - 2 * xy.mean())


def double_centre(k: Array) -> Array:
    """HKH, with H = I − 11ᵀ/n."""
    return k - k.mean(axis=0) - k.mean(axis=1, keepdims=True) + k.mean()


def u_centre(k: Array) -> Array:
    """The matrix K[i, j] − u[i] − u[j] with a zero diagonal whose rows sum to 0."""
    n = len(k)
    k = k - np.diag(np.diagonal(k))
    u = k.sum(axis=1) / (n - 2) - k.sum() / (2 * (n - 1) * (n - 2))
    return (k - u - u[:, None]) * (1 - np.eye(n))


def _centred(
    x: Any, y: Any, kernel: Any, unbiased: bool, nan_policy: str, vectors: bool = False
) -> list[Array]:
    variables, _ = read_variables(
        {"x": x, "y": y}, nan_policy, 4 if unbiased else 2, columns_each_reads(kernel, 2)
    )
    variables = arrays_as_vectors(kernel, variables) if vectors else variables
    pairs = zip(fit_each(kernel, variables), variables, strict=True)
    return [(u_centre if unbiased else double_centre)(dense(k, v, v)) for k, v in pairs]


def hsic(
    x: Any, y: Any, *, kernel: Any = None, estimator: str = "unbiased", nan_policy: str = "raise"
) -> float:
    """`kstat.hsic`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.hsic`.
    kernel
        As for `kstat.hsic`.
    estimator
        As for `kstat.hsic`.
    nan_policy
        As for `kstat.hsic`.

    Returns
    -------
    float
        The inner product of the centred matrices, over n(n − 3) or n².
    """
    unbiased = is_unbiased(estimator)
    a, b = _centred(x, y, kernel, unbiased, nan_policy)
    n = len(a)
    return float((a * b).sum() / (n * (n - 3) if unbiased else n**2))


def cka(
    x: Any, y: Any, *, kernel: Any = None, estimator: str = "unbiased", nan_policy: str = "raise"
) -> float:
    """`kstat.cka`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.cka`.
    kernel
        As for `kstat.cka`.
    estimator
        As for `kstat.cka`.
    nan_policy
        As for `kstat.cka`.

    Returns
    -------
    float
        The cosine between the centred matrices.
    """
    a, b = _centred(x, y, kernel, is_unbiased(estimator), nan_policy, vectors=True)
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return float((a * b).sum() / norms) if norms else 0.0


def dhsic(*variables: Any, kernel: Any = None, nan_policy: str = "raise") -> float:
    """`kstat.dhsic`, from whole matrices.

    Parameters
    ----------
    *variables
        As for `kstat.dhsic`.
    kernel
        As for `kstat.dhsic`.
    nan_policy
        As for `kstat.dhsic`.

    Returns
    -------
    float
        The squared distance from the joint kernel mean to the product of the margins.
    """
    named = {f"variable {k + 1}": data for k, data in enumerate(variables)}
    tables, _ = read_variables(named, nan_policy, 2, columns_each_reads(kernel, len(named)))
    pairs = zip(fit_each(kernel, tables), tables, strict=True)
    k = np.array([dense(one, table, table) for one, table in pairs])
    joint = k.prod(axis=0).mean()
    margins = k.mean(axis=(1, 2)).prod()
    cross = k.mean(axis=2).prod(axis=0).mean()
    return float(joint + margins - 2 * cross)


def linear_mmd2(x: Any, y: Any, *, kernel: Any) -> float:
    """The statistic of `kstat.stream.LinearMMD`.

    Parameters
    ----------
    x, y
        Arrays of rows, in the order of the stream.
    kernel
        A fitted kernel.

    Returns
    -------
    float
        The mean over disjoint pairs of consecutive rows of each sample.
    """
    pairs = min(len(x), len(y)) // 2
    first, second = np.arange(pairs) * 2, np.arange(pairs) * 2 + 1
    xx, yy, xy = (gram(a, b, kernel=kernel) for a, b in ((x, x), (y, y), (x, y)))
    terms = xx[first, second] + yy[first, second] - xy[first, second] - xy[second, first]
    return float(terms.mean())


def _blocks(x: Any, y: Any, size: int | tuple[int, int]) -> list[tuple[Any, Any]]:
    m, n = (size, size) if isinstance(size, int) else size
    count = min(len(x) // m, len(y) // n)
    return [(x[k * m : (k + 1) * m], y[k * n : (k + 1) * n]) for k in range(count)]


def block_mmd2(x: Any, y: Any, *, kernel: Any, size: int | tuple[int, int]) -> float:
    """The statistic of `kstat.stream.BlockMMD`.

    Parameters
    ----------
    x, y
        Arrays of rows, in the order of the stream.
    kernel
        A fitted kernel.
    size
        The rows of each sample in a block, or a pair of counts.

    Returns
    -------
    float
        The mean of the unbiased MMD² over the whole blocks.
    """
    return float(np.mean([mmd2(a, b, kernel=kernel) for a, b in _blocks(x, y, size)]))


def block_hsic(x: Any, y: Any, *, kernel: Any, size: int) -> float:
    """The statistic of `kstat.stream.BlockHSIC`.

    Parameters
    ----------
    x, y
        Arrays of rows, in the order of the stream.
    kernel
        A fitted kernel, or a pair.
    size
        The rows in a block.

    Returns
    -------
    float
        The mean of the unbiased HSIC over the whole blocks.
    """
    return float(np.mean([hsic(a, b, kernel=kernel) for a, b in _blocks(x, y, size)]))
