from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

class Columns:
    def __init__(self, columns: Sequence[Any]) -> None: ...
    def run(
        self, name: str, left: NDArray[Any], right: NDArray[Any], out: NDArray[Any], threads: int
    ) -> None: ...
