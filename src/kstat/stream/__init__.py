"""Tests for data that arrives in batches, or never fits in memory.

Examples
--------
>>> stream = kstat.stream.BlockMMD(kernel=kstat.kernels.Gaussian(1.0))
>>> for x, y in np.random.default_rng(0).normal(size=(10, 2, 500, 3)):
...     stream.update(x, 1.1 * y)
>>> result = stream.result()
>>> print(result.sample_sizes, f"{result.pvalue:.0e}")
(4864, 4864) 3e-06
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
    """Read a stream that `save` wrote. Nothing is unpickled.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    stream : object
        Of the class that was saved, ready for its next batch. `rows_seen` says where to go on.

    Raises
    ------
    ValueError
        If the file is damaged, or in the format of a newer release.

    Examples
    --------
    >>> import tempfile
    >>> stream = kstat.stream.LinearMMD()
    >>> stream.update([0, 1, 2], [5, 6])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     stream.save(f"{folder}/checkpoint.kstat")
    ...     print(kstat.stream.load(f"{folder}/checkpoint.kstat").rows_seen)
    (3, 2)
    """
    kinds = {name: globals()[name] for name in __all__ if name not in ("Alarm", "load")}
    return _file.read(path, lambda stored: object.__new__(kinds[stored["stream"]])._restore(stored))
