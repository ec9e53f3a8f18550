"""A U-centred kernel matrix A, summarised in one pass.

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

from kstat import _engine
from kstat._engine import Moment, Points, Total, rounding
from kstat._linalg import matmul, pivoted_cholesky, principal_axes, subtract_offsets
from kstat._statistics.spectrum import Spectrum, block_spectrum, sample_rows
from kstat._utils import Array
from kstat.kernels._sharing import side_by_side

WHOLE_ROWS = 256  # up to here the spectrum reads all of A, so it is formed at once
LANDMARKS = 128
FACTOR_RANK = 48
MAX_FEATURES = 16  # as many as the shuffles of kstat_ext take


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


def u_centre_table(sums: Array, sizes: Array) -> Array:
    """Sums of the U-centred matrix by bin, from sums of K without its diagonal."""
    n = float(sizes.sum())
    totals = sums.sum(axis=1)
    offsets = (totals - sizes * totals.sum() / (2 * (n - 1))) / (n - 2)
    centred = sums - offsets[:, None] * sizes
    centred -= sizes[:, None] * offsets
    np.einsum("ii->i", centred)[:] += 2 * offsets
    return centred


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
    def diagonal(self) -> Array:
        """K[i, i] − 2·u[i]. HKH is A plus these values, centred as a diagonal matrix."""
        return _engine.paired(self.points, self.points)[0] - 2 * self.offsets

    @property
    def trace(self) -> float:
        """Of HKH, the ordinary centred matrix."""
        return float(self.diagonal.sum() - self.diagonal.mean())

    def double_centred(self) -> Points:
        shares = self.diagonal / len(self.offsets)
        return self.points.minus_offsets(self.offsets + shares - shares.mean() / 2)

    def block(self, rows: Array) -> Array:
        """A copy of A on some distinct rows."""
        if self.whole is not None:
            return self.whole.take(rows, axis=0).take(rows, axis=1)
        chosen = self.points[rows].minus_offsets(self.offsets[rows])
        block = _engine.matrix(chosen, chosen)[0]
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
        return matmul(across.T, principal_axes(across, MAX_FEATURES, 1e-4))


def roughly_centred(points: Points) -> tuple[Points, float]:
    """Centred on the mean of some landmarks, so that the moments below cancel little."""
    n = len(points)
    landmarks = np.arange(min(n, LANDMARKS)) * n // min(n, LANDMARKS)
    means = _engine.moments(points[landmarks], [Moment()], points)[0] / len(landmarks)
    # A huge cell among the landmarks would spoil the centring of every row.
    middle = np.sort(means[landmarks])[len(landmarks) // 2]
    gaps = np.abs(means[landmarks] - middle)
    if (odd := gaps > max(1e3 * np.sort(gaps)[len(gaps) // 2], 10 * abs(middle))).any():
        landmarks = landmarks[~odd]
        means = _engine.moments(points[landmarks], [Moment()], points)[0] / len(landmarks)
    size = float(np.abs(means).mean())
    return points.minus_offsets(means - means[landmarks].mean() / 2), size


def _above_noise(square_sum: float, uncentred: float, noise: float) -> float:
    return square_sum if square_sum > 1e-12 * uncentred + noise * noise else 0.0


def u_centre(block: Array) -> tuple[Array, Array]:
    """Turn K into A. Returns u, and the row sums of A∘A and of A∘A∘A."""
    u, powers = u_offsets(block.sum(axis=1) - block.diagonal()), np.empty((2, len(block)))
    subtract_offsets(block, u, powers)
    return u, powers


def _summarise_whole(points: Points, cubes: bool) -> tuple[Centred, Array]:
    block = _engine.matrix(points, points)[0]
    n, own = len(block), np.sort(block.diagonal())[len(block) // 2]  # which no outlier moves
    u, powers = u_centre(block)
    means = ((n - 2) * u + u.sum() + own) / n
    rough = (means - means.sum() / (2 * n)).astype(points.dtype)
    u -= rough
    _engine.finite(powers[: 1 + cubes])
    square_sum, cube_sum = float(powers[0].sum()), float(powers[1].sum()) if cubes else math.nan
    uncentred = square_sum + 2 * n * float(np.einsum("i,i->", u, u))
    size = float(np.abs(means).sum()) / n + math.sqrt(uncentred) / n
    square_sum = _above_noise(square_sum, 0.0, rounding(points) * size * n)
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
    sums = _engine.moments(joined, wanted)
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


def tie_tolerance(left: Centred, right: Centred) -> float:
    """For Γ; infinite if a variable is constant, so that everything ties."""
    a, b = math.sqrt(left.square_sum), math.sqrt(right.square_sum)
    return 4 * (left.noise * b + right.noise * a + 2.0**-44 * a * b) if a and b else math.inf
