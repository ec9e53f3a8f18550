"""What the adapters for causal discovery share."""

import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from kstat._result import TestResult
from kstat._utils import generator
from kstat._utils.options import options, settings
from kstat.conditional._columns import ColumnTests


class Queries:
    """Tests on one table, whose answers do not depend on the order in which a search asks."""

    def __init__(self, data: Any, rng: Any, **choices: Any) -> None:
        self._seed = int(generator(rng).integers(2**63))
        self._tests = ColumnTests(data, rng=self._seed, **choices)
        self.table = self._tests.table

    def ask(self, x: int, y: int, z: Iterable[int]) -> TestResult:
        """Columns are given by position."""
        positions = [*sorted((x, y)), *sorted(set(z))]
        if len(set(positions)) < len(positions):
            raise ValueError("x and y must be two different columns, and neither can be in z")
        rng = np.random.default_rng([self._seed, len(positions), *positions])
        # A table's names come before its positions, and may be integers too.
        names = self.table.names or range(self.table.n_columns)
        first, second, *rest = (names[k] for k in positions)
        # pgmpy calls from one thread for each core, and both hosts draw their own progress bar.
        pooled = threading.current_thread() is not threading.main_thread()
        with options(threads=settings.get().threads or (1 if pooled else None), progress=False):
            return self._tests.test([first], [second], rest, rng=rng)
