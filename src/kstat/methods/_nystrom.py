"""Nyström features."""

from kstat.methods._base import Method


class Nystrom(Method):
    pass
