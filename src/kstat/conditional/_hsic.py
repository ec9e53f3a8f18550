"""The Hilbert–Schmidt norm of the conditional cross-covariance operator."""

import math
from typing import Any

import numpy as np

from kstat import _engine
from kstat._engine import Points, reads_tensors
from kstat._features.anchor import semidefinite
from kstat._features.nystrom import NystromMap
from kstat._linalg import inverse_root, matmul, partial_out, pivoted_cholesky, ridge_whitening
from kstat._utils import Array, check_flag, check_positive, chunks, generator, progress_bar
from kstat.conditional._arguments import read_method, read_triple, split_kernels
from kstat.kernels._choice import fit_each

EXACT_RANK = 2048
EXACT_CELLS = 2**25  # in one factor: 268 MB
EXACT_TOLERANCE = 1e-12  # of the trace: the rounding of the factor
FEW_ROWS = 256
MAX_CONDITION = 1e5
MIN_RIDGE = 1e-12
DEFAULT_RANK = 512
PIVOT_ROWS = 8  # rows to choose from, for each landmark


def _exact_factor(points: Points, name: str) -> Array:
    n = len(points)
    rank = min(EXACT_RANK, EXACT_CELLS // n)
    factor = pivoted_cholesky(points, rank, 0.0, np.random.default_rng(0))
    if len(factor.pivots) == rank < n:
        left = factor.residual.sum() / _engine.paired(points, points).sum()
        if left > EXACT_TOLERANCE:
            raise ValueError(
                f"method='exact' holds a factor of rank {rank:,} for {n:,} rows, which leaves "
                f"{left:.1g} of the kernel of {name}; use method='auto' or Nystrom(rank)"
            )
    return factor.features.T


def _nystrom_basis(points: Points, rank: int, rng: np.random.Generator) -> NystromMap:
    n = len(points)
    some = points[rng.choice(n, min(n, max(PIVOT_ROWS * rank, 4096)), replace=False)]
    return NystromMap.of_factor(some, pivoted_cholesky(some, rank, 1e-10, rng))


def _scatters(
    variables: list[Points], wanted: list[tuple[int, int]], rank: int | None, rng: Any
) -> dict[tuple[int, int], Array]:
    """FᵢFⱼᵀ for the centred factors of some pairs of variables. Without a rank they are exact."""
    n = len(variables[0])
    if rank is None:
        names = ("y", "x and z", "z")
        whole = [_exact_factor(*each) for each in zip(variables, names, strict=False)]
    else:
        bases = [_nystrom_basis(points, rank, rng) for points in variables]
    sums: dict[Any, Any] = dict.fromkeys([*wanted, *range(len(variables))], 0.0)
    with progress_bar("feature sums") as report:
        for rows in chunks(n, 2048):
            parts = [
                whole[k][:, rows] if rank is None else bases[k].transposed(points[rows])
                for k, points in enumerate(variables)
            ]
            if not rows.start:
                origins = [part.mean(axis=1, keepdims=True) for part in parts]
            parts = [np.subtract(*pair, order="C") for pair in zip(parts, origins, strict=True)]
            for k, part in enumerate(parts):
                sums[k] += part.sum(axis=1)
            for i, j in wanted:
                sums[i, j] += matmul(parts[i], parts[j])
            report(rows.stop / n)
    return {(i, j): sums[i, j] - np.outer(sums[i], sums[j]) / n for i, j in wanted}


def _suits_matrices(variables: list[Points], ridge: float) -> bool:
    """Whether the ridge stands clear of their rounding, and z's factor would be as costly."""
    points, n = variables[2], len(variables[2])
    if n > EXACT_RANK or any(
        _engine.paired(v, v).mean() > MAX_CONDITION * ridge for v in variables
    ):
        return False
    if n <= FEW_ROWS:
        return True
    return len(pivoted_cholesky(points, n // 4, 0.0, np.random.default_rng(0)).pivots) == n // 4


def _from_matrices(variables: list[Points], ridge: float, normalized: bool) -> float:
    """For y, w and z."""
    n = len(variables[0])

    def centred(points: Points) -> Array:
        block = _engine.matrix(points, points)[0]
        block -= block.mean(axis=0)
        block -= block.mean(axis=1, keepdims=True)
        return block

    def left_over(block: Array) -> Array:
        """nε(G + nεI)⁻¹."""
        np.einsum("ii->i", block)[:] += n * ridge
        root = np.multiply(inverse_root(block).T, math.sqrt(n * ridge), order="C")
        return matmul(root, root)

    def operator(points: Points) -> Array:
        block = centred(points)
        return np.eye(n) - left_over(block) if normalized and block.any() else block / n

    rest = left_over(centred(variables[2]))
    left = matmul(operator(variables[0]), rest)
    return max(float(np.einsum("ij,ij->", left, matmul(rest, operator(variables[1])))), 0.0)


@reads_tensors(is_float=True)
def conditional_hsic(
    x: Any,
    y: Any,
    z: Any,
    *,
    kernel: Any = None,
    method: Any = "auto",
    ridge: float = 1e-3,
    normalized: bool = False,
    rng: Any = None,
    nan_policy: str = "raise",
) -> float:
    """Fukumizu's measure of how dependent x and y are, given z.

    Parameters
    ----------
    x, y, z
        As for `conditional_test`. Without z the value is the biased `hsic`.
    nan_policy
        As for `conditional_test`.
    kernel
        One kernel for all, or one each for x, y and z; None means `Auto()`. W takes the product of
        the kernels of x and z.
    method
        "exact" factors each kernel to rounding, and refuses if that takes a rank above 2,048 or
        268 MB. `Nystrom(rank)` takes time O(n·rank²) and memory O(n + rank²). "auto" is exact up
        to 2,048 rows, and has rank 512 beyond.
    ridge
        ε, in the units of the kernels' values.
    normalized
        Give the norm of the conditional cross-correlation operator instead: with
        P = G(G + nεI)⁻¹, tr(P_Y·P_W − 2·P_Y·P_W·P_Z + P_Y·P_Z·P_W·P_Z). It depends less on the
        kernels, and more on ε.
    rng
        A seed or `numpy.random.Generator`, for the landmarks. None means a fixed seed.

    Returns
    -------
    float
        Never negative. For a p-value use `conditional_test`.

    Notes
    -----
    The measure is ‖Σ_YW|Z‖², the squared norm of the conditional cross-covariance operator, with
    W = (X, Z). With G the centred kernel matrices and R = nε(G_Z + nεI)⁻¹ it is

        tr(G_Y·R·G_W·R)/n².

    It tends to 0 under conditional independence as n grows and ε shrinks. It is not symmetric in x
    and y. ε must be at least 1e-12.

    References
    ----------
    - Fukumizu, Gretton, Sun and Schölkopf (2007). Kernel measures of conditional dependence.
      *Advances in Neural Information Processing Systems* 20.

    Examples
    --------
    In the first call x and y share only z. In the second they also share a noise.

    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 300))
    >>> print(f"{kstat.conditional_hsic(z + a, z + b, z):.4f}")
    0.0002
    >>> print(f"{kstat.conditional_hsic(z + a, z + a + b, z):.4f}")
    0.0108
    """
    name, rank = read_method(method, ("auto", "exact", "nystrom"), "conditional_hsic")
    ridge, rng = check_positive("ridge", ridge), generator(rng, fixed=True)
    normalized = check_flag("normalized", normalized)
    if ridge < MIN_RIDGE:
        raise ValueError(f"ridge must be at least {MIN_RIDGE}, or rounding decides; not {ridge}")
    tables, _ = read_triple(x, y, z, nan_policy, 2, kernel)
    n, conditions = tables[0].n_rows, len(tables) == 3
    kernels = fit_each(split_kernels(kernel, tables, conditions)[: len(tables)], tables)
    tables = [t._replace(values=t.floats().astype(np.float64, copy=False)) for t in tables]
    if name == "nystrom" or (name == "auto" and n > EXACT_RANK):
        rank = rank or DEFAULT_RANK
    w, *variables = (semidefinite(k, t)._embed(t) for k, t in zip(kernels, tables, strict=True))
    if conditions:
        w = kernels[0]._embed(tables[0]) * kernels[2]._embed(tables[2])
    variables.insert(1, w)
    if conditions and rank is None and _suits_matrices(variables, ridge):
        return _from_matrices(variables, ridge, normalized)
    wanted = [(0, 1)] + [(0, 2), (1, 2), (2, 2)] * conditions + [(0, 0), (1, 1)] * normalized
    sums = _scatters(variables, wanted, rank, rng)

    cross = sums[0, 1]
    if conditions:
        cross = partial_out(cross, sums[0, 2], sums[1, 2], ridge_whitening(sums[2, 2], n * ridge))
    if normalized:
        left, right = (ridge_whitening(sums[k, k], n * ridge) for k in (0, 1))
        return float((matmul(left, matmul(right, cross)) ** 2).sum())
    return float(((cross / n) ** 2).sum())
