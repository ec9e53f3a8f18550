"""Guard the second moments of an expansion, which the tests divide by.

The tiles centre each kernel value before they square it. An expansion squares first, so it loses
the digits of a matrix that centring nearly cancels: a rare flag, or an extreme bandwidth.
"""

import math
from collections.abc import Sequence

import numpy as np

from kstat._engine.points import Moment, Operation, Points
from kstat._engine.routes.terms import Declined
from kstat._engine.routes.ties import Ties
from kstat._utils import Array

# Both are shares of the summed sizes of a moment's terms, of which about 2e-16 is lost.
LEAST_SQUARES = 1e-6
LEAST_SPREAD = 1e-14  # for the spread of ΣK∘L over permutations


def needs_sizes(wanted: Sequence[Moment]) -> list[bool]:
    """Which moments are guarded: the plain second ones, if squares are among them."""
    second = [m.factors if len(m.factors) == 2 and m.weights is None else None for m in wanted]
    squared = {pair[0] for pair in second if pair and pair[0] == pair[1]}
    return [pair is not None and set(pair) <= squared for pair in second]


def _one_output(points: Points, output: int) -> Points:
    starts: list[tuple[int, int]] = []  # the first step and array of each matrix on the stack
    sources = 0
    for at, step in enumerate(points.steps):
        if step.operation <= Operation.GIVEN:
            starts.append((at, sources))
            sources += 1
        elif step.operation == Operation.COPY:
            raise Declined
        elif step.operation != Operation.PROFILE:
            starts.pop()
    starts.append((len(points.steps), sources))
    steps, arrays = map(slice, starts[output], starts[output + 1])
    return Points(points.steps[steps], points.arrays[arrays])


def _squares(wanted: Sequence[Moment], sums: Array, at: int) -> float:
    """Moment `at` in all, less what the row sums explain if they were asked for too."""
    total, n = float(sums[at].sum()) * (1 if wanted[at].mirrored else 2), sums.shape[1]
    for (factors, mirrored, weights), rows in zip(wanted, sums, strict=True):
        if factors == wanted[at].factors[:1] and mirrored and weights is None and n > 2:
            return total - float(2 * (rows * rows).sum() - rows.sum() ** 2 / (n - 1)) / (n - 2)
    return total


def repair(
    points: Points, wanted: Sequence[Moment], sums: Array, sizes: Array, budget: float
) -> bool:
    """Redo in `sums` each output that cancelled, on its distinct rows, and say if any did."""
    pairs = {at: wanted[at].factors for at in np.flatnonzero(needs_sizes(wanted)).tolist()}
    squares, repaired = {}, False
    for at, (output, other) in pairs.items():
        if output == other:
            if _squares(wanted, sums, at) < LEAST_SQUARES * sizes[at]:
                own = [k for k, moment in enumerate(wanted) if set(moment.factors) == {output}]
                alone = [wanted[k]._replace(factors=(0,) * len(wanted[k].factors)) for k in own]
                sums[own] = Ties(_one_output(points, output), alone, 0, budget).moments()
                repaired = True
            squares[output] = max(_squares(wanted, sums, at), 0.0)
    for at, (a, b) in pairs.items():
        spread = math.sqrt(squares[a]) * math.sqrt(squares[b]) / len(points)
        if a != b and 0 < spread < LEAST_SPREAD * sizes[at]:
            raise Declined
    return repaired
