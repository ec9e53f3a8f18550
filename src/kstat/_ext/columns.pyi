from kstat._utils import Array

def all_finite(values: Array) -> bool: ...
def gather_positive_pairs(table: Array) -> int: ...
def mirror(table: Array, diagonal: Array) -> None: ...
def interpolate(
    values: Array,
    columns: Array,
    starts: Array,
    knots: Array,
    scores: Array,
    tails: Array,
    step: float,
    out: Array,
    threads: int,
) -> None: ...
