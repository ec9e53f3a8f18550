"""Nulls: how a statistic becomes a p-value.

Pass an object as `null=`, or its lower-case name for the default settings.
"""

from kstat.nulls._kinds import Gamma, Null, Permutation, Spectral
from kstat.nulls._series import BlockPermutation, Shift, WildBootstrap

__all__ = ["BlockPermutation", "Gamma", "Null", "Permutation", "Shift", "Spectral", "WildBootstrap"]
