"""The `kstat` command.

_arguments   the options
_commands    which library calls answer each command
_baseline    the same for a saved reference
_report      the verdict as text or JSON
_names       from the user's lists of names to columns
_columns     whether a column means what it seems to, and the tables for the library
_files       what every kind of file offers, and .npy
_query       what the files that DuckDB reads have in common
_typed       Parquet and JSON, which know the types of their columns
_text        CSV and its relatives: the separator, the header, and rows that do not fit it
_cells       what a cell of text means
"""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import kstat
from kstat.cli import _baseline, _commands
from kstat.cli._arguments import parse

__all__ = ["main"]

# Python exits with 1 on a crash, so that code cannot mean "rejected".
FAILED, REJECTED, INTERRUPTED = 2, 3, 130
COMMANDS: dict[str, Callable[..., Any]] = {
    "two-sample": _commands.two_sample,
    "independence": _commands.independence,
    "fit": _baseline.fit,
    "test": _baseline.test,
}


def _show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough; Python flushes again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `kstat` command, and print its report.

    Parameters
    ----------
    argv
        The arguments after `kstat`. None means those of the process.

    Returns
    -------
    int
        The exit code: 0 if the test ran, 2 if it could not, 3 if it rejected under
        `--fail-on-reject`, and 130 after Ctrl-C.

    Notes
    -----
    `--help`, `--version` and a malformed option raise `SystemExit`, as is usual with argparse.
    """
    arguments = parse(argv)
    run = COMMANDS[getattr(arguments, "step", arguments.command)]
    try:
        with (
            tempfile.TemporaryDirectory(prefix="kstat-") as scratch,
            kstat.options(threads=arguments.threads, progress=sys.stderr.isatty()),
        ):
            copies = (Path(scratch, name) for name in ("A", "B"))
            report = run(list(map(_commands.open_file, arguments.files, copies)), arguments)
        text = report.json() if arguments.json else report.text()
        encoding = sys.stdout.encoding or "utf-8"  # a Windows pipe may lack a column's letters
        _show(text.encode(encoding, "backslashreplace").decode(encoding))
    except (ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"kstat: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return REJECTED if arguments.fail_on_reject and report.rejected else 0
