"""Choose a kernel for a function: the smallest space that holds it (Tanaka et al.)."""

from kstat.selection._projection import Projection, projection
from kstat.selection._smallest import Selection, smallest_rkhs

__all__ = ["Projection", "Selection", "projection", "smallest_rkhs"]
