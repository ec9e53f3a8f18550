"""Read what both conditional calls take."""

from collections.abc import Sequence
from typing import Any

from kstat._input import Table, read_variables
from kstat.kernels._choice import share
from kstat.methods import Method, Nystrom
from kstat.methods._choice import BY_NAME


def _has_no_columns(z: Any) -> bool:
    shape = (0,) if isinstance(z, (list, tuple)) and not z else tuple(getattr(z, "shape", (1,)))
    return z is None or shape == (0,) or shape[1:] == (0,)


def read_triple(x: Any, y: Any, z: Any, nan_policy: str, min_rows: int) -> tuple[list[Table], int]:
    """Three tables, or two if z is None or has no columns; and the number of rows omitted."""
    named = {"x": x, "y": y} if _has_no_columns(z) else {"x": x, "y": y, "z": z}
    return read_variables(named, nan_policy, min_rows)


def split_kernels(kernel: Any, tables: Sequence[Table], needs_z: bool) -> list[Any]:
    """One for each of x, y and z."""
    kernels = list(kernel) if isinstance(kernel, (tuple, list)) else share(kernel, tables)
    if len(kernels) not in ((3,) if needs_z else (2, 3)):
        raise ValueError(
            f"kernel has {len(kernels)} entries for 3 variables; "
            "give one kernel for all, or one each for x, y and z"
        )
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
