"""How calls run: threads, progress bars and the device."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple

from kstat._ext import parallel
from kstat._utils.checks import check_count, check_flag
from kstat._utils.extras import require
from kstat._utils.machine import container_limits
from kstat._utils.python_threads import python_thread_limit

MAX_THREADS = 1024
INTERRUPTIBLE_ROWS = 2**20


class Settings(NamedTuple):
    threads: int | None = None
    progress: bool = False
    device: str | None = None


_DEFAULTS = Settings()
settings: ContextVar[Settings] = ContextVar("kstat.options", default=_DEFAULTS)


def _check_device(device: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    if device != "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        cuda = require("torch", "torch").cuda
        if int(device[5:] or 0) >= (count := cuda.device_count()):
            raise ValueError(
                f"device={device!r} needs an NVIDIA GPU and a CUDA build of PyTorch, but PyTorch "
                f"sees {count} GPUs; leave device out to use the CPU"
            )
    return device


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
        "cuda", or one such as "cuda:1", takes the sums over pairs to that GPU. By default CUDA
        tensors go to their own; with "cpu" they are copied to main memory.

    Returns
    -------
    context manager
        It restores the earlier settings at the end of the block. Blocks may be nested; an option
        that is left out keeps its value.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500))
    >>> with kstat.options(threads=1):
    ...     print(f"{kstat.mmd2(x, y + 1):.3f}")
    0.169
    """
    changes: dict[str, Any] = {}
    if threads is not None:
        changes["threads"] = check_count("threads", threads, 1, MAX_THREADS)
    if progress is not None:
        changes["progress"] = check_flag("progress", progress)
    if device is not None:
        changes["device"] = _check_device(str(device))
    token = settings.set(settings.get()._replace(**changes))
    try:
        yield
    finally:
        settings.reset(token)


def thread_count() -> int:
    if (chosen := settings.get().threads) is not None:
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = parallel.openmp_threads()
    if not limit:
        limit = python_thread_limit()
    return int(min(cores or 1, limit, container_limits()[0]))


NO_BAR = contextlib.nullcontext(lambda share: None)


def progress_bar(label: str) -> contextlib.AbstractContextManager[Callable[[float], None]]:
    """Gives a function that takes the share done. Steps inside the block show no bar."""
    return _shown_bar(label) if settings.get().progress else NO_BAR


@contextlib.contextmanager
def _shown_bar(label: str) -> Iterator[Callable[[float], None]]:
    from tqdm.auto import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, desc=label, bar_format=layout) as bar, options(progress=False):

        def report(share: float) -> None:
            bar.update(min(share, 1.0) - bar.n)

        yield report
        report(1.0)


def interruptible(function: Callable[..., Any], array: Any, **keywords: Any) -> Any:
    """A NumPy sort that Ctrl-C need not wait for: a long one runs on a thread of its own."""
    if len(array) < INTERRUPTIBLE_ROWS:
        return function(array, **keywords)
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, array, **keywords).result()
    finally:
        pool.shutdown(wait=False)
