from kstat._utils import Array

def add_cells(values: Array, sizes: Array, sums: Array) -> None: ...
def add_clipped(
    values: Array,
    columns: Array,
    centres: Array,
    scales: Array,
    limits: Array,
    sizes: Array,
    sums: Array,
) -> None: ...
def count_cells(
    values: Array, low: float, rate: float, cells: Array, sizes: Array, counts: Array
) -> None: ...
