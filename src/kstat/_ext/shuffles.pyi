from typing import Any

from numpy.typing import NDArray

class Shuffled:
    def run(
        self,
        members: NDArray[Any],
        pool_ends: NDArray[Any],
        seeds: NDArray[Any],
        orders: NDArray[Any],
        out: NDArray[Any],
        threads: int,
    ) -> None: ...

class TableProduct(Shuffled):
    def __init__(self, tables: NDArray[Any], weights: NDArray[Any], ends: NDArray[Any]) -> None: ...

class FeatureProduct(Shuffled):
    def __init__(self, left: NDArray[Any], right: NDArray[Any]) -> None: ...

class StratifiedProduct(Shuffled):
    def __init__(
        self,
        left: NDArray[Any],
        right: NDArray[Any],
        ends: NDArray[Any],
        within: NDArray[Any],
        own: NDArray[Any],
        norms: NDArray[Any],
    ) -> None: ...
