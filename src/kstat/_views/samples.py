"""Search several views of the same bins for a difference between samples."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from kstat._data import Table, deferred, pool, pooled_rows, spans
from kstat._statistics.mmd import Bins
from kstat._utils import Array
from kstat._utils.sampling import deal, draw_rows
from kstat._views.column_words import Contrast
from kstat._views.columns import ColumnView
from kstat._views.detail import affordable_rows, detail_tables
from kstat._views.findings import CONSIDERED, LISTED_BELOW, Description, Lead, all_names
from kstat._views.relations import RelationView
from kstat.kernels._layout import Layout
from kstat.nulls import Permutation
from kstat.nulls._bins import Relabelling
from kstat.nulls._pvalues import Calibration
from kstat.nulls._search import Evidence, FeatureSums, KernelSums, search_bins

# Of the level; benchmarks/view_power.py measures them.
SHARES = {"joint": 0.22, "columns": 0.54, "relations": 0.09, "detail": 0.15}
PAIRED_COLUMNS = 3  # times their usual share, where units trade within pairs or strata
MOST_SAMPLES = 16  # each is set against the others, so more are left to the joint kernel
FITTED_ROWS, FITTED_CELLS = 2**13, 2**19
KEPT_ROWS, KEPT_CELLS = 2**16, 2**21  # for the views that need the rows at hand
READ_CELLS = 2**25  # by the view of columns; of a larger table it reads random rows
SINGLE = 2.4e-7
WHOLE_VIEWS = {
    "joint": "the samples differ as a whole",
    "detail": "the samples differ in their fine structure",
}


class Dealt(NamedTuple):
    """Rows in bins. Without `of_row` they are dealt at random while they are read."""

    bins: Bins
    of_row: Array | None
    whole_units: bool = False


@dataclasses.dataclass
class _Read:
    """What some chunks add up to."""

    sums: Array
    sizes: Array
    kept: list[tuple[Table, Array, Array]]  # random rows, with their bins and normal scores

    def __add__(self, other: "_Read") -> "_Read":
        return _Read(self.sums + other.sums, self.sizes + other.sizes, self.kept + other.kept)


def _read_chunk(
    view: ColumnView, chunk: Table, labels: Array | None, sizes: Array, shares: Array, seed: int
) -> _Read:
    """`shares` are the chances that a row is read, and that it is then kept."""
    rng = np.random.default_rng(seed)
    if labels is None:
        sizes = rng.binomial(sizes, shares[0]) if shares[0] < 1 else sizes
        order = draw_rows(chunk.n_rows, sizes.sum(), rng)
    else:
        order = np.flatnonzero(rng.random(len(labels)) < shares[0])
        sizes = np.bincount(labels[order], minlength=len(sizes))
        order = order[np.argsort(labels[order], kind="stable")]
    chunk, labels = chunk.rows(order), np.arange(len(sizes)).repeat(sizes)
    kept = rng.random(len(labels)) < shares[1] if shares[1] < 1 else slice(None)
    scores = view.scores(chunk)
    return _Read(
        view.sums(chunk, scores, sizes), sizes, [(chunk.rows(kept), labels[kept], scores[kept])]
    )


def _read(view: ColumnView, samples: Sequence[Table], dealt: Dealt, rng: Generator) -> _Read:
    n, width, start = sum(sample.n_rows for sample in samples), samples[0].n_columns, 0
    read = min(READ_CELLS / width / n, 1.0)
    shares = np.array([read, min(KEPT_ROWS, max(KEPT_CELLS // width, 2048)) / (read * n)])
    parts = []
    for group, sample in enumerate(samples):
        runs, own = spans([sample]), np.flatnonzero(dealt.bins.groups == group)
        labels: Any = [None] * len(runs)
        counts: Any = [dealt.bins.sizes[own]] * len(runs)
        if dealt.of_row is None:
            counts = deal(counts[0], [run.stop - run.start for run in runs], rng)
        else:
            labels = ((dealt.of_row[start:][run] - own[0]).astype(np.int16) for run in runs)
        jobs = (
            (view, deferred([sample], run), these, sizes, shares, int(rng.integers(2**63)))
            for run, these, sizes in zip(runs, labels, counts, strict=True)
        )
        parts.append(part := sample.add_up(_read_chunk, jobs, len(runs), "column sums"))
        part.kept = [(rows, own[0] + bins, scores) for rows, bins, scores in part.kept]
        start = start + sample.n_rows
    sums, sizes = (
        np.concatenate(each) for each in zip(*((p.sums, p.sizes) for p in parts), strict=True)
    )
    return _Read(sums, sizes, [rows for part in parts for rows in part.kept])


class _Block(NamedTuple):
    """One view's features."""

    view: ColumnView | RelationView
    sums: Array
    sizes: Array
    shares: Array


class _Findings(NamedTuple):
    """The evidence of a search, and what it takes to put that into words."""

    evidence: Evidence
    columns: ColumnView
    blocks: Sequence[_Block]
    samples: Sequence[Table]
    bins: Bins
    paired: bool  # whether units trade within pairs or strata
    kept: tuple[Table, Array]  # random rows, with their bins

    def _weights(self, sample: int) -> Array:
        """[side, bin]: for each row, so that both sides have the same mix of pairs or strata."""
        sides = np.array([self.bins.groups == sample, self.bins.groups != sample])
        if not self.paired:
            return 1.0 * sides
        pools = self.bins.pools + 1
        rows = np.array([np.bincount(pools, self.bins.sizes * side) for side in sides])
        return sides * (pools > 0) * (rows[::-1] / rows.sum(axis=0).clip(1))[:, pools]

    def _feature(self, feature: int) -> Description:
        sample, sign = int(self.evidence.samples[feature]), self.evidence.signs[feature]
        block, count = self.blocks[0], len(self.blocks[0].shares)
        if feature >= count:
            block, feature = self.blocks[1], feature - count
        weights, (rows, labels) = self._weights(sample), self.kept
        totals = (weights * block.sizes).sum(axis=1).clip(1e-9)
        means = (weights * block.sums[:, feature]).sum(axis=1) / totals
        at_hand = (rows, weights[:, labels]) if len(labels) == self.bins.sizes.sum() else None
        found = block.view.describe(feature, Contrast(self.samples, sample, sign, means, at_hand))
        return found._replace(text=found.text + ", like for like" * self.paired)

    def _describe(self, feature: int, suffix: str = "") -> Description:
        """Cells that go missing move all the features of their column, and are then the finding."""
        found, missing = self._feature(feature), self.columns.missing_features()
        for own in (missing[k] for k in found.positions[0] if k in missing):
            if self.evidence.features[own] > -math.log(LISTED_BELOW):
                return self._feature(own)
        return found._replace(text=found.text + suffix)

    def _describe_test(self, test: int) -> Description:
        """A χ² test says only that a column differs, so its strongest feature says how."""
        own = self.columns.features_beside(test)
        best = int(own[self.evidence.features[own].argmax()])
        return self._describe(best, ", among other changes in it")

    def leads(self, n_joint: int) -> Iterator[Lead]:
        evidence, names = self.evidence, all_names(self.samples[0])
        for k, found in enumerate(evidence.kernels):
            view = "joint" if k < n_joint else "detail"
            yield found, functools.partial(Description, view, names, WHOLE_VIEWS[view])
        for k in np.argsort(-evidence.tests, kind="stable")[:CONSIDERED].tolist():
            yield evidence.tests[k], functools.partial(self._describe_test, k)
        for k in np.argsort(-evidence.features, kind="stable")[: 2 * CONSIDERED].tolist():
            yield evidence.features[k], functools.partial(self._describe, k)


def _feature_sums(blocks: Sequence[_Block], tests: Array, test_shares: Array) -> FeatureSums:
    centred = [
        b.sums - np.outer(b.sizes / max(b.sizes.sum(), 1), b.sums.sum(axis=0)) for b in blocks
    ]
    sums = centred[0] if len(blocks) == 1 else np.hstack(centred)
    sizes = np.concatenate(
        [np.einsum("bf,bf->f", b.sums, b.sums) / (b.sizes @ b.sizes + 1) for b in blocks]
    )
    shares = np.concatenate([block.shares for block in blocks])
    tests = np.pad(tests, (0, len(shares) - len(tests)), constant_values=-1)
    return FeatureSums(sums, sizes, shares, tests, test_shares)


def search_samples(
    layout: Layout,
    samples: Sequence[Table],
    dealt: Dealt,
    joint: Sequence[KernelSums],
    joint_work: float,
    null: Permutation,
    rng: Generator,
) -> tuple[Calibration, list[Lead]]:
    """`joint` holds the joint kernel's tables, if it shares these bins."""
    bins, n, width = dealt.bins, sum(sample.n_rows for sample in samples), samples[0].n_columns
    fitted = pooled_rows(
        samples, draw_rows(n, min(FITTED_ROWS, max(FITTED_CELLS // width, 256)), rng)
    )
    columns = ColumnView.fit(layout, fitted, n)
    read, paired = _read(columns, samples, dealt, rng), dealt.whole_units and bool(bins.pools.max())
    parts, of_part, scores = zip(*read.kept, strict=True)
    labels = np.concatenate(of_part)
    order = np.argsort(labels, kind="stable")
    rows, labels = pool(parts, order), labels[order]

    sizes = np.bincount(labels, minlength=len(bins.sizes))
    kept_scores = np.concatenate(scores)[order]
    relations = RelationView.fit(layout, rows, kept_scores, rng)
    some = np.sort(draw_rows(len(labels), affordable_rows(joint_work, width), rng))
    details = detail_tables(layout, rows.rows(some), labels[some], len(sizes), rng)
    shares = SHARES | {"columns": SHARES["columns"] * (PAIRED_COLUMNS if paired else 1)}
    present = {"joint": joint, "columns": columns, "relations": relations, "detail": details}
    total = sum(share for view, share in shares.items() if present[view])
    shares = {view: share / total for view, share in shares.items()}

    each, tests, test_shares = columns.shares(read.sums.sum(axis=0), int(read.sizes.sum()), paired)
    blocks = [_Block(columns, read.sums, read.sizes, shares["columns"] * each)]
    if relations:
        own = shares["relations"] * relations.shares
        blocks.append(_Block(relations, relations.sums(rows, kept_scores, sizes), sizes, own))
    tables = [sums._replace(share=shares["joint"] / len(joint)) for sums in joint]
    tables += [KernelSums(table, SINGLE, shares["detail"] / len(details), 1.0) for table in details]
    features = _feature_sums(blocks, tests, shares["columns"] * test_shares)
    moves = Relabelling(bins, dealt.whole_units)
    test, evidence = search_bins(tables, features, moves, null, rng, shows_first=bool(joint))
    found = _Findings(evidence, columns, blocks, samples, bins, paired, (rows, labels))
    return test, list(found.leads(len(joint)))
