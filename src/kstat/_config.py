"""Report the build and the machine."""

import importlib.metadata
import platform

from kstat import _cpu
from kstat._ext import parallel
from kstat._options import thread_count

__version__ = "0.1.0"


def show_config() -> None:
    """Print the versions, the vector path in use and the thread count, for bug reports.

    The environment variable `KSTAT_SIMD` (avx512, avx2 or baseline) forces a path at import.

    Examples
    --------
    >>> kstat.show_config()
    kstat ...
    """
    facts = {
        "kstat": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: importlib.metadata.version(name) for name in ("numpy", "scipy", "narwhals")},
        "simd": f"{_cpu.instruction_set} (available: {', '.join(_cpu.AVAILABLE)})",
        "threads": f"{thread_count()} ({'OpenMP' if parallel.OPENMP else 'Python threads'})",
    }
    print("\n".join(f"{name:<9} {value}" for name, value in facts.items()))
