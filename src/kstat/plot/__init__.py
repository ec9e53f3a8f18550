"""Pictures of results. They need Matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from kstat.plot._evidence import evidence
from kstat.plot._findings import findings
from kstat.plot._groups import groups
from kstat.plot._null import null_distribution
from kstat.plot._screen import screen
from kstat.plot._witness import witness

__all__ = ["evidence", "findings", "groups", "null_distribution", "screen", "witness"]
