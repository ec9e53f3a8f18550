"""Which columns each command reads, and which library calls answer it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kstat
from kstat._data import Table
from kstat._utils import Array
from kstat.cli._cells import Reading
from kstat.cli._columns import Columns
from kstat.cli._files import Column, File, NpyFile
from kstat.cli._names import Names, in_either, listed, matched_order
from kstat.cli._report import Report
from kstat.cli._text import TextFile
from kstat.cli._typed import JsonFile, ParquetFile

UNREADABLE = ".xlsx .xls .ods .npz .pkl .feather .arrow .h5 .zip .bz2 .xz .zst"
# IDs that differ in letter case may well be different subjects.
READINGS = {"by": Reading.LABEL, "groups": Reading.EXACT_LABEL, "strata": Reading.LABEL}
ALIGNMENT_ROWS = 20_000  # exact CKA is quadratic in the rows


def open_file(options: argparse.Namespace, copy: Path) -> File:
    if not options.path.exists():
        raise ValueError(f"{options.path} does not exist; pass the path of a local file")
    if options.path.is_dir() or options.suffix in (".parquet", ".parq", ".pq"):
        return ParquetFile(options, copy)
    if options.suffix in UNREADABLE.split():
        raise ValueError(f"{options.path} is a {options.suffix} file; save it as CSV or Parquet")
    if options.suffix in (".json", ".jsonl", ".ndjson"):
        return JsonFile(options, copy)
    return NpyFile(options, copy) if options.suffix == ".npy" else TextFile(options, copy)


def _choices(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the test, and those of its screen."""
    shared = {"kernel": arguments.kernel, "rng": arguments.seed, "nan_policy": arguments.nan_policy}
    screening = shared | ({"kernel": None} if arguments.kernel == "adaptive" else {})
    return shared | {"method": arguments.method, "null": arguments.null}, screening


def _split(by: Column) -> dict[str, Array]:
    """The rows with each label. Those without one are a sample only if missing is a value."""
    codes, firsts, groups, sizes = np.unique(by.values, True, True, True)
    kept = np.flatnonzero(~np.isnan(codes) | (by.file.options.nan_policy == "keep"))
    if len(kept) < 2:
        raise ValueError(f"column {by.name!r} has only one label, so --by makes only one sample")
    if (lone := kept[sizes[kept] == 1]).size:
        raise ValueError(f"{by.first(groups == lone[0])}, but a sample needs more than that row")
    labels = [str(cell).strip() or "(missing)" for cell in by.file.cells(by.position)[firsts]]
    rows = np.split(np.argsort(groups, kind="stable"), sizes.cumsum())
    return {labels[k]: rows[k] for k in sorted(kept, key=lambda k: labels[k].casefold())}


def roles_of(names: Names, arguments: argparse.Namespace) -> dict[str, int]:
    """The position of the column that each of --by, --groups and --strata names."""
    roles: dict[str, int] = {}
    for role in ("by", "groups", "strata"):
        if (name := getattr(arguments, role)) is not None:
            if len(found := names.choose([name])) != 1:
                raise ValueError(f"--{role} takes one column, but {name!r} names {len(found)}")
            if found[0] in roles.values():
                raise ValueError(f"{name!r} can be only one of --by, --groups and --strata")
            roles[role] = found[0]
    return roles


def unit_labels(column: Column, table: Table) -> Array:
    """A row that is empty in the tested `table` too is omitted, so any label will do for it."""
    missing = np.isnan(column.values)
    if column.file.options.nan_policy == "omit":
        missing[missing] = ~np.isnan(table.values[missing]).all(axis=1)
    if missing.any():
        raise ValueError(f"{column.first(missing)}, but every row needs its group or stratum")
    return np.nan_to_num(column.values, nan=-1)


def compared_columns(
    files: Sequence[File], arguments: argparse.Namespace
) -> tuple[Columns, list[str]]:
    """The columns of the samples, and the roles of the last ones."""
    finders, chosen = [Names(file) for file in files], []
    roles = [roles_of(names, arguments) for names in finders]
    for names, own, excluded in zip(
        finders, roles, in_either(finders, arguments.exclude), strict=True
    ):
        wanted = names.choose(arguments.columns) if arguments.columns else names.all
        if not (kept := [k for k in wanted if k not in excluded and k not in own.values()]):
            raise ValueError(f"no column of {names.file.path} is left to compare")
        chosen.append(names.distinct(kept))
    if len(files) == 2:
        chosen[1] = matched_order(finders, chosen)
    marked = in_either(finders, arguments.categorical)
    readings = [Reading.VALUE] * len(chosen[0]) + [READINGS[role] for role in roles[0]]
    chosen = [[*kept, *own.values()] for kept, own in zip(chosen, roles, strict=True)]
    for at, (j, k) in enumerate(zip(chosen[0], chosen[-1], strict=True)):
        if j in marked[0] or k in marked[-1]:
            readings[at] = Reading.EXACT_LABEL
    return Columns(files, chosen, readings), list(roles[0])


def two_sample(files: Sequence[File], arguments: argparse.Namespace) -> Report:
    (columns, roles), (choices, screening) = compared_columns(files, arguments), _choices(arguments)
    names = list(columns.parts)
    named = {role: names.pop() for role in reversed(roles)}
    tables = [columns.table(names, str(file.path), k) for k, file in enumerate(files)]
    samples, by = tables, named.pop("by", None)
    whole = {role: [*map(unit_labels, columns.parts[name], tables)] for role, name in named.items()}
    units: dict[str, Any] = whole | {"paired": arguments.paired}
    if by is not None:
        parts = _split(columns.parts[by][0])
        samples = [tables[0].rows(rows)._replace(label=label) for label, rows in parts.items()]
        units |= {role: [own[0][rows] for rows in parts.values()] for role, own in whole.items()}
    result, screen = kstat.mmd_test(*samples, **choices | units), None
    if arguments.top and len(names) > 1 and columns.can_screen(names):
        if by is None or len(samples) == 2:
            screen = kstat.screen.two_sample(*samples, **screening | units)
        elif not (arguments.paired or "groups" in whole):
            # A column differs between the samples if it depends on their label.
            screening |= {
                "kernel": (screening["kernel"], None),
                "strata": whole.get("strata", [None])[0],
            }
            screen = kstat.screen.independence(tables[0], columns.table([by], by), **screening)
    labels = [sample.label for sample in samples]
    return Report(arguments, columns, {"columns": names}, result, screen, samples=labels, by=by)


def independence(files: Sequence[File], arguments: argparse.Namespace) -> Report:
    names, (choices, screening) = Names(files[0]), _choices(arguments)
    roles, marked = roles_of(names, arguments), names.choose(arguments.categorical)
    excluded = {*names.choose(arguments.exclude), *roles.values()}
    variables: dict[str, list[str]] = {}
    used: list[int] = []
    for role in ("x", "y", "given")[: 3 if arguments.given else 2]:
        if not (own := [k for k in names.choose(getattr(arguments, role)) if k not in excluded]):
            raise ValueError(f"--{role} is left without a column")
        if shared := [names.file.names[k] for k in sorted({*own} & {*used})]:
            raise ValueError(f"{listed(shared)} can be in only one of --x, --y and --given")
        variables[role] = [names.file.names[k] for k in names.distinct(own)]
        used += own
    readings = [Reading.EXACT_LABEL if k in marked else Reading.VALUE for k in used]
    columns = Columns(
        files, [[*used, *roles.values()]], readings + [READINGS[role] for role in roles]
    )
    tables = [columns.table(own, f"--{role}") for role, own in variables.items()]
    if arguments.given:  # the alignment and the screen would mislead, as they ignore what is given
        return Report(arguments, columns, variables, kstat.conditional_test(*tables, **choices))
    units: dict[str, Any] = {
        role: unit_labels(columns.parts[names.file.names[k]][0], tables[0])
        for role, k in roles.items()
    }
    result, screen = kstat.hsic_test(*tables, **choices | units), None
    if arguments.top and all(map(columns.can_screen, variables.values())):
        screen = kstat.screen.independence(*tables, **screening | units)
    n_rows, g = tables[0].n_rows, np.random.default_rng(arguments.seed)
    rows = np.sort(g.choice(n_rows, min(n_rows, ALIGNMENT_ROWS), replace=False))
    alignment = kstat.cka(*(t.rows(rows) for t in tables), **screening | {"kernel": result.kernel})
    return Report(arguments, columns, variables, result, screen, alignment)
