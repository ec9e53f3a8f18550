"""The options of the command."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kstat

EPILOG = """Files are CSV or other text, JSON Lines, Parquet or .npy. COLS is a list such as
age,height or a range such as p0..p63; columns without names are 0, 1, ...
Exit codes: 0 the test ran, 2 it could not run, 3 it rejected (with --fail-on-reject)."""
RADIAL = ("gaussian", "laplacian", "matern")
KERNELS = ("auto", "adaptive", *RADIAL, "distance", "linear")
PER_FILE = {"sep": None, "header": None, "decimal": None, "encoding": "utf-8"}


def option(flag: str, value: str) -> str:
    """An option as the user would type it into a shell."""
    return f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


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


def kernel(text: str) -> Any:
    name, *width = text.lower().split(":", 1)
    if name not in KERNELS or (width and name not in RADIAL):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(KERNELS)}, or as in gaussian:2.5")
    if name in ("auto", "adaptive"):
        return None if name == "auto" else name
    return getattr(kstat.kernels, name.title())(*map(float, width))


def _add_columns(parser: Any, name: str, help: str, required: bool = False) -> None:
    parser.add_argument(
        name, action="append", default=[], metavar="COLS", help=help, required=required
    )


def _add_units(add: Any) -> None:
    add("--groups", metavar="COLUMN", help="labels of rows that belong together, such as subjects")
    add("--strata", metavar="COLUMN", help="labels within which rows are compared")
    add("--threads", type=int, metavar="N", help="default: all that are available")


def _add_choices(parser: argparse.ArgumentParser) -> None:
    _add_columns(parser, "--exclude", "columns to leave out")
    _add_columns(parser, "--categorical", "columns of codes, or of labels that look like numbers")

    add = parser.add_argument_group("the test").add_argument
    add("--seed", type=count, default=0, help="seed of the random draws (default: 0)")
    add(
        "--nan-policy",
        choices=("omit", "keep", "raise"),
        default="omit",
        help="omit rows with a missing cell (default), keep missing as a value, or stop",
    )
    add("--kernel", type=kernel, help=f"{', '.join(KERNELS)}; gaussian:2.5 sets a bandwidth")
    add("--method", default="auto", help="auto (default), exact, nystrom, block or linear")
    add("--null", default="auto", help="auto (default), permutation, spectral, ...")
    _add_units(add)


def _add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the output").add_argument
    add("--alpha", type=level, default=0.05, help="level of the verdict (default: 0.05)")
    add("--json", action="store_true", help="print the result as JSON")
    add("--top", type=count, default=5, metavar="N", help="columns to list (default: 5)")
    add("--fail-on-reject", action="store_true", help="exit with 3 if p is at most alpha")


def _add_text(parser: argparse.ArgumentParser) -> None:
    twice = "Given twice, each of the first four holds for A and then for B."
    add = parser.add_argument_group("text files", twice).add_argument
    add("--sep", action="append", type=separator, help="the separator, such as ';', tab or space")
    add("--header", action="append", type=count, metavar="LINE", help="the line of names, or 0")
    add("--decimal", action="append", choices=("point", "comma"), help="the decimal mark")
    add("--encoding", action="append", help="a Python codec, such as cp1252 (default: utf-8)")
    add("--na", action="append", default=[], metavar="WORD", help="one more word for missing")


def _file_options(arguments: argparse.Namespace, paths: list[str], k: int) -> argparse.Namespace:
    each = {name: (getattr(arguments, name) or [value]) * 2 for name, value in PER_FILE.items()}
    own = {name: values[k] for name, values in each.items()}
    each["encoding"][k] = "CODEC"
    advice = " ".join(option("--encoding", codec) for codec in each["encoding"][: len(paths)])
    suffix = Path(paths[k].lower().removesuffix(".gz").removesuffix(".gzip")).suffix
    facts = {"path": Path(paths[k]), "suffix": suffix, "encoding_advice": advice}
    return argparse.Namespace(**vars(arguments) | own | facts)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options as they were given, and in `files` as they hold for each file."""
    parser = argparse.ArgumentParser(
        prog="kstat", description="Kernel hypothesis tests on files.", epilog=EPILOG
    )
    parser.add_argument("--version", action="version", version=f"kstat {kstat.__version__}")
    parser.set_defaults(second=None, by=None, paired=False, fail_on_reject=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, question: str, file: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=question, description=question, epilog=EPILOG)
        own.add_argument("first", metavar=file, help="a file with one row per observation")
        return own

    samples = command("two-sample", "Do the samples come from one distribution?", "A")
    samples.add_argument("second", metavar="B", nargs="?", help="another, with the same columns")
    samples.add_argument("--by", metavar="COLUMN", help="split A into a sample for each label")
    samples.add_argument(
        "--paired", action="store_true", help="row i of each sample is one subject"
    )
    _add_columns(samples, "--columns", "the columns to compare (default: all)")

    variables = command("independence", "Are some columns independent of others?", "FILE")
    _add_columns(variables, "--x", "the first variable", required=True)
    _add_columns(variables, "--y", "the second variable", required=True)
    _add_columns(variables, "--given", "what to condition on")

    question = "Fit a reference once, then test windows against it."
    steps = commands.add_parser("baseline", help=question, description=question).add_subparsers(
        dest="step", required=True
    )
    fit = steps.add_parser("fit", help="summarise a reference in a file", epilog=EPILOG)
    fit.add_argument("first", metavar="REFERENCE", help="a file with one row per observation")
    fit.add_argument("saved", metavar="BASELINE", type=Path, help="the file to write")
    _add_columns(fit, "--columns", "the columns to compare (default: all)")
    fit.add_argument("--json", action="store_true", help="print the summary as JSON")
    test = steps.add_parser("test", help="test a window against a baseline", epilog=EPILOG)
    test.add_argument("saved", metavar="BASELINE", type=Path, help="what `baseline fit` wrote")
    test.add_argument("first", metavar="WINDOW", help="a file with the reference's columns")
    test.add_argument("--by", metavar="COLUMN", help="test each group or period in this column")
    test.add_argument("--margin", type=float, help="reject only an effect size above this")
    _add_units(test.add_argument)
    for own in (samples, variables, fit):
        _add_choices(own)
    for own in (samples, variables, test):
        _add_output(own)
    for own in (samples, variables, fit, test):
        _add_text(own)

    arguments, extra = parser.parse_known_args(argv)
    # argparse gives up on an optional B once it meets an option, as in: A --seed 1 B
    late = [extra.pop()] if len(extra) == 1 and not extra[0].startswith("-") else []
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    paths = [*filter(None, (arguments.first, arguments.second)), *late]
    if len(paths) != 1 + (arguments.command == "two-sample" and arguments.by is None):
        parser.error("two-sample takes two files, or one and --by COLUMN; the others take one")
    if any(len(getattr(arguments, name) or ()) > len(paths) for name in PER_FILE):
        parser.error(f"pass each of --{', --'.join(PER_FILE)} once, or once for each file")
    if getattr(arguments, "given", None) and (arguments.groups or arguments.strata):
        parser.error("--given takes neither --groups nor --strata; add strata to --given")
    arguments.files = [_file_options(arguments, paths, k) for k in range(len(paths))]
    return arguments
