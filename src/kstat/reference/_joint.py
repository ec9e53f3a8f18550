"""dHSIC from whole matrices."""

from typing import Any

import numpy as np

from kstat._data import read_variables
from kstat.kernels._choice import fit_each
from kstat.reference._kernels import dense


def dhsic(*variables: Any, kernel: Any = None, nan_policy: str = "raise") -> float:
    """`kstat.dhsic`: the squared distance from the joint kernel mean to the product of margins."""
    named = {f"variable {k + 1}": data for k, data in enumerate(variables)}
    tables, _ = read_variables(named, nan_policy, 2)
    pairs = zip(fit_each(kernel, tables), tables, strict=True)
    k = np.array([dense(one, table, table) for one, table in pairs])
    joint = k.prod(axis=0).mean()
    margins = k.mean(axis=(1, 2)).prod()
    cross = k.mean(axis=2).prod(axis=0).mean()
    return float(joint + margins - 2 * cross)
