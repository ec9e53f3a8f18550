"""The eigenvalues of a centred kernel matrix, from a block of its rows."""

import math
from typing import NamedTuple

import numpy as np

from kstat._linalg import matmul
from kstat._utils import Array

TOP_EIGENVALUES = 16
WELL_EXPLAINED = 0.96  # a share of S beyond which the other eigenvalues add no skewness to speak of


class Spectrum(NamedTuple):
    """The law of Σ weights[i]·(χ²(counts[i]) − counts[i]). Counts need not be whole."""

    weights: Array
    counts: Array

    @staticmethod
    def flat(count: float) -> "Spectrum":
        return Spectrum(np.ones(1), np.array([float(count)]))

    def times(self, other: "Spectrum") -> "Spectrum":
        """The spectrum of the tensor product."""
        return Spectrum(*(np.outer(a, b).ravel() for a, b in zip(self, other, strict=True)))

    def power_sum(self, power: int) -> float:
        return float((self.counts * math.prod([self.weights] * power)).sum())

    @property
    def skewness(self) -> float:
        return math.sqrt(8) * self.power_sum(3) / self.power_sum(2) ** 1.5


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
    images = matmul(block, basis).T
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
        square = matmul(single, single)
        top = _eigenvalues_within(block, matmul(square, images / size).T)[0]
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


class Summary(NamedTuple):
    """As much of a centred matrix as its limit law needs."""

    square_sum: float
    trace: float
    spectrum: Spectrum
