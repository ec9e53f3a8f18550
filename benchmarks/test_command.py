"""The command on large files, beside a script that reads them and makes the same library calls."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kstat
from kstat.cli import main

READERS = {
    "npy": lambda path: np.load(path, mmap_mode="r"),
    "parquet": pd.read_parquet,
    "csv": pd.read_csv,
}


@pytest.mark.parametrize(
    ("suffix", "n_rows", "n_columns"),
    [("npy", 500_000, 10), ("parquet", 500_000, 10), ("csv", 500_000, 10), ("csv", 2000, 768)],
)
def test_two_sample(compare, tmp_path, suffix, n_rows, n_columns):
    g, paths = np.random.default_rng(0), [str(tmp_path / f"{name}.{suffix}") for name in "ab"]
    for path in paths:
        values = g.normal(size=(n_rows, n_columns)).round(5)
        if suffix == "npy":
            np.save(path, values)
        else:
            site = pl.Series("site", g.choice(["north", "south", "east"], n_rows))
            getattr(pl.DataFrame(values).with_columns(site), f"write_{suffix}")(path)

    def command():
        assert main(["two-sample", *paths]) == 0

    def script():
        x, y = map(READERS[suffix], paths)
        kstat.mmd_test(x, y, rng=0), kstat.screen.two_sample(x, y)

    job = f"kstat two-sample, two .{suffix} files of {n_rows:,} × {n_columns}, against a script"
    compare(job, command, script, within=2)
