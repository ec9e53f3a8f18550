"""The options of the command."""

import argparse
from collections.abc import Sequence
from typing import Any

import kstat

EPILOG = """Files are CSV or TSV (also gzipped), Parquet or .npy. COLS is a list such as
age,height or a range such as p0..p63; the columns of a .npy file are named 0, 1, ...
Exit codes: 0 the test ran, 2 it could not run, 3 it rejected (with --fail-on-reject)."""


def level(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.05, not {text}")
    return float(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return int(text)


def separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text.lower(), text)


def _add_columns(parser: Any, name: str, help: str, required: bool = False) -> None:
    parser.add_argument(
        name, action="append", default=[], metavar="COLS", help=help, required=required
    )


def _add_shared(parser: argparse.ArgumentParser) -> None:
    _add_columns(parser, "--exclude", "columns to leave out")
    _add_columns(parser, "--categorical", "columns of codes, or of labels that look like numbers")

    add = parser.add_argument_group("the test").add_argument
    add("--seed", type=count, default=0, help="seed of the random draws (default: 0)")
    add("--alpha", type=level, default=0.05, help="level of the verdict (default: 0.05)")
    add(
        "--nan-policy",
        choices=("omit", "keep", "raise"),
        default="omit",
        help="omit and count the rows with a missing cell (default), keep missing as a value of "
        "its own, or stop",
    )
    add("--method", default="auto", help="auto (default), exact, nystrom, block or linear")
    add("--null", default="auto", help="auto (default), permutation, spectral, ...")
    add("--threads", type=int, metavar="N", help="default: all that are available")

    add = parser.add_argument_group("the output").add_argument
    add("--json", action="store_true", help="print the full result as JSON")
    add(
        "--top",
        type=count,
        default=5,
        metavar="N",
        help="how many columns to list (default: 5); 0 skips the tests of single columns",
    )
    add("--fail-on-reject", action="store_true", help="exit with 3 if p is at most alpha")

    add = parser.add_argument_group("text files").add_argument
    add("--sep", type=separator, help="the separator, such as ';' or tab (default: sniffed)")
    add("--header", type=count, metavar="LINE", help="the line with the names, or 0 for none")
    add(
        "--decimal",
        choices=("point", "comma"),
        help="the decimal mark; the other one then groups thousands",
    )
    add("--na", action="append", default=[], metavar="WORD", help="one more word for missing")
    add("--encoding", type=str.lower, choices=("utf-8", "utf-16", "latin-1"), default="utf-8")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="kstat", description="Kernel hypothesis tests on files.", epilog=EPILOG
    )
    parser.add_argument("--version", action="version", version=f"kstat {kstat.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, question: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=question, description=question, epilog=EPILOG)

    samples = command("two-sample", "Do the rows of two files come from one distribution?")
    samples.add_argument("first", metavar="A", help="a file with one row per observation")
    samples.add_argument("second", metavar="B", help="another, with the same columns")
    _add_columns(samples, "--columns", "the columns to compare (default: all)")
    _add_shared(samples)

    variables = command("independence", "Are some columns of a file independent of others?")
    variables.add_argument("file", metavar="FILE", help="a file with one row per observation")
    _add_columns(variables, "--x", "the first variable", required=True)
    _add_columns(variables, "--y", "the second variable", required=True)
    _add_columns(variables, "--given", "what to condition on")
    _add_shared(variables)
    return parser.parse_args(argv)
