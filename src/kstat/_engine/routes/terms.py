"""Read a kernel's program as a sum of terms: coefficient · left(i) · core(i, j) · right(j).

A core is a product of factors, each of one column, or an inner product. Left and right are
products of offsets. Sums of such terms are closed under the products that moments ask for.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from kstat._engine.points import FORMULAS, Operation, Points, Step

MAX_TERMS = 128
MAX_COLUMNS = 16  # of one metric; more would make too many terms or axes anyway
MAX_DEGREE = 4


class Declined(Exception):
    """This route cannot serve the call, or not accurately enough."""


class Factor(NamedTuple):
    """With t the scaled gap between two rows in arrays[source][:, column]:

    smooth is exp(−(rate·t)²), or (1 + (rate·t)²)^−alpha given an alpha. kink is
    t^power·exp(−rate·t). equal is 1 if t = 0, else 0. dot is the rows' inner product to the power.
    """

    kind: Literal["smooth", "kink", "equal", "dot"]
    source: int
    column: int = 0
    scale: float = 1.0
    power: int = 0
    rate: float = 0.0
    alpha: float = 0.0


Core = tuple[Factor, ...]
Offsets = tuple[int, ...]  # the arrays whose product is taken
Terms = dict[tuple[Core, Offsets, Offsets], float]


class _Metric(NamedTuple):
    """A distance that is not yet a kernel: the sum of some steps, by source."""

    steps: dict[int, Step]
    logarithm: float = 0.0  # if not 0, the value is log₂(1 + logarithm · that sum)


def _of(*factors: Factor, times: float = 1.0) -> Terms:
    return {(factors, (), ()): times}


def _add(*parts: Terms) -> Terms:
    total: Terms = defaultdict(float)
    for part in parts:
        for key, coefficient in part.items():
            total[key] += coefficient
    if len(total) > MAX_TERMS:
        raise Declined
    return {key: coefficient for key, coefficient in total.items() if coefficient}


def _product(a: Factor, b: Factor) -> Factor:
    """Of two factors of one kind and one column."""
    if a.alpha or b.alpha:
        if a.rate != b.rate or not (a.alpha and b.alpha):
            raise Declined
        return a._replace(alpha=a.alpha + b.alpha)
    rate = math.hypot(a.rate, b.rate) if a.kind == "smooth" else a.rate + b.rate
    return a._replace(power=a.power + b.power, rate=rate)


def _join(left: Core, right: Core) -> Core:
    joined = {factor[:3]: factor for factor in left}
    for factor in right:
        if other := joined.get(factor[:3]):
            factor = _product(factor, other)
        joined[factor[:3]] = factor
    return tuple(sorted(joined.values()))


def multiply(parts: Iterable[Terms]) -> Terms:
    total = _of()
    for part in parts:
        total = _add(
            *(
                {(_join(core, other), tuple(sorted(u + p)), tuple(sorted(v + q))): a * b}
                for (core, u, v), a in total.items()
                for (other, p, q), b in part.items()
            )
        )
    return total


def _columns(metric: _Metric) -> list[tuple[Operation, int, int, float]]:
    columns = []
    for source, step in metric.steps.items():
        if step.scale is None or len(step.scale) > MAX_COLUMNS:
            raise Declined
        columns += [(step.operation, source, *pair) for pair in enumerate(step.scale.tolist())]
    return columns


def _decay(rate: float, operation: Operation, source: int, column: int, scale: float) -> Terms:
    """exp(−rate · one column's share of the metric)."""
    if operation == Operation.SQUARED:
        return _of(Factor("smooth", source, column, scale, rate=math.sqrt(rate)))
    if operation == Operation.MANHATTAN:
        return _of(Factor("kink", source, column, scale, rate=rate))
    equal = _of(Factor("equal", source, column), times=-math.expm1(-rate * scale))
    return _add(_of(times=math.exp(-rate * scale)), equal)


def _profile_line(line: Factor, logarithm: float, formula: str, a: float, b: float) -> Terms:
    """A formula of the squared gap in one column."""
    if logarithm and formula == "exponential" and a < 0:
        return _of(line._replace(rate=math.sqrt(logarithm), alpha=-a))
    if logarithm:
        raise Declined
    if formula == "inverse_root":
        return _of(line._replace(rate=1.0, alpha=0.5))
    if formula == "reciprocal" and a > 0 and b > 0:
        return _of(line._replace(rate=math.sqrt(a / b), alpha=1.0), times=1 / b)
    if formula in ("root", "matern"):
        kink = line._replace(kind="kink", rate=float(formula == "matern"))
        coefficients = (0.0, a) if formula == "root" else (1.0, a, b)
        return _add(*(_of(kink._replace(power=k), times=c) for k, c in enumerate(coefficients)))
    raise Declined


def _profile_metric(metric: _Metric, formula: str, a: float, b: float) -> _Metric | Terms:
    columns = _columns(metric)
    operations = [column[0] for column in columns]
    if formula == "exponential" and a < 0 and not metric.logarithm:
        if len(columns) - operations.count(Operation.MISMATCH) > 3:
            raise Declined
        return multiply(_decay(-a * math.log(2), *column) for column in columns)
    if formula == "indicator" and set(operations) == {Operation.MISMATCH}:
        return _of(*sorted(Factor("equal", source, column) for _, source, column, _ in columns))
    if operations != [Operation.SQUARED]:
        raise Declined
    if formula == "logarithm" and a > 0 and not metric.logarithm:
        return metric._replace(logarithm=a)
    return _profile_line(Factor("smooth", *columns[0][1:]), metric.logarithm, formula, a, b)


def _profile(top: _Metric | Terms, step: Step) -> _Metric | Terms:
    formula = FORMULAS[step.argument]
    if isinstance(top, _Metric):
        return _profile_metric(top, formula, step.a, step.b)
    if formula == "affine":
        return _add(multiply([top, _of(times=step.a)]), _of(times=step.b))
    if formula == "power" and step.b <= MAX_DEGREE:
        return multiply([_add(top, _of(times=step.a))] * int(step.b))
    raise Declined


def _push(step: Step, source: int) -> _Metric | Terms:
    if step.scale is None:
        raise Declined
    scale = float(step.scale[0])
    if step.operation == Operation.DOT:
        return _of(Factor("dot", source, power=1), times=scale * scale)
    if step.operation == Operation.OFFSET:
        return {((), (source,), ()): scale, ((), (), (source,)): scale}
    return _Metric({source: step})


def _combine(left: _Metric | Terms, right: _Metric | Terms, step: Step) -> _Metric | Terms:
    adds = step.operation == Operation.ADD
    if isinstance(left, dict) and isinstance(right, dict):
        return _add(left, right) if adds else multiply([left, right])
    if isinstance(left, dict) or isinstance(right, dict) or left.steps.keys() & right.steps:
        raise Declined
    if not adds or left.logarithm or right.logarithm:
        raise Declined
    return _Metric(left.steps | right.steps)


def read_outputs(points: Points) -> list[Terms]:
    stack: list[_Metric | Terms] = []
    sources = 0
    for step in points.steps:
        if step.operation <= Operation.GIVEN:
            stack.append(_push(step, sources))
            sources += 1
        elif step.operation == Operation.COPY:
            stack.append(stack[-1 - step.argument])
        elif step.operation == Operation.PROFILE:
            stack.append(_profile(stack.pop(), step))
        elif step.operation > Operation.MULTIPLY or step.argument:
            raise Declined
        else:
            stack[-2:] = [_combine(stack[-2], stack[-1], step)]
    outputs = [output for output in stack if isinstance(output, dict)]
    if len(outputs) < len(stack):
        raise Declined
    return outputs
