"""What the machine, or the container, allows."""

import functools
import math
import os
from pathlib import Path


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
