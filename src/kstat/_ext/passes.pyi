from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

class Pass:
    def __init__(
        self,
        stages: object,
        steps: Sequence[tuple[Any, ...]],
        rows: Sequence[NDArray[Any]],
        columns: Sequence[NDArray[Any]],
        reduction: int,
        regions: NDArray[Any],
        out: NDArray[Any],
        row_groups: NDArray[Any] | None = None,
        column_groups: NDArray[Any] | None = None,
        moments: Sequence[tuple[Any, ...]] = (),
    ) -> None: ...
    @property
    def cost(self) -> float: ...
    def run(
        self,
        threads: int,
        report: Callable[[float], None] | None = None,
        supply: Callable[[int, int, int, int], list[NDArray[Any]]] | None = None,
    ) -> None: ...
