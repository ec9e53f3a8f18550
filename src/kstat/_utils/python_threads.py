"""In a build without OpenMP, obey the limits that OpenMP would."""

import importlib.util
import os
import sys
from pathlib import Path

from kstat._ext import parallel

_limit: list[int] = []  # as set by threadpoolctl


def python_thread_limit() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return _limit[0] if _limit else int(asked) if asked.isdigit() and int(asked) else sys.maxsize


if not parallel.OPENMP and importlib.util.find_spec("threadpoolctl"):
    import threadpoolctl

    class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api, internal_api = "openmp", "kstat"
        filename_prefixes = (Path(parallel.__file__).name.lower(),)
        check_symbols = ("PyInit_parallel",)

        def get_num_threads(self) -> int:
            return min(python_thread_limit(), os.cpu_count() or 1)

        def set_num_threads(self, num_threads: int) -> None:
            _limit[:] = [num_threads]

        def get_version(self) -> None:
            return None

    if hasattr(threadpoolctl, "register"):  # from 3.2
        threadpoolctl.register(_Controller)
