"""Argument checks, options, the machine's limits, and small helpers on arrays."""

from kstat._utils.arrays import Array, chunks, hash_rows, spaced
from kstat._utils.checks import (
    Columns,
    check_count,
    check_flag,
    check_nan_policy,
    check_per_column,
    check_positive,
    column_tuple,
    generator,
    is_unbiased,
)
from kstat._utils.machine import require_memory
from kstat._utils.options import NO_BAR, interruptible, progress_bar, thread_count
