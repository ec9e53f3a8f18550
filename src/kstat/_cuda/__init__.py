"""The CUDA engine. Only `engine` and `_packing` import CuPy."""
