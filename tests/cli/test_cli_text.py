"""Text files as people save them give the clean file's result, or an error with the line."""

import gzip
import io
import json
import re

import numpy as np
import pytest

import kstat
from kstat.cli import main
from kstat.kernels import Auto

pytest.importorskip("duckdb")

SITES = ("north", "south", "#3 east")
ROWS = [(k * 37 % 41 / 4 - 3, 990 + k * k, k % 3) for k in range(30)]
HEADER, BODY = "size,mass,site", [f"{size},{mass},{SITES[site]}" for size, mass, site in ROWS]


def lines(*parts):
    return "".join(line + "\n" for part in parts for line in np.atleast_1d(part))


def inserted(*extra):
    """The first extra line is line 7."""
    return lines(HEADER, BODY[:5], extra, BODY[5:])


CLEAN = lines(HEADER, BODY)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
GROUPED = re.sub(r",(\d)(\d{3}),", r',"\1,\2",', CLEAN)
FROM_R = lines(
    '"size","mass","site"',
    [f'"{k}",{size},{mass},"{SITES[site]}"' for k, (size, mass, site) in enumerate(ROWS, 1)],
)


@pytest.fixture
def run(tmp_path, capsys):
    def outcome(content, options="", name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        columns = "" if "--x" in options else "--x size,site --y mass"
        arguments = f"{columns} {options} --json --top 0 --null spectral".split()
        code, printed = (
            main(["independence", str(tmp_path / name), *arguments]),
            capsys.readouterr(),
        )
        assert code == (2 if printed.err else 0)
        return printed.err or json.loads(printed.out)

    return outcome


def assert_clean(printed):
    values = np.array(ROWS)
    expected = kstat.hsic(values[:, [0, 2]], values[:, 1], kernel=(Auto(categorical=1), None))
    assert isinstance(printed, dict), printed
    assert printed["statistic"] == pytest.approx(expected, rel=1e-9)
    assert printed["sample_sizes"] == [30]


SAME = {
    "clean": (CLEAN, ""),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "bars": (CLEAN.replace(",", "|"), ""),
    "decimal commas": (EUROPEAN, ""),
    "spreadsheet's separator line": ("sep=;\n" + EUROPEAN, ""),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "upper case": (CLEAN.upper(), ""),
    "mixed case": (CLEAN.replace("north", "North", 3), ""),
    "two forms of an accent": (CLEAN.replace("south", "su\u0308d", 3).replace("south", "süd"), ""),
    "spaces": (CLEAN.replace(",", " ,\u00a0"), ""),
    "minus signs": (CLEAN.replace("-", "−"), ""),
    "empty rows": ("\n" + inserted("", ",,", "  ", " , , ") + "\n\n", ""),
    "row of totals": (lines(CLEAN, f"n/a,{sum(row[1] for row in ROWS)},Total"), ""),
    "title": ("Birds, 2024\n\n" + CLEAN, ""),
    "padded title": ("Birds,,\n,,\n" + CLEAN, ""),
    "full title": ("Birds,by,site\n\n" + CLEAN, "--header 3"),
    "trailing separators": (CLEAN.replace("\n", ",\n"), ""),
    "row labels": (lines("," + HEADER, [f"{k},{row}" for k, row in enumerate(BODY)]), ""),
    "line breaks in quotes": (CLEAN.replace("north", '"far\nnorth"'), ""),
    "apostrophes": (CLEAN.replace("north", "'t Zand").replace("south", "Davies'"), ""),
    "no header": (lines(BODY), "--header 0 --x 0,2 --y 1"),
    "thousands": (GROUPED, "--decimal point"),
    "European thousands": (re.sub(r";(\d)(\d{3});", r";\1.\2;", EUROPEAN), "--decimal comma"),
    "NA": (inserted("NA,1,north", "1,n/a,north", "1,1,", "?,1,north"), "--na ?"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "Latin-1": (CLEAN.replace("south", "süd").encode("latin-1"), "--encoding latin-1"),
    "Windows-1252": (CLEAN.replace("south", "süd €").encode("cp1252"), "--encoding Windows-1252"),
    "Shift JIS": (CLEAN.replace("south", "南").encode("shift_jis"), "--encoding shift_jis"),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 9).replace("h\n", "h\r", 2), ""),
    "title with a comma, decimal commas": ("Birds, 2024\n" + EUROPEAN, ""),
    "title with an open quote": ('"Birds\n' + CLEAN, "--header 2"),
    "name over two lines": (CLEAN.replace("mass", '"ma\nss"'), ""),
    "spacer column": (re.sub(r"(?m)^(.*?),", r"\1,,", CLEAN), ""),
    "lines of white space": (inserted("\t", "\u00a0"), ""),
    "another mark in every line": (lines(BODY).replace("\n", ";x\n"), "--header 0 --x 0,2 --y 1"),
    "spaces and empty cells": (
        inserted(",1,north").replace(" ", "").replace(",", " "),
        "--sep space",
    ),
    "long separator": (CLEAN.replace(",", "::"), "--sep ::"),
    "totals above an empty row": (CLEAN + f",{sum(row[1] for row in ROWS)},\n,,\n", ""),
    "R with tabs": (FROM_R.replace(",", "\t"), ""),
    "R with its line given": (FROM_R, "--header 1"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_result_as_the_clean_file(run, name):
    assert_clean(run(*SAME[name]))


def test_gzip(run):
    assert_clean(run(gzip.compress(CLEAN.encode()), name="t.csv.gz"))
    assert "line 7" in run(gzip.compress(inserted("1,2").encode()), name="t.csv.gz")
    whole = gzip.compress(lines(HEADER, BODY * 300).encode(), compresslevel=0)
    for cut in (len(whole) // 2, -4):
        assert "not whole gzip" in run(whole[:cut], name="t.csv.gz")


def test_spaces_as_r_writes_them(run):
    assert_clean(run(FROM_R.replace(",", " "), name="t.txt"))


@pytest.mark.parametrize(
    "options", [{}, {"delimiter": ","}, {"fmt": "%9.2f"}, {"header": "0th 1st", "fmt": "%g"}]
)
def test_as_numpy_saves_it(run, options):
    values = np.array(ROWS)[:, :2]
    np.savetxt(saved := io.BytesIO(), values, **options)
    printed = run(saved.getvalue(), "--x 0th --y 1st" if "header" in options else "--x 0 --y 1")
    assert printed["statistic"] == pytest.approx(kstat.hsic(*values.T))


def test_what_was_set_aside_is_reported(run):
    assert "line 3 is the header; skipped the title" in run(*SAME["title"])["notes"][0]
    assert "column 1, which has no name" in run(*SAME["row labels"])["notes"][0]
    assert "differ only in case" in run(*SAME["mixed case"])["notes"][0]
    assert run(*SAME["empty rows"])["n_omitted"] == 2
    assert run(SAME["empty rows"][0], "--nan-policy keep")["sample_sizes"] == [32]
    assert run(*SAME["NA"])["n_omitted"] == 4
    assert "quoted cell joins lines 2 to 3" in run(*SAME["line breaks in quotes"])["notes"][0]
    assert "line 33 holds the totals" in run(*SAME["row of totals"])["notes"][0]
    (note,) = run(inserted("1,1,north."))["notes"]
    assert re.search("line 7: column 'site' has 'north.', .* only once", note)
    assert run(CLEAN)["notes"] == []


def test_a_large_last_row_is_data(run):
    assert run(CLEAN + "500,50000,north\n")["sample_sizes"] == [31]
    counts = [f"{size},{int(k < 6)},north" for k, (size, *_) in enumerate(ROWS)]
    assert run(lines(HEADER, counts, "1,6,north"))["sample_sizes"] == [31]


def test_thousands_of_columns(run, g):
    values = g.integers(100, size=(12, 2000))
    rows = [",".join(map(str, row)) for row in values]
    printed = run(lines(rows), "--header 0 --x 0..1989 --y 1990..1999")
    assert printed["statistic"] == pytest.approx(kstat.hsic(values[:, :1990], values[:, 1990:]))


def test_marked_labels_keep_their_case(run):
    assert_clean(run(CLEAN.replace("south", "NORTH"), "--categorical site"))


REFUSED = {
    "stray word": (inserted("", "high,1,north"), "line 8: column 'size' has 'high'.*--na=high"),
    "stray number": (inserted("1,1,7"), "line 7: column 'site' has '7'.*--categorical site"),
    "line after a break": (inserted('1,1,"a ""b""\n\nc"', "x,1,a"), "line 10: column 'size'"),
    "repeated header": (inserted(HEADER), "line 7: column 'size' has 'size'"),
    "long row": (inserted("1,5,1,north"), "line 7: 1,5,1,north: .*3 Found: 4"),
    "long last row": (CLEAN + "1,5,1,north\n", "line 32: .*Found: 4"),
    "rows that widen": (lines(HEADER, BODY[:5], [row + ",4" for row in BODY[5:]]), "line [1-7]"),
    "words that widen": (lines(HEADER, ["a,b,c"] * 3, ["a,b,c,d"] * 9), "line [25]"),
    "late long row": (lines(HEADER, BODY * 1000, "1,5,1,north"), "line 30002"),
    "short row": (inserted("1,2"), "line 7: 1,2: .*3 Found: 2"),
    "footer": (CLEAN + "Source: survey\n", "line 32: Source.* remove that line"),
    "no header": (lines(BODY), "line 1 has the number -3.0.*--header 0"),
    "open quote": (inserted('1,2,"north'), "line 7: .*quote"),
    "open quote in a long file": (lines(HEADER, BODY * 9, '1,2,"north', BODY), "line 272: .*quote"),
    "header that lacks a name": (
        lines(HEADER, [f"{k},{row}" for k, row in enumerate(BODY)]),
        "line 2: .*3 Found: 4",
    ),
    "long row beside trailing separators": (inserted("1,5,1,north").replace("\n", ",\n"), "line 7"),
    "thousands": (re.sub(r"\.\d+", "", GROUPED), "line 6: .*'1,006'.*--decimal point"),
    "two decimal marks": (inserted('"1,5",1,north'), "line 7: .*'1,5', but .*line 2"),
    "percentages": (re.sub(r"(\.\d+)", r"\1 %", CLEAN), "line 2: .*'-3.0 %'.*units"),
    "dates": (re.sub(r",\d+,", ",2024-01-31,", CLEAN), "line 2: .*dates"),
    "infinity": (inserted("inf,1,north"), "line 7: .*infinite"),
    "twice one name": (CLEAN.replace("site", "site,size", 1), "several columns named 'size'"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding .*utf-16"),
    "UTF-16 without its mark": (CLEAN.encode("utf-16-le"), "zero bytes.*--encoding .*utf-16"),
    "Windows-1252": (CLEAN.replace("south", "€").encode("cp1252"), "--encoding .*cp1252"),
    "empty": ("", "is empty"),
    "only a header": (lines(HEADER), "has no rows"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_line_and_the_fix(run, name):
    content, expected = REFUSED[name]
    assert re.search(expected, str(run(content)))


def test_decimal_commas_that_outnumber_the_separators(run):
    content = lines("size;mass", [f"{size};{mass}.5".replace(".", ",") for size, mass, _ in ROWS])
    values = np.array(ROWS)
    for printed in run(content, "--x size --y mass"), run(content[10:], "--x 0 --y 1 --header 0"):
        assert printed["statistic"] == pytest.approx(kstat.hsic(values[:, 0], values[:, 1]))


@pytest.fixture
def compare(tmp_path, capsys):
    def outcome(first, second, options=""):
        for name, content in ("a.csv", first), ("b.csv", second):
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        paths = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
        main(["two-sample", *paths, "--json", "--null", "spectral", *options.split()])
        printed = capsys.readouterr()
        return printed.err or json.loads(printed.out)

    return outcome


SIZES = np.array(ROWS)[:, 0]


@pytest.mark.parametrize(
    ("header", "options"), [("size\n", ""), ("", "--header 0 --decimal comma")]
)
def test_one_column_with_decimal_commas(compare, header, options):
    first, second = (header + lines(s.astype(str)).replace(".", ",") for s in (SIZES, SIZES + 2))
    printed = compare(first, second, options)
    assert printed["statistic"] == pytest.approx(kstat.mmd2(SIZES, SIZES + 2))


def test_a_blank_line_in_one_column_is_a_missing_cell(compare):
    cells = np.where(np.arange(30) % 3, SIZES.astype(str), "")
    gaps, whole = "\n" + lines("size", cells), lines("size", SIZES.astype(str))
    printed = compare(gaps, whole, "--nan-policy keep")
    assert (printed["sample_sizes"], printed["missing"]) == ([30, 30], {"size": 10})
    assert compare(gaps, whole)["n_omitted"] == 10
    assert "a.csv, line 3: column 'size' has ''" in compare(gaps, whole, "--nan-policy raise")


def test_a_title_above_one_column(compare):
    clean = lines("size", SIZES.astype(str))
    assert "--header if a title" in compare("Birds\n" + clean, clean)
    printed = compare("Birds\n" + clean, clean, "--header 2 --header 1")
    assert printed["statistic"] == pytest.approx(kstat.mmd2(SIZES, SIZES))


def test_each_file_has_its_own_encoding(compare):
    text = CLEAN.replace("south", "süd")
    advice = re.search("pass (.*), with", compare(text, text.encode("cp1252")))[1]
    printed = compare(text, text.encode("cp1252"), advice.replace("CODEC", "cp1252"))
    assert printed["statistic"] == compare(text, text)["statistic"]
    assert "once for each" in compare(text, text.encode("cp1252"), "--encoding cp1252")["notes"][-1]


@pytest.mark.parametrize("low", [400, 1000])
def test_points_that_may_group_thousands(compare, g, low):
    x, y = g.integers(low, 3000, size=(2, 40))
    grouped = lines("sales;site", [f"{value:,} ;a".replace(",", ".") for value in x])
    plain = lines("sales;site", [f"{value};a" for value in y])
    assert re.search(r"a.csv, line \d+: .* could mean two numbers", compare(grouped, plain))
    printed = compare(grouped, plain, "--decimal comma --decimal point")
    assert printed["statistic"] == pytest.approx(kstat.mmd2(x, y))


def test_three_decimals_alone_raise_no_doubt(compare, g):
    x, y = g.uniform(1, 900, size=(2, 40)).round(3)
    printed = compare(*(lines("price", [f"{value:.3f}" for value in v]) for v in (x, y)))
    assert printed["statistic"] == pytest.approx(kstat.mmd2(x, y))
