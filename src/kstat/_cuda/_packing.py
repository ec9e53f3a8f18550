"""Lay points out in tiles of 32, as sweep.cu reads them."""

from typing import Any

import cupy
import numpy as np

from kstat._cuda._source import MetricShape, Shape
from kstat._points import Array, Operation, Points

TILE = 32


def _tiled(features: Any) -> Any:
    """[tile, point, feature], padded with copies of the last point, which stay finite."""
    if spare := -len(features) % TILE:
        features = cupy.concatenate([features, features[-1:].repeat(spare, axis=0)])
    return features.reshape(-1, TILE, features.shape[1])


def _exact(tiles: Any, power_of_two: Array) -> Any:
    """[tile, feature, point], scaled by powers of two only, so that differences lose nothing."""
    out = cupy.empty((len(tiles), tiles.shape[2], TILE), tiles.dtype)
    return cupy.multiply(
        tiles.transpose(0, 2, 1), cupy.asarray(power_of_two, tiles.dtype)[:, None], out
    )


def _fragments(*parts: Any) -> Any:
    """The parts side by side in float64, ordered so that a warp's load is one contiguous run."""
    count, width = len(parts[0]), sum(part.shape[2] for part in parts)
    spare = [cupy.zeros((count, TILE, -width % 4))] * bool(width % 4)
    lanes = cupy.concatenate([*parts, *spare], axis=2).reshape(count, 8, 2, 2, -1, 4)
    # [tile, quad, half, element, step, lane in quad] -> [tile, step, half, quad, lane, element]
    return cupy.ascontiguousarray(lanes.transpose(0, 4, 2, 1, 5, 3))


def _expansion(rows: Any, columns: Any, kind: int, scale: Array) -> list[tuple[Any, Any]]:
    """For each side: fragments whose products are the metric, and each tile's largest norm."""
    scale = cupy.asarray(scale)
    if kind == Operation.DOT:
        return [(_fragments(tiles * scale), None) for tiles in (rows, columns)]
    some = columns[:: max(len(columns) // 64, 1), 0]
    centre = cupy.sort(some, axis=0)[len(some) // 2].astype(np.float64)
    sides = []
    for is_columns, tiles in enumerate((rows, columns)):
        if not is_columns or columns is not rows:
            centred = (tiles - centre) * scale
            norms = (centred * centred).sum(axis=2, keepdims=True)
            reach, ones = norms.max(axis=(1, 2)), cupy.ones_like(norms)
        parts = (-2 * centred, norms, ones) if is_columns else (centred, ones, norms)
        sides.append((_fragments(*parts), reach))
    return sides


class Packed:
    """Both sides of a program on the GPU. It owns the memory that `argument` points into."""

    def __init__(self, rows: Points, columns: Points, shape: Shape) -> None:
        self._metrics: list[list[Any]] = []
        self._factors: list[float] = []
        scales = [step.scale for step in rows.steps if step.scale is not None]
        for a, b, scale, metric in zip(
            rows.arrays, columns.arrays, scales, shape.metrics, strict=True
        ):
            tiles = _tiled(cupy.asarray(a))
            self._add(tiles, tiles if b is a else _tiled(cupy.asarray(b)), scale, metric)
        profiles = [step for step in rows.steps if step.operation == Operation.PROFILE]
        self._parameters = [value for step in profiles for value in (step.a, step.b)] or [0.0, 0.0]
        self._dtype = rows.dtype

    def _add(self, rows: Any, columns: Any, scale: Array, metric: MetricShape) -> None:
        rest, exponent = np.frexp(scale)
        if metric.kind in (Operation.MISMATCH, Operation.OFFSET):
            rest, exponent = scale, 0 * exponent
        weights = rest**2 if metric.kind in (Operation.SQUARED, Operation.DOT) else rest
        row_exact = _exact(rows, 2.0**exponent)
        column_exact = row_exact if columns is rows else _exact(columns, 2.0**exponent)
        left, right = (
            _expansion(rows, columns, metric.kind, scale) if metric.expand else [(None, None)] * 2
        )
        self._metrics.append(
            [row_exact, *left, column_exact, *right, cupy.asarray(weights, rows.dtype)]
        )
        self._factors.append(weights[0])

    def argument(self, row_weights: list[Any]) -> Array:
        """The struct `Program`, passed by value."""

        def address(array: Any) -> int:
            return 0 if array is None else array.data.ptr

        words = [
            word for arrays in self._metrics for word in (*map(address, arrays), len(arrays[-1]))
        ]
        words += map(address, row_weights or [None])
        numbers = self._factors + self._parameters
        fields = [("words", np.uint64, len(words)), ("numbers", self._dtype, len(numbers))]
        return np.array([(words, numbers)], np.dtype(fields, align=True))
