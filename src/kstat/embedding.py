"""Kernel means and covariance operators."""
