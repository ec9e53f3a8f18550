"""The change detector: its statistic, its false alarms and its delay."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import poisson
from support import run_python

from kstat import kernels as k
from kstat import stream
from kstat.stream import ChangeDetector
from kstat.stream._scan import Scan


def shifted(g, at=1001, n=1500):
    x = g.normal(size=(n, 3))
    x[at:, 0] += 1.5
    return x


def test_the_scan_is_the_largest_gap_between_a_window_and_all_before_it(g):
    earlier, x = np.zeros((50, 5)), g.normal(size=(96, 5))
    windows, weights = np.array([4, 6, 16, 64]), np.array([1.0, 2.0, 3.0, 4.0])
    scan = Scan(np.zeros(5), np.inf, len(earlier), windows, weights)
    history, first = scan.run(scan.blank(), 0, x[:72].copy())
    found = np.r_[first, scan.run(history, 72, x[72:].copy())[1]]
    for t, value in zip(range(4, 97, 4), found, strict=True):
        squares = [
            weight
            * np.sum((x[t - w : t].mean(0) - np.r_[earlier, x[: t - w]].mean(0)) ** 2)
            / (1 / w + 1 / (50 + t - w))
            for w, weight in zip(windows, weights, strict=True)
            if w <= t and (w < 64 or t % 8 == 0)
        ]
        assert value**2 == pytest.approx(max(squares))


def test_cuts_files_and_refused_batches_leave_no_trace(g, tmp_path):
    x = shifted(g)
    expected = ChangeDetector(1000).update(x)
    detector, at = ChangeDetector(1000), 0
    while detector.alarm is None:
        size = 1 if at > 990 else int(g.integers(1, 38))
        detector.update(x[at : at + size])
        at += size
        with pytest.raises(ValueError, match="missing"):
            detector.update([[0, np.nan, 0]])
        if size < 8:
            detector.save(tmp_path / "saved")
            detector = pickle.loads(pickle.dumps(stream.load(tmp_path / "saved")))
    assert detector.alarm == pytest.approx(expected)
    assert (at,) == detector.rows_seen == (expected.row,)
    assert detector.update(x) == detector.alarm
    detector.reset()
    assert detector.alarm is None
    assert detector.update(x[1001:]).change_point == pytest.approx(at + 1500, abs=8)


@pytest.mark.parametrize("kernel", [None, k.Linear(), k.Distance()], ids=repr)
def test_delay_and_change_point(kernel, g):
    alarms = []
    for _ in range(15):
        x = shifted(g)
        alarms.append(ChangeDetector(2000, reference=x[:900], kernel=kernel).update(x[900:]))
    assert 101 < np.median([alarm.row for alarm in alarms]) < 141
    assert np.median([abs(alarm.change_point - 101) for alarm in alarms]) <= 3


STREAMS = {
    "normal": lambda g, n: g.normal(size=(n, 2)),
    "rare flag": lambda g, n: g.random(n) < 0.003,
    "AR(1)": lambda g, n: lfilter([1], [1, -0.9], g.normal(size=n + 100))[100:],
}


@pytest.mark.parametrize("case", STREAMS)
def test_false_alarms_are_no_more_frequent_than_asked(case, g):
    watched = alarms = 0
    for _ in range(60):
        x = STREAMS[case](g, 2000)
        alarm = ChangeDetector(500, reference=x[:1000], rank=16).update(x[1000:])
        watched, alarms = watched + (alarm.row if alarm else 1000), alarms + bool(alarm)
    assert alarms <= poisson.isf(1e-4, watched / 500)


def test_a_new_category_is_a_change(g):
    labels = np.r_[g.choice(["a", "b"], 600), ["new"] * 100]
    alarm = ChangeDetector().update(pd.DataFrame({"id": map(str, range(700)), "kind": labels}))
    assert 600 < alarm.row < 680


@pytest.mark.parametrize("kernel", [None, k.Gaussian()], ids=repr)
def test_columns_that_start_to_move(data, kernel):
    table = pd.read_csv(data / "elec.csv.gz")
    for columns in (["vicprice"], ["vicdemand"], ["vicprice", "vicdemand", "transfer"]):
        alarm = ChangeDetector(kernel=kernel).update(table[columns])
        assert alarm.change_point in (17_424, 17_425)  # the first move is tiny in raw units
        assert alarm.row <= 17_440


def test_streams_have_the_same_bits_on_any_number_of_blas_threads(monkeypatch):
    script = """
        for x, y in np.random.default_rng(0).normal(size=(3, 2, 600, 3)):
            running = kstat.stream.SequentialMMD(warmup=50)
            running.update(x, x + y)
            detector = kstat.stream.ChangeDetector(rank=100, reference=x)
            print(running.result().statistic, detector.threshold)
    """
    printed = set()
    for threads in "12":
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads)
        printed.add(run_python(script))
    assert len(printed) == 1


@pytest.mark.parametrize(
    ("column", "edit"),
    [
        ("color", lambda cells, g: "new"),
        ("color", lambda cells, g: None),
        ("price", lambda cells, g: cells.mask(g.random(len(cells)) < 0.3)),
    ],
    ids=["new label", "no label", "some prices missing"],
)
def test_cells_outside_the_landmarks_are_found_and_named(data, g, column, edit):
    diamonds = pd.read_csv(data / "diamonds.csv.gz")
    for _ in range(3):
        rows = diamonds.sample(1200, random_state=g)
        detector = ChangeDetector(nan_policy="keep", rng=g)
        assert detector.update(rows[:1000]) is None
        alarm = detector.update(rows[1000:].assign(**{column: edit(rows[column][1000:], g)}))
        assert alarm.columns[0] == column


def test_rare_labels_and_gaps_raise_no_more_false_alarms(g):
    watched = alarms = 0
    for _ in range(40):
        numbers = np.where(g.random(2000) < 0.004, np.nan, g.normal(size=2000))
        frame = pd.DataFrame({"a": numbers, "b": g.zipf(2.5, 2000).astype(str)})
        alarm = ChangeDetector(500, reference=frame[:1000], nan_policy="keep").update(frame[1000:])
        watched, alarms = watched + (alarm.row if alarm else 1000), alarms + bool(alarm)
    assert alarms <= poisson.isf(1e-4, watched / 500)


def test_the_running_score_ends_at_the_alarm(g):
    x, detector = shifted(g), ChangeDetector(1000)
    assert (detector.score, len(detector.scores)) == (None, 0)
    for batch in np.array_split(x, 17):
        alarm = detector.update(batch)
    row, _, statistic = alarm
    np.testing.assert_array_equal(detector.scores[:, 0], np.arange(260, row + 1, 4))
    assert detector.scores[:-1, 1].max() <= detector.threshold < detector.score == statistic
    assert pickle.loads(pickle.dumps(alarm)).columns == alarm.columns == (0,)
