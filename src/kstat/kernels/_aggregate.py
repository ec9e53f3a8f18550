"""Several kernels under one p-value, and the programs in which they share their distances."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from kstat._input import Table
from kstat._points import Operation, Points, Step
from kstat.kernels._auto import Auto
from kstat.kernels._base import Columns, Kernel
from kstat.kernels._radial import Gaussian, Laplacian

MAX_KERNELS = 64


def refuse_aggregate() -> ValueError:
    return ValueError(
        "kernel='adaptive' and Aggregate stand for several kernels, and only mmd_test and "
        "hsic_test choose among them; here pass one kernel, such as the `kernel` of such a "
        "test's result. An Aggregate cannot be part of a sum or product"
    )


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Aggregate(Kernel):
    """Try several kernels in `mmd_test` or `hsic_test`, under one valid p-value.

    The result's `kernel` and `statistic` are those of the kernel with the strongest evidence.
    `Gaussian`, `Laplacian` and `Auto` kernels that differ only in bandwidth share their distances.
    `kernel="adaptive"` is an aggregate whose bandwidths are chosen from the data.

    Parameters
    ----------
    *kernels
        From 1 to 64. `hsic_test` tries every pair of a kernel for x and a kernel for y.

    Examples
    --------
    >>> from kstat.kernels import Aggregate, Gaussian
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300))
    >>> kernel = Aggregate(Gaussian(0.1), Gaussian(1), Gaussian(10))
    >>> kstat.mmd_test(x, y.round(), kernel=kernel, rng=0).kernel
    Gaussian(bandwidth=0.1)
    """

    kernels: tuple[Kernel, ...]

    def __init__(self, *kernels: Kernel) -> None:
        for kernel in kernels:
            if not isinstance(kernel, Kernel):
                raise TypeError(
                    "Aggregate takes objects from kstat.kernels as separate arguments, as in "
                    f"Aggregate(*kernels), not {kernel!r}"
                )
        flat = tuple(one for kernel in kernels for one in members(kernel))
        if not 1 <= len(flat) <= MAX_KERNELS:
            raise ValueError(
                f"Aggregate takes from 1 to {MAX_KERNELS} kernels, not {len(flat)}; "
                "kernel='adaptive' chooses some for you"
            )
        self._set(kernels=flat)

    @property
    def characteristic(self) -> bool | None:
        known = {kernel.characteristic for kernel in self.kernels}
        return True if True in known else None if None in known else False

    def on(self, columns: Columns) -> Kernel:
        return Aggregate(*(kernel.on(columns) for kernel in self.kernels))

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        return Aggregate(*(kernel._fit(tables) for kernel in self.kernels))

    def _embed(self, table: Table) -> Points:
        raise refuse_aggregate()

    def __repr__(self) -> str:
        return f"Aggregate({', '.join(map(repr, self.kernels))})"


def members(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.kernels if isinstance(kernel, Aggregate) else (kernel,)


class _Shared(Step):
    """The first step of distances that all programs holding this very object have in common."""

    __slots__ = ()


def _but_for_bandwidth(kernel: Any) -> Kernel | None:
    """The same for all kernels that are exponentials of multiples of one distance."""
    if isinstance(kernel, (Auto, Gaussian, Laplacian)) and isinstance(kernel.bandwidth, float):
        return dataclasses.replace(kernel, bandwidth=1.0)
    return None


def embed_members(kernel: Kernel, table: Table) -> list[Points]:
    """The centred points of each member. Those that can share distances start alike."""
    kernels: Sequence[Any] = members(kernel)
    if len(kernels) == 1:
        return [kernels[0]._centred(table)._embed(table)]
    kinds = [_but_for_bandwidth(one) for one in kernels]
    embedded: dict[int, Points] = {}
    for at, (one, kind) in enumerate(zip(kernels, kinds, strict=True)):
        if kind is None:
            embedded[at] = one._centred(table)._embed(table)
        elif at not in embedded:
            alike = [other for other in range(len(kernels)) if kinds[other] == kind]
            # The engine bounds its error by the metric's own scale, so that must be the finest.
            finest = min((kernels[other] for other in alike), key=lambda k: k.bandwidth)
            points = finest._embed(table)
            first, *rest, profile = points.steps
            distances = Points((_Shared(*first), *rest), points.arrays)
            power = 1 if isinstance(one, Laplacian) else 2
            for other in alike:
                ratio = finest.bandwidth / kernels[other].bandwidth
                embedded[other] = distances.apply("exponential", profile.a * ratio**power)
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
