"""Finite features whose inner products approach a kernel: one Nyström map, and its landmarks."""
