"""Lay out a program and its features for the device, and choose how to get each distance.

‖a‖² + ‖b‖² − 2a·b runs on tensor cores. In float32 each feature is split into two float16 halves,
and the small products come first, since tensor cores cut off digits as they add. The error is
about ε·(2N + κ·(N − t)), for a distance t between points whose norms add up to N.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from kstat._engine import integers
from kstat._engine.gpu import sweep
from kstat._engine.gpu.arrays import DeviceArray, as_tensor
from kstat._engine.points import Operation, Step
from kstat._utils import Array, chunks

ALLOWED = {4: 12.0, 8: 900.0}  # errors in a kernel value, in units of ε, by the size of a number
WORTH_CHECKING = 24  # features; with fewer, nearly every item would have a close pair
DEPTHS = {torch.float16: (16, 64), torch.int8: (32, 128), torch.float64: (16, 16)}  # least, most
CHUNK_CELLS = 2**25
COUNTED_ROWS = 256


class Program(NamedTuple):
    """A step is its operation, its index or source, and its features in all and in one product."""

    steps: tuple[tuple[int, int, int, int], ...]
    sources: tuple[tuple[torch.Tensor, ...], ...]  # own and other features, then two more arrays
    numbers: torch.Tensor

    @property
    def checks(self) -> bool:
        return any(step[0] == sweep.CHECKED.value for step in self.steps)


class Stage(NamedTuple):
    operation: int
    source: tuple[torch.Tensor, ...]
    numbers: Sequence[float] = ()
    depth: int = 0


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    kernel[grid](*arguments, **options)


def _count_steps(values: Any, origin: Array, steps: Array) -> tuple[Any, Array]:
    cells = values.tensor.contiguous()
    (n, width), codes = cells.shape, torch.empty_like(cells, dtype=torch.uint8)
    grid = triton.cdiv(n, COUNTED_ROWS), triton.cdiv(width, 64)
    extremes = cells.new_empty((grid[0], 3, width), dtype=torch.float64)
    marks = as_tensor((origin, steps), cells.device)
    launch(sweep.count_steps, grid, cells, *marks, codes, extremes, n, width, COUNTED_ROWS)
    return DeviceArray(codes), extremes.amax(0).cpu().numpy()


TOOLS = integers.Tools(_count_steps, DeviceArray.to_host)  # type: ignore[arg-type]


def _room(like: torch.Tensor, width: int, dtype: torch.dtype) -> tuple[torch.Tensor, int]:
    """Zeros for at least so many features of each point, and how many one product takes."""
    least, most = DEPTHS[dtype]
    depth = min(max(triton.next_power_of_2(width), least), most)
    return like.new_zeros((len(like), triton.cdiv(width, depth) * depth), dtype=dtype), depth


def _from_bytes(step: Step, sides: Sequence[torch.Tensor]) -> Stage:
    padded, norms, width = [], [], sides[0].shape[1]
    for side in sides:
        room, depth = _room(side, width, torch.int8)
        room[:, :width] = (side ^ 128).view(torch.int8)
        parts = (room[rows].to(torch.int16) for rows in chunks(len(room), CHUNK_CELLS // width + 1))
        norms.append(torch.cat([part.square_().sum(1, dtype=torch.int32) for part in parts]))
        padded.append(room)
    unit = float(np.asarray(step.scale)[0])
    return Stage(sweep.BYTES.value, (padded[0], padded[-1], norms[0], norms[-1]), [unit**2], depth)


def _in_float64(side: torch.Tensor, centre: Any, scale: torch.Tensor) -> tuple[torch.Tensor, int]:
    room, depth = _room(side, side.shape[1], torch.float64)
    torch.mul(side - centre, scale, out=room[:, : side.shape[1]])
    return room, depth


def _halves(side: torch.Tensor, centre: Any, scale: torch.Tensor) -> tuple[Any, Any, int]:
    """[high, low, high] and [low, high, high]."""
    d = side.shape[1]
    (own, depth), (other, _) = (_room(side, 3 * d, torch.float16) for _ in range(2))
    for rows in chunks(len(side), CHUNK_CELLS // d + 1):
        exact = (side[rows] - centre) * scale
        high = exact.half()
        low = (exact - high).half()
        own[rows, : 3 * d] = torch.cat([high, low, high], 1)
        other[rows, : 3 * d] = torch.cat([low, high, high], 1)
    return own, other, depth


def _expanded(step: Step, sides: Sequence[torch.Tensor], scale: torch.Tensor) -> Stage | None:
    """None where subtracting is the better way."""
    d, size = sides[0].shape[1], sides[0].element_size()
    if not step.smooth and d < WORTH_CHECKING:
        return None
    centre, step_rows = sides[0].mean(0, dtype=torch.float64), CHUNK_CELLS // d + 1
    norms = [
        torch.cat(
            [
                torch.linalg.vector_norm((part - centre) * scale, dim=1)
                for part in torch.split(side, step_rows)
            ]
        ).square_()
        for side in sides
    ]
    every = torch.cat(norms)
    largest, mean = (2 * torch.stack([every.max(), every.mean()])).tolist()
    kappa = 1.5 + (d / 60 if size == 4 else math.sqrt(d))
    safe = ALLOWED[size] / (kappa + 2) * step.smooth
    if not 1e-20 < largest < (1e6 if step.smooth else 1e20) or (mean > safe and d < WORTH_CHECKING):
        return None
    if size == 8:
        padded, depths = zip(*(_in_float64(side, centre, scale) for side in sides), strict=True)
        own, other, depth, factor = padded[0], padded[-1], depths[0], -2.0
    else:
        gain = 2.0 ** (14 - math.ceil(math.log2(largest) / 2))
        split = [_halves(side, centre, scale * gain) for side in sides]
        own, other, depth, factor = split[0][0], split[-1][1], split[0][2], -2 / gain**2
    # Beyond `safe` the kernel's slope, at most 1/(2.5·t), must make up for the error.
    least = (kappa + 2) / (kappa + 2.5 * ALLOWED[size])
    source = own, other, norms[0].to(sides[0].dtype), norms[-1].to(sides[0].dtype)
    operation = sweep.EXPANDED if largest <= safe else sweep.CHECKED
    return Stage(operation.value, source, [factor, least, safe, 2.0**-24 * largest], depth)


def _stage(step: Step, sides: Sequence[torch.Tensor], expands: bool) -> Stage:
    if step.argument == integers.BYTES:
        return _from_bytes(step, sides)
    scale = as_tensor(np.asarray(step.scale), sides[0].device)
    if expands and step.operation == Operation.SQUARED and (stage := _expanded(step, sides, scale)):
        return stage
    if expands and step.operation == Operation.DOT and sides[0].shape[1] > 4:
        padded, depths = zip(*(_in_float64(side, 0, scale) for side in sides), strict=True)
        return Stage(sweep.PRODUCT.value, (padded[0], padded[-1], padded[0], scale), (), depths[0])
    plain = [side.contiguous() for side in sides]
    return Stage(int(step.operation), (plain[0], plain[-1], scale.to(plain[0].dtype)))


def lay_out(
    steps: Sequence[Step],
    own: Sequence[Any],
    other: Sequence[Any],
    dtype: torch.dtype,
    expands: bool,
) -> Program:
    """From the `DeviceArray`s of each side. Unless it `expands`, floats are subtracted."""
    laid, sources, numbers = [], list[Any](), np.zeros((len(steps), 4))
    for step, row in zip(steps, numbers, strict=True):
        if step.operation > Operation.GIVEN:
            laid.append((int(step.operation), step.argument, 0, 0))
            row[:2] = step.a, step.b
            continue
        a, b = own[len(sources)], other[len(sources)]
        stage = _stage(step, [a.tensor] if a is b else [a.tensor, b.tensor], expands)
        laid.append((stage.operation, len(sources), stage.source[0].shape[1], stage.depth))
        row[: len(stage.numbers)] = stage.numbers
        sources.append(stage.source)
    return Program(tuple(laid), tuple(sources), as_tensor(numbers, own[0].tensor.device).to(dtype))
