"""The compiled modules that are built for each instruction set, as chosen for this processor."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from kstat._ext import parallel, processor

OPENMP = parallel.OPENMP
# For each build of the tiles, best first: the builds of the integer stage that fit its vectors.
INTEGER_SETS = {
    "avx512": ("avx512vnni", "avx512"),
    "avx2": ("avxvnni", "avx2"),
    "baseline": ("dotprod", "baseline"),
}


def _runs(name: str) -> bool:
    built = importlib.util.find_spec(f"kstat._ext.integers_{name}")
    return built is not None and name in processor.instruction_sets()


AVAILABLE = tuple(filter(_runs, INTEGER_SETS))
instruction_set = os.environ.get("KSTAT_SIMD", "").lower() or AVAILABLE[0]
if instruction_set not in AVAILABLE:
    raise ImportError(f"KSTAT_SIMD={instruction_set} cannot run here; choose from {AVAILABLE}")

if TYPE_CHECKING:
    from kstat._ext import crosstabs as crosstabs
    from kstat._ext import factors as factors
    from kstat._ext import knots as knots
    from kstat._ext import lattice as lattice
    from kstat._ext import shuffles as shuffles
else:
    _build = instruction_set.replace("avx512", "avx2")  # their widest
    crosstabs = importlib.import_module(f"kstat._ext.crosstabs_{_build}")
    factors = importlib.import_module(f"kstat._ext.factors_{_build}")
    knots = importlib.import_module(f"kstat._ext.knots_{_build}")
    lattice = importlib.import_module(f"kstat._ext.lattice_{_build}")
    shuffles = importlib.import_module(f"kstat._ext.shuffles_{_build}")


@functools.cache
def stages(name: str, itemsize: int) -> object:
    return importlib.import_module(f"kstat._ext.tiles_{name}_float{8 * itemsize}").stages


@functools.cache
def integer_set(name: str) -> str:
    return next(filter(_runs, INTEGER_SETS[name]))


@functools.cache
def integer_stage(name: str) -> object | None:
    """None where integers would be no faster than floats."""
    return importlib.import_module(f"kstat._ext.integers_{integer_set(name)}").stage
