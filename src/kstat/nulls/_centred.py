"""What the nulls need to know about a U-centred kernel matrix A, and how to get it in one pass.

A[i, j] = K[i, j] − u[i] − u[j] off the diagonal and 0 on it, with u such that rows sum to 0.
Unbiased MMD² and HSIC are both multiples of Γ = Σ A[i, j]·B[i, j], whose permutation moments
depend on each matrix only through S = ΣA², C = ΣA³ and T = tr(A³).
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat._cpu import factors
from kstat._points import Array, Moment, Points, Total
from kstat.gram import _door
from kstat.gram._lowrank import pivoted_cholesky
from kstat.gram._spectrum import principal_axes
from kstat.kernels._sharing import side_by_side
from kstat.nulls._tail import Spectrum

WHOLE_ROWS = 256  # up to here the spectrum reads all of A, so it is formed at once
LANDMARKS = 128
FACTOR_RANK = 48
MAX_FEATURES = 16  # as many as the shuffles of kstat_ext take
TOP_EIGENVALUES = 16
WELL_EXPLAINED = 0.96  # a share of S beyond which the other eigenvalues add no skewness to speak of


def u_offsets(row_sums: Array) -> Array:
    """u, from the row sums of K without its diagonal, along the last axis."""
    n = row_sums.shape[-1]
    return (row_sums - row_sums.sum(axis=-1, keepdims=True) / (2 * (n - 1))) / (n - 2)


def u_inner(product_sum: Array, left_sums: Array, right_sums: Array) -> Array:
    """Σ A∘B, from the sum of K∘L and the row sums of K and L, all without the diagonal."""
    return product_sum - 2 * (u_offsets(left_sums) * right_sums).sum(axis=-1)


def u_from_double(n: Any, product: Any, diagonals: Any, traces: Any) -> Any:
    """Σ A∘B, from three products of HKH and HLH: of all entries, the diagonals, and the traces."""
    return product - n / (n - 2) * diagonals + traces / ((n - 1) * (n - 2))


def rounding(points: Points) -> float:
    """The error of one kernel value, relative to the largest."""
    return 2.4e-7 if points.dtype == np.float32 else 1e-14


@dataclasses.dataclass(frozen=True, eq=False)
class Centred:
    """One variable's A. `points` give a positive semidefinite matrix that U-centres to it."""

    points: Points
    offsets: Array
    square_sum: float  # S; exactly 0 if A is only rounding noise
    cube_sum: float  # C
    row_squares: Array  # about the row sums of A∘A
    size: float  # of the kernel's values
    whole: Array | None = None  # A itself, if it is small

    @property
    def noise(self) -> float:
        """The rounding error of one entry."""
        return rounding(self.points) * self.size

    @property
    def effective_rows(self) -> float:
        """How many rows carry S: n for even weights, m if a rare group of m rows does."""
        shares = self.row_squares / self.row_squares.sum()
        return float(1 / (shares * shares).sum())

    @functools.cached_property
    def trace(self) -> float:
        """Of HKH, the ordinary centred matrix."""
        n = len(self.offsets)
        own = _door.paired(self.points, self.points)[0].sum()
        return float((n - 1) / n * (own - 2 * self.offsets.sum()))

    def block(self, rows: Array) -> Array:
        """A copy of A on some distinct rows."""
        if self.whole is not None:
            return self.whole.take(rows, axis=0).take(rows, axis=1)
        chosen = self.points[rows].minus_offsets(self.offsets[rows])
        block = _door.matrix(chosen, chosen)[0]
        np.fill_diagonal(block, 0)
        return block

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        """The eigenvalues of A, up to scale."""
        return self.spectrum_from(256 if len(self.offsets) <= 2048 else 512)

    def spectrum_from(self, count: int) -> Spectrum:
        """Rows are sampled by their share of S and weighted back, so rare groups are not missed."""
        n, (rows, chances) = len(self.offsets), sample_rows(self.row_squares, count)
        block = self.block(rows) if self.whole is None or n > count else self.whole
        if n > count:
            block *= chances**-0.5
            block *= chances[:, None] ** -0.5
        return block_spectrum(block)

    def principal_features(self, rng: np.random.Generator) -> Array:
        """[row, feature]: the leading kernel principal components."""
        features = pivoted_cholesky(self.points, FACTOR_RANK, 1e-4, rng).features
        across = np.ascontiguousarray(features.T)
        across -= across.mean(axis=1, keepdims=True)
        return _door.matmul(across.T, principal_axes(across, MAX_FEATURES, 1e-4))


def sample_rows(importance: Array, count: int) -> tuple[Array, Array]:
    """About `count` rows, the important ones more likely, and the chance that each had."""
    n = len(importance)
    if n <= count:
        return np.arange(n), np.ones(n)
    # Sorted by importance, a systematic sample is stratified and ignores the order of the rows.
    order = np.argsort(importance)
    chances = importance[order] / importance.sum() * 0.75 + 0.25 / n
    for _ in range(4):
        chances = np.minimum(chances * (count / chances.sum()), 1.0)
    taken = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
    return order[taken], chances[taken]


def _eigenvalues_within(block: Array, basis: Array) -> tuple[Array, Array]:
    """Eigenvalue estimates from the span of the rows of `basis`, and the block times that span."""
    # Products this small run on one BLAS thread, so their bits are fixed.
    lengths, axes = np.linalg.eigh(basis @ basis.T)
    kept = lengths > 1e-10 * lengths[-1]
    basis = (axes[:, kept] / np.sqrt(lengths[kept])).T @ basis
    images = _door.matmul(block, basis).T
    quotients, axes = np.linalg.eigh(images @ basis.T)
    images = axes.T @ images
    return np.copysign(np.sqrt((images * images).sum(axis=1)), quotients), images


def block_spectrum(block: Array) -> Spectrum:
    """The largest eigenvalues of a symmetric block, and equal ones for the rest, over √S."""
    row_squares = np.einsum("ij,ij->i", block, block)
    size = math.sqrt(row_squares.sum())
    if not size:
        return Spectrum.flat(1)
    places = (np.arange(TOP_EIGENVALUES) + 0.5) / TOP_EIGENVALUES * size**2
    top, images = _eigenvalues_within(block, block[np.searchsorted(np.cumsum(row_squares), places)])
    rest_cubes = 0.0
    if (top**2).sum() < WELL_EXPLAINED * size**2:
        block = block / size
        single = block.astype(np.float32)
        square = _door.matmul(single, single)
        top = _eigenvalues_within(block, _door.matmul(square, images / size).T)[0]
        rest_cubes = np.einsum("ij,ij->", square, block) - (top**3).sum()
    else:
        top /= size
    # A zero diagonal shifts every eigenvalue down by the mean one. Permutations do not vary that
    # part freely, and counting it makes the law too light at .05.
    shift_squares = top[top > 0].sum() ** 2 / len(block)
    rest_squares = max(1 - (top**2).sum() - shift_squares, 0.0)
    rest = rest_cubes / max(rest_squares, 1e-12)
    rest = math.copysign(min(max(abs(rest), 1e-4), np.abs(top).max()), rest)
    return Spectrum(np.append(top, rest), np.append(np.ones(len(top)), rest_squares / rest**2))


def roughly_centred(points: Points) -> tuple[Points, float]:
    """Centred on the mean of some landmarks, so that the moments below cancel little."""
    n = len(points)
    landmarks = np.arange(min(n, LANDMARKS)) * n // min(n, LANDMARKS)
    means = _door.moments(points[landmarks], [Moment()], points)[0] / len(landmarks)
    size = float(np.abs(means).mean())
    return points.minus_offsets(means - means[landmarks].mean() / 2), size


def _above_noise(square_sum: float, uncentred: float, noise: float) -> float:
    return square_sum if square_sum > 1e-12 * uncentred + noise * noise else 0.0


def u_centre(block: Array) -> tuple[Array, Array]:
    """Turn K into A. Returns u, and the row sums of A∘A and of A∘A∘A."""
    u, powers = u_offsets(block.sum(axis=1) - block.diagonal()), np.empty((2, len(block)))
    factors.subtract_offsets(block, u, powers)
    return u, powers


def _summarise_whole(points: Points, cubes: bool) -> tuple[Centred, Array]:
    block = _door.matrix(points, points)[0]
    n, own = len(block), block.diagonal().copy()
    u, powers = u_centre(block)
    means = ((n - 2) * u + u.sum() + own) / n
    rough = (means - means.sum() / (2 * n)).astype(points.dtype)
    u -= rough
    _door.finite(powers[: 1 + cubes])
    square_sum, cube_sum = float(powers[0].sum()), float(powers[1].sum()) if cubes else math.nan
    uncentred = square_sum + 2 * n * float(np.einsum("i,i->", u, u))
    size = float(np.abs(means).sum()) / n + math.sqrt(uncentred) / n
    square_sum = _above_noise(square_sum, uncentred, rounding(points) * size * n)
    fields = u, square_sum, cube_sum, powers[0], size, block
    return Centred(points.minus_offsets(rough), *fields), block


def _summarise(points: Points, size: float, sums: Array, squares: Array, cubes: Array) -> Centred:
    n, u = len(sums), u_offsets(sums)
    square_sum = float(u_inner(squares.sum(), sums, sums))
    size += math.sqrt(squares.sum()) / n
    square_sum = _above_noise(square_sum, squares.sum(), rounding(points) * size * n)
    # Exact but for the term 6·uᵀAu, which is small after the rough centring.
    cube_sum = (
        2 * cubes.sum() + 6 * (u * (u * sums - squares)).sum()
        - (2 * n + 4) * (u * u * u).sum() + 6 * u.sum() * (u * u).sum()
    )  # fmt: skip
    row_squares = np.maximum(squares - sums * sums / (n - 1), 0)
    return Centred(points, u, square_sum, float(cube_sum), row_squares, size)


def centre_all(
    kernels: Sequence[Points], pairs: Sequence[tuple[int, int]], *, cubes: bool = True
) -> tuple[list[Centred], list[float]]:
    """The summaries of several kernels on the same rows, and Γ for some pairs of them.

    Without `cubes` their C is NaN, and a linear kernel takes time n·d² in place of n·d³.
    """
    if len(kernels[0]) <= WHOLE_ROWS:
        found, blocks = zip(*(_summarise_whole(points, cubes) for points in kernels), strict=True)
        return list(found), [float(np.einsum("ij,ij->", blocks[a], blocks[b])) for a, b in pairs]
    rough = [roughly_centred(points) for points in kernels]
    joined, outputs = side_by_side([points for points, _ in rough])
    count = len(rough)
    wanted = [Moment((v,) * power, True) for v in outputs for power in (1, 2)]
    wanted += [Total((v, v, v)) for v in outputs if cubes]
    wanted += [Total((outputs[a], outputs[b])) for a, b in pairs]
    sums = _door.moments(joined, wanted)
    thirds = sums[2 * count :] if cubes else np.full((count, 1), np.nan)
    summaries = [
        _summarise(*rough[v], sums[2 * v], sums[2 * v + 1], thirds[v]) for v in range(count)
    ]
    products = zip(pairs, sums[len(sums) - len(pairs) :], strict=True)
    return summaries, [
        float(u_inner(2 * p.sum(), sums[2 * a], sums[2 * b])) for (a, b), p in products
    ]


def centre(*variables: Points, cubes: bool = True) -> tuple[list[Centred], float]:
    """The summaries of one or two variables on the same rows, and Γ if there are two."""
    summaries, gammas = centre_all(variables, [(0, 1)] * (len(variables) == 2), cubes=cubes)
    return summaries, sum(gammas, 0.0)


def permutation_deviation(n: int, left_squares: float, right_squares: float) -> float:
    """The exact standard deviation of Γ over all row permutations, from each matrix's S."""
    return math.sqrt(2 * left_squares / (n * (n - 3.0))) * math.sqrt(right_squares)


def permutation_skewness(n: int, cubes: tuple[float, float], traces: tuple[float, float]) -> float:
    """The exact skewness of Γ for n ≥ 6, from each matrix's C and T divided by its S^1.5."""
    (ca, cb), (ta, tb) = cubes, traces
    n2, n3, n4, n5, n6 = (float(math.perm(n, k)) for k in range(2, 7))
    third = (
        ca * cb * (4 / n2 + 24 / n3 + 56 / n4)
        + 8 * ta * tb / n3
        + 24 * (ta - ca) * (tb - cb) / n4
        + (ta - 2 * ca) * (tb - 2 * cb) * (48 / n5 + 64 / n6)
    )
    return third / permutation_deviation(n, 1.0, 1.0) ** 3
