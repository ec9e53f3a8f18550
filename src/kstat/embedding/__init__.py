"""Kernel means and covariance operators: the objects whose norms are MMD and HSIC."""

from kstat.embedding._covariance import CrossCovariance, SingularFunctions
from kstat.embedding._mean import KernelMean, witness

__all__ = ["CrossCovariance", "KernelMean", "SingularFunctions", "witness"]
