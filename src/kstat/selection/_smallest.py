"""Which of several spaces is the smallest that holds a function seen through noise?"""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat import _engine
from kstat._data import Table, read_variables
from kstat._features.anchor import most_central
from kstat._linalg import MAX_RANK, Ridge, cross_products
from kstat._utils import Array, check_count, generator, progress_bar
from kstat.embedding._coordinates import centred_coordinates
from kstat.embedding._mean import KernelMean, one_column, own_copy
from kstat.kernels import Kernel
from kstat.kernels._choice import check_readable, fit_kernel

RIDGES = 1e-10, 1e3  # the range of γ, as a share of the trace of the centred kernel matrix
TOLERANCE = 1e-11  # leaves out so little that no γ in that range notices
LEAST_MISFIT = 1e-15
PATCH_ROWS = 1024
CLEAR_GAP = 6.0  # between scores: odds of 20 to 1


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """What `smallest_rkhs` returns: the chosen kernel, and the regression under it.

    Attributes
    ----------
    kernel : Kernel
        The chosen kernel, fitted.
    kernels : tuple of Kernel
        Each candidate, fitted.
    scores : ndarray
        For each candidate, −2·log evidence, up to one constant. The least wins, and a gap of 6 is
        odds of 20 to 1.
    noise : float
        The standard deviation of the noise, estimated under the chosen kernel.
    function : KernelMean
        The fit, less its intercept.
    intercept : float
        The fit is `intercept + function(x)`.
    """

    kernel: Kernel
    kernels: tuple[Kernel, ...] = dataclasses.field(repr=False)
    scores: Array
    noise: float
    function: KernelMean = dataclasses.field(repr=False)
    intercept: float = dataclasses.field(repr=False)

    def predict(self, x: Any, *, nan_policy: str | None = None) -> Array:
        """Evaluate the ridge regression under the chosen kernel.

        Parameters
        ----------
        x : array_like or table
            Rows with the columns that were fitted.
        nan_policy : {"raise", "omit", "keep"}, optional
            As for calling a `KernelMean`.

        Returns
        -------
        ndarray
            One value for each row.
        """
        return self.intercept + self.function(x, nan_policy=nan_policy)


class _Fit(NamedTuple):
    score: float
    noise: float
    function: KernelMean
    intercept: float
    truncated: bool


def _fit(kernel: Kernel, table: Table, y: Array, rank: int, rng: Generator) -> _Fit:
    """The best ridge γ for a centred y of unit length."""
    features = centred_coordinates(kernel, table, rank, TOLERANCE, rng)
    trace, freedom = features.trace or 1.0, len(y) - 1
    cross = np.einsum("ij,i->j", features.values, y)[None]
    regression = Ridge(cross_products(features.values, features.values), cross, np.ones(1), freedom)
    # Each round zooms in on the best of a grid, as the score can have several local minima.
    ridges = trace * np.geomspace(*RIDGES, 131)
    for _ in range(4):
        (scores,), (explained,) = regression.evidence(ridges, LEAST_MISFIT)
        scores += features.rest / ridges  # Titsias's charge for what the factor leaves out
        best = int(scores.argmin())
        ridge = ridges[best]
        ridges = np.geomspace(ridges[max(best - 1, 0)], ridges[min(best + 1, len(ridges) - 1)], 21)
    coordinates = regression.coefficients(np.array([ridge]))[0]
    noise = math.sqrt(max(1 - explained[best], LEAST_MISFIT) / freedom)
    function = features.function(coordinates)
    intercept = (features.values[0] * coordinates).sum() - function._at(table.rows(slice(1)))[0]
    truncated = len(coordinates) == rank and features.rest > ridge
    return _Fit(scores[best], noise, function, intercept, truncated)


def _check_choice(
    kernels: Sequence[Kernel],
    fits: Sequence[_Fit],
    table: Table,
    y: Array,
    rank: int,
    rng: Generator,
) -> None:
    """Refuse if a candidate lost only by its rank, and wins on a patch of that many rows."""
    chosen = int(np.argmin([fit.score for fit in fits]))
    rivals = [at for at, fit in enumerate(fits) if fit.truncated and at != chosen]
    if not rivals:
        return
    points = fit_kernel(None, [table])._embed(table)
    nearness = _engine.matrix(points[most_central(points)], points)[0, 0]
    rows = np.argsort(-nearness, kind="stable")[: min(rank, PATCH_ROWS)]
    y = y[rows] - y[rows].mean()
    if not y.any():
        return
    y /= np.abs(y).max()
    y /= math.sqrt((y * y).sum())
    patch = table.rows(rows)
    local = {at: _fit(kernels[at], patch, y, rank, rng).score for at in [chosen, *rivals]}
    if local[best := min(rivals, key=local.__getitem__)] < local[chosen] - CLEAR_GAP:
        raise ValueError(
            f"rank={rank:,} is too low for {kernels[best]!r}, which fits part of the data best; "
            f"raise rank (at most {MAX_RANK:,}), or use a smaller region of x"
        )


def _listed(kernels: Any) -> list[Any]:
    listed = list(kernels) if isinstance(kernels, Iterable) else [None]
    if not all(isinstance(kernel, Kernel) for kernel in listed):
        raise TypeError(
            f"kernels must be a list of kernels, such as [Sinc(1.0), Sinc(2.0)], not {kernels!r}"
        )
    if not listed:
        raise ValueError("kernels is empty; give at least one candidate")
    return listed


def smallest_rkhs(
    x: Any,
    y: Any,
    kernels: Iterable[Kernel],
    *,
    rank: int = 2048,
    rng: Any = None,
    nan_policy: str = "raise",
) -> Selection:
    """Choose the kernel whose space is the smallest that holds f, from y = f(x) + noise.

    Parameters
    ----------
    x : array_like or table
        Rows by columns, as for `kstat.mmd2`; at least 3.
    y : array_like
        One number for each row. The noise should be independent, with one variance.
    kernels : iterable of Kernel
        The candidates, in any order. They need not be nested, nor scaled alike.
    rank : int
        The most columns in the factor of a kernel matrix, up to 4,096.
    rng : int or numpy.random.Generator, optional
        For the factors' pivots. The default is a fixed seed.
    nan_policy : {"raise", "omit", "keep"}
        As for `kstat.hsic`.

    Returns
    -------
    Selection
        The chosen kernel, every score, the noise level and the fitted function.

    Notes
    -----
    Tanaka et al. show that the smallest space is best, but not how to find it. Here each candidate
    is scored by its evidence: the likelihood of y if f is a constant plus a Gaussian process with
    that kernel, at the best scale and noise level. With G the kernel matrix,

        score = min over γ of (n − 1)·ln yᵀ(G + γI)⁻¹y + ln det(G + γI),

    where G and y are taken orthogonal to the constants, and y has length 1. Too small a space
    cannot fit y, and too large a one pays for dimensions that it does not use. If the largest
    candidate wins, add larger ones.

    A kernel matrix of rank r takes time O(n·r²) and about 12·n·r bytes. For `Sinc(a)` on a cube of
    side T in d dimensions, r is about (aT/π + 10)ᵈ. So many rows are cheap, and many columns are
    not. Band limits closer than a few times π/T are hard to tell apart.

    A candidate that needs more than `rank` is scored too harshly, with a warning. If it loses, it
    is scored again on up to 1,024 neighbouring rows, and the call is refused if it clearly wins
    there.

    References
    ----------
    - Tanaka, Imai, Kudo and Miyakoshi (2008). Optimal kernel in a class of kernels with an
      invariant metric.
    - Rasmussen and Williams (2006). Gaussian Processes for Machine Learning. MIT Press.

    Examples
    --------
    The highest frequency is 1.9.

    >>> from kstat.kernels import Sinc
    >>> g = np.random.default_rng(0)
    >>> x = g.uniform(0, 40, 300)
    >>> y = np.sin(0.7 * x) + np.cos(1.9 * x) + 0.3 * g.normal(size=300)
    >>> found = kstat.selection.smallest_rkhs(x, y, [Sinc(a) for a in (1, 1.5, 2, 2.5, 3)])
    >>> found.kernel, round(found.noise, 1)
    (Sinc(bandlimit=2.0), 0.3)
    >>> (found.scores - found.scores.min()).round()
    array([472., 465.,   0.,  16.,  35.])
    >>> found.predict([10, 20]).round(1)
    array([1.6, 2. ])
    """
    rank, rng = (check_count("rank", rank, 1, MAX_RANK), generator(rng, fixed=True))
    listed = _listed(kernels)
    (table, response), _ = read_variables(
        {"x": x, "y": y}, nan_policy, 3, [sum(listed[1:], listed[0])._reads]
    )
    values = one_column(response)
    if values.min() == values.max():
        raise ValueError("y is constant, so every candidate fits it equally well")
    table = own_copy(table, np.float64)
    candidates = tuple(fit_kernel(kernel, [table]) for kernel in listed)
    for kernel in candidates:
        check_readable(kernel, table)
    mean = float(values.mean())
    values -= mean
    largest = np.abs(values).max()
    length = float(largest * math.sqrt(((values / largest) ** 2).sum()))
    fits = []
    with progress_bar("candidates") as report:
        for kernel in candidates:
            fits.append(_fit(kernel, table, values / length, rank, rng))
            report(len(fits) / len(candidates))
    if cut := [kernel for kernel, fit in zip(candidates, fits, strict=True) if fit.truncated]:
        _check_choice(candidates, fits, table, values, rank, rng)
        warnings.warn(
            f"rank={rank:,} is too low for {cut}, whose scores are therefore too high; "
            f"raise rank (at most {MAX_RANK:,}), or use a smaller region of x",
            stacklevel=2,
        )
    scores = np.array([fit.score for fit in fits])
    best = fits[chosen := int(scores.argmin())]
    intercept = mean + length * float(best.intercept)
    return Selection(
        candidates[chosen],
        candidates,
        scores,
        length * best.noise,
        length * best.function,
        intercept,
    )
