"""--groups, --strata and --paired, and the findings in the report."""

from pathlib import Path

import pandas as pd
import pytest

import kstat
from kstat.cli import main
from kstat.kernels import Gaussian

CHOICES = "--columns", "height,weight", "--kernel", "gaussian:1"


@pytest.fixture
def visits(frames):
    """The two tables with four rows for each subject, also as one file with an `arm`."""
    tables = [
        frame[["height", "weight", "site"]].assign(subject=[f"{arm}{k % 20}" for k in range(80)])
        for frame, arm in zip(frames, "ab", strict=True)
    ]
    tables[1]["weight"] -= 1.7
    for table, arm in zip(tables, "ab", strict=True):
        table.to_csv(f"{arm}.csv", index=False)
    pd.concat(tables, keys=["a", "b"], names=["arm", None]).reset_index(0).to_csv(
        "all.csv", index=False
    )
    return tables


@pytest.mark.parametrize("files", ["a.csv b.csv", "all.csv --by arm"])
@pytest.mark.parametrize("option", ["--groups Subject", "--strata site", "--paired"])
def test_two_samples(visits, run, files, option):
    printed = run("two-sample", *files.split(), *option.split(), *CHOICES)
    units = {
        "--groups": {"groups": [table.subject for table in visits]},
        "--strata": {"strata": [table.site for table in visits]},
        "--paired": {"paired": True},
    }[option.split()[0]]
    result = kstat.mmd_test(
        *(table[["height", "weight"]] for table in visits), kernel=Gaussian(1.0), rng=0, **units
    )
    assert printed["details"]["permuted"] == result.details["permuted"]
    assert printed["statistic"] == pytest.approx(result.statistic)
    assert printed["pvalue"] == pytest.approx(result.pvalue, rel=0.3, abs=0.002)


@pytest.mark.parametrize(("role", "column"), [("groups", "subject"), ("strata", "site")])
def test_independence(visits, run, assert_same, role, column):
    printed = run("independence", "a.csv", "--x", "height", "--y", "weight", f"--{role}", column)
    table = visits[0]
    result = kstat.hsic_test(table.height, table.weight, rng=0, **{role: table[column]})
    assert_same(printed, result)
    assert printed["details"]["permuted"] == result.details["permuted"]


def test_the_column_of_groups_is_not_compared(visits, run):
    printed = run("two-sample", "a.csv", "b.csv", "--groups", "subject")
    assert printed["columns"] == ["height", "weight", "site"]


def test_bad_units(visits, error):
    assert "only one of" in error("two-sample", "all.csv", "--by", "arm", "--groups", "arm")
    assert "nobody" in error("two-sample", "a.csv", "b.csv", "--groups", "nobody")
    visits[1].assign(subject=visits[1].subject.mask(visits[1].index == 5)).to_csv("b.csv")
    assert "needs its group" in error("two-sample", "a.csv", "b.csv", "--groups", "subject")


def test_findings_spell_the_labels_of_the_file(frames, capsys, run):
    frames[0].assign(site=frames[0].site.mask(frames[0].index % 3 == 0, "Unknown")).to_csv("b.csv")
    assert main(["two-sample", "a.csv", "b.csv"]) == 0
    assert "found    'site' is 'Unknown' in 33.8% of b.csv, against 0%" in capsys.readouterr().out
    assert run("two-sample", "a.csv", "b.csv")["findings"][0]["columns"] == ["site"]


@pytest.mark.parametrize(
    "command", ["two-sample all.csv --by arm", "independence all.csv --x height --y weight"]
)
def test_empty_rows_need_no_group(visits, run, command):
    clean = run(*command.split(), "--groups", "subject")
    Path("all.csv").write_text(Path("all.csv").read_text() + ",,,,\n" * 2)
    padded = run(*command.split(), "--groups", "subject")
    assert (padded["pvalue"], padded["n_omitted"]) == (clean["pvalue"], 2)
