"""The exact method: every pair of rows."""

import dataclasses

from kstat.methods import _exact_hsic, _exact_mmd
from kstat.methods._base import Method


@dataclasses.dataclass(frozen=True)
class Exact(Method):
    _jobs = frozenset({"mmd2", "mmd_test", "hsic", "cka", "hsic_test"})
    _aggregates = True
    _dask = True

    _mmd2 = staticmethod(_exact_mmd.statistic)
    _mmd_test = staticmethod(_exact_mmd.test)
    _hsic = staticmethod(_exact_hsic.statistic)
    _cka = staticmethod(_exact_hsic.alignment)
    _hsic_test = staticmethod(_exact_hsic.test)

    def _recorded(self) -> str:
        return "exact"
