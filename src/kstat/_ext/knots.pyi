from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

def scan(
    orders: Array,
    values: Array,
    parent: Array,
    lines: Array,
    targets: int,
    groups: Array,
    shares: Array,
    gains: Array,
    knots: Array,
    work: Array,
    totals: Array,
) -> None: ...
