"""The kernel that `kstat.methods.Nystrom` puts in place of the real one."""

from typing import Any

import numpy as np

from kstat._data import label_samples, pool, read_samples
from kstat._utils import Array
from kstat.kernels._choice import fit_kernel
from kstat.reference._kernels import dense


def nystrom_gram(
    *samples: Any, landmarks: Any, kernel: Any = None, nan_policy: str = "raise"
) -> Array:
    """K[:, L] K[L, L]⁺ K[L, :] on the pooled rows, where L numbers the landmark rows."""
    tables, _ = read_samples(label_samples(samples), nan_policy, 1)
    pooled = pool(tables)
    k = dense(fit_kernel(kernel, tables), pooled, pooled.rows(np.asarray(landmarks)))
    return k @ np.linalg.lstsq(k[landmarks], k.T, rcond=1e-15)[0]
