import json

import pandas as pd
import pytest

from kstat.cli import main


@pytest.fixture
def frames(g, tmp_path, monkeypatch):
    """Two tables that differ in `weight`, saved as a.csv and b.csv in the working folder."""
    monkeypatch.chdir(tmp_path)
    tables = []
    for name, shift in (("a", 0), ("b", 2)):
        height, noise = g.normal(size=(2, 80)).round(3)
        columns = {"height": height, "weight": (height**2 + noise / 4 + shift).round(3)}
        labels = {"site": g.choice(["north", "south", "east"], 80), "code": g.integers(5, size=80)}
        tables.append(pd.DataFrame(columns | labels | {"flag": g.random(80) < 0.5}))
        tables[-1].to_csv(f"{name}.csv", index=False)
    return tables


@pytest.fixture
def run(capsys):
    def result(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        printed = capsys.readouterr()
        assert not printed.err
        return json.loads(printed.out, parse_constant=pytest.fail)

    return result


@pytest.fixture
def error(capsys):
    def message(*arguments):
        assert main(list(arguments)) == 2
        printed = capsys.readouterr()
        assert not printed.out
        assert printed.err.count("\n") == 1
        return printed.err

    return message


@pytest.fixture
def assert_same():
    """Compare what the command printed with a result of the library."""

    def compare(printed, result):
        assert printed["statistic"] == pytest.approx(result.statistic, rel=1e-9)
        assert printed["pvalue"] == pytest.approx(result.pvalue, rel=1e-6)
        assert printed["sample_sizes"] == list(result.sample_sizes)

    return compare
