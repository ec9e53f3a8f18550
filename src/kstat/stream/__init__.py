"""Tests for data that arrives in batches, or never fits in memory.

Read once, at a sample size fixed in advance: `LinearMMD`, `BlockMMD` and `BlockHSIC`, in constant
memory, and `IncrementalMMD` and `IncrementalHSIC`, which keep their rows and are exact.

Watch as often as you like: `SequentialMMD`, `SequentialHSIC` and `ChangeDetector`.

Examples
--------
>>> stream = kstat.stream.BlockMMD(kernel=kstat.kernels.Gaussian(1.0))
>>> for x, y in np.random.default_rng(0).normal(size=(10, 2, 500, 3)):
...     stream.update(x, 1.2 * y)
>>> stream.result().pvalue < 1e-9
True
"""

import os
from typing import Any

from kstat.stream import _file
from kstat.stream._blocks import BlockHSIC, BlockMMD, LinearMMD
from kstat.stream._change import Alarm, ChangeDetector
from kstat.stream._incremental import IncrementalHSIC, IncrementalMMD
from kstat.stream._sequential import SequentialHSIC, SequentialMMD

__all__ = [
    "Alarm",
    "BlockHSIC",
    "BlockMMD",
    "ChangeDetector",
    "IncrementalHSIC",
    "IncrementalMMD",
    "LinearMMD",
    "SequentialHSIC",
    "SequentialMMD",
    "load",
]


def load(path: str | os.PathLike[str]) -> Any:
    """The stream that `save` wrote, ready for its next batch. Nothing is unpickled.

    A damaged file, or one from a newer release, raises `ValueError`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "checkpoint.kstat"
    >>> stream = kstat.stream.LinearMMD()
    >>> stream.update([0, 1, 2], [5, 6])
    >>> stream.save(path)
    >>> kstat.stream.load(path).rows_seen
    (3, 2)
    """
    kinds = {name: globals()[name] for name in __all__ if name not in ("Alarm", "load")}
    return _file.read(path, lambda stored: object.__new__(kinds[stored["stream"]])._restore(stored))
