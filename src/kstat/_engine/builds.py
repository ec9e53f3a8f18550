"""The compiled modules that are built for each instruction set, as chosen for this processor."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from kstat._ext import parallel

OPENMP = parallel.OPENMP
AVAILABLE = tuple(
    name
    for name in parallel.instruction_sets()
    if importlib.util.find_spec(f"kstat._ext.tiles_{name}_float64")
)
instruction_set = os.environ.get("KSTAT_SIMD", "").lower() or AVAILABLE[0]
if instruction_set not in AVAILABLE:
    raise ImportError(f"KSTAT_SIMD={instruction_set} cannot run here; choose from {AVAILABLE}")

if TYPE_CHECKING:
    from kstat._ext import factors as factors
    from kstat._ext import knots as knots
    from kstat._ext import shuffles as shuffles
else:
    _build = instruction_set.replace("avx512", "avx2")  # their widest
    factors = importlib.import_module(f"kstat._ext.factors_{_build}")
    knots = importlib.import_module(f"kstat._ext.knots_{_build}")
    shuffles = importlib.import_module(f"kstat._ext.shuffles_{_build}")


@functools.cache
def stages(name: str, itemsize: int) -> object:
    return importlib.import_module(f"kstat._ext.tiles_{name}_float{8 * itemsize}").stages
