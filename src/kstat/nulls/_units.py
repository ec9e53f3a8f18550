"""The unit of exchange: the rows that move together, and the pool within which they trade places.

Every null that resamples moves whole units. The moves form a group under which the null hypothesis
leaves the data's law unchanged, and so does any subgroup, which is what keeps the level exact when
many units share one bin.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from kstat._data import Passed, Table, read_labels
from kstat._statistics.mmd import Bins
from kstat._utils import Array, check_flag, hash_rows, require_memory
from kstat.nulls._bins import DEFAULT_BINS
from kstat.nulls._kinds import MAX_BINS
from kstat.nulls._resample import Pools

MOST_SLOTS = 16, 256  # of a sample in one cell; more where cells are few
LEAST_CELLS = 32
FEW_MOVES = 1000
UNEVEN, EVEN = 2.5, 1.5  # standard errors between the samples' sizes of unit
OWN_POOL, MERGED_POOL = 3, 5  # groups of one size; and of several, cut to the smallest


def _is_nested(inner: Array, outer: Array) -> bool:
    """Whether rows with one `inner` code have one `outer` code."""
    some = np.empty(inner.max() + 1, outer.dtype)
    some[inner] = outer
    return bool((some[inner] == outer).all())


class Units(NamedTuple):
    of_row: Array  # a number from 0 for each of the pooled rows
    pools: Array  # a number from 0 for each unit
    name: str

    @staticmethod
    def of(unit_keys: Array, pool_keys: Array, name: str) -> "Units":
        """From two keys for each row. A unit must lie within one pool."""
        _, first, of_row = np.unique(unit_keys, return_index=True, return_inverse=True)
        if not _is_nested(of_row, pool_keys):
            raise ValueError("each group must lie within one stratum; correct groups or strata")
        return Units(of_row, np.unique(pool_keys[first], return_inverse=True)[1], name)


class Binning(NamedTuple):
    """Bins of whole units. Those in pool −1 count in the statistic, but not in the p-value."""

    bins: Bins
    of_row: Array
    name: str  # of the units
    independent: bool  # whether the bins are, of each other
    notes: tuple[str, ...] = ()


def among_samples(groups: Array | None, strata: Array | None, sizes: Array, name: str) -> Units:
    """A group in one sample moves whole, and one in several trades its rows within itself."""
    rows = np.arange(sizes.sum())
    strata = np.zeros(len(rows), np.int64) if strata is None else strata
    if groups is None:
        return Units(rows, strata, name)
    samples, count = np.arange(len(sizes)).repeat(sizes), groups.max() + 1
    some_sample = np.empty(count, np.int64)
    some_sample[groups] = samples
    shared = (np.bincount(groups, samples != some_sample[groups]) > 0)[groups]
    pools = strata * (count + 1) + np.where(shared, groups + 1, 0)
    return Units.of(np.where(shared, count + rows, groups), pools, name)


def declared_for_samples(
    samples: Sequence[Table], passed: Sequence[Passed], groups: Any, strata: Any, paired: Any
) -> Units | None:
    if not check_flag("paired", paired) and groups is None and strata is None:
        return None
    sizes = np.array([sample.n_rows for sample in samples])
    groups = None if groups is None else read_labels(groups, "groups", passed)
    strata = None if strata is None else read_labels(strata, "strata", passed)
    if not paired:
        name = "rows within strata" if groups is None else "groups"
        return among_samples(groups, strata, sizes, name)
    if len({table.n_rows for table in passed}) > 1:
        counts = " and ".join(f"{table.n_rows:,}" for table in passed)
        raise ValueError(
            f"paired=True needs a row in each sample for every subject, not {counts} rows"
        )
    pairs = read_labels([np.arange(table.n_rows) for table in passed], "paired", passed)
    for labels in (groups, strata):
        if labels is not None and not _is_nested(pairs, labels):
            raise ValueError("with paired=True the rows of a pair must have one group and stratum")
    if groups is None:
        return Units(np.arange(len(pairs)), pairs, "pairs")
    sides = np.arange(len(sizes)).repeat(sizes)
    return Units.of(groups * len(sizes) + sides, groups, "groups of pairs")


def declared_for_variables(passed: Sequence[Passed], groups: Any, strata: Any) -> Units | None:
    groups = None if groups is None else read_labels([groups], "groups", passed)
    strata = None if strata is None else read_labels([strata], "strata", passed)
    if groups is not None:
        return Units.of(groups, 0 * groups if strata is None else strata, "groups")
    return None if strata is None else Units(np.arange(len(strata)), strata, "rows within strata")


def _ranks_within(keys: Array, rng: Generator) -> Array:
    """0, 1, … in random order among those with equal keys."""
    order = rng.permutation(len(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    counts, ranks = np.bincount(keys), np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - (np.cumsum(counts) - counts).repeat(counts)
    return ranks


def _stacks(
    counts: Array, pools: Array, ranks: Array, target: int, most: int, rng: Generator
) -> tuple[Array, Array]:
    """Cut each pool into cells, around the units of its smallest sample, and stack equal cells.

    Returns each unit's stack and its slot in its cell. A stack's cells all make the same move.
    """
    n_cells = np.where(counts > 0, counts, counts.max()).min(axis=1)
    firsts = np.cumsum(n_cells) - n_cells
    pool_of = np.arange(len(counts)).repeat(n_cells)
    places = (np.arange(len(pool_of)) - firsts[pool_of])[:, None]
    shapes = np.minimum(-((places - counts[pool_of]) // n_cells[pool_of, None]), most)
    kinds = np.unique(hash_rows(shapes), return_inverse=True)[1]
    alike = np.bincount(kinds)
    share = max(target / shapes.sum(), LEAST_CELLS / len(shapes))
    n_stacks = np.clip(np.rint(share * alike).astype(np.int64), 1, alike)
    stacks = (np.cumsum(n_stacks) - n_stacks)[kinds] + _ranks_within(kinds, rng) % n_stacks[kinds]
    slots, cells = np.divmod(ranks, n_cells[pools])
    return np.where(slots < most, stacks[firsts[pools] + cells], -1), slots


def _even_size(sizes: Array, samples: Array, pools: Array) -> int:
    """The most rows that a unit may keep, if its size is not to give its sample away."""
    counts, k = np.bincount(pools), samples.max() + 1
    in_pool = np.bincount(pools * k + samples, minlength=len(counts) * k).reshape(-1, k)
    variances = in_pool * (1 - in_pool / counts[:, None]) / np.maximum(counts - 1, 1)[:, None]
    caps, gaps = np.unique(np.geomspace(1, sizes.max(), 24).round()), []
    for cap in caps:
        cut = np.minimum(sizes, cap)
        cut -= (np.bincount(pools, cut) / counts)[pools]
        spread = np.einsum("p,pk->k", np.bincount(pools, cut * cut), variances)
        gaps.append((np.bincount(samples, cut) ** 2 / (spread + 1e-9)).max() - 2 * math.log(k - 1))
    if max(gaps) <= UNEVEN**2:
        return int(sizes.max())
    return int(caps[np.argmax(np.array(gaps) > EVEN**2) - 1])


def _evened(binning: Binning, units: Units, samples: Array, rng: Generator) -> Binning:
    """Large units cannot stand in for small ones. Each bin's spare rows follow it, in no pool."""
    sizes = np.bincount(units.of_row)
    if not np.ptp(sizes) or (most := _even_size(sizes, samples, units.pools)) == sizes.max():
        return binning
    keys = 2 * binning.of_row + (_ranks_within(units.of_row, rng) >= most)
    keys, of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    groups, _, pools = (field[keys // 2] for field in binning.bins)
    note = (
        f"the {units.name} are larger in one sample than in another, so the p-value uses at most "
        f"{most:,} random row{'s' * (most > 1)} of each"
    )
    bins = Bins(groups, sizes, np.where(keys % 2, -1, pools))
    return binning._replace(bins=bins, of_row=of_row, notes=(note,) * (units.name != "copies"))


def bin_units(units: Units, sizes: Array, bins: int | str, rng: Generator) -> Binning:
    """Each unit is a bin if they are few. Else a bin takes a slot from each cell of a stack."""
    k, samples = len(sizes), np.empty(len(units.pools), np.int64)
    samples[units.of_row] = np.arange(k).repeat(sizes)
    require_memory(32.0 * k * len(samples), "the units of exchange")
    counts = np.bincount(units.pools * k + samples, minlength=(units.pools.max() + 1) * k).reshape(
        -1, k
    )
    mixed = np.count_nonzero(counts, axis=1) > 1
    if not mixed.any():
        raise ValueError("no stratum or pair has rows in two samples, so nothing can be compared")
    moving, target = mixed[units.pools], bins if isinstance(bins, int) else DEFAULT_BINS
    pools = (np.cumsum(mixed) - 1)[units.pools[moving]]
    ranks = _ranks_within(pools * k + samples[moving], rng)
    usual = int(
        np.clip(4 * DEFAULT_BINS // max(np.sort(counts[mixed])[:, :-1].sum(), 1), *MOST_SLOTS)
    )
    for most in (usual, 2, 1):
        stacks, slots = np.full((2, len(samples)), -1)
        few = len(ranks) <= target
        stacks[moving], slots[moving] = (
            (pools, ranks) if few else _stacks(counts[mixed], pools, ranks, target, most, rng)
        )
        places = (samples, stacks + 1, np.where(stacks < 0, 0, slots))
        keys = np.ravel_multi_index(places, [place.max() + 1 for place in places])
        _, first, of_unit = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) <= MAX_BINS + k:
            of_row = of_unit[units.of_row]
            found = Bins(samples[first], np.bincount(of_row), stacks[first])
            independent = len(counts) == 1 or units.name == "copies"
            return _evened(Binning(found, of_row, units.name, independent), units, samples, rng)
    raise ValueError(f"the {k} samples meet in too many different ways; test fewer at a time")


def _log_factorials(counts: Any) -> float:
    return float(gammaln(np.asarray(counts) + 1).sum())


def log_relabellings(bins: Bins) -> float:
    moving = bins.pools >= 0
    cells = np.unique(
        bins.pools[moving] * (bins.groups.max() + 1) + bins.groups[moving], return_counts=True
    )[1]
    return _log_factorials(np.bincount(bins.pools[moving])) - _log_factorials(cells)


def note_if_few(log_moves: float, name: str) -> list[str]:
    if log_moves >= math.log(FEW_MOVES):
        return []
    count = round(math.exp(log_moves))
    return [
        f"the {name} can be exchanged in only {count:,} way{'s' * (count > 1)}, "
        f"so p cannot fall below about {1 / count:.2g}"
    ]


class Blocks(NamedTuple):
    """Rows laid out stratum by stratum and unit by unit, and the pools in which y's units trade."""

    rows: Array
    pools: Pools
    strata: Array  # their sizes

    @property
    def stratum_of_row(self) -> Array:
        return np.arange(len(self.strata)).repeat(self.strata)

    @property
    def log_moves(self) -> float:
        return _log_factorials(np.diff(self.pools.ends, prepend=0))


def block_units(units: Units, most_rows: int, rng: Generator) -> Blocks:
    """Only groups of one size can trade, so those of a rare size are cut to match their peers.

    If there are more than `most_rows`, some random units stand for all.
    """
    sizes, chosen = np.bincount(units.of_row), np.arange(len(units.pools))
    if sizes.sum() > most_rows:
        sizes = np.minimum(sizes, max(most_rows // LEAST_CELLS, most_rows // len(sizes)))
        # Whole strata come first where they are small, or their units would find no partners.
        by_stratum = rng.random(units.pools.max() + 1)[units.pools] * (
            units.pools.max() > most_rows / 8
        )
        chosen = np.argsort(by_stratum + 1e-9 * rng.random(len(sizes)))
        chosen = chosen[np.cumsum(sizes[chosen]) <= most_rows]
    chosen = chosen[np.lexsort((-sizes[chosen], units.pools[chosen]))]
    strata, lengths = units.pools[chosen], sizes[chosen]
    changes = np.diff(strata, append=-1) != 0
    ends, start = [], 0
    for previous, end in itertools.pairwise(
        [0, *(np.flatnonzero(changes | (np.diff(lengths, append=0) != 0)) + 1).tolist()]
    ):
        if changes[end - 1] or end - start >= (OWN_POOL if start == previous else MERGED_POOL):
            lengths[start:end] = lengths[end - 1]
            ends.append(start := end)
    members = np.cumsum(lengths) - lengths
    by_unit, whole = np.argsort(units.of_row, kind="stable"), np.bincount(units.of_row)
    rows = by_unit[
        ((np.cumsum(whole) - whole)[chosen] - members).repeat(lengths) + np.arange(lengths.sum())
    ]
    pools = Pools(members, np.array(ends), lengths[np.array(ends) - 1])
    return Blocks(rows, pools, np.diff((members + lengths)[changes], prepend=0))
