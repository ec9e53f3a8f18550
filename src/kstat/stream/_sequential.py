"""Tests by betting, whose p-values may be read at any time."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from kstat._data import Table, pool
from kstat._ext import streams
from kstat._result import TestResult
from kstat._utils import Array, check_count
from kstat.kernels import Kernel
from kstat.methods._base import Outcome
from kstat.nulls._pvalues import Calibration, clamped
from kstat.stream._base import BACKLOG, Kernels, State, draw_seed
from kstat.stream._landmarks import (
    MAX_LANDMARKS,
    StoredMap,
    alert_to_novelty,
    features_of,
    fit_map,
    noise_floor,
)
from kstat.stream._test import StreamTest

PRACTICE_ROWS = 64
ROUNDS, PRACTICE, LOG_WEALTH, LOG_PEAK = 0, 1, 5, 6  # in the Ledger of kstat_ext/streams.pyx


class _Sequential(StreamTest):
    _rank: ClassVar[int]

    def __init__(
        self,
        *,
        kernel: Any = None,
        rank: int | None = None,
        warmup: int = PRACTICE_ROWS,
        backlog: int = BACKLOG,
        rng: Any = None,
        nan_policy: str = "raise",
    ) -> None:
        rank = self._rank if rank is None else check_count("rank", rank, 1, MAX_LANDMARKS)
        seed = draw_seed(rng)
        super().__init__(kernel, nan_policy, rank=rank, warmup=warmup, backlog=backlog, seed=seed)

    def _warmup(self) -> int:
        return int(self._options["warmup"])

    def _chunk(self, widths: Sequence[int]) -> int:
        return 768 // self._units()[0]  # the similarities to the landmarks then stay in L2

    def _features(self, kernel: Kernel, table: Table) -> StoredMap:
        rng = np.random.default_rng(self._options["seed"])
        landmarks = table.rows(rng.permutation(table.n_rows)[:MAX_LANDMARKS])
        return fit_map(kernel, landmarks, self._options["rank"])

    def _ledger(self) -> Array:
        """No money is bet on the rows that chose the kernel and the features."""
        ledger = np.zeros(7)
        ledger[PRACTICE] = self._warmup() / self._units()[0]
        return ledger

    def result(self) -> TestResult:
        """Test the rows so far. Read it as often as you like, and stop whenever you like.

        Returns
        -------
        TestResult
            The statistic is the logarithm of the wealth. The p-value is 1 over the greatest wealth
            so far, so it never rises. It is 1 during the warm-up.
        """
        now = self._advance(self._now, (None, None))
        ledger = (now.state["ledger"] if now.state else np.zeros(7)).tolist()
        wealth, log_pvalue = ledger[LOG_WEALTH], 0.0 - ledger[LOG_PEAK]
        test = Calibration(wealth, clamped(log_pvalue), log_pvalue, "betting", True)
        rows = [int(ledger[ROUNDS]) * unit for unit in self._units()]
        return self._result(now, Outcome("sequential", "log wealth", wealth, test), rows)


class SequentialMMD(_Sequential):
    """A two-sample test whose p-value may be watched, at a constant cost for each row.

    Parameters
    ----------
    kernel
        As for `LinearMMD`.
    backlog
        As for `LinearMMD`.
    nan_policy
        As for `LinearMMD`.
    rank : int, optional
        The most features; up to 128, which is the default.
    warmup : int
        The first pairs of rows, which settle the kernel and the features, and are not bet on.
    rng : int or numpy.random.Generator, optional
        Picks the landmarks of the features, if the warm-up has more than 128 rows in all. The
        default is a fixed seed.

    Notes
    -----
    The test is a game that starts with a wealth of 1. Before each new pair of rows, it bets that
    what it learnt from the earlier pairs will tell x from y. If both sides have one distribution
    the game is fair, and the p-value ever falls to α with probability at most α. That holds also if
    both sides drift together.

    A difference far from all rows of the warm-up is seen only faintly. A difference that starts
    late is noticed slowly: `ChangeDetector` is for that. Shards cannot be merged.

    References
    ----------
    - Shekhar and Ramdas (2023). Nonparametric two-sample testing by betting. IEEE Transactions on
      Information Theory.

    Examples
    --------
    Collect rows until the evidence is enough.

    >>> g, stream = np.random.default_rng(0), kstat.stream.SequentialMMD()
    >>> while stream.result().pvalue > 0.01:
    ...     stream.update(g.normal(size=(20, 3)), g.normal(0.5, size=(20, 3)))
    >>> stream.rows_seen
    (100, 100)
    """

    _rank = MAX_LANDMARKS

    def _units(self) -> tuple[int, ...]:
        return 1, 1

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        features = alert_to_novelty(self._features(kernels[0], pool(first)), kernels[0], first[0])
        floor, rank = noise_floor(features_of(features, kernels[0], first[0])), len(features[1])
        return {
            "features": features,
            "floor": floor,
            "witness": np.zeros(rank),
            "ledger": self._ledger(),
        }

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        x, y = np.split(features_of(state["features"], kernels[0], pool(tables)), 2)
        witness, ledger = state["witness"].copy(), state["ledger"].copy()
        streams.bet_on_gaps(x - y, witness, ledger, state["floor"])
        return state | {"witness": witness, "ledger": ledger}


def _increments(features: Array, total: Array, rounds: float) -> tuple[Array, Array]:
    """The two vectors by which each two rows change a co-moment, and the sum of the rows' means."""
    first, second = features[::2], features[1::2]
    means = (first + second) / 2
    totals = np.cumsum(np.vstack([total, means]), axis=0)
    earlier = rounds + np.arange(len(means))[:, None]
    shifts = (means - totals[:-1] / np.maximum(earlier, 1)) * np.sqrt(2 * earlier / (earlier + 1))
    return np.stack([(first - second) * 0.5**0.5, shifts], axis=1), totals[-1].copy()


class SequentialHSIC(_Sequential):
    """An independence test whose p-value may be watched, at a constant cost for each row.

    Parameters
    ----------
    kernel
        As for `BlockHSIC`.
    backlog
        As for `BlockHSIC`.
    nan_policy
        As for `BlockHSIC`.
    rank : int, optional
        The most features of each variable; up to 128. The default is 32.
    warmup
        As for `SequentialMMD`.
    rng
        As for `SequentialMMD`.

    Notes
    -----
    For each two new rows it bets that the cross-covariance of the earlier rows tells their true
    pairing from the swapped one. Under independence the p-value ever falls to α with probability at
    most α. The limits are those of `SequentialMMD`.

    References
    ----------
    - Podkopaev, Blöbaum, Kasiviswanathan and Ramdas (2023). Sequential kernelized independence
      testing. ICML.

    Examples
    --------
    >>> g, stream = np.random.default_rng(0), kstat.stream.SequentialHSIC()
    >>> while stream.result().pvalue > 0.01:
    ...     x, noise = g.normal(size=(2, 20))
    ...     stream.update(x, x**2 + noise)
    >>> stream.rows_seen
    (100, 100)
    """

    _paired = True
    _rank = 32

    def _units(self) -> tuple[int, ...]:
        return 2, 2

    def _start(self, kernels: Kernels, first: Sequence[Table]) -> State:
        maps = [self._features(*side) for side in zip(kernels, first, strict=True)]
        x, y = map(features_of, maps, kernels, first)
        return {
            "features": maps,
            "floor": noise_floor(x) * (float(np.abs(y).max()) or 1.0),
            "totals": [np.zeros(x.shape[1]), np.zeros(y.shape[1])],
            "witness": np.zeros((x.shape[1], y.shape[1])),
            "ledger": self._ledger(),
        }

    def _add(self, kernels: Kernels, state: State, tables: Sequence[Table]) -> State:
        witness, ledger = state["witness"].copy(), state["ledger"].copy()
        sides = zip(state["features"], kernels, tables, state["totals"], strict=True)
        (left, x_total), (right, y_total) = (
            _increments(features_of(stored, kernel, table), total, ledger[ROUNDS])
            for stored, kernel, table, total in sides
        )
        streams.bet_on_pairing(left, right, witness, ledger, state["floor"])
        return state | {"totals": [x_total, y_total], "witness": witness, "ledger": ledger}
