"""Sums of kernel values, wherever the rows are. Code above uses only the names listed here.

points       rows with the program of their kernel
reductions   the sums, and the choice of an engine by the arrays' type
interface    what an engine must do; `cpu`, `dask` and `gpu` do it
routes       ways to the same sums that beat the CPU's `tiles`
"""

from kstat._engine.config import __version__, show_config
from kstat._engine.gpu.arrays import DeviceArray, is_on_device, reads_tensors
from kstat._engine.integers import BYTE_FEATURES
from kstat._engine.points import Moment, Operation, Points, Pull, Step, Total, rounding
from kstat._engine.reductions import (
    engine_for,
    exact_cost,
    finite,
    group_sums,
    matrix,
    moments,
    paired,
    pull,
    rectangles,
    speed,
    times,
    to_host,
    triangles,
)
from kstat._engine.routes.planner import using_routes
from kstat._engine.tiles import all_finite, gaussian_terms, matmul, positive_pairs, pull_width
