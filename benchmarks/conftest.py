"""Time kstat beside a peer in one run, and print a table of ratios against the targets."""

import time

import pytest

import kstat

ROWS = []
MEASURE_FOR = 1.0  # seconds on each side, or one round if that takes longer


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rounds_for(call):
    """Also warms the call up. The pause lets the other side's threads stop spinning."""
    time.sleep(0.3)
    return min(max(int(MEASURE_FOR / seconds(call)), 1), 2000)


def show_time(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


@pytest.fixture
def record():
    """Add a line to the table. A missed target is reported, and never fails the run."""

    def add(job, measured, target, met, ours="", peer=""):
        ROWS.append((job, ours, peer, measured, target + " (missed)" * (not met)))

    return add


@pytest.fixture
def compare(benchmark, record):
    """The best time of `ours` beside that of `peer`: `faster` times as fast, or `within` times."""

    def run(job, ours, peer, *, faster=None, within=None):
        theirs = min(seconds(peer) for _ in range(rounds_for(peer)))
        benchmark.pedantic(ours, rounds=rounds_for(ours))
        mine = benchmark.stats.stats.min
        if within is None:
            verdict = f"{theirs / mine:.3g}× as fast", f"{faster}×", theirs / mine >= faster
        else:
            verdict = f"{mine / theirs:.3g}× the time", f"≤ {within}×", mine / theirs <= within
        record(job, *verdict, show_time(mine), show_time(theirs))
        return mine

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    kstat.show_config()
    for row in [("Job", "kstat", "Peer", "Measured", "Target"), ("---",) * 5, *ROWS]:
        terminalreporter.write_line("| " + " | ".join(row) + " |")
