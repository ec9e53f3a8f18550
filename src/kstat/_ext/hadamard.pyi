from typing import Any

from numpy.typing import NDArray

def product_sums(
    tables: NDArray[Any], orders: NDArray[Any], lines: NDArray[Any], out: NDArray[Any]
) -> None: ...
