"""Rows, missing columns and files, as users really feed and save streams."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import assert_close

import kstat
from kstat import stream


def test_flat_batches_that_are_not_rows(g):
    table = pd.DataFrame(g.normal(size=(60, 2)), index=[f"r{k}" for k in range(60)])
    (test := stream.IncrementalHSIC()).update(table[0], table[1])
    assert test.rows_seen == (60, 60)
    week, test = pd.DataFrame(g.normal(size=(9, 4)), columns=list("abcd")), stream.IncrementalMMD()
    test.update(week.a, week.b)
    test.update(week.c, week.d)
    assert test.rows_seen == (18, 18)
    vectors, test = pd.Series(list(g.normal(size=(8, 8)))), stream.IncrementalMMD()
    for batch in vectors, vectors, scipy.sparse.coo_array(vectors[0]):
        test.update(batch, None)
    assert test.rows_seen == (17, 0)


def test_pandas_rows_are_rows_or_an_error(g):
    x, y = (pd.DataFrame(v, columns=list("abc")) for v in g.normal(size=(2, 30, 3)))
    (test := stream.IncrementalMMD()).update(x.iloc[[0]], y.iloc[[0]])
    for at in range(1, 30):
        test.update(x.iloc[at], y.iloc[at])
    assert test.rows_seen == (30, 30)
    assert_close(test.statistic, kstat.mmd2(x, y))
    unnamed = pd.DataFrame(x.to_numpy())
    for table in x, unnamed, x.rename(index=str):
        (test := stream.IncrementalMMD()).update(table.iloc[0], None)
        with pytest.raises(ValueError, match="seems to be a row"):
            test.update(table.iloc[1], None)
    test = stream.IncrementalMMD()
    for at in range(0, 30, 3):
        test.update(unnamed[0][at : at + 3], x.a[at : at + 3].reset_index(drop=True))
    assert test.rows_seen == (30, 30)


@pytest.mark.parametrize("make", [stream.IncrementalMMD, stream.BlockHSIC, stream.SequentialMMD])
@pytest.mark.parametrize("cells", [["u", "v"], [0.5, 7.0]])
def test_a_column_that_starts_empty_gives_one_result_for_any_cut(g, make, cells, tmp_path):
    x, y = (
        pd.DataFrame(
            {
                "a": g.normal(size=300),
                "s": pd.Series([None] * 60 + g.choice(cells, 240, p=p).tolist(), dtype=object),
            }
        )
        for p in ([0.9, 0.1], [0.1, 0.9])
    )
    whole, cut = (make(warmup=40, nan_policy="keep") for _ in range(2))
    whole.update(x, y)
    for at in range(0, 300, 50):
        cut.update(x[at : at + 50], y[at : at + 50])
        cut.save(tmp_path / "saved")
        cut = stream.load(tmp_path / "saved")
    assert cut.result().statistic == pytest.approx(whole.result().statistic, rel=1e-9)
    if make is stream.IncrementalMMD:
        assert cut.result().pvalue < 0.001
        assert_close(
            cut.statistic, kstat.reference.mmd2(x, y, kernel=cut.kernel, nan_policy="keep")
        )


@pytest.mark.parametrize("step", [1, 100])
def test_a_starved_detector_says_so(g, step):
    x = pd.DataFrame(g.normal(size=(400, 2)), columns=["a", "b"])
    detector = stream.ChangeDetector(reference=x, nan_policy="omit")
    with pytest.warns(UserWarning, match="all dropped, because column 'b' of x is missing") as seen:  # noqa: PT031
        for at in range(0, 200, step):
            detector.update(x.assign(b=np.nan)[at : at + step])
    assert (len(seen), detector.notes) == (1, ("dropped 200 rows with a missing cell",))


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_saving_keeps_the_mode_and_the_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    stream.LinearMMD().save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert stream.load(target).rows_seen == (0, 0)


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs nameless files")
def test_a_kill_while_saving_leaves_nothing_behind(tmp_path):
    script = "import kstat, os; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    script += "kstat.stream.LinearMMD().save('saved')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (-signal.SIGKILL, [])
