"""HSIC under every rotation of one series against the other, by Fourier transforms."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from kstat import _engine
from kstat._engine import Points
from kstat._statistics.centring import Centred, tie_tolerance
from kstat._utils import Array, progress_bar
from kstat.kernels._sharing import side_by_side
from kstat.nulls._pvalues import Calibration, smallest_pvalue
from kstat.nulls._series import Shift

ALL_PAIRS_ROWS = 8192  # about a second; past this, features are rotated
STRIP = 128
BAND_CELLS = 2**19

Pairs = Sequence[tuple[int, int]]


def _diagonals(points: Points, outputs: Sequence[int], lags: range) -> Array:
    """[output, lag, i]: k(i, i + lag), wrapped around the end."""
    n, width = len(points), len(lags)
    band = np.empty((len(outputs), width, n))
    for start in range(0, n, STRIP):
        rows = points[start : start + STRIP]
        columns = points[(start + lags[0] + np.arange(len(rows) + width - 1)) % n]
        windows = sliding_window_view(_engine.matrix(rows, columns), len(rows), axis=2)
        for strip, output in zip(band[:, :, start : start + STRIP], outputs, strict=True):
            strip[:] = np.diagonal(windows[output], axis1=0, axis2=2)
    return band


def _rotate_kernels(variables: Sequence[Centred], pairs: Pairs) -> Array:
    """A rotation slides each wrapped diagonal of a matrix along itself, so Γ sums correlations."""
    n = len(variables[0].offsets)
    points, outputs = side_by_side([v.points.minus_offsets(v.offsets) for v in variables])
    total = np.zeros((len(pairs), n // 2 + 1), complex)
    step = min(max(BAND_CELLS // (n * len(variables)), 8), STRIP)
    with progress_bar("rotations") as report:
        for first in range(1, n // 2 + 1, step):
            lags = range(first, min(first + step, n // 2 + 1))
            spectra = np.fft.rfft(_diagonals(points, outputs, lags))
            if 2 * lags[-1] == n:  # the one diagonal that is its own mirror image
                spectra[:, -1] *= math.sqrt(0.5)
            for row, (a, b) in zip(total, pairs, strict=True):
                row += 2 * np.einsum("lf,lf->f", spectra[a].conj(), spectra[b])
            report(2 * lags[-1] / n)
    return np.fft.irfft(total, n)


def _rotate_features(variables: Sequence[Centred], pairs: Pairs, rng: Generator) -> Array:
    n = len(variables[0].offsets)
    spectra, norms = [], []
    for variable in variables:
        features = variable.principal_features(rng) if variable.square_sum else np.zeros((n, 1))
        spectra.append(np.fft.rfft(features.T))
        norms.append(np.fft.rfft((features**2).sum(axis=1)))
    sums = np.array([-np.fft.irfft(norms[a].conj() * norms[b], n) for a, b in pairs])
    with progress_bar("rotations") as report:
        for at, (a, b) in enumerate(pairs):
            for done, spectrum in enumerate(spectra[a].conj(), 1):
                for other in spectra[b]:
                    sums[at] += np.fft.irfft(spectrum * other, n) ** 2
                report((at + done / len(spectra[a])) / len(pairs))
    return sums


def shift_test(
    variables: Sequence[Centred], pairs: Pairs, null: Shift, rng: Generator, *, quick: bool = False
) -> Calibration:
    """Rank Γ among its rotations, for each pair of `variables`; if `quick`, by their features."""
    n = len(variables[0].offsets)
    whole = n <= ALL_PAIRS_ROWS and not quick
    sums = _rotate_kernels(variables, pairs) if whole else _rotate_features(variables, pairs, rng)
    values = sums[:, np.r_[0, null.min_lag : n - null.min_lag + 1]] / (n * (n - 3))
    tolerances = np.array([tie_tolerance(variables[a], variables[b]) for a, b in pairs])
    shifted = "rows" if whole else "features"
    return smallest_pvalue(values, tolerances / (n * (n - 3)), null, False, shifted=shifted)
