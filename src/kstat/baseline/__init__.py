"""Fit a reference once, then test many windows or groups against it.

_baseline    the public class: which test a window gets
_reference   the rows that are kept, and how they depend on each other
_summary     the quick test of independent rows, over the next three
_kernels     the joint and the narrow kernel
_features    features of columns, and of their relations
_heaps       rows that pile up where the reference has few
_columns     each column's effect size
_default     the default test, for all other windows
_margin      whether an effect exceeds a margin
_groups      the table of many windows
_stored      what a file holds
"""

from kstat.baseline._baseline import Baseline
from kstat.baseline._groups import GroupResult

__all__ = ["Baseline", "GroupResult"]
