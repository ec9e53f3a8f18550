"""The linear-time MMD: one term for each two rows of x and two of y."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from kstat import _cpu
from kstat._ext import blocks
from kstat._input import Table
from kstat._options import thread_count
from kstat._points import FORMULAS, Array, Operation, Points
from kstat._result import Verdict
from kstat.gram import _door
from kstat.kernels import Kernel
from kstat.nulls._centred import rounding

GROUP_ROWS = 256  # terms are added in groups, so chunks of whole groups leave no trace in the bits
CHUNK_CELLS = 2**20
CACHED_CELLS = 2**17  # the engine reads each row twice, so it takes a chunk in parts that fit L2


def _fused_terms(x: Points, y: Points) -> Array | None:
    """For the Gaussian kernels, which can then go at the speed of memory."""
    metric, profile = x.steps[0], x.steps[-1]
    program = [step.operation for step in x.steps]
    if program != [Operation.SQUARED, Operation.PROFILE]:
        return None
    if FORMULAS[profile.argument] != "exponential":
        return None
    rows = [np.require(points.arrays[0], np.float64, ["C", "A"]) for points in (x, y)]
    terms = np.empty(len(x) // 2)
    threads = thread_count() if rows[0].size > 2**16 else 1
    blocks.gaussian_terms(rows[0], rows[1], metric.scale, profile.a, terms, threads)
    if _cpu.all_finite(terms[None]):
        return terms
    if not all(map(_cpu.all_finite, rows)):
        raise FloatingPointError("a cell is not finite")
    return None  # a distance overflowed


def _engine_terms(x: Points, y: Points) -> Array:
    pairs = [(x, x), (y, y), (x, y), (y, x)]
    values = np.array([_door.paired(a[::2], b[1::2])[0] for a, b in pairs])
    terms = (values[0] + values[1]) - (values[2] + values[3])
    # What is only rounding must not count as evidence.
    return terms * (np.abs(terms) > rounding(x) / 4 * np.abs(values).max(axis=0))


def linear_terms(kernel: Kernel, x: Table, y: Table) -> Array:
    """k(x, x′) + k(y, y′) − k(x, y′) − k(y, x′), for samples of one even length."""
    kernel = kernel._centred(x.rows(slice(3)))
    a, b = kernel._embed(x), kernel._embed(y)
    if (terms := _fused_terms(a, b)) is not None:
        return terms
    step = 2 * math.ceil(CACHED_CELLS / 2 / x.n_columns)
    parts = (slice(at, at + step) for at in range(0, len(a), step))
    return np.concatenate([_engine_terms(a[part], b[part]) for part in parts])


class LinearSums(NamedTuple):
    """Over the terms h: their count, Σh, Σh² and Σh⁴."""

    terms: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    fourths: float = 0.0

    def add(self, kernel: Kernel, x: Table, y: Table) -> "LinearSums":
        terms = linear_terms(kernel, x, y)
        totals = blocks.add_powers(terms, GROUP_ROWS // 2, *self[1:])
        _door.finite(np.array(totals))
        return LinearSums(self.terms + len(terms), *totals)

    def join(self, other: "LinearSums") -> "LinearSums":
        return LinearSums(*(a + b for a, b in zip(self, other, strict=True)))

    def verdict(self) -> Verdict:
        n, mean = self.terms, self.total / self.terms
        z = log_pvalue = 0.0
        if self.squares:
            # Under the null each term's sign is a coin toss, so Σh² is the exact variance of Σh.
            # When few terms carry it, the sum moves in steps, and the tail starts a little early.
            z = self.total / math.sqrt(self.squares)
            share = self.fourths / self.squares / self.squares if self.fourths else 1.0
            log_pvalue = float(log_ndtr(1.5 * share - z))
        variance = max(self.squares - self.total * mean, 0) / (n - 1) if n > 1 else self.squares
        return Verdict.from_tail(mean, log_pvalue, "normal", z=z, terms=int(n))._replace(
            standard_error=math.sqrt(variance / n), estimator="linear-time MMD²"
        )
