from typing import Any

from numpy.typing import NDArray

class Shuffled:
    size: int
    def run(
        self, members: NDArray[Any], pool_ends: NDArray[Any], seeds: NDArray[Any], threads: int
    ) -> NDArray[Any]: ...

class TableProduct(Shuffled):
    def __init__(self, table: NDArray[Any], weights: NDArray[Any], ends: NDArray[Any]) -> None: ...

class SubsetSum(Shuffled):
    def __init__(self, table: NDArray[Any], count: int) -> None: ...

class JointProduct(Shuffled):
    def __init__(self, tables: NDArray[Any]) -> None: ...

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
