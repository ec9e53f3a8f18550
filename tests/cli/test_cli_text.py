"""Text files as people save them give the clean file's result, or an error with the line."""

import gzip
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
    "empty rows": ("\n" + inserted("", ",,", "  ") + "\n\n", ""),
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
}


@pytest.mark.parametrize("name", SAME)
def test_same_result_as_the_clean_file(run, name):
    assert_clean(run(*SAME[name]))


def test_gzip(run):
    assert_clean(run(gzip.compress(CLEAN.encode()), name="t.csv.gz"))
    assert "line 7" in run(gzip.compress(inserted("1,2").encode()), name="t.csv.gz")


def test_what_was_set_aside_is_reported(run):
    assert "skipped 1 line of title" in run(*SAME["title"])["notes"][0]
    assert "first column" in run(*SAME["row labels"])["notes"][0]
    assert "differ only in case" in run(*SAME["mixed case"])["notes"][0]
    assert run(*SAME["NA"])["n_omitted"] == 4
    assert "line 2 has a quoted cell" in run(*SAME["line breaks in quotes"])["notes"][0]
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
    "long row": (inserted("1,5,1,north"), "line 7 .* under no name"),
    "long last row": (CLEAN + "1,5,1,north\n", "line 32 .* under no name"),
    "rows that widen": (lines(HEADER, BODY[:5], [row + ",4" for row in BODY[5:]]), "line [27]"),
    "words that widen": (lines(HEADER, ["a,b,c"] * 3, ["a,b,c,d"] * 9), "line [25]"),
    "late long row": (lines(HEADER, BODY * 1000, "1,5,1,north"), "[Ll]ine:? 30002"),
    "short row": (inserted("1,2"), "line 7 .* ends after 2 of 3 cells"),
    "footer": (CLEAN + "Source: survey\n", "line 32 .*Source.* remove the line"),
    "no header": (lines(BODY), "line 1 has the number -3.0.*--header 0"),
    "open quote": (inserted('1,2,"north'), "quote"),
    "thousands": (re.sub(r"\.\d+", "", GROUPED), "line 6: .*'1,006'.*--decimal point"),
    "two decimal marks": (inserted('"1,5",1,north'), "line 7: .*'1,5', but .*line 2"),
    "percentages": (re.sub(r"(\.\d+)", r"\1 %", CLEAN), "line 2: .*'-3.0 %'.*units"),
    "dates": (re.sub(r",\d+,", ",2024-01-31,", CLEAN), "line 2: .*dates"),
    "infinity": (inserted("inf,1,north"), "line 7: .*infinite"),
    "twice one name": (CLEAN.replace("site", "site,size", 1), "several columns named 'size'"),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "Latin-1": (CLEAN.replace("south", "süd").encode("latin-1"), "--encoding latin-1"),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 9), "line ends"),
    "empty": ("", "is empty"),
    "only a header": (lines(HEADER), "has no rows"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_line_and_the_fix(run, name):
    content, expected = REFUSED[name]
    assert re.search(expected, str(run(content)))


def test_decimal_commas_that_outnumber_the_separators(run):
    content = lines("size;mass", [f"{size};{mass}.5".replace(".", ",") for size, mass, _ in ROWS])
    assert "--sep ';'" in run(content, "--x size --y mass")
    values = np.array(ROWS)
    printed = run(content, "--x size --y mass --sep ;")
    assert printed["statistic"] == pytest.approx(kstat.hsic(values[:, 0], values[:, 1]))
