"""Compare recent windows of features with all earlier rows, and find the threshold for that."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._ext import streams
from kstat._linalg import principal_axes
from kstat._utils import Array, progress_bar
from kstat.stream._landmarks import noise_floor
from kstat.stream._rows import Queue

STEP = 4  # rows between checks; a power of two, and part of the stored format
CHUNK_ROWS = 2048
SEGMENTS, PEAKS = 512, 40  # of a simulated stream; the highest peaks give the tail
SIMULATED_ROWS = 2**14, 2**18
SAFETY = 2.5  # on the run length, for the noise of the simulation
SHORT_WINDOW = 3  # short windows have heavy tails and many chances, so they count for less
UNSEEN = 2  # a reference can miss an event that is expected this often in its length


class Scan(NamedTuple):
    centre: Array
    radius: float  # longer rows are shortened: nothing is known about their frequency
    earlier: int  # the rows of the reference, whose centred sum is 0
    windows: Array
    weights: Array

    def blank(self) -> Queue:
        return Queue(np.zeros((1, len(self.centre))))

    def run(self, history: Queue, watched: int, features: Array) -> tuple[Queue, Array]:
        """The running sums with the features added, and the statistic at each check among them."""
        history = history.minus(max(len(history) - int(self.windows[-1]) - 1, 0))
        streams.accumulate(features, self.centre, self.radius, history.rows[-1])
        history, found = history.plus(features), np.empty(len(features) // STEP)
        watched += len(features)
        streams.scan_windows(
            history.rows, self.earlier, watched, STEP, self.windows, self.weights, found
        )
        return history, found

    def rows_since_change(self, sums: Array, watched: int) -> int:
        """The split of the last rows that best separates the means before and after it."""
        after = np.arange(min(len(sums) - 1, int(self.windows[-1])), 0, -1)
        ratio = 1 + after / (self.earlier + watched - after)
        gaps = sums[-1] - ratio[:, None] * sums[-1 - after]
        return int(after[np.argmax((gaps * gaps).sum(axis=1) / (after * ratio))])


def _memory(series: Array) -> float:
    """τ such that blocks of L rows lose the share τ/L of the variance of a long sum."""
    n = len(series)
    spectrum = np.abs(np.fft.rfft(series, 2 * n)) ** 2
    covariances = np.fft.irfft(spectrum)[: n // 2]
    correlations = covariances[1:] / covariances[0]
    rho = min(max(correlations[0] + (1 + 3 * correlations[0]) / n, 0.0), 1 - 1 / n)
    # That of an AR(1) series, or more if the correlations that stand out last longer.
    lasting = correlations[: np.argmax(np.r_[correlations, 0] < 2 / math.sqrt(n))]
    seen = 2 * (np.arange(1, len(lasting) + 1) * lasting).sum() / (1 + 2 * lasting.sum())
    return float(max(2 * rho / (1 - rho * rho), seen))


def _longest_memory(centred: Array, floor: float) -> float:
    leading = principal_axes(centred.T.copy(), 4, 0.2, floor**2 * len(centred))
    return max((_memory(np.einsum("ij,j->i", centred, axis)) for axis in leading), default=0.0)


def _window_weights(windows: Array, centred: Array) -> Array:
    """About 1 over each window's mean statistic, so that all have a fair chance to alarm."""
    variance = float((centred * centred).sum())
    rho = min(max(float((centred[1:] * centred[:-1]).sum()) / variance, 0.0), 0.999)
    growth = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**windows) / (windows * (1 - rho) ** 2)
    return len(centred) / (variance * growth) * windows / (windows + SHORT_WINDOW)


def _simulate(scan: Scan, pool: Array, block: int, rows: int, rng: Generator) -> Array:
    """The statistic along a stream of random blocks of the pool, whose mean is 0."""
    starts = rng.integers(len(pool), size=rows // block + 1)
    order = (starts[:, None] + np.arange(block)).reshape(-1)[:rows] % len(pool)
    scan = scan._replace(centre=np.zeros_like(scan.centre), radius=math.inf)
    history, found = scan.blank(), []
    with progress_bar("threshold") as report:
        for start in range(0, rows, CHUNK_ROWS):
            history, part = scan.run(history, start, pool[order[start : start + CHUNK_ROWS]])
            found.append(part)
            report(start / rows)
    return np.concatenate(found)


def calibrate(
    features: Array, window: int, run_length: float, rng: Generator
) -> tuple[Scan, float]:
    """The scan against a reference's features, and its threshold by a block bootstrap of them."""
    n, centre, floor = len(features), features.mean(axis=0), noise_floor(features)
    centred = features - centre
    lengths = np.sqrt((centred * centred).sum(axis=1))
    radius = max(float(lengths.max()), floor)
    memory = _longest_memory(centred, floor)
    # The oddest row stands in for the rare events that the reference happens to lack.
    oddest = centred[lengths.argmax()] if radius > floor else np.eye(1, len(centre))[0] * radius
    pool = np.insert(centred, np.arange(UNSEEN) * n // UNSEEN, oddest, axis=0)
    pool -= pool.mean(axis=0)

    sizes = [base << k for k in range(window.bit_length()) for base in (STEP, STEP * 3 // 2)]
    windows = np.array([size for size in sizes if size < window] + [window], np.int64)
    scan = Scan(centre, radius, n, windows, _window_weights(windows, pool))

    wanted, segment = max(math.ceil(5 * memory), 1), SEGMENTS * STEP
    block, target = min(wanted, max(n // 6, 1)), SAFETY * run_length
    rows = int(np.clip(PEAKS * target, *SIMULATED_ROWS)) // segment * segment
    peaks = np.sort(_simulate(scan, pool, block, rows, rng).reshape(SEGMENTS, -1).max(axis=1))
    # Beyond the simulation, peaks are taken to thin out exponentially; a Gaussian's do so faster.
    base = float(peaks[-PEAKS - 1])
    threshold = base + (float(peaks[-PEAKS:].mean()) - base) * math.log(PEAKS * target / rows)
    # The blocks lose some variance, and the reference may understate it by chance.
    allowance = (1 + math.sqrt(wanted / n)) / math.sqrt(1 - min(memory / block, 0.5))
    return scan, max(threshold, float(np.median(peaks))) * allowance
