"""For Cython callers only; capi.pxd is the interface."""
