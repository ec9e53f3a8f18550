"""Read the labels that say which rows belong together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kstat import _engine
from kstat._data.cells import encode_labels, is_missing, listed
from kstat._data.sameness import as_labels
from kstat._data.samples import Passed
from kstat._utils import Array


def kept_labels(given: Any, name: str, table: Passed) -> Array:
    """Those of the rows that were kept."""
    labels = np.asarray(given)
    if labels.shape not in ((table.n_rows,), (table.n_rows, 1)):
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs one label for each of the "
            f"{table.n_rows:,} rows of {table.label}"
        )
    if (labels := labels.ravel()).dtype.kind in "OUST":
        cells = [None if is_missing(cell) else cell for cell in listed(labels)]
        labels = np.fromiter(cells, object, len(cells))
        missing = np.fromiter((cell is None for cell in cells), bool, len(cells))
    else:
        missing = labels != labels
    if np.ma.isMaskedArray(given):
        missing |= np.ma.getmaskarray(given).ravel()
    kept = slice(None) if table.omitted is None else ~_engine.to_host(table.omitted)
    if missing[kept].any():
        row = np.arange(table.n_rows)[kept][missing[kept].argmax()]
        raise ValueError(
            f"{name} has no label for row {row} of {table.label}; give it one, or drop the row"
        )
    return labels[kept]


def lasting_labels(given: Any, name: str, table: Passed) -> Array:
    """Codes that are the same in any later call."""
    return encode_labels(listed(kept_labels(given, name, table)))


def read_labels(given: Sequence[Any], name: str, tables: Sequence[Passed]) -> Array:
    """A code from 0 for each row of the tables end to end, given an array of labels for each."""
    if not isinstance(given, (tuple, list)) or len(given) != len(tables):
        raise TypeError(
            f"{name} must hold an array of labels for each of the {len(tables)} samples, "
            f"as in {name}=(x_labels, y_labels)"
        )
    parts = [kept_labels(one, name, table) for one, table in zip(given, tables, strict=True)]
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1 and kinds & {"M", "m"}:
        raise TypeError(f"{name} has dates in only some samples; use one type in all")
    if len(kinds) > 1 or kinds == {"O"}:
        labels = np.concatenate([encode_labels(listed(part)) for part in parts])
    else:
        labels = np.concatenate([as_labels(part) if kinds == {"f"} else part for part in parts])
    return np.unique(labels, return_inverse=True)[1]
