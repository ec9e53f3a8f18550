"""Read and check what users pass. Everything above sees only `Table`, and keeps a `Schema`."""

from kstat._data.labels import lasting_labels, read_labels
from kstat._data.reading import Reader, Reads
from kstat._data.sameness import as_labels, same_as_previous, with_current_codes
from kstat._data.samples import (
    Passed,
    label_samples,
    missing_rows,
    read_samples,
    read_variables,
    without_rows,
)
from kstat._data.schema import Schema, match, match_kinds
from kstat._data.table import Table, deferred, pool, pooled_rows, spans
