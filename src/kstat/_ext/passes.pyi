from collections.abc import Callable, Sequence
from typing import Any

from kstat._utils import Array

class Pass:
    def __init__(
        self,
        stages: object,
        steps: Sequence[tuple[Any, ...]],
        rows: Sequence[Array],
        columns: Sequence[Array],
        reduction: int,
        regions: Array,
        out: Array,
        row_groups: Array | None = None,
        column_groups: Array | None = None,
        moments: Sequence[tuple[Any, ...]] = (),
        integers: object = None,
        pull: tuple[Array, bool, Array, Array] | None = None,
    ) -> None: ...
    @property
    def cost(self) -> float: ...
    def run(
        self,
        threads: int,
        report: Callable[[float], None] | None = None,
        supply: Callable[[int, int, int, int], list[Array]] | None = None,
    ) -> None: ...
