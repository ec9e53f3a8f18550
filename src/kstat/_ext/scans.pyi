from kstat._utils import Array

def scan(
    values: Array,
    segments: Array | None,
    kink: dict[str, float],
    weights: Array,
    factors: Array | None = None,
    groups: Array | None = None,
    lanes: int = 1,
) -> Array: ...
def scan_plane(
    x: Array,
    y: Array,
    across: dict[str, float],
    along: dict[str, float],
    weights: Array,
    threads: int,
) -> Array: ...
