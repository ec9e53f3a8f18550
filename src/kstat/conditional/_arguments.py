"""Read what both conditional calls take."""

from collections.abc import Sequence
from typing import Any

from kstat._data import Table, read_variables
from kstat.kernels._choice import columns_each_reads, one_each, split
from kstat.methods import Method, Nystrom
from kstat.methods._choice import BY_NAME


def _has_no_columns(z: Any) -> bool:
    shape = (0,) if isinstance(z, (list, tuple)) and not z else tuple(getattr(z, "shape", (1,)))
    return z is None or shape == (0,) or shape[1:] == (0,)


def read_triple(
    x: Any, y: Any, z: Any, nan_policy: str, min_rows: int, kernel: Any = None
) -> tuple[list[Table], int]:
    """Three tables, or two if z is None or has no columns; and the number of rows omitted."""
    named = {"x": x, "y": y} if _has_no_columns(z) else {"x": x, "y": y, "z": z}
    # The regression takes every column of z, whatever its kernel reads.
    tables, omitted = read_variables(named, nan_policy, min_rows, columns_each_reads(kernel, 2)[:2])
    # A table without columns often has no rows either.
    if len(named) == 2 and z is not None and len(z) not in (0, n := tables[0].n_rows + omitted):
        raise ValueError(
            f"the variables must have the same number of rows, but x has {n:,}, z has {len(z):,}"
        )
    return tables, omitted


def split_kernels(kernel: Any, tables: Sequence[Table], needs_z: bool) -> list[Any]:
    """One for each of x, y and z."""
    if isinstance(kernel, (tuple, list)):
        kernels = one_each(kernel, 2 if len(kernel) == 2 and not needs_z else 3)
    else:
        kernels = split(kernel, tables)
    return [*kernels, None][:3]


def read_method(method: Any, names: Sequence[str], job: str) -> tuple[str, int | None]:
    """The method's name, and the rank that it asks for."""
    for name in names:
        if method == name if isinstance(method, str) else type(method) is BY_NAME[name]:
            return name, getattr(method, "rank", None) if isinstance(method, Nystrom) else None
    raise (ValueError if isinstance(method, (str, Method)) else TypeError)(
        f"method={method!r} does not apply to {job}; choose from {list(names)}, "
        "or kstat.methods.Nystrom(rank)"
    )
