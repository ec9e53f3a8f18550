"""The CPU engine, behind any faster route to the same sums."""

from kstat._cpu import group_sums, matrix, moments, paired

__all__ = ["group_sums", "matrix", "moments", "paired"]
