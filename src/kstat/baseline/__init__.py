"""Fit a reference once, then test many windows or groups against it.

_baseline    the public class: which test a window gets
_reference   the rows that are kept, and how they depend on each other
_summary     the quick test of independent rows, over the next three
_kernels     the joint and the narrow kernel
_features    features of columns, and of their relations
_heaps       values that pile up in a window
_columns     each column's effect size
_groups      the table of many windows
"""

from kstat.baseline._baseline import Baseline
from kstat.baseline._groups import GroupResult

__all__ = ["Baseline", "GroupResult"]
