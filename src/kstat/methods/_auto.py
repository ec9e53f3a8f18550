"""The default method."""

from kstat.methods._exact import Exact


class Automatic(Exact):
    pass
