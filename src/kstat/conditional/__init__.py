"""Conditional independence."""

conditional_hsic = conditional_test = None
