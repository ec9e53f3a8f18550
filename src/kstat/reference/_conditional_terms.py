"""The conditional test's splines and forward selection, by refitting with whole matrices.

Arrays are [row, feature]. A term is a tuple of factors (shape, column, knot, slope). A slanted
wave has two columns and two slopes, and a wave's knot is its phase.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kstat._utils import Array

Term = tuple[tuple[str, Any, float, Any], ...]
SHAPES: dict[str, Callable[[Array], Array]] = {
    "line": lambda v: v,
    "step": lambda v: 1.0 * (v > 0),
    "hinge": lambda v: np.maximum(v, 0),
}


def residual_maker(features: Array) -> Array:
    """I − H, for least squares on a constant and the features."""
    features = np.c_[np.ones(len(features)), features]
    lengths = np.linalg.norm(features, axis=0).clip(1e-300)
    axes, sizes, _ = np.linalg.svd(features / lengths, full_matrices=False)
    return np.eye(len(features)) - axes[:, sizes > 1e-6] @ axes[:, sizes > 1e-6].T


def _spline(values: Array, size: int, evenness: float = 0.0) -> Array:
    """The natural cubic spline's truncated power basis, with the line first."""
    knots = np.sort(values)[(np.linspace(0.01, 0.99, size + 1) * len(values)).astype(int)]
    knots = (1 - evenness) * knots + evenness * np.linspace(knots[0], knots[-1], size + 1)
    knots = knots[np.r_[True, np.diff(knots) > 0.02]]
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.c_[values, ramps[:, :-1] - ramps[:, -1:]]


def _spline_size(rows: int, columns: int) -> int:
    return int(max(min(2.5 * rows**0.2, rows / 6 / columns, 160 / columns), 1))


def _shows_curve(targets: Array, small: Array, large: Array, noisy: Array) -> bool:
    """Whether the `large` model's gain on the `small` is 1.5 standard errors above chance."""
    noise = ((noisy @ targets) ** 2).sum(axis=0) / noisy.trace()
    gain, added = (((small - large) @ targets) ** 2).sum(), (small - large).trace()
    return bool(gain > added * noise.sum() + 1.5 * np.sqrt(2 * max(added, 0) * noise @ noise))


def splines(z: Array, targets: Array) -> Array:
    n, d = z.shape
    if 4 * d >= n:
        return z[:, :0]
    full = [_spline(column, _spline_size(n - 1, d)) for column in z.T]
    large, kept = residual_maker(np.hstack(full)), []
    for k, curve in enumerate(full):
        small = residual_maker(np.hstack([*full[:k], curve[:, :1], *full[k + 1 :]]))
        is_idle = curve.shape[1] > 2 and not _shows_curve(targets, small, large, large)
        kept.append(_spline(z[:, k], 2) if is_idle else curve)
    return np.hstack(kept)


def _index_spline(index: Array) -> Array:
    return _spline(index / (index.std() or 1), _spline_size(len(index) - 1, 1), 0.5)


def link(features: Array, index: Array, targets: Array) -> Array:
    """A spline of the index if the targets show any sign of it, or the index alone."""
    curve, small = _index_spline(index), residual_maker(features)
    large = residual_maker(np.c_[features, curve])
    return curve if _shows_curve(targets, small, large, small) else curve[:, :1]


def lead(features: Array, candidates: Array) -> Array:
    """The column that the features explain best."""
    left = (residual_maker(features) @ candidates).var(axis=0) / candidates.var(axis=0)
    return candidates[:, left.argmin()]


def _best(scored: list[tuple[float, Any]], count: int) -> list[Any]:
    """Gains that agree to four digits are ties, and keep their order."""
    ranked = sorted(scored, key=lambda pair: -round(np.log(pair[0] + 1e-300), 4))
    return [item for _, item in ranked[:count]]


def _first_peak(sums: Array) -> int:
    return int((abs(sums) ** 2 >= (1 - 1e-6) * abs(sums).max() ** 2).argmax())


def _mirror(term: Term) -> Term:
    shape, column, knot, slope = term[-1]
    return (*term[:-1], (shape, column, knot, -slope)) if shape in ("step", "hinge") else term


class Search:
    """`z` holds normal scores, and `raw` the same columns as they came."""

    def __init__(self, z: Array, raw: Array) -> None:
        low, high = np.quantile(raw, [0.01, 0.99], axis=0)
        raw = raw.clip(2 * low - high, 2 * high - low)
        self.z, self.positions = z, (raw - raw.min(axis=0)) / np.ptp(raw, axis=0)
        self.parents: dict[Term, float] = {}

    def values(self, term: Term) -> Array:
        product = np.ones(len(self.z))
        for shape, column, knot, slope in term:
            if shape == "wave":
                product = product * np.cos(np.dot(self.positions[:, column], slope) - knot)
            else:
                product = product * SHAPES[shape](slope * (self.z[:, column] - knot))
        return product

    def _best_knots(self, parent: Term, rest: Array, left: Array) -> Iterator[tuple[float, Term]]:
        """For each column, each eighth of it if there is no parent, and each shape."""
        weights, n = self.values(parent), len(rest)
        for k, column in enumerate(self.z.T):
            levels = np.unique(column[weights != 0])[::-1]
            lower, middle = levels[1:], (levels[1:] + levels[:-1]) / 2
            above = column[:, None] > lower
            stretches = above.sum(axis=0) * (1 if parent else 8) // n
            found = []
            for shape, knots in ("step", middle), ("hinge", lower):
                terms = weights[:, None] * SHAPES[shape](column[:, None] - knots)
                lengths = ((rest @ terms) ** 2).sum(axis=0)
                counts = (lengths > 1e-7 * (n * terms.var(axis=0) + 1)) & (
                    (weights != 0) @ (1 * above) >= 3
                )
                gains = counts * ((left.T @ terms) ** 2).sum(axis=0) / lengths.clip(1e-300)
                found.append((shape, knots, gains))
            for stretch in np.unique(stretches):
                for shape, knots, gains in found:
                    own = gains * (stretches == stretch)
                    if own.any():
                        at = (own >= (1 - 1e-6) * own.max()).argmax()
                        yield own[at], (*parent, (shape, k, knots[at], 1.0))

    def _cuts(self, rest: Array, left: Array) -> Iterator[Term]:
        yield from _best([*self._best_knots((), rest, left)], 11)
        for parent in _best([(gain, term) for term, gain in self.parents.items()], 8):
            scored = [*self._best_knots(parent, rest, left)]
            self.parents[parent] = max((gain for gain, _ in scored), default=0.0)
            for term in _best(scored, 3):
                yield from (term, _mirror(term))

    def _products(self, residual: Array) -> Iterator[Term]:
        lines: list[Term] = [(("line", k, 0.0, 1.0),) for k in range(self.z.shape[1])]
        spreads = [np.cov(v**2, residual**2)[0, 1] / (v**2).std() for v in self.z.T]
        for parent in (), *_best([*zip(np.maximum(spreads, 0), lines, strict=True)], 3):
            terms = [parent + a + b for k, a in enumerate(lines) for b in lines[k + 1 :]]
            gains = [(v @ residual) ** 2 / (v @ v) for v in map(self.values, terms)]
            yield from _best([*zip(gains, terms, strict=True)], 1 if parent else 3)

    def _waves(self, residual: Array) -> list[Term]:
        slopes, scored = 2 * np.pi * np.arange(8, 2049) / 4, []
        for k, places in enumerate(np.rint(1024 * self.positions.T) / 1024):
            sums = np.exp(1j * np.outer(slopes, places)) @ residual
            at = _first_peak(sums)
            wave = "wave", k, np.angle(sums[at]), slopes[at]
            scored.append((abs(sums[at]) ** 2, (wave,)))
        return _best(scored, 3) + self._slanted_wave(residual)

    def _slanted_wave(self, residual: Array) -> list[Term]:
        """The best of any pair of columns on a coarse grid, refined on their exact positions."""

        def peak(places: Array, down: Array, across: Array, kept: Any) -> tuple[Any, Array]:
            left = np.exp(2j * np.pi * np.outer(down, places[:, 0]))
            sums = kept * (left * residual @ np.exp(2j * np.pi * np.outer(places[:, 1], across)))
            a, b = divmod(_first_peak(sums), len(across))
            return sums[a, b], np.array([down[a], across[b]])

        down, across = 31 / 64 * np.r_[1:32, -32:0], 31 / 64 * np.arange(1, 33)
        coarse, kept = np.rint(31 * self.positions) / 31, np.hypot.outer(down, across) >= 2
        pairs = [*itertools.combinations(range(self.z.shape[1]), 2)]
        found = [peak(coarse[:, pair], down, across, kept) for pair in pairs]
        if not found:
            return []
        best = _first_peak(np.array([total for total, _ in found]))
        down, across = found[best][1][:, None] + np.arange(-4, 5) / 16
        total, cycles = peak(self.positions[:, pairs[best]], down, across, True)
        return [(("wave", pairs[best], np.angle(total), tuple(2 * np.pi * cycles)),)]

    def _round(self, rest: Array, targets: Array) -> tuple[list[Term], list[Term]]:
        """The terms that are taken, and the three runners-up."""
        left, n = rest @ targets, len(rest)
        proposals = [*self._cuts(rest, left), *self._products(left[:, 0]), *self._waves(left[:, 0])]
        values = np.column_stack([self.values(term) for term in proposals])
        values /= np.linalg.norm(values, axis=0).clip(1e-300)
        handicaps = np.array([0.6 if term[-1][0] == "wave" else 1 for term in proposals])
        taken: list[Term] = []
        least = 1e-9 * targets[:, 0] @ targets[:, 0]
        while True:
            lengths, free = ((rest @ values) ** 2).sum(axis=0), round(rest.trace())
            lines = rest @ values * (lengths > 1e-7) / np.sqrt(lengths.clip(1e-7))
            gains = handicaps * ((targets.T @ lines) ** 2).sum(axis=0)
            ranking = _best([*zip(gains, range(len(gains)), strict=True)], 3)
            gain, line = gains[ranking[0]], lines[:, ranking[0]]
            if len(taken) == 16 or 2 * free < n or gain <= least:
                break
            overall = ((rest @ targets) ** 2).sum(axis=0).max()
            rest = rest - np.outer(line, line)
            left, move = rest @ targets, line @ targets
            local = (
                n * ((line * (left @ move) / (1 - line**2).clip(1e-6)) ** 2).sum() / (move @ move)
            )
            if gain <= 16 * max(local, overall) / free:
                break
            taken.append(proposals[ranking[0]])
            least = max(least, 0.15 * gain)
        return taken, [proposals[k] for k in ranking]

    def select(self, features: Array, targets: Array, candidates: Array) -> Array:
        """The terms to add to the features. One of the `candidates` gives the index."""
        start = features.shape[1]
        for number in range(9):
            leading = lead(features, candidates)
            index = leading - residual_maker(features) @ leading
            rest = residual_maker(np.c_[features, _index_spline(index)])
            taken, runners_up = self._round(rest, targets)
            if number and not taken:
                break
            features = np.column_stack([features, *map(self.values, taken)])
            parents = []
            for term in taken:
                parents += [
                    term,
                    _mirror(term),
                    *(term[:k] + term[k + 1 :] for k in range(len(term))),
                ]
            for parent in *parents, *((factor,) for term in runners_up for factor in term):
                if 0 < len(parent) < 4:
                    self.parents.setdefault(parent, np.inf)
        return features[:, start:]
