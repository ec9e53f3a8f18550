"""Which columns differ, and which depend on each other? One test per column, or per pair."""

from kstat.screen._result import ScreenResult
from kstat.screen._screens import independence, two_sample

__all__ = ["ScreenResult", "independence", "two_sample"]
