"""`kstat baseline`, beside the library."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kstat
from kstat.cli import main


def test_it_gives_the_librarys_result(frames, run, assert_same):
    assert run("baseline", "fit", "a.csv", "b.kstat")["n_rows"] == 80
    printed = run("baseline", "test", "b.kstat", "b.csv", "--margin", "0.2")
    expected = kstat.Baseline(frames[0]).test(frames[1], margin=0.2)
    assert_same(printed, expected)
    assert printed["effect_interval"] == pytest.approx(expected.effect_interval())
    assert printed["screen"][0]["column"] == "weight"
    assert main(["baseline", "test", "b.kstat", "b.csv", "--fail-on-reject"]) == 3
    assert main(["baseline", "test", "b.kstat", "b.csv", "--fail-on-reject", "--margin", "9"]) == 0


def test_python_and_the_command_share_a_file(frames, run, assert_same):
    kstat.Baseline(frames[0]).save("python.kstat")
    run("baseline", "fit", "a.csv", "command.kstat")
    expected = kstat.Baseline.load("command.kstat").test(frames[1])
    messy = frames[1].assign(site=frames[1].site.str.upper(), extra=1).rename(columns=str.title)
    messy[messy.columns[::-1]].to_csv("messy.csv", sep=";", index=False)
    frames[1].to_parquet("b.parquet")
    for name in ("b.csv", "messy.csv", "b.parquet"):
        assert_same(run("baseline", "test", "python.kstat", name), expected)


def test_codes_stay_categorical(frames, run, assert_same):
    run("baseline", "fit", "a.csv", "b.kstat", "--categorical", "code", "--exclude", "flag")
    a, b = (frame.astype({"code": "category"}).drop(columns="flag") for frame in frames)
    assert_same(run("baseline", "test", "b.kstat", "b.csv"), kstat.Baseline(a).test(b))


@pytest.mark.parametrize("labels", [[2, 10], ["2026-01-02", "2026-01-10"]])
def test_by(frames, run, capsys, labels):
    both = pd.concat(frames).assign(day=np.repeat(labels, 80))
    both.to_csv("days.csv", index=False)
    run("baseline", "fit", "a.csv", "b.kstat")
    groups = run("baseline", "test", "b.kstat", "days.csv", "--by", "day")["groups"]
    assert [(row["group"], row["adjusted_pvalue"] < 0.01) for row in groups] == [
        (labels[0], False),
        (labels[1], True),
    ]
    assert main(["baseline", "test", "b.kstat", "days.csv", "--by", "day", "--fail-on-reject"]) == 3
    assert capsys.readouterr().out.startswith("Rejected: 1 of 2 groups")


@pytest.mark.parametrize(
    "labels", [["-1", "2.5", "10"], ["week 2", "week 10", "week 11"], ["2", "10", "(missing)"]]
)
def test_periods_come_in_their_order(frames, run, labels):
    days = np.resize([label.replace("(missing)", "") for label in labels[::-1]], 80)
    frames[1].assign(day=days).to_csv("days.csv", index=False)
    run("baseline", "fit", "a.csv", "b.kstat")
    groups = run("baseline", "test", "b.kstat", "days.csv", "--by", "day")["groups"]
    assert [row["group"] for row in groups] == labels


def test_an_outage_is_shown_and_named(frames, run, error, capsys):
    run("baseline", "fit", "a.csv", "b.kstat")
    days = frames[1].assign(day=np.repeat([1, 2], 40))
    days.assign(height=days.height.where(days.day == 2)).to_csv("days.csv", index=False)
    printed = run("baseline", "test", "b.kstat", "days.csv", "--by", "day")
    assert (printed["groups"][0]["n_rows"], printed["groups"][0]["pvalue"]) == (0, None)
    assert any("column 'height'" in note for note in printed["notes"])
    main(["baseline", "test", "b.kstat", "days.csv", "--by", "day", "--margin", "0.2"])
    assert "by more than 0.2" in capsys.readouterr().out
    days.assign(height=np.nan).to_csv("days.csv", index=False)
    assert "`baseline fit` takes --exclude" in error("baseline", "test", "b.kstat", "days.csv")


def test_arrays_and_groups(g, frames, run):
    np.save("x.npy", g.normal(size=(50, 3)))
    run("baseline", "fit", "x.npy", "x.kstat")
    assert run("baseline", "test", "x.kstat", "x.npy")["pvalue"] > 0.5
    run("baseline", "fit", "a.csv", "b.kstat", "--strata", "site")
    printed = run("baseline", "test", "b.kstat", "b.csv", "--strata", "site")
    assert printed["details"]["permuted"] == "rows within strata"


def test_errors_name_their_cause_and_lose_nothing(frames, run, error):
    before = Path("b.csv").read_bytes()
    assert "is not replaced" in error("baseline", "fit", "a.csv", "b.csv")
    assert Path("b.csv").read_bytes() == before
    assert "not a saved kstat baseline" in error("baseline", "test", "a.csv", "b.csv")
    run("baseline", "fit", "a.csv", "b.kstat")
    frames[1].drop(columns="height").to_csv("fewer.csv", index=False)
    assert "has no column 'height'" in error("baseline", "test", "b.kstat", "fewer.csv")
    assert "--exclude" in error("baseline", "test", "b.kstat", "b.csv", "--by", "site")
