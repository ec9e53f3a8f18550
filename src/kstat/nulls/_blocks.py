"""The mean of the blocks' statistics, or of the linear-time terms, and its null.

The shape of the tail matters only while a few blocks carry most of the variance, so only such
blocks are probed for it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from kstat import _engine
from kstat._ext import blocks
from kstat._statistics.blocks import MatrixShape, Measured
from kstat._statistics.spectrum import Spectrum
from kstat._utils import Array
from kstat.nulls._limit import permutation_skewness
from kstat.nulls._pvalues import Calibration
from kstat.nulls._tail import cantelli_log_tail, chi2_log_tail, gamma_log_tail

PROBED_SHARE = 0.22  # of the variance so far: about the first four blocks
ENOUGH_BLOCKS = 16  # for their spread to give the standard error
CONTINUITY = 0.75  # steps; one half suits a count of collisions, and one a rare flag
GROUP_ROWS = 256  # terms are added in groups, so chunks of whole groups leave no trace in the bits


def _shape(n: int, a: MatrixShape, b: MatrixShape) -> Array:
    """In standard deviations of one block: skewness, the largest χ² weight, and the step."""
    if n >= 6:
        skewness = permutation_skewness(n, (a.cubes, b.cubes), (a.trace, b.trace))
    else:  # the trace is twice the sum of cubes, and the terms of five or more rows vanish
        third = 4 / math.perm(n, 2) + 56 / math.perm(n, 3) + 80 / math.perm(n, 4)
        skewness = a.cubes * b.cubes * third * (n * (n - 3) / 2) ** 1.5
    step = a.entry * b.entry * math.sqrt(2 * n * (n - 3))
    return np.array([skewness, a.eigenvalue * b.eigenvalue, step])


def _log_tail(z: float, skewness: float, weight: float) -> float:
    """Of χ² terms with the given largest weight, and a normal rest: the heaviest such tail."""
    product = max(skewness, 1e-3) / math.sqrt(8)  # count·weight³
    weight = min(weight, product ** (1 / 3))
    if weight <= 1.001 * product:
        return gamma_log_tail(z, 0.5 / product**2)
    weights = np.array([weight, 1e-6 * weight])
    shares = np.array([product / weight, 1 - product / weight])
    return chi2_log_tail(Spectrum(weights, shares / weights**2), z)


class BlockSums(NamedTuple):
    """Sums over blocks, whose statistics are t, with null standard deviations σ."""

    blocks: float = 0.0
    total: float = 0.0  # Σt
    squares: float = 0.0  # Σt²
    evidence: float = 0.0  # Σt where σ > 0
    variance: float = 0.0  # Σσ²
    cubes: float = 0.0  # Σσ³
    probed: float = 0.0  # Σσ³ over the probed blocks, which weights the next three
    skewness: float = 0.0
    weight: float = 0.0
    step: float = 0.0
    largest: float = 0.0  # σ²

    def add(self, measured: Measured) -> "BlockSums":
        values, variances = measured.values, measured.variances
        running = np.cumsum(np.r_[self.variance, variances])[1:]
        records = np.maximum.accumulate(np.r_[self.largest, variances])
        weighty = (variances > PROBED_SHARE * running) | (variances > 1.9 * records[:-1])
        with np.errstate(over="ignore"):
            cubes = variances * np.sqrt(variances)
            terms = [values, values * values, values * (variances > 0), variances, cubes]
            # One block at a time, so that it does not matter how they were batched.
            sums = _engine.finite(np.column_stack([self[1:6], terms]).cumsum(axis=1)[:, -1])
        probes = np.array(self[6:10])
        for block in np.flatnonzero(weighty).tolist():
            a, b = measured.shapes(block)
            if a and b:
                probes += cubes[block] * np.r_[1.0, _shape(measured.rows, a, b)]
        return BlockSums(self.blocks + len(values), *np.r_[sums, probes, records[-1]].tolist())

    def join(self, other: "BlockSums") -> "BlockSums":
        both = BlockSums(*(a + b for a, b in zip(self, other, strict=True)))
        return both._replace(largest=max(self.largest, other.largest))

    def _log_pvalue(self, z: float) -> float:
        cantelli = float(cantelli_log_tail(z))
        if not self.probed:
            return cantelli
        # A mean of equal blocks shrinks each of the three by the root of their number.
        shrink = self.cubes / self.variance / math.sqrt(self.variance)
        skewness, weight, step = (shrink * (total / self.probed) for total in self[7:10])
        return min(_log_tail(z - CONTINUITY * step, skewness, weight), cantelli)

    def calibrate(self) -> Calibration:
        z = self.evidence / math.sqrt(self.variance) if self.variance else 0.0
        mean, count = self.total / self.blocks, int(self.blocks)
        return Calibration.from_tail(mean, self._log_pvalue(z), "moments", z=z, blocks=count)

    @property
    def standard_error(self) -> float:
        """From the spread of the blocks or, if they are few, from a noncentral χ²."""
        count, mean = self.blocks, self.total / self.blocks
        if count >= ENOUGH_BLOCKS:
            variance = (self.squares - self.total * mean) * count / (count - 1)
        else:
            # At most this, which is right if the difference lies along the largest weight.
            weight = self.weight / self.probed * self.cubes / self.variance if self.probed else 0.0
            variance = self.variance + math.sqrt(8) * weight * self.total
        return math.sqrt(max(variance, self.variance)) / count


class LinearSums(NamedTuple):
    """Over the terms h: their count, Σh, Σh² and Σh⁴."""

    terms: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    fourths: float = 0.0

    def add(self, terms: Array) -> "LinearSums":
        totals = blocks.add_powers(terms, GROUP_ROWS // 2, *self[1:])
        _engine.finite(np.array(totals))
        return LinearSums(self.terms + len(terms), *totals)

    def join(self, other: "LinearSums") -> "LinearSums":
        return LinearSums(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def standard_error(self) -> float:
        n, mean = self.terms, self.total / self.terms
        variance = max(self.squares - self.total * mean, 0) / (n - 1) if n > 1 else self.squares
        return math.sqrt(variance / n)

    def calibrate(self) -> Calibration:
        z = log_pvalue = 0.0
        if self.squares:
            # Under the null each term's sign is a coin toss, so Σh² is the exact variance of Σh.
            # When few terms carry it, the sum moves in steps, and the tail starts a little early.
            z = self.total / math.sqrt(self.squares)
            share = self.fourths / self.squares / self.squares if self.fourths else 1.0
            log_pvalue = float(log_ndtr(1.5 * share - z))
        mean = self.total / self.terms
        return Calibration.from_tail(mean, log_pvalue, "normal", z=z, terms=int(self.terms))
