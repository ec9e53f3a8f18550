from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

def greedy_cholesky(
    block: Array, floor: Array, residual: Array, factor: Array, pivots: Array
) -> int: ...
def subtract_offsets(block: Array, offsets: Array, powers: Array) -> None: ...
def invert_lower(lower: Array, inverse: Array) -> None: ...
def tridiagonalise(matrix: Array, beside: Array, work: Array) -> None: ...
def reflect(reduced: Array, vectors: Array, back: bool) -> None: ...
def solve_shifted(
    diagonal: Array,
    beside: Array,
    shifts: Array,
    vectors: Array,
    pivots: Array,
    log_determinants: Array,
) -> None: ...
