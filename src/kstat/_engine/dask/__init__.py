"""The engine for Dask arrays; see interface.py.

Its tasks run the CPU engine on blocks of rows. Dask is imported only once one of its arrays comes.
"""

from kstat._engine.cpu import known_finite
from kstat._engine.dask.batches import add_up, defer
from kstat._engine.dask.panels import group_sums, matrix, moments, paired
from kstat._engine.dask.rows import (
    adopt,
    compress,
    concatenate,
    interpolate,
    map_rows,
    owns,
    scan,
    take,
    to_host,
)
from kstat._engine.points import tile_cost as cost
