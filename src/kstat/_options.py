"""How calls run: threads, progress bars, the device, and the limits of the machine."""

import contextlib
import functools
import math
import numbers
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from kstat._ext import parallel

MAX_THREADS = 1024


class Settings(NamedTuple):
    threads: int | None = None
    progress: bool = False
    device: str = "cpu"


_DEFAULTS = Settings()
settings: ContextVar[Settings] = ContextVar("kstat.options", default=_DEFAULTS)


def check_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value` as an int, or an error that names the option and its range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        limit = f"at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
        raise ValueError(f"{name} must be {limit}, not {value}")
    return int(value)


@contextlib.contextmanager
def options(
    *, threads: int | None = None, progress: bool | None = None, device: str | None = None
) -> Iterator[None]:
    """Set how the calls inside a `with` block run. Other threads are not affected.

    Parameters
    ----------
    threads
        How many to use. The default is the least of `OMP_NUM_THREADS` (or threadpoolctl's limit),
        the CPU affinity and the container's CPU quota. Results do not depend on it.
    progress
        Show a tqdm bar on standard error during long steps.
    device
        Only "cpu".

    Examples
    --------
    >>> with kstat.options(threads=1):
    ...     kstat.mmd2([0, 1, 2], [0, 1, 2], estimator="biased") < 1e-12
    True
    """
    changes: dict[str, Any] = {}
    if threads is not None:
        changes["threads"] = check_count("threads", threads, 1, MAX_THREADS)
    if progress is not None:
        changes["progress"] = bool(progress)
    if device is not None:
        if device != "cpu":
            raise ValueError(f"device must be 'cpu', not {device!r}: kstat has no GPU engine")
        changes["device"] = device
    token = settings.set(settings.get()._replace(**changes))
    try:
        yield
    finally:
        settings.reset(token)


def _read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


@functools.cache
def container_limits(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> tuple[float, float]:
    """The CPUs and bytes that this process's control groups allow, versions 1 and 2."""
    cpus = memory = math.inf
    own = [Path(entry.split(":", 2)[-1].lstrip("/")) for entry in _read_words(membership)]
    for group in {Path(), *own, *(parent for path in own for parent in path.parents)}:
        quota = _read_words(root / group / "cpu.max") or [
            *_read_words(root / "cpu" / group / "cpu.cfs_quota_us"),
            *_read_words(root / "cpu" / group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0].isdigit():
            cpus = min(cpus, math.ceil(int(quota[0]) / int(quota[1])))
        for path in (
            root / group / "memory.max",
            root / "memory" / group / "memory.limit_in_bytes",
        ):
            memory = min([memory, *(int(word) for word in _read_words(path) if word.isdigit())])
    return cpus, memory


def thread_count() -> int:
    if (chosen := settings.get().threads) is not None:
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = parallel.openmp_threads()
    if not limit:
        asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
        limit = int(asked) if asked.isdigit() and int(asked) else MAX_THREADS
    return int(min(cores or 1, limit, container_limits()[0]))


class TooLargeError(MemoryError, ValueError):
    """The request needs more memory than the machine has."""


def require_memory(size: float, purpose: str) -> None:
    if size < 2**28:
        return
    available = container_limits()[1]
    if hasattr(os, "sysconf"):
        available = min(available, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if size > available:
        raise TooLargeError(
            f"{purpose} would need {size / 1e9:,.1f} GB of memory; "
            f"this machine allows {available / 1e9:,.1f} GB"
        )


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. Steps inside the block show no bar."""
    if not settings.get().progress:
        yield lambda share: None
        return
    from tqdm.auto import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, desc=label, bar_format=layout) as bar, options(progress=False):

        def report(share: float) -> None:
            bar.update(min(share, 1.0) - bar.n)

        yield report
        report(1.0)
