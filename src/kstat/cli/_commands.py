"""Which columns each command reads, and which library calls answer it."""

import argparse
import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

import kstat
from kstat._utils import Array
from kstat.cli._report import Report
from kstat.cli._samples import (
    Names,
    Sample,
    count_missing,
    holds_words,
    listed,
    open_file,
    read_sample,
)
from kstat.kernels import Auto

ALIGNMENT_ROWS = 20_000  # exact CKA is quadratic in the rows


def _choices(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"rng": arguments.seed, "nan_policy": arguments.nan_policy}


def _in_either(files: Sequence[Names], lists: Sequence[str]) -> list[set[int]]:
    """The positions in each file of columns that at least one of them must have."""
    found, unknown = zip(*(names.expand(lists) for names in files), strict=True)
    for name in unknown[0]:
        if name in unknown[-1]:
            raise files[0].refuse(name)
    return [set(positions) for positions in found]


def _match(files: Sequence[Names], chosen: Sequence[list[int]]) -> list[int]:
    """The second file's columns in the order of the first's: by name, if both have names."""
    first, second = (names.file for names in files)
    if not (first.has_header and second.has_header):
        if len(chosen[0]) != len(chosen[1]):
            raise ValueError(
                f"{first.path} has {len(chosen[0])} columns and {second.path} has "
                f"{len(chosen[1])}; without names they are matched by position, so pass --exclude"
            )
        return chosen[1]
    matched = [files[1].find(first.names[k]) for k in chosen[0]]
    order = [found[0] for found in matched if len(found) == 1]
    if len(order) == len(matched) and sorted(order) == sorted(chosen[1]):
        return order
    own = (
        [first.names[k] for k, found in zip(chosen[0], matched, strict=True) if len(found) != 1],
        [second.names[k] for k in chosen[1] if k not in order],
    )
    sides = zip((first, second), own, strict=True)
    only = "; ".join(f"only {file.path} has {listed(names)}" for file, names in sides if names)
    raise ValueError(
        f"the files have different columns: {only or 'some differ only in case'}. "
        "Rename them, or pass --exclude or --columns"
    )


def _matrix(
    sample: Sample, positions: list[int], names: list[str], policy: str, missing: dict[str, int]
) -> Array:
    """The columns as an array. Adds their missing cells to `missing`."""
    values = sample.matrix(positions)
    for name, count in zip(names, count_missing(sample, positions, values, policy), strict=True):
        if count:
            missing[name] = missing.get(name, 0) + int(count)
    return values


def two_sample(arguments: argparse.Namespace) -> Report:
    files = [Names(open_file(path, arguments)) for path in (arguments.first, arguments.second)]
    chosen = []
    for names, excluded in zip(files, _in_either(files, arguments.exclude), strict=True):
        wanted = names.choose(arguments.columns) if arguments.columns else names.all
        chosen.append([k for k in wanted if k not in excluded])
        if not chosen[-1]:
            raise ValueError(f"no column of {names.file.path} is left to compare")
        names.check_distinct(chosen[-1])
    chosen[1] = _match(files, chosen)
    pairs = list(zip(*chosen, strict=True))
    in_first, in_second = _in_either(files, arguments.categorical)
    marked = {at for at, (j, k) in enumerate(pairs) if j in in_first or k in in_second}
    samples = [
        read_sample(names.file, positions, {positions[at] for at in marked})
        for names, positions in zip(files, chosen, strict=True)
    ]
    categorical = [
        at
        for at, pair in enumerate(pairs)
        if at in marked or holds_words(list(zip(samples, pair, strict=True)))
    ]
    named = 0 if samples[0].file.has_header else 1
    columns = [samples[named].file.names[k] for k in chosen[named]]
    missing: dict[str, int] = {}
    x, y = (
        _matrix(sample, positions, columns, arguments.nan_policy, missing)
        for sample, positions in zip(samples, chosen, strict=True)
    )
    choices = {"kernel": Auto(categorical=categorical), **_choices(arguments)}
    result = kstat.mmd_test(x, y, method=arguments.method, null=arguments.null, **choices)
    screened = arguments.top and len(columns) > 1
    return Report(
        arguments=arguments,
        files=[sample.file for sample in samples],
        variables={"columns": columns},
        categorical=[columns[at] for at in categorical],
        missing=missing,
        result=result,
        screen=kstat.screen.two_sample(x, y, **choices) if screened else None,
    )


def _roles(names: Names, arguments: argparse.Namespace) -> dict[str, list[int]]:
    """The positions of the columns of x, of y and, if there are any, of those given."""
    excluded = set(names.choose(arguments.exclude))
    roles = {
        role: [k for k in names.choose(lists) if k not in excluded]
        for role in ("x", "y", "given")
        if (lists := getattr(arguments, role))
    }
    uses = collections.Counter(k for positions in roles.values() for k in positions)
    for role, positions in roles.items():
        if not positions:
            raise ValueError(f"--{role} is left without a column")
        names.check_distinct(positions)
        if shared := [names.file.names[k] for k in positions if uses[k] > 1]:
            raise ValueError(f"{listed(shared)} can be in only one of --x, --y and --given")
    return roles


def _some_rows(n_rows: int, seed: int) -> Array:
    drawn = np.random.default_rng(seed).choice(n_rows, min(n_rows, ALIGNMENT_ROWS), replace=False)
    return np.sort(drawn)


def independence(arguments: argparse.Namespace) -> Report:
    names = Names(file := open_file(arguments.file, arguments))
    roles, marked = _roles(names, arguments), set(names.choose(arguments.categorical))
    used = [k for positions in roles.values() for k in positions]
    sample = read_sample(file, used, marked)
    categorical = [k for k in used if k in marked or holds_words([(sample, k)])]
    variables = {role: [file.names[k] for k in positions] for role, positions in roles.items()}
    missing: dict[str, int] = {}
    arrays = [
        _matrix(sample, positions, variables[role], arguments.nan_policy, missing)
        for role, positions in roles.items()
    ]
    kernels = tuple(
        Auto(categorical=[at for at, k in enumerate(positions) if k in categorical])
        for positions in roles.values()
    )
    choices = {"kernel": kernels, **_choices(arguments)}
    test: Any = kstat.conditional_test if "given" in roles else kstat.hsic_test
    result = test(*arrays, method=arguments.method, null=arguments.null, **choices)
    # The alignment and the screen take no account of what is given, so they would mislead there.
    screen = alignment = None
    if "given" not in roles:
        rows = _some_rows(len(arrays[0]), arguments.seed)
        fitted = choices | {"kernel": result.kernel}
        alignment = kstat.cka(*(array[rows] for array in arrays), **fitted)
        screen = kstat.screen.independence(*arrays, **choices) if arguments.top else None
    return Report(
        arguments=arguments,
        files=[file],
        variables=variables,
        categorical=[file.names[k] for k in categorical],
        missing=missing,
        result=result,
        screen=screen,
        alignment=alignment,
    )
