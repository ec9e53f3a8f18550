"""Read and check what users pass. Everything above sees only `Table`."""

from kstat._data.samples import label_samples, read_samples, read_variables
from kstat._data.table import Table, deferred, pool, pooled_rows, spans
