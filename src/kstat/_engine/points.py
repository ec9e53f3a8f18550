"""Rows prepared for an engine: the features that a kernel compares, and its program.

A program is postfix, on a stack of kernel matrices. Each metric step pushes one from the next of
`arrays`. What is left on the stack are the outputs, so one pass can serve several kernels.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from kstat._utils import Array

# Defined in gpu/formulas.py, and numbered in this order by kstat_ext/profiles.pxd.
FORMULAS = (
    "affine",
    "exponential",
    "root",
    "matern",
    "inverse_root",
    "reciprocal",
    "logarithm",
    "power",
    "indicator",
    "sinc",
    "sine_ratio",
    "real_power",
)


Maps = tuple[
    Array, Array, Array, Array, float
]  # as `interpolate` in kstat_ext/columns.pyx takes them


class Operation(IntEnum):
    """Mirrors kstat_ext/plan.pxd, which says what each one computes."""

    SQUARED = 0
    MANHATTAN = 1
    MISMATCH = 2
    DOT = 3
    OFFSET = 4
    GIVEN = 5
    COPY = 6
    PROFILE = 7
    ADD = 8
    MULTIPLY = 9
    REPLACE = 10
    SEED = 11
    DERIVE = 12


class Step(NamedTuple):
    operation: Operation
    scale: Array | None = None
    argument: int = 0
    a: float = 0.0
    b: float = 0.0
    smooth: bool = False
    function: Callable[[Array, Array], Array] | None = None


class Moment(NamedTuple):
    """For each column j, the sum over rows i of weights[i] times the product of some outputs.

    Over a triangle that is the sum over i < j; `mirrored` makes it the sum over i ≠ j.
    """

    factors: tuple[int, ...] = (0,)
    mirrored: bool = False
    weights: Array | None = None


class Total(Moment):
    """A moment over a triangle that will only be summed over j (with the same weights, if any).

    An engine may then credit each pair to either of its rows, as the faster routes must.
    """

    __slots__ = ()


class Pull(NamedTuple):
    """For each point j, the sum over its partners i of the last output times vectors[i].

    With `signs`, it is times the signs of vectors[j] − vectors[i]. The vectors are in the points'
    precision, and their width is `pull_width`. Each region's sums are times its factor.
    """

    vectors: Array
    factors: Array
    signs: bool = False


def _cast(array: Array, dtype: Any) -> Array:
    is_bytes = array.itemsize == 1 and dtype == np.float64
    return array if is_bytes else array.astype(dtype, copy=False)


class Points:
    """Immutable. Indexing selects rows; `+` and `*` combine the kernels of the same rows."""

    __slots__ = ("arrays", "n_outputs", "steps")

    def __init__(
        self, steps: tuple[Step, ...], arrays: tuple[Array, ...], n_outputs: int = 1
    ) -> None:
        self.steps, self.arrays, self.n_outputs = steps, arrays, n_outputs

    @staticmethod
    def metric(
        operation: Operation, features: Array, scale: float | Array = 1.0, *, smooth: bool = False
    ) -> "Points":
        """`features` is 2-D: float32, float64, or integers of one byte, which count as float64.

        DOT takes one scale, the others one per feature.
        """
        scales = np.empty(features.shape[1])
        scales[:] = scale
        low, high = (scale, scale) if isinstance(scale, float) else (scales.min(), scales.max())
        if features.itemsize == 4 and not 1e-15 < low <= high < 1e15:
            features = features.astype(np.float64)
        return Points((Step(operation, scales, smooth=smooth),), (features,))

    @staticmethod
    def join(*parts: "Points") -> "Points":
        """The outputs of several kernels on the same rows, side by side."""
        arrays = tuple(array for part in parts for array in part.arrays)
        if any(array.dtype != arrays[0].dtype for array in arrays):
            arrays = tuple(_cast(array, np.float64) for array in arrays)
        steps = tuple(step for part in parts for step in part.steps)
        return Points(steps, arrays, sum(part.n_outputs for part in parts))

    @staticmethod
    def concatenate(parts: Sequence["Points"]) -> "Points":
        """The rows of several samples under one kernel, end to end."""
        if any(part.dtype != parts[0].dtype for part in parts):
            parts = [part.astype(np.float64) for part in parts]
        stacks = zip(*(part.arrays for part in parts), strict=True)
        return parts[0].with_arrays([np.concatenate(stack) for stack in stacks])

    def with_arrays(self, arrays: Sequence[Array]) -> "Points":
        return Points(self.steps, tuple(arrays), self.n_outputs)

    def astype(self, dtype: Any) -> "Points":
        return self.with_arrays([_cast(array, dtype) for array in self.arrays])

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the arithmetic."""
        return own if (own := self.arrays[0].dtype).kind == "f" else np.dtype(np.float64)

    def __getitem__(self, rows: slice | Array) -> "Points":
        if isinstance(rows, slice):
            return self.with_arrays([array[rows] for array in self.arrays])
        return self.with_arrays([np.take(array, rows, axis=0) for array in self.arrays])

    def apply(self, formula: str, a: float = 0.0, b: float = 0.0) -> "Points":
        """Pass the last output through one of FORMULAS."""
        step = Step(Operation.PROFILE, None, FORMULAS.index(formula), a, b)
        return Points((*self.steps, step), self.arrays, self.n_outputs)

    @staticmethod
    def product(factors: Iterable["Points"]) -> "Points":
        """As `*` between them all, in time linear in their number."""
        first, *rest = factors
        times = Step(Operation.MULTIPLY)
        return Points.join(first, *(Points((*one.steps, times), one.arrays, 0) for one in rest))

    def __add__(self, other: "Points") -> "Points":
        return Points.join(self, Points((*other.steps, Step(Operation.ADD)), other.arrays, 0))

    def __mul__(self, other: "Points") -> "Points":
        return Points.product([self, other])

    def minus_offsets(self, offsets: Array) -> "Points":
        """The kernel k(i, j) − offsets[i] − offsets[j]."""
        # `like` keeps the column with the engine that holds the rows.
        column = np.asarray(offsets[:, None], dtype=self.dtype, like=self.arrays[0])
        return self + Points((Step(Operation.OFFSET, np.array([-1.0])),), (column,))


def rounding(points: Points) -> float:
    """The error of one kernel value, relative to the largest."""
    return 2.4e-7 if points.dtype == np.float32 else 1e-14


def each_output(points: Points) -> list[Moment]:
    return [Moment((output,), True) for output in range(points.n_outputs)]


def pair_cost(points: Points, n_moments: int) -> float:
    """The tile engine's multiply-adds for one pair, as kstat_ext/walk.pyx counts them."""
    features = sum(array.shape[1] for array in points.arrays)
    return features + 8.0 * len(points.steps) + 2 * n_moments


def tile_cost(points: Points, wanted: Sequence[Moment], groups: int) -> float:
    return len(points) ** 2 / 2 * pair_cost(points, 0 if groups else len(wanted))
