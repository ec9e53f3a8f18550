from typing import Any

from numpy.typing import NDArray

def scan(
    values: NDArray[Any],
    segments: NDArray[Any] | None,
    kink: dict[str, float],
    weights: NDArray[Any],
    factors: NDArray[Any] | None = None,
    groups: NDArray[Any] | None = None,
    lanes: int = 1,
) -> NDArray[Any]: ...
def scan_plane(
    x: NDArray[Any],
    y: NDArray[Any],
    across: dict[str, float],
    along: dict[str, float],
    weights: NDArray[Any],
    threads: int,
) -> NDArray[Any]: ...
