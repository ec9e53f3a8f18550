from kstat._utils import Array

def count_steps(
    values: Array, origin: Array, steps: Array, codes: Array, extremes: Array, threads: int
) -> None: ...
