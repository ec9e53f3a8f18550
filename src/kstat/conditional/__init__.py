"""Are two variables dependent, given a third?

A test goes through these files:

    _test        read the arguments, and build the result
    _columns     the same test on the columns of one table, with shared work kept
    _variable    a few kernel principal components of x and of y
    _given       z as strata, as coordinates to regress on, and as weights
    _strata      if z is discrete: compare the components within its strata
    _regression  otherwise: take from the components what z predicts (with _basis and _ridge)
    _products    and test whether the products of what is left have mean zero

`_hsic` stands apart, with Fukumizu's statistic.
"""

from kstat.conditional._hsic import conditional_hsic
from kstat.conditional._test import conditional_test

__all__ = ["conditional_hsic", "conditional_test"]
