"""Methods: which pairs of rows, or which features, a statistic evaluates.

Pass an object as `method=`, or its lower-case name for the default settings.
"""

from kstat.methods._base import Method
from kstat.methods._blocks import Block
from kstat.methods._nystrom import Nystrom

__all__ = ["Block", "Method", "Nystrom"]
