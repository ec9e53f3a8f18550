from typing import Any

from numpy.typing import NDArray

def all_finite(values: NDArray[Any]) -> bool: ...
def gather_positive_pairs(table: NDArray[Any]) -> int: ...
def mirror(table: NDArray[Any], diagonal: NDArray[Any]) -> None: ...
def interpolate(
    values: NDArray[Any],
    columns: NDArray[Any],
    starts: NDArray[Any],
    knots: NDArray[Any],
    scores: NDArray[Any],
    tails: NDArray[Any],
    out: NDArray[Any],
    threads: int,
) -> None: ...
