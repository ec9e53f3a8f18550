"""Programs for a sum of kernels and for its slope, in which terms share their distances."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._data import Table
from kstat._engine import Operation, Points, Step
from kstat._engine.points import FORMULAS
from kstat._utils import Array
from kstat.kernels._base import Kernel, Scaled, Sum

AFFINE, RECIPROCAL = FORMULAS.index("affine"), FORMULAS.index("reciprocal")


class Family(NamedTuple):
    """Kernels of one metric: each is some formulas of a multiple of it."""

    metric: Step
    features: Array
    terms: Sequence[tuple[float, Sequence[Step]]]

    def values(self) -> Points:
        """Their sum."""
        steps = [self.metric]
        for k, (ratio, formulas) in enumerate(self.terms):
            steps += [Step(Operation.COPY, argument=min(k, 1))] * (len(self.terms) > 1)
            steps += [Step(Operation.PROFILE, None, AFFINE, ratio)] * (ratio != 1)
            steps += [*formulas, *[Step(Operation.ADD)] * (k > 0)]
        steps += [Step(Operation.REPLACE)] * (len(self.terms) > 1)
        return Points(tuple(steps), (self.features,))

    def with_slopes(self, blur: Array | None = None) -> Points:
        """Two outputs: their sum, and its slope in the metric t.

        Near a kink the slope has no bound, and would magnify rounding errors. With the column
        `blur` it fades there, by the factor t / (t + blur[i] + blur[j]).
        """
        if all(step.argument == AFFINE for _, formulas in self.terms for step in formulas):
            # A constant slope, written so that the faster routes can read it.
            slope = sum(math.prod([ratio, *(f.a for f in own)]) for ratio, own in self.terms)
            constant = Step(Operation.COPY), Step(Operation.PROFILE, None, AFFINE, 0.0, slope)
            return Points(self.values().steps + constant, (self.features,), 2)
        steps, arrays = [self.metric], [self.features]
        for k, (ratio, formulas) in enumerate(self.terms):
            steps.append(Step(Operation.SEED, None, 2 * min(k, 1), ratio))
            steps += [Step(Operation.DERIVE, *formula[1:]) for formula in formulas]
            steps += [Step(Operation.ADD, argument=1)] * (2 * (k > 0))
        if blur is not None:  # the stack holds t, the slope and the sum
            arrays = [self.features.astype(blur.dtype, copy=False), blur]
            steps += [
                Step(Operation.COPY, argument=2),
                Step(Operation.OFFSET, np.ones(1)),
                Step(Operation.ADD),
                Step(Operation.PROFILE, None, RECIPROCAL, 1.0, float(np.finfo(blur.dtype).tiny)),
                Step(Operation.COPY, argument=3),
                Step(Operation.MULTIPLY),
                Step(Operation.MULTIPLY, argument=1),
            ]
        return Points((*steps, Step(Operation.REPLACE, argument=1)), tuple(arrays), 2)


def _terms(kernel: Kernel, table: Table) -> list[Points]:
    if isinstance(kernel, Sum):
        return _terms(kernel.left, table) + _terms(kernel.right, table)
    if isinstance(kernel, Scaled):
        return [term.apply("affine", kernel.factor) for term in _terms(kernel.kernel, table)]
    return [kernel._centred(table)._embed(table)]


def _scale(term: Points) -> Array:
    return np.asarray(term.steps[0].scale)


def _multiple(term: Points, base: Points) -> float:
    """Of the base's metric, that the term's is; 0 if it is none."""
    a, b, operation = _scale(term), _scale(base), base.steps[0].operation
    if term.steps[0].operation != operation or term.arrays[0] is not base.arrays[0]:
        return 0.0
    if np.abs(a * (b[0] / a[0]) / b - 1).max() > 1e-15:
        return 0.0
    return float(a[0] / b[0]) ** (1 if operation == Operation.MANHATTAN else 2)


def families(kernel: Kernel, table: Table) -> list[Family]:
    """The kernel's terms, up to what no statistic sees, by their metrics."""
    groups: list[tuple[Points, list[tuple[float, Points]]]] = []
    # The engine bounds its error by the metric's own scale, so that must be the finest.
    for term in sorted(_terms(kernel, table), key=lambda one: -_scale(one)[0]):
        for base, members in groups:
            if ratio := _multiple(term, base):
                members.append((ratio, term))
                break
        else:
            groups.append((term, [(1.0, term)]))
    return [
        Family(
            base.steps[0]._replace(smooth=all(one.steps[0].smooth for _, one in members)),
            base.arrays[0],
            [(ratio, one.steps[1:]) for ratio, one in members],
        )
        for base, members in groups
    ]
