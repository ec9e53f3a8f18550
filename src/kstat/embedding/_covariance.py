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
    """Σ f[k] = values[k]·g[k], largest first. The f are orthonormal, and so are the g."""

    values: Array
    f: tuple[KernelMean, ...]
    g: tuple[KernelMean, ...]


class CrossCovariance:
    """The operator Σ from functions of x to functions of y with ⟨g, Σf⟩ = Cov(f(x), g(y)).

    With `given=z` it is Σ_YX − Σ_YZ·(Σ_ZZ + ridge)⁻¹·Σ_ZX, for which ⟨g, Σf⟩ estimates the mean
    over z of the conditional covariance. Covariances divide by n.

    Singular functions and the conditional operator use low-rank factors of the kernel matrices, in
    time O(n·rank²) and memory O(n·rank). The rest is exact.

    Parameters
    ----------
    x, y, given
        Variables on the same rows, as for `kstat.hsic`. Pass x twice for its covariance operator.
    kernel
        One kernel for all variables, or one for each; None means `Auto()`.
    ridge
        The regulariser of the conditional operator.
    rank
        The most columns in a factor. `unexplained` tells whether that was enough.
    rng
        A seed or `numpy.random.Generator`, for the factors' pivots. None means a fixed seed.
    nan_policy
        As for `kstat.hsic`.

    Attributes
    ----------
    kernel
        The fitted kernel of each variable.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> y = x**2 + noise
    >>> operator = kstat.embedding.CrossCovariance(x, y)
    >>> round(operator.inner(lambda y: y, np.square), 1)
    2.0
    >>> values, (f,), (g,) = operator.singular_functions(1)
    >>> print(np.corrcoef(f(x), g(y))[0, 1].round(1))
    0.7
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
        """Σf, a function of y. `f` is a `KernelMean`, or a function of the (n, d) array of x."""
        return KernelMean._of(self.kernel[1], self._tables[1], self._weights(f))

    def inner(self, g: Any, f: Any) -> float:
        """⟨g, Σf⟩, for `g` a function of y and `f` of x, each as for a call."""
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
        """The Hilbert–Schmidt norm. Without `given` its square is the biased HSIC, in O(n²·d)."""
        if self._conditional:
            return math.sqrt((self._matrix**2).sum())
        squared = exact_hsic(centred_each(self.kernel, self._tables), False)
        return math.sqrt(max(squared, 0))

    def singular_functions(self, count: int = 1) -> SingularFunctions:
        """The `count` pairs of unit-norm functions that covary most.

        Fewer come back if the other singular values are below a millionth of the first. The sign
        of a pair makes the value of f(x) that is farthest from its mean lie above it.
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
