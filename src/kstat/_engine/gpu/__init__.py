"""The engine for CUDA tensors, in Triton; see interface.py and docs/architecture.md.

arrays       a tensor that NumPy's syntax works on, and that cannot leave the device by accident
engine       the interface; only it and what follows import Triton
passes       runs a reduction in slabs of items, and adds up their sums
items        cuts the pairs into blocks and segments
stages       lays out each step's features for the device
sweep        the kernels
formulas     the kernels' formulas, for this engine and the CPU's, over `primitives`
"""
