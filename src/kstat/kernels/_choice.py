"""From a `kernel=` argument to fitted kernels and the engine's rows."""

from collections.abc import Sequence
from typing import Any

from kstat._data import Reads, Table
from kstat._engine import Points
from kstat.kernels._adaptive import adaptive_kernels
from kstat.kernels._aggregate import Aggregate, refuse_aggregate
from kstat.kernels._auto import Auto
from kstat.kernels._base import Kernel

KernelChoice = Kernel | tuple[Kernel | None, ...] | None

_DEFAULT = Auto()


def check_kernel(kernel: Any, *, aggregates: bool = False) -> None:
    adaptive = isinstance(kernel, str) and kernel == "adaptive"
    if (adaptive or isinstance(kernel, Aggregate)) and not aggregates:
        raise refuse_aggregate()
    if not (adaptive or kernel is None or isinstance(kernel, Kernel)):
        raise TypeError(
            "kernel must be None" + ", 'adaptive'" * aggregates + " or an object from "
            f"kstat.kernels, such as Gaussian(1.0) or Custom(function), not {kernel!r}"
        )


def fit_kernel(
    kernel: Any, tables: Sequence[Table], *, aggregates: bool = False, paired: bool = False
) -> Kernel:
    """One kernel, fitted on the pooled tables; or an `Aggregate`, if the caller takes those."""
    check_kernel(kernel, aggregates=aggregates)
    fitted = (
        adaptive_kernels(tables, paired)
        if isinstance(kernel, str)
        else (kernel or _DEFAULT)._fit(tables)
    )
    if fitted._is_blind and not (isinstance(kernel, Kernel) and kernel._is_fitted):
        raise nothing_left(fitted._notes(tables[0]))
    return fitted


def nothing_left(notes: Sequence[str]) -> ValueError:
    return ValueError(f"nothing is left to test: {notes[0]}")


def columns_read(kernel: Any) -> Reads | None:
    return kernel._reads if isinstance(kernel, Kernel) else None


def columns_each_reads(kernel: Any, count: int) -> list[Reads | None]:
    return [*map(columns_read, kernel if isinstance(kernel, (tuple, list)) else [kernel] * count)]


def notes_on(kernels: Sequence[Kernel], tables: Sequence[Table]) -> list[str]:
    """What reading and fitting left out. `kernels` has one for all tables, or one for each."""
    notes = [note for table in tables for note in table.notes]
    if len(kernels) < len(tables):
        tables = [tables[0]._replace(label=" and ".join(table.label for table in tables))]
    for kernel, table in zip(kernels, tables, strict=True):
        notes += kernel._notes(table)
    return list(dict.fromkeys(notes))


def check_readable(kernel: Kernel, table: Table) -> None:
    """Refuse now a fitted kernel that a later call could not use on these columns."""
    kernel._embed(table.rows(slice(1)))


def one_each(kernels: Sequence[Any], count: int) -> list[Any]:
    if len(kernels) != count:
        raise ValueError(
            f"kernel has {len(kernels)} entries for {count} variable{'s' * (count > 1)}; "
            "give one kernel for all, or one for each"
        )
    return list(kernels)


def split(kernel: Any, tables: Sequence[Table]) -> list[Any]:
    """A kernel for each variable."""
    if isinstance(kernel, (tuple, list)):
        return one_each(kernel, len(tables))
    if not isinstance(kernel, Kernel):
        return [kernel] * len(tables)
    known = {name for table in tables for name in table.names or ()}
    return [kernel._for_variable(known - set(table.names or ())) for table in tables]


def fit_each(
    kernel: Any, tables: Sequence[Table], *, aggregates: bool = False
) -> tuple[Kernel, ...]:
    """One kernel for each variable, fitted on it."""
    return tuple(
        fit_kernel(one, [table], aggregates=aggregates, paired=True)
        for one, table in zip(split(kernel, tables), tables, strict=True)
    )


def centred_points(kernel: Kernel, table: Table) -> Points:
    """The rows under a kernel that gives the same statistics as `kernel`, with less rounding."""
    return kernel._centred(table)._embed(table)


def embed_each(kernels: Sequence[Kernel], variables: Sequence[Table]) -> Points:
    """One output for each variable."""
    return Points.join(*(k._embed(table) for k, table in zip(kernels, variables, strict=True)))


def centred_each(kernels: Sequence[Kernel], variables: Sequence[Table]) -> list[Points]:
    return [centred_points(k, table) for k, table in zip(kernels, variables, strict=True)]


def arrays_as_vectors(kernel: Any, variables: Sequence[Table]) -> list[Table]:
    """For CKA, which compares representations: under the default kernel an array is one vector."""
    return [
        table._replace(vectors=((0, table.n_columns),))
        if one in (None, _DEFAULT)
        and table.n_columns > 1
        and not (table.names or table.categorical)
        else table
        for one, table in zip(split(kernel, variables), variables, strict=True)
    ]


def reads_alike(first: Kernel, second: Kernel) -> bool:
    """For equal kernels: whether they were not fitted on two orders of the same columns."""
    pairs = zip(first._schemas, second._schemas, strict=True)
    return all(a is None or b is None or a.names == b.names for a, b in pairs)
