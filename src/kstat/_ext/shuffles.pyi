from kstat._utils import Array

class Shuffled:
    size: int
    def run(
        self,
        members: Array,
        pool_ends: Array,
        seeds: Array,
        threads: int,
        lengths: Array | None = None,
    ) -> Array: ...

class Relabelled(Shuffled):
    found: Array
    def __init__(self, labels: Array) -> None: ...

class TableProduct(Shuffled):
    def __init__(self, table: Array, weights: Array, ends: Array) -> None: ...

class SubsetSum(Shuffled):
    def __init__(self, table: Array, count: int) -> None: ...

class JointProduct(Shuffled):
    def __init__(self, tables: Array) -> None: ...

class FeatureProduct(Shuffled):
    def __init__(self, left: Array, right: Array) -> None: ...

class SparseFeatureProduct(Shuffled):
    def __init__(self, left: Array, common: Array, right: Array) -> None: ...

class StratifiedProduct(Shuffled):
    def __init__(
        self, left: Array, right: Array, ends: Array, within: Array, own: Array, norms: Array
    ) -> None: ...
