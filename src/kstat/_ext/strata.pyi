from typing import Any

from numpy.typing import NDArray

from kstat._ext.shuffles import Shuffled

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
