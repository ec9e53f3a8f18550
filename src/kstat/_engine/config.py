"""Report the build and the machine."""

import importlib.metadata
import platform

from kstat._engine import builds
from kstat._utils import thread_count

__version__ = "0.1.0"


def show_config() -> None:
    """Print the versions, the vector path in use and the thread count, for bug reports.

    The environment variable `KSTAT_SIMD` (avx512, avx2 or baseline) forces a path at import.

    Examples
    --------
    >>> kstat.show_config()
    kstat     ...
    python    ...
    numpy     ...
    scipy     ...
    narwhals  ...
    simd      ... (available: ...)
    integers  ...
    threads   ...
    """
    facts = {
        "kstat": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: importlib.metadata.version(name) for name in ("numpy", "scipy", "narwhals")},
        "simd": f"{builds.instruction_set} (available: {', '.join(builds.AVAILABLE)})",
        "integers": builds.integer_set(builds.instruction_set),
        "threads": f"{thread_count()} ({'OpenMP' if builds.OPENMP else 'Python threads'})",
    }
    print("\n".join(f"{name:<9} {value}" for name, value in facts.items()))
