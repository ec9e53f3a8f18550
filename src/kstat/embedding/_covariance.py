"""The cross-covariance operator, alone or given a third variable (Fukumizu, sections 1 and 2.2)."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kstat._data import read_variables
from kstat._linalg import (
    MAX_RANK,
    Tridiagonal,
    cross_products,
    matmul,
    partial_out,
    ridge_whitening,
)
from kstat._statistics.hsic import exact_hsic
from kstat._utils import Array, check_count, check_positive, generator
from kstat.embedding._coordinates import Coordinates, centred_coordinates
from kstat.embedding._mean import KernelMean, own_copy, values_on
from kstat.kernels._choice import (
    KernelChoice,
    centred_each,
    check_readable,
    columns_each_reads,
    fit_each,
)

TOLERANCE = 1e-11
RESOLVED = 1e-6  # singular values come from their squares, which round at about this one's square


class SingularFunctions(NamedTuple):
    """What `CrossCovariance.singular_functions` returns. It unpacks as `values, f, g`.

    Attributes
    ----------
    values : ndarray
        The covariance of each pair of functions, largest first.
    f, g : tuple of KernelMean
        Orthonormal functions of x, and of y. The operator maps `f[k]` to `values[k] * g[k]`.
    """

    values: Array
    f: tuple[KernelMean, ...]
    g: tuple[KernelMean, ...]


class CrossCovariance:
    """How two variables depend on each other: the covariances of all their functions.

    Parameters
    ----------
    x, y : array_like or table
        Variables on the same rows, as for `kstat.hsic`. Pass x twice for its covariance operator.
    given : array_like or table, optional
        A third variable z, whose part in the covariance is taken out.
    kernel : Kernel or sequence of Kernel, optional
        One kernel for all variables, or one for each. The default is `Auto()`.
    ridge : float
        The regulariser of the conditional operator.
    rank : int
        The most columns in a factor, up to 4,096. `unexplained` tells whether that was enough.
    rng : int or numpy.random.Generator, optional
        For the factors' pivots. The default is a fixed seed.
    nan_policy : {"raise", "omit", "keep"}
        As for `kstat.hsic`.

    Attributes
    ----------
    kernel : tuple of Kernel
        The fitted kernel of each variable.

    Notes
    -----
    It is the operator Σ from functions of x to functions of y with ⟨g, Σf⟩ = Cov(f(x), g(y)).
    Covariances divide by n.

    With `given` it is Σ_YX − Σ_YZ·(Σ_ZZ + ridge)⁻¹·Σ_ZX, and ⟨g, Σf⟩ estimates the mean over z of
    the conditional covariance. That mean misses a dependence whose sign changes with z.
    `kstat.conditional_hsic` does not, as it puts (x, z) in place of x. For a p-value use
    `kstat.conditional_test`.

    Singular functions and the conditional operator use a pivoted Cholesky factor of each kernel
    matrix, in time O(n·rank²) and 8·n·rank bytes. A factor stops at 1e-11 of the trace, or at
    `rank`. Narrow or rough kernels on many columns need a high rank. The rest is exact. The
    operator keeps a copy of the rows, and can be pickled.

    References
    ----------
    - Fukumizu. Statistical inference with reproducing kernels.

    Examples
    --------
    y is uncorrelated with x, but the leading function of x finds the U shape.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> y = x**2 + noise
    >>> operator = kstat.embedding.CrossCovariance(x, y)
    >>> values, (f,), (g,) = operator.singular_functions(1)
    >>> f([-2, 0, 2]).round(1)
    array([ 0.4, -0.8,  0.3])
    >>> print(np.corrcoef(f(x), g(y))[0, 1].round(1))
    0.7
    >>> round(operator.inner(lambda y: y, np.square), 1)  # Cov(x², y)
    2.0
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        given: Any = None,
        kernel: KernelChoice = None,
        ridge: float = 1e-3,
        rank: int = 512,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        self._ridge = check_positive("ridge", ridge)
        self._rank = check_count("rank", rank, 1, MAX_RANK)
        named = {"x": x, "y": y} if given is None else {"x": x, "y": y, "given": given}
        tables, _ = read_variables(named, nan_policy, 2, columns_each_reads(kernel, len(named)))
        self.kernel = fit_each(kernel, tables)
        for settled, table in zip(self.kernel, tables, strict=True):
            check_readable(settled, table)
        self._tables = [own_copy(table, np.float64) for table in tables]
        # One seed for each factor, so that the order of later calls does not matter.
        self._seeds = generator(rng, fixed=True).integers(2**63, size=3)
        self._factors: dict[int, Coordinates] = {}

    def _features(self, k: int) -> Coordinates:
        if k not in self._factors:
            rng = np.random.default_rng(self._seeds[k])
            self._factors[k] = centred_coordinates(
                self.kernel[k], self._tables[k], self._rank, TOLERANCE, rng
            )
        return self._factors[k]

    @property
    def _conditional(self) -> bool:
        return len(self._tables) == 3

    @functools.cached_property
    def _whitening(self) -> Array:
        z = self._features(2).values
        return ridge_whitening(cross_products(z, z), len(z) * self._ridge)

    def _weights(self, f: Any) -> Array:
        """The weights of Σf on the rows of y."""
        values = values_on(f, self._tables[0], "f")
        values = values - values.mean()
        if self._conditional:
            z = self._features(2).values
            values = partial_out(
                values[:, None], z, cross_products(values[:, None], z), self._whitening
            )[:, 0]
        return (values - values.mean()) / len(values)

    def __call__(self, f: Any) -> KernelMean:
        """Apply the operator to a function of x.

        Parameters
        ----------
        f : KernelMean or callable
            A callable takes the (n, d) array of x, and returns one number for each row.

        Returns
        -------
        KernelMean
            Σf, a function of y.
        """
        return KernelMean._of(self.kernel[1], self._tables[1], self._weights(f))

    def inner(self, g: Any, f: Any) -> float:
        """Take the covariance of a function of y with a function of x.

        Parameters
        ----------
        g, f : KernelMean or callable
            Of y and of x. A callable takes the (n, d) array, and returns one number for each row.

        Returns
        -------
        float
            ⟨g, Σf⟩.
        """
        values = values_on(g, self._tables[1], "g")
        return float(((values - values.mean()) * self._weights(f)).sum())

    @functools.cached_property
    def _matrix(self) -> Array:
        """The operator in the coordinates of the two factors."""
        x, y = self._features(0).values, self._features(1).values
        matrix = cross_products(y, x)
        if self._conditional:
            z = self._features(2).values
            matrix = partial_out(
                matrix, cross_products(y, z), cross_products(x, z), self._whitening
            )
        return matrix / len(x)

    def norm(self) -> float:
        """Take the Hilbert–Schmidt norm.

        Returns
        -------
        float
            Without `given`, its square is the biased HSIC, and it takes time O(n²·d).

        Examples
        --------
        A common cause explains nearly all of this dependence.

        >>> from kstat.embedding import CrossCovariance
        >>> z, a, b = np.random.default_rng(0).normal(size=(3, 1000))
        >>> [round(CrossCovariance(z + a, z + b, given=c).norm(), 2) for c in (None, z)]
        [0.1, 0.01]
        """
        if self._conditional:
            return math.sqrt((self._matrix**2).sum())
        squared = exact_hsic(centred_each(self.kernel, self._tables), False)
        return math.sqrt(max(squared, 0))

    def singular_functions(self, count: int = 1) -> SingularFunctions:
        """Find the pairs of unit-norm functions that covary most.

        Parameters
        ----------
        count : int
            The most pairs. Those below a millionth of the first singular value are left out.

        Returns
        -------
        SingularFunctions
            The sign of a pair puts the most extreme value of f(x) above its mean.
        """
        count = check_count("count", count, 1)
        x, y, matrix = self._features(0), self._features(1), self._matrix
        size = math.sqrt(x.trace) * math.sqrt(y.trace) / len(x.values) or 1.0
        scaled = matrix / size
        reduced = Tridiagonal(cross_products(scaled, scaled))
        squares = reduced.eigenvalues()
        floor = max(RESOLVED**2 * squares.max(initial=0), TOLERANCE**2)
        rights = reduced.apply_q(reduced.eigenvectors(int((squares[:count] > floor).sum())))
        if not len(rights):
            return SingularFunctions(np.zeros(0), (), ())
        for right in rights:
            scores = np.einsum("ij,j->i", x.values, right)
            right *= np.sign(scores[np.abs(scores).argmax()])
        lefts = matmul(rights, scaled)
        values = np.sqrt((lefts**2).sum(axis=1))
        f, g = map(x.function, rights), map(y.function, lefts / values[:, None])
        return SingularFunctions(size * values, tuple(f), tuple(g))

    @property
    def unexplained(self) -> tuple[float, ...]:
        """For each variable, a bound on the share of its variance that its factor leaves out."""
        factors = map(self._features, range(len(self._tables)))
        return tuple(factor.rest / factor.trace if factor.trace else 0.0 for factor in factors)

    def __getstate__(self) -> dict[str, Any]:
        """Without the factors, which their seeds give again."""
        return {
            name: vars(self)[name] for name in ("kernel", "_ridge", "_rank", "_tables", "_seeds")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _factors={})

    def __repr__(self) -> str:
        given = f", given z, ridge={self._ridge:g}" * self._conditional
        return f"CrossCovariance(<{self._tables[0].n_rows:,} rows>{given}, kernel={self.kernel!r})"
