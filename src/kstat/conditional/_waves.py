"""Propose waves, from the periodograms of single columns and of pairs.

A wave averages out along every column that it crosses, so no other search would notice it. Waves
of under two cycles are left to the smooth fits.
"""

import math
from collections.abc import Iterator

import numpy as np

from kstat._utils import Array
from kstat.conditional._terms import Factor, Shape, Term, best_first

BINS, PAIR_BINS = 1024, 32  # of a column: half as many cycles can be found
PAIRED_COLUMNS = 24  # the time grows with their square
NEARBY = np.arange(-4, 5) / 16  # cycles, by which a pair's peak is then refined


def _peak(sums: Array) -> int:
    """The first of the highest, since a column on a grid has several of equal height."""
    powers = (sums.real**2 + sums.imag**2).ravel()
    return int((powers >= (1 - 1e-6) * powers.max()).argmax())


class Waves:
    """Along [row, column] positions in [0, 1]."""

    def __init__(self, positions: Array) -> None:
        self._positions = positions.T
        self._bins = np.rint(positions.T * BINS).astype(np.intp)
        self._pair_bins = np.rint(positions.T * (PAIR_BINS - 1)).astype(np.intp)

    def __call__(self, residual: Array, count: int) -> Iterator[Term]:
        """The best wave of each of `count` columns, and the best of any pair."""
        if not len(self._bins):
            return
        sums = [np.bincount(line, residual, BINS + 1) for line in self._bins]
        spectra = np.fft.rfft(sums, 4 * BINS)  # so at quarters of a cycle
        spectra[:, :8] = 0
        ranking = best_first((spectra.real**2 + spectra.imag**2).max(axis=1))
        for column in ranking[:count]:
            if peak := _peak(spectra[column]):
                slope, phase = math.pi / 2 * peak, np.angle(spectra[column, peak])
                yield (Factor(Shape.WAVE, column, -phase / slope, slope),)
        if len(ranking) > 1:
            yield from self._slanted(residual, np.sort(ranking[:PAIRED_COLUMNS]))

    def _slanted(self, residual: Array, columns: Array) -> Iterator[Term]:
        pairs = columns[np.transpose(np.triu_indices(len(columns), 1))]
        bins, size = self._pair_bins, 2 * PAIR_BINS  # so at about halves of a cycle
        sums = [
            np.bincount(bins[j] * PAIR_BINS + bins[k], residual, PAIR_BINS**2) for j, k in pairs
        ]
        spectra = np.fft.rfft2(np.reshape(sums, (-1, PAIR_BINS, PAIR_BINS)), (size, size))
        down, across = (f(size, 1 / (PAIR_BINS - 1)) for f in (np.fft.fftfreq, np.fft.rfftfreq))
        spectra *= (np.hypot.outer(down, across) >= 2) & (np.outer(down, across) != 0)
        pair, first, second = np.unravel_index(_peak(spectra), spectra.shape)
        if not first:
            return
        j, k = pairs[pair]
        slopes = 2 * math.pi * np.add.outer([down[first], across[second]], NEARBY)
        left, right = np.exp(-1j * slopes[:, :, None] * self._positions[[j, k], None])
        fine = np.einsum("an,bn->ab", left * residual, right)
        a, b = divmod(_peak(fine), len(NEARBY))
        yield (
            Factor(
                Shape.WAVE, j, -np.angle(fine[a, b]) / slopes[0, a], slopes[0, a], k, slopes[1, b]
            ),
        )
