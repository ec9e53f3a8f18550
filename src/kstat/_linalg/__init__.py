"""Dense linear algebra with the same bits on any number of threads.

Large products and factorisations stay out of BLAS and LAPACK: their bits can depend on the number
of their threads, and those threads spin beside the engine's.
"""

from kstat._engine import matmul
from kstat._linalg.cholesky import (
    CholeskyFactor,
    factor_within,
    greedy_cholesky,
    inverse_root,
    pivoted_cholesky,
)
from kstat._linalg.knots import KnotScan
from kstat._linalg.products import by_bin, cross_products, subtract_offsets
from kstat._linalg.ridge import Ridge, evidence_cost, partial_out, ridge_whitening
from kstat._linalg.tridiagonal import MAX_RANK, Tridiagonal, eigen, principal_axes
