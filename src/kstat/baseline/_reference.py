"""The rows that stand for a reference of any size."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._data import Table
from kstat._utils import Array
from kstat._utils.sampling import draw_rows
from kstat._views.columns import common_codes
from kstat.nulls._order import Look

KEPT_ROWS, KEPT_BYTES = 2**16, 80e6
STRETCHES = 4  # in which a series is kept
SPELT_LABELS = 256  # of each column


class Sample(NamedTuple):
    """Rows, with the codes of their groups and strata if any were given."""

    table: Table
    groups: Array | None = None
    strata: Array | None = None

    @property
    def labels(self) -> list[Any]:
        """Those that a kept reference can spell."""
        return [*self.table.spell.values()] if isinstance(self.table.spell, Labels) else []

    def rows(self, which: slice | Array) -> "Sample":
        groups, strata = (None if own is None else own[which] for own in self[1:])
        return Sample(self.table.rows(which), groups, strata)

    def at_most(self, count: int, is_series: bool, rng: Generator) -> "Sample":
        """In their order: stretches of a series, whole groups, or else single rows."""
        if (n := self.table.n_rows) <= count:
            return self.rows(slice(n))
        if is_series:
            starts = np.arange(STRETCHES) * (n - count // STRETCHES) // (STRETCHES - 1)
            return self.rows(np.add.outer(starts, np.arange(count // STRETCHES)).ravel())
        if self.groups is None:
            return self.rows(np.sort(draw_rows(n, count, rng)))
        _, of_row, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        # Large groups are thinned, so that a thousand of them fit.
        thinned = np.flatnonzero(rng.random(n) * n / count < max(len(sizes) / 1000, 1))
        order = np.argsort(rng.permutation(len(sizes))[of_row[thinned]], kind="stable")
        return self.rows(np.sort(thinned[order[:count]]))


def is_series(table: Table, columns: Collection[int]) -> bool:
    return Look.at([table], columns).shows_series()


def summarise(sample: Sample, series: bool, rng: Generator) -> Sample:
    """A copy of as many rows as a baseline keeps, with no tie to the user's objects."""
    row = sample.table.rows(slice(1)).floats()
    kept = sample.at_most(max(min(KEPT_ROWS, int(KEPT_BYTES / row.nbytes)), 64), series, rng)
    table, labels = kept.table, dict[float, Any]()
    for k in table.categorical if table.spell else ():
        for code in common_codes(table.values[:, k], SPELT_LABELS, 1).tolist():
            if code == code and (label := table.spell(code)) is not None:  # type: ignore[misc]
                labels[code] = label if isinstance(label, (str, int, float)) else str(label)
    values = np.array(table.floats(), order="C")
    return kept._replace(table=table._replace(values=values, spell=Labels(labels)))


class Labels(dict[float, Any]):
    """The reference's commoner labels by their codes, as a table's `spell`."""

    def __call__(self, code: float) -> Any:
        return self.get(code)
