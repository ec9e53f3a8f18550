from typing import Any

from numpy.typing import NDArray

def nodes(order: int) -> NDArray[Any]: ...
def spread(
    places: NDArray[Any], boxes: NDArray[Any], weights: NDArray[Any], n_boxes: int, order: int
) -> NDArray[Any]: ...
def gather(
    places: NDArray[Any], boxes: NDArray[Any], grid: NDArray[Any], order: int, threads: int
) -> NDArray[Any]: ...
def convolve(
    grid: NDArray[Any], neighbours: NDArray[Any], kernels: NDArray[Any], threads: int
) -> NDArray[Any]: ...
