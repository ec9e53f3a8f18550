"""Kernel means, covariance operators and kernel selection, from whole matrices."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat._data import read_variables
from kstat._utils import Array
from kstat.kernels import Auto, Kernel
from kstat.kernels._choice import fit_each, fit_kernel
from kstat.reference._kernels import dense, gram
from kstat.reference._statistics import double_centre


@dataclasses.dataclass(frozen=True)
class _Expansion:
    """Σ wᵢ·k(·, xᵢ), over the rows of one or more samples."""

    kernel: Kernel
    terms: tuple[tuple[Any, Array], ...]

    def __call__(self, points: Any) -> Array:
        return np.sum([gram(points, x, kernel=self.kernel) @ w for x, w in self.terms], axis=0)

    def inner(self, other: "_Expansion") -> float:
        """The inner product with another such function.

        Parameters
        ----------
        other
            A kernel mean or witness under the same kernel.

        Returns
        -------
        float
            ⟨self, other⟩.
        """
        return float(sum(w @ other(x) for x, w in self.terms))

    def norm(self) -> float:
        """The length of the function in the kernel's space.

        Returns
        -------
        float
            √⟨self, self⟩.
        """
        return float(np.sqrt(max(self.inner(self), 0)))

    def __add__(self, other: "_Expansion") -> "_Expansion":
        return _Expansion(self.kernel, self.terms + other.terms)

    def __sub__(self, other: "_Expansion") -> "_Expansion":
        return self + _Expansion(other.kernel, tuple((x, -w) for x, w in other.terms))


class KernelMean(_Expansion):
    """`kstat.embedding.KernelMean`, from whole matrices.

    Parameters
    ----------
    x
        As for `kstat.embedding.KernelMean`.
    kernel, weights
        As for `kstat.embedding.KernelMean`.
    """

    def __init__(self, x: Any, *, kernel: Any = None, weights: Any = None) -> None:
        (table,), _ = read_variables({"x": x}, "raise", 1)
        weights = np.full(len(x), 1 / len(x)) if weights is None else np.asarray(weights, float)
        super().__init__(fit_kernel(kernel, [table]), ((x, weights),))


def witness(x: Any, y: Any, *, kernel: Any = None) -> _Expansion:
    """`kstat.embedding.witness`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.embedding.witness`.
    kernel
        As for `kstat.embedding.witness`.

    Returns
    -------
    callable
        The kernel mean of x less that of y, with `inner` and `norm`.
    """
    kernel = (kernel or Auto()).fit(x, y)
    return KernelMean(x, kernel=kernel) - KernelMean(y, kernel=kernel)


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


class CrossCovariance:
    """`kstat.embedding.CrossCovariance`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.embedding.CrossCovariance`.
    given, kernel
        As for `kstat.embedding.CrossCovariance`.
    ridge
        As for `kstat.embedding.CrossCovariance`.

    Notes
    -----
    The operator is Σᵢⱼ Rᵢⱼ·l(·, yᵢ) ⊗ k(·, xⱼ)/n. R is the centring matrix H, or given z,
    nε(G_Z + nεI)⁻¹H.
    """

    def __init__(
        self, x: Any, y: Any, *, given: Any = None, kernel: Any = None, ridge: float = 1e-3
    ) -> None:
        named = {"x": x, "y": y} if given is None else {"x": x, "y": y, "given": given}
        tables, _ = read_variables(named, "raise", 2)
        self._x, self._y, self.kernel, n = x, y, fit_each(kernel, tables), len(x)
        self._g = [double_centre(dense(k, t, t)) for k, t in zip(self.kernel, tables, strict=True)]
        self._r = (np.eye(n) - 1 / n) / n
        if given is not None:
            self._r = n * ridge * np.linalg.solve(self._g[2] + n * ridge * np.eye(n), self._r)

    def __call__(self, f: Callable[[Any], Array]) -> _Expansion:
        return KernelMean(self._y, kernel=self.kernel[1], weights=self._r @ np.ravel(f(self._x)))

    def inner(self, g: Callable[[Any], Array], f: Callable[[Any], Array]) -> float:
        """The covariance of g(y) with f(x), or what is left of it given z.

        Parameters
        ----------
        g, f
            Functions of the rows of y and of x.

        Returns
        -------
        float
            ⟨g, Σf⟩.
        """
        return float(np.ravel(g(self._y)) @ self._r @ np.ravel(f(self._x)))

    def norm(self) -> float:
        """The Hilbert–Schmidt norm.

        Returns
        -------
        float
            Without `given`, the root of the biased HSIC.
        """
        return float(np.sqrt(max(np.trace(self._g[1] @ self._r @ self._g[0] @ self._r), 0)))

    def singular_functions(self, count: int = 1) -> tuple[Array, list[Any], list[Any]]:
        """The pairs of functions that covary most. The sign of each pair is arbitrary.

        Parameters
        ----------
        count
            How many pairs.

        Returns
        -------
        tuple
            The singular values, the functions of x, and the functions of y.
        """
        of_x, of_y = self._r @ _root(self._g[0]), self._r @ _root(self._g[1])
        left, values, right = np.linalg.svd(_root(self._g[1]) @ of_x)
        values = values[:count]
        f_weights, g_weights = of_y @ left[:, :count] / values, of_x @ right[:count].T / values
        f = [KernelMean(self._x, kernel=self.kernel[0], weights=w) for w in f_weights.T]
        g = [KernelMean(self._y, kernel=self.kernel[1], weights=w) for w in g_weights.T]
        return values, f, g


class _Projection(NamedTuple):
    function: _Expansion
    squared_norm: float

    def __call__(self, points: Any) -> Array:
        return self.function(points)

    def norm(self) -> float:
        return float(np.sqrt(self.squared_norm))

    def error(self, norm: float) -> float:
        return norm**2 - self.squared_norm


def projection(x: Any, f: Any, *, kernel: Any = None, rtol: float = 1e-10) -> _Projection:
    """`kstat.selection.projection`, from whole matrices.

    Parameters
    ----------
    x, f
        As for `kstat.selection.projection`.
    kernel
        As for `kstat.selection.projection`.
    rtol
        As for `kstat.selection.projection`.

    Returns
    -------
    callable
        The projection of lemmas 1 and 2 of Tanaka et al., with `norm` and `error`.
    """
    values, vectors = np.linalg.eigh(gram(x, kernel=kernel))
    kept = values > rtol * values[-1]
    along = np.ravel(f(x) if callable(f) else f) @ vectors[:, kept]
    weights = vectors[:, kept] @ (along / values[kept])
    function = KernelMean(x, kernel=kernel, weights=weights)
    return _Projection(function, float((along**2 / values[kept]).sum()))


class _Selection(NamedTuple):
    kernel: Kernel
    scores: Array
    predict: Callable[[Any], Array]


def _evidence(g: Array, y: Array) -> tuple[float, Array]:
    """The least (n − 1)·ln yᵀ(G + γI)⁻¹y + ln det(G + γI) over γ, and the weights (G + γI)⁻¹y.

    G and y are taken in a basis of the n − 1 directions orthogonal to the constants.
    """
    from scipy.linalg import null_space
    from scipy.optimize import minimize_scalar

    basis = null_space(np.ones((1, len(y))))
    values, vectors = np.linalg.eigh(basis.T @ g @ basis)
    basis = basis @ vectors
    along = y @ basis

    def score(log_ridge: float) -> float:
        shifted = values + np.exp(log_ridge)
        misfit = (along**2 / shifted).sum() / (along @ along)
        return len(values) * np.log(misfit) + np.log(shifted).sum()

    grid = np.log(values.sum() * np.geomspace(1e-10, 1e3, 131))
    best = int(np.argmin([score(point) for point in grid]))
    found = minimize_scalar(score, bounds=grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]])
    return found.fun, basis @ (along / (values + np.exp(found.x)))


def smallest_rkhs(x: Any, y: Any, kernels: Sequence[Kernel]) -> _Selection:
    """`kstat.selection.smallest_rkhs`, from whole matrices.

    Parameters
    ----------
    x, y
        As for `kstat.selection.smallest_rkhs`.
    kernels
        As for `kstat.selection.smallest_rkhs`.

    Returns
    -------
    tuple
        The best `kernel`, the `scores` of all, and a function `predict`.
    """
    y = np.ravel(y).astype(np.float64)
    scores, weights = zip(*(_evidence(gram(x, kernel=k), y) for k in kernels), strict=True)
    best = int(np.argmin(scores))
    function = KernelMean(x, kernel=kernels[best], weights=weights[best])
    intercept = (y - function(x)).mean()
    return _Selection(function.kernel, np.array(scores), lambda new: intercept + function(new))
