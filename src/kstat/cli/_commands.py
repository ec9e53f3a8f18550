"""Which columns each command reads, and which library calls answer it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kstat
from kstat._data.table import Table
from kstat.cli._cells import Reading
from kstat.cli._columns import Columns
from kstat.cli._files import Column, File, NpyFile
from kstat.cli._names import Names, in_either, listed, matched_order
from kstat.cli._report import Report
from kstat.cli._text import TextFile
from kstat.cli._typed import JsonFile, ParquetFile

UNREADABLE = ".xlsx .xls .ods .npz .pkl .feather .arrow .h5 .zip .bz2 .xz .zst"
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


def _split(table: Table, by: Column) -> list[Table]:
    """The rows with each label. Those without one are a sample only if missing is a value."""
    codes, firsts, groups, sizes = np.unique(by.values, True, True, True)
    kept = np.flatnonzero(~np.isnan(codes) | (by.file.options.nan_policy == "keep"))
    if len(kept) < 2:
        raise ValueError(f"column {by.name!r} has only one label, so --by makes only one sample")
    if (lone := kept[sizes[kept] == 1]).size:
        raise ValueError(f"{by.first(groups == lone[0])}, but a sample needs more than that row")
    labels = [str(cell).strip() or "(missing)" for cell in by.file.cells(by.position)[firsts]]
    rows = np.split(np.argsort(groups, kind="stable"), sizes.cumsum())
    samples = [table.rows(rows[k])._replace(label=labels[k]) for k in kept]
    return sorted(samples, key=lambda sample: sample.label.casefold())


def _compared(files: Sequence[File], arguments: argparse.Namespace) -> Columns:
    """The columns of two samples, with that of --by last."""
    finders, chosen = [Names(file) for file in files], []
    by = [] if arguments.by is None else finders[0].choose([arguments.by])
    if arguments.by is not None and len(by) != 1:
        raise ValueError(f"--by takes one column, but {arguments.by!r} names {len(by)}")
    for names, excluded in zip(finders, in_either(finders, arguments.exclude), strict=True):
        wanted = names.choose(arguments.columns) if arguments.columns else names.all
        if not (kept := [k for k in wanted if k not in excluded and k not in by]):
            raise ValueError(f"no column of {names.file.path} is left to compare")
        chosen.append(names.distinct(kept) + by)
    if len(files) == 2:
        chosen[1] = matched_order(finders, chosen)
    marked = in_either(finders, arguments.categorical)
    readings = [Reading.LABEL if k in by else Reading.VALUE for k in chosen[0]]
    for at, (j, k) in enumerate(zip(chosen[0], chosen[-1], strict=True)):
        if j in marked[0] or k in marked[-1]:
            readings[at] = Reading.EXACT_LABEL
    return Columns(files, chosen, readings)


def two_sample(files: Sequence[File], arguments: argparse.Namespace) -> Report:
    columns, (choices, screening) = _compared(files, arguments), _choices(arguments)
    names = list(columns.parts)
    by = None if arguments.by is None else names.pop()
    tables = [columns.table(names, str(file.path), k) for k, file in enumerate(files)]
    samples = tables if by is None else _split(tables[0], columns.parts[by][0])
    result, screen = kstat.mmd_test(*samples, **choices), None
    if arguments.top and len(names) > 1 and columns.can_screen(names):
        if by is None or len(samples) == 2:
            screen = kstat.screen.two_sample(*samples, **screening)
        else:  # a column differs between the samples if it depends on their label
            screening["kernel"] = screening["kernel"], None
            screen = kstat.screen.independence(tables[0], columns.table([by], by), **screening)
    labels = [sample.label for sample in samples]
    return Report(arguments, columns, {"columns": names}, result, screen, samples=labels)


def independence(files: Sequence[File], arguments: argparse.Namespace) -> Report:
    names, (choices, screening) = Names(files[0]), _choices(arguments)
    excluded, marked = set(names.choose(arguments.exclude)), names.choose(arguments.categorical)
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
    columns = Columns(files, [used], readings)
    tables = [columns.table(own, f"--{role}") for role, own in variables.items()]
    if arguments.given:  # the alignment and the screen would mislead, as they ignore what is given
        return Report(arguments, columns, variables, kstat.conditional_test(*tables, **choices))
    result, screen = kstat.hsic_test(*tables, **choices), None
    if arguments.top and all(map(columns.can_screen, variables.values())):
        screen = kstat.screen.independence(*tables, **screening)
    n_rows, g = tables[0].n_rows, np.random.default_rng(arguments.seed)
    rows = np.sort(g.choice(n_rows, min(n_rows, ALIGNMENT_ROWS), replace=False))
    alignment = kstat.cka(*(t.rows(rows) for t in tables), **screening | {"kernel": result.kernel})
    return Report(arguments, columns, variables, result, screen, alignment)
