"""The projection of a function on the span of a sample (Tanaka et al., section 4)."""

import math
from typing import Any

import numpy as np

from kstat._data import Table, read_variables
from kstat._engine import Points
from kstat._features.nystrom import NystromMap
from kstat._linalg import MAX_RANK, CholeskyFactor, Tridiagonal, cross_products, factor_within
from kstat._utils import Array, check_count, check_positive, generator
from kstat.embedding._mean import KernelMean, one_column, own_copy, values_on
from kstat.kernels import Kernel
from kstat.kernels._choice import columns_read, fit_kernel

LEAST_RTOL = 1e-12  # the accuracy of a kernel value


class Projection(KernelMean):
    """What `projection` returns: a `KernelMean` on some of the rows, which knows its error.

    Call it on rows to evaluate it.

    Parameters
    ----------
    kernel, table, weights, norm
        Set by `projection`. Do not build one directly.
    """

    def __init__(self, kernel: Kernel, table: Table, weights: Array, norm: float) -> None:
        self._kernel, self._table, self._weights, self._norm = kernel, table, weights, norm

    def norm(self) -> float:
        """Give the norm of the projection, at no further cost.

        Returns
        -------
        float
            ‖Pf‖ = √(fᵀG⁺f), which for f in the kernel's space is at most ‖f‖.
        """
        return self._norm

    def error(self, norm: float) -> float:
        """Give the squared distance from f to its projection.

        Parameters
        ----------
        norm : float
            ‖f‖ in the kernel's space, which the sample cannot tell.

        Returns
        -------
        float
            ‖f − Pf‖² = ‖f‖² − ‖Pf‖². A value below 0, beyond rounding, shows that no function of
            that norm in the kernel's space has the sampled values.
        """
        return check_positive("norm", norm, zero=True) ** 2 - self._norm**2


def _span(points: Points, rank: int, rtol: float, rng: np.random.Generator) -> CholeskyFactor:
    factor = factor_within(points, rank, rtol / 1000, rng)
    trace = np.einsum("ij,ij->", factor.features, factor.features)
    if len(factor.pivots) == rank and factor.residual.sum() > rtol * trace:
        raise ValueError(
            f"under this kernel the span of x has more than rank={rank:,} dimensions; "
            f"raise rank (at most {MAX_RANK:,}) or rtol, or use fewer rows or a smoother kernel"
        )
    return factor


def _least_squares(features: Array, values: Array, rtol: float) -> Array:
    """Within the directions whose eigenvalues pass `rtol` of the largest."""
    reduced = Tridiagonal(cross_products(features, features))
    spectrum = reduced.eigenvalues()
    kept = spectrum[spectrum > rtol * spectrum[0]]
    rotated = reduced.apply_q(np.einsum("ij,i->j", features, values)[None], transposed=True)
    if 2 * len(kept) > len(spectrum) and spectrum[-1] > 1e-4 * kept[-1]:
        # Few are dropped, and they are large enough to be solved for and then taken out.
        dropped = reduced.eigenvectors(len(spectrum), len(kept))
        solved = reduced.solve(rotated, 1e-17 * kept[-1:])[0][:, 0, 0]
        solved -= np.einsum("i,ij->j", np.einsum("ij,j->i", dropped, solved), dropped)
    else:
        vectors = reduced.eigenvectors(len(kept))
        solved = np.einsum("i,ij->j", np.einsum("ij,j->i", vectors, rotated[0]) / kept, vectors)
    return reduced.apply_q(solved[None])[0]


def projection(
    x: Any,
    f: Any,
    *,
    kernel: Kernel | None = None,
    rtol: float = 1e-10,
    rank: int = 2048,
    rng: Any = None,
    nan_policy: str = "raise",
) -> Projection:
    """Interpolate a function from its values at some rows, with the least norm.

    Parameters
    ----------
    x : array_like or table
        Rows by columns, as for `kstat.mmd2`.
    f : array_like, KernelMean or callable
        Its value at each row, or a function of the (n, d) array of rows. Values must be free of
        noise: for noisy ones use `smallest_rkhs`.
    kernel : Kernel, optional
        The default is `Auto()`.
    rtol : float
        The pseudo-inverse drops eigenvalues below this share of the largest. At least 1e-12, and
        below 1.
    rank : int
        The most that the rank of the kernel matrix may be, up to 4,096. Past it the call is
        refused.
    rng : int or numpy.random.Generator, optional
        For the pivots of that matrix's factor. The default is a fixed seed.
    nan_policy : {"raise", "omit", "keep"}
        As for `kstat.hsic`.

    Returns
    -------
    Projection
        A function that can be evaluated anywhere.

    Notes
    -----
    With G the kernel matrix, Pf = Σ (G⁺f)ᵢ·k(·, xᵢ) is the orthogonal projection of f on the span
    of the sample. It takes time O(n·r²) and memory O(n·r), with r the rank of G.

    References
    ----------
    - Tanaka, Imai, Kudo and Miyakoshi (2008). Optimal kernel in a class of kernels with an
      invariant metric.

    Examples
    --------
    This f has band limit 1. The error grows as the space grows beyond that, which is the paper's
    theorem 3.

    >>> from kstat.kernels import Sinc
    >>> from kstat.selection import projection
    >>> f = kstat.embedding.KernelMean([3.3, 9.1], kernel=Sinc(1.0), weights=[2, -1])
    >>> x = np.arange(0, 15, 2.5)
    >>> [round(projection(x, f, kernel=Sinc(a)).error(f.norm()), 2) for a in (1, 2, 4)]
    [0.0, 0.51, 1.14]
    """
    rank, rtol = check_count("rank", rank, 1, MAX_RANK), check_positive("rtol", rtol)
    if not LEAST_RTOL <= rtol < 1:
        raise ValueError(f"rtol must be at least {LEAST_RTOL} and below 1, not {rtol}")
    rng = generator(rng, fixed=True)
    (table, *given), _ = read_variables(
        {"x": x} | ({} if callable(f) else {"f": f}), nan_policy, 1, [columns_read(kernel)]
    )
    table = own_copy(table, np.float64)
    values = one_column(given[0]) if given else values_on(f, table, "f")
    fitted = fit_kernel(kernel, [table])
    points = fitted._embed(table)
    if len(points) > 8 * rank:  # a refusal comes sooner from part of the rows
        _span(points[:: len(points) // (2 * rank)], rank, rtol, rng)
    factor = _span(points, rank, rtol, rng)
    features = factor.features
    if not len(factor.pivots):
        return Projection(fitted, table.rows(slice(1)), np.zeros(1), 0.0)
    coordinates = _least_squares(features, values, rtol)
    weights = NystromMap.of_factor(points, factor).weights(coordinates)
    return Projection(fitted, table.rows(factor.pivots), weights, math.hypot(*coordinates))
