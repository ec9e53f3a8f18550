"""Block methods."""

from kstat.methods._base import Method


class Linear(Method):
    pass


class Block(Method):
    pass
