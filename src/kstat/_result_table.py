"""What the results that are tables share."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from kstat._utils import Array

SHOWN_ROWS = 10


class ResultTable:
    """A frozen dataclass, some of whose fields have an entry for each row."""

    _listed: ClassVar[Sequence[str]]  # the fields of the table; any may be None
    _beside: ClassVar[Sequence[str]]  # the other fields by row
    pvalue: Array
    adjusted_pvalue: Array
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.pvalue)

    def __getitem__(self, name: str) -> Array:
        if name not in self._listed or getattr(self, name) is None:
            raise KeyError(f"{name!r} is not among {list(self._rows(np.arange(0)).to_dict())}")
        return getattr(self, name)

    def _rows(self, rows: Array) -> Self:
        fields = {name: vars(self).get(name) for name in (*self._listed, *self._beside)}
        kept = {name: values[rows] for name, values in fields.items() if values is not None}
        return dataclasses.replace(self, **kept)  # type: ignore[type-var]

    def _discoveries(self, fdr: float) -> Self:
        if not 0 < fdr <= 1:
            raise ValueError(f"fdr must be above 0 and at most 1, not {fdr!r}")
        return self._rows(np.flatnonzero(self.adjusted_pvalue <= fdr))

    def to_dict(self) -> dict[str, list[Any]]:
        """The table as plain values.

        Returns
        -------
        dict
            A list for each field that has an entry in every row.
        """
        return {name: v.tolist() for name in self._listed if (v := getattr(self, name)) is not None}

    def to_frame(self, backend: Any = "pandas") -> Any:
        """The table as a data frame.

        Parameters
        ----------
        backend
            "pandas", "polars" or "pyarrow". It must be installed.

        Returns
        -------
        DataFrame
            That library's table, with the fields of `to_dict` as columns.
        """
        import narwhals as nw

        return nw.from_dict(self.to_dict(), backend=backend).to_native()

    def _lines(self, hidden: Sequence[str]) -> list[str]:
        texts = []
        for name, cells in self.to_dict().items():
            is_number = name not in ("column", "other", "group", "finding")
            layout = "{:,}" if name == "n_rows" else "{:.3g}"
            lines = [name, *map(layout.format if is_number else str, cells)]
            align = str.rjust if is_number else str.ljust
            texts += [[align(line, max(map(len, lines))) for line in lines]] * (name not in hidden)
        return ["  ".join(cells).rstrip() for cells in zip(*texts, strict=True)]

    def _text(self, what: str, shown: Self, hidden: Sequence[str]) -> str:
        found = np.count_nonzero(self.adjusted_pvalue <= 0.05)
        title = f"{len(self):,} {what}, {found:,} significant at a false discovery rate of .05"
        more = [f"and {len(self) - len(shown):,} more"] * (len(self) > len(shown))
        more += [f"note: {note}" for note in self.notes]
        return "\n".join([title, *shown._lines(hidden), *more])
