"""Are two variables dependent, given a third?

A test goes through these files:

    _test          read the arguments, and build the result (_columns: many tests on one table)
    _variable      a few kernel principal components of x and of y (_kernels)
    _conditioning  z as strata, as coordinates to regress on, and as weights (_strata)
    _regression    take from the components what z predicts, in one _fit of:
      _splines       a curve for each column
      _selection     the best of some _proposals of _terms, such as _waves and _steps
      _smoother      a Gaussian ridge, under a learnt _metric
      _regressor     the predictions of the user's model
      _interactions  and then each stratum's own curve
    _residual_test one p-value from several tests of what is left, each made by one of:
    _products      have the products of the residuals mean zero?
    _discrete      the same for a discrete z, under permutations within its strata

`_hsic` stands apart, with Fukumizu's statistic.
"""

from kstat.conditional._hsic import conditional_hsic
from kstat.conditional._test import conditional_test

__all__ = ["conditional_hsic", "conditional_test"]
