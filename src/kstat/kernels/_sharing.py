"""Programs in which several kernels share their distances."""

from collections.abc import Sequence
from typing import Any

from kstat._data import Table
from kstat._engine import Operation, Points, Step
from kstat.kernels._base import Kernel
from kstat.kernels._choice import centred_points


class _Shared(Step):
    """The first step of distances that all programs holding this very object have in common."""

    __slots__ = ()


def _but_for_bandwidth(kernel: Any) -> Kernel | None:
    """The same for all kernels that are exponentials of multiples of one distance."""
    if kernel._distance_power and isinstance(kernel.bandwidth, float):
        return kernel._with_bandwidth(1.0)
    return None


def embed_members(kernel: Kernel, table: Table) -> list[Points]:
    """The centred points of each member. Those that can share distances start alike."""
    kernels: Sequence[Any] = kernel._members
    if len(kernels) == 1:
        return [centred_points(kernels[0], table)]
    kinds = [_but_for_bandwidth(one) for one in kernels]
    embedded: dict[int, Points] = {}
    for at, (one, kind) in enumerate(zip(kernels, kinds, strict=True)):
        if kind is None:
            embedded[at] = centred_points(one, table)
        elif at not in embedded:
            alike = [other for other in range(len(kernels)) if kinds[other] == kind]
            # The engine bounds its error by the metric's own scale, so that must be the finest.
            finest = min((kernels[other] for other in alike), key=lambda k: k.bandwidth)
            points = finest._embed(table)
            first, *rest, profile = points.steps
            distances = Points((_Shared(*first), *rest), points.arrays)
            for other in alike:
                ratio = finest.bandwidth / kernels[other].bandwidth
                embedded[other] = distances.apply(
                    "exponential", profile.a * ratio**one._distance_power
                )
    return [embedded[at] for at in range(len(kernels))]


def sharing_distances(parts: Sequence[Points]) -> list[list[int]]:
    """The positions in `parts`, grouped by the distances that they start from."""
    groups: dict[int, list[int]] = {}
    for at, part in enumerate(parts):
        shares = isinstance(part.steps[0], _Shared)
        groups.setdefault(id(part.steps[0]) if shares else at, []).append(at)
    return list(groups.values())


def side_by_side(parts: Sequence[Points]) -> tuple[Points, list[int]]:
    """One program for `parts`, and the output of each. Shared distances are a spare output."""
    programs: list[Points] = []
    outputs = [0] * len(parts)
    for group in sharing_distances(parts):
        first, base = parts[group[0]], sum(program.n_outputs for program in programs)
        if len(group) == 1:
            programs.append(first)
            outputs[group[0]] = base
            continue
        shared = [step.operation for step in first.steps].index(Operation.PROFILE)
        steps = first.steps[:shared]
        sources = sum(step.operation <= Operation.GIVEN for step in steps)
        arrays = first.arrays[:sources]
        for above, at in enumerate(group):
            steps += (Step(Operation.COPY, argument=above), *parts[at].steps[shared:])
            arrays += parts[at].arrays[sources:]
            outputs[at] = base + 1 + above
        programs.append(Points(steps, arrays, 1 + len(group)))
    return Points.join(*programs), outputs
