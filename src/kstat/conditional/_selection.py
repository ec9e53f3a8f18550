"""Forward selection of the terms that a smooth fit would miss: jumps, kinks, products and waves.

This is Friedman's MARS with more shapes, and several terms to a round. Each round proposes terms
from the residuals, and takes the best of them in turn. Arrays are [feature, row].
"""

import math
from collections.abc import Iterator

import numpy as np

from kstat._linalg import KnotScan, eigen, greedy_cholesky, inverse_root, matmul
from kstat._utils import Array
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Factor, Inputs, Shape, Spline, Term, Terms, term_values

SPLINE_FEATURES, ROWS_PER_FEATURE = 160, 6  # for all columns together
SMALL_SPLINE, CURVED = 2, 1.5  # its size; and the standard errors of a gain that earn a full one
SIGNIFICANT = 18.0  # a gain, in noise variances, that the best of the proposals seldom has by chance
WAVE_HANDICAP = 0.75  # on its gain, since a wave is the best of more
# A term just short of significance, missed by both regressions, would shift the test as much as
# it shifts the fit. So each significant term pays for this many that are not.
CREDIT = 2
ROUNDS, TERMS_IN_ROUND, CREDIT_IN_ROUND = 9, 16, 6
FADED = 0.15  # of a round's first gain: for less, new proposals are a better bet
PARENTS, MAX_FACTORS, SHORTLIST = 10, 4, 24
STRETCHES = 8  # of a column, that each propose a knot, so that a staircase needs few rounds
WAVE_BINS = 1024
LINK_SIZE = 6
MAX_SHARE = 0.45  # of the rows, that terms may use up
SPANNED = 1e-7  # a smaller share of a feature outside the span is only rounding


def spline_size(rows: int, columns: int = 1) -> int:
    share = min(rows / ROWS_PER_FEATURE, SPLINE_FEATURES) / columns
    return int(max(min(2.5 * rows**0.2, share), 1))


def _squares(lines: Array) -> Array:
    return np.einsum("ij,ij->i", lines, lines)


def _best_first(gains: Array) -> Array:
    """Equal gains are common, as of a step and its mirror, and rounding must not order them."""
    return np.argsort(-np.log(np.ravel(gains) + 1e-300).round(4), kind="stable")


def _outside(features: Array, basis: Array) -> Array:
    if not len(features) or not len(basis):
        return features
    return features - matmul(matmul(features, basis), basis.T)


def choose_splines(z: Inputs, targets: Array, strata: Strata) -> list[Spline]:
    """A full spline for each column that shows any sign of a curve, and a small one for the rest."""
    columns = z.coordinates.T
    if 4 * len(columns) > strata.dof:  # even their slopes are then left to the ridge
        return []
    size = spline_size(strata.dof, max(z.positions.shape[1], 1))
    splines = [Spline.of(column, size) for column in columns]
    features = Terms(splines)(z)
    features = strata.demean(features / np.sqrt(_squares(features).clip(1e-300))[:, None])
    root = inverse_root(matmul(features, features) + 0.01 * SPANNED * np.eye(len(features)))
    inverse, cross = matmul(root.T, root.T), matmul(targets, features)
    weights = matmul(cross, inverse)
    noise = (_squares(targets) - np.einsum("tf,tf->t", weights, cross)) / (strata.dof - len(root))
    stop = 0
    for k, spline in enumerate(splines):
        curve = slice(stop + 1, stop := stop + 1 + spline.bends)
        if spline.bends >= SMALL_SPLINE:
            gain = (weights[:, curve].T * np.linalg.solve(inverse[curve, curve], weights[:, curve].T)).sum()
            if gain - spline.bends * noise.sum() < CURVED * math.sqrt(2 * spline.bends * (noise**2).sum()):
                splines[k] = Spline.of(columns[k], SMALL_SPLINE)
    return splines


class Selection:
    """Terms for the first `count` of `targets`. Those have mean 0 in each stratum.

    The residuals of the other targets are only kept up to date, for `lead`.
    """

    def __init__(self, z: Inputs, targets: Array, count: int, strata: Strata) -> None:
        self._z, self._targets, self._count, self._strata = z, targets, count, strata
        self._columns = z.coordinates.T
        self._orders = np.argsort(-self._columns, axis=1, kind="stable")
        self.terms, self._credit = Terms(choose_splines(z, targets[:count], strata)), 0
        self._basis = self._directions(self.terms(z), targets[:0])
        self._residuals = _outside(targets, self._basis)
        self._parents: dict[Term, float] = {}  # each with its last gain, or infinity if untried

    @property
    def lead(self) -> int:
        """The first target or the last, whichever the terms explain better."""
        shares = _squares(self._residuals) / np.maximum(_squares(self._targets), 1e-300)
        return -1 if len(shares) > self._count and shares[-1] < shares[0] else 0

    def grow(self) -> None:
        for number in range(ROUNDS):
            link = self._link()
            basis = np.concatenate([self._basis, link])
            residuals = _outside(self._residuals[: self._count], link)
            proposals = [*self._cuts(residuals, basis), *self._products(residuals)]
            proposals += self._waves(residuals[0])
            if not proposals:
                break
            values = term_values(proposals, self._z)
            taken, ranking = self._choose(proposals, values, residuals, basis)
            if taken:
                self._add([proposals[k] for k in taken], values[taken])
            elif number:
                break
            else:  # an interaction can show too little in any one of its factors
                untried = ((factor,) for k in ranking[:4] for factor in proposals[k])
                self._parents |= dict.fromkeys(untried, math.inf)

    def ridge_penalty(self, features: Array, penalties: Array) -> tuple[float, Array]:
        """For a ridge of the lead on these further features, that with the least leave-one-out error.

        The evidence would take a region of stronger noise for signal. Also returns the spectrum.
        """
        basis, residual = self._basis, self._residuals[self.lead]
        parts = _outside(self._strata.demean(features), basis)
        spectrum, axes = eigen(matmul(parts, parts))
        spectrum, parts = spectrum.clip(0), matmul(parts.T, axes)
        gains = 1 / (spectrum + penalties[:, None])
        errors = residual - matmul(gains * np.einsum("nf,n->f", parts, residual), parts)
        sizes = self._strata.sizes
        room = 1 - (1 / sizes).repeat(sizes) - _squares(basis.T) - matmul(gains, parts * parts)
        costs = _squares(errors / room.clip(0.05))
        # A smaller penalty must gain more than chance would give it: two noise variances.
        return penalties[costs <= (1 + 2 / len(residual)) * costs.min()].max(), spectrum

    def _link(self) -> Array:
        """A spline of the fit so far. Each component bends the same mean, which needs no terms."""
        index = (self._targets - self._residuals)[self.lead]
        index /= index.std() or 1.0
        return self._directions(Spline.of(index, LINK_SIZE, 0.5)(index), self._basis)

    def _new_parts(self, features: Array, basis: Array) -> Array:
        """What the strata and `basis` leave of the features, once those have unit length."""
        lengths = np.sqrt(np.maximum(_squares(features), 1e-300))
        return _outside(self._strata.demean(features / lengths[:, None]), basis)

    def _directions(self, features: Array, basis: Array) -> Array:
        """The orthonormal lines that the features add to `basis`."""
        if not len(features):
            return features
        parts = self._new_parts(features, basis)
        factor = greedy_cholesky(matmul(parts, parts), 0.01 * SPANNED, len(parts))
        return matmul(factor.whitening(), parts[factor.pivots].T) if len(factor.pivots) else parts[:0]

    def _add(self, terms: list[Term], values: Array) -> None:
        directions = self._directions(values, self._basis)
        self._basis = np.concatenate([self._basis, directions])
        self._residuals = _outside(self._residuals, directions)
        self.terms = self.terms._replace(products=[*self.terms.products, *terms])
        for term in terms:
            self._adopt(term)

    def _adopt(self, term: Term) -> None:
        """Let later terms build on this one, on its mirror, and on all but one of its factors."""
        shorter = (term[:k] + term[k + 1 :] for k in range(len(term)))
        for parent in (term, (*term[:-1], term[-1].mirrored()), *shorter):
            if 0 < len(parent) < MAX_FACTORS:
                self._parents.setdefault(parent, math.inf)

    def _cuts(self, residuals: Array, basis: Array) -> Iterator[Term]:
        """The best steps and hinges, alone and times the most promising parents."""
        scan, known = KnotScan(self._columns, self._orders, residuals, basis, self._strata.sizes), [*self._parents]
        promise = np.array([*self._parents.values()])
        parents = [(), *(known[k] for k in _best_first(promise)[:PARENTS])]
        gains, terms = [], []
        for parent, values in zip(parents, term_values(parents, self._z), strict=True):
            found, knots = scan(values, 1 if parent else STRETCHES)
            if parent:
                self._parents[parent] = found.max()
            for at in _best_first(found)[: 4 if parent else SHORTLIST // 2]:
                if found.flat[at]:
                    shape = Shape.HINGE if at % 2 else Shape.STEP
                    gains.append(found.flat[at])
                    terms.append((*parent, Factor(shape, at // found[0].size, knots.flat[at])))
        for k in _best_first(np.array(gains))[:SHORTLIST]:
            yield terms[k]
            if len(terms[k]) > 1 or not self.terms.splines:  # or the splines span the difference
                yield (*terms[k][:-1], terms[k][-1].mirrored())

    def _products(self, residuals: Array) -> Iterator[Term]:
        """The pairs of columns whose products follow the leading residuals best."""
        columns, squares = self._columns, self._columns**2
        gains = sum(matmul(columns * line, columns) ** 2 for line in residuals[:2])
        gains = np.triu(gains / np.maximum(matmul(squares, squares), 1e-300), 1)
        for at in _best_first(gains)[: SHORTLIST // 4]:
            if gains.flat[at]:
                yield tuple(Factor(Shape.LINE, k) for k in divmod(int(at), len(columns)))

    def _waves(self, residual: Array) -> Iterator[Term]:
        """The highest peaks of the periodograms, of two cycles or more."""
        if not self._z.positions.size:
            return
        places = np.rint(self._z.positions.T * WAVE_BINS).astype(np.intp)
        sums = [np.bincount(line, residual, WAVE_BINS + 1) for line in places]
        spectra = np.fft.rfft(sums, 4 * WAVE_BINS)  # so at quarters of a cycle
        spectra[:, :8] = 0
        powers = spectra.real**2 + spectra.imag**2
        # A column on a grid has several peaks of equal height.
        peaks = (powers >= (1 - 1e-6) * powers.max(axis=1, keepdims=True)).argmax(axis=1)
        for column in _best_first(powers.max(axis=1))[:2]:
            if peak := peaks[column]:
                slope, phase = math.pi / 2 * peak, np.angle(spectra[column, peak])
                yield (Factor(Shape.WAVE, column, -phase / slope, slope),)

    def _choose(
        self, proposals: list[Term], values: Array, residuals: Array, basis: Array
    ) -> tuple[list[int], Array]:
        """Which proposals to take; and all of them, in order of their last gains."""
        parts, n = self._new_parts(values, basis), values.shape[1]
        lengths, cross = _squares(parts), matmul(parts, residuals)
        handicaps = np.array([WAVE_HANDICAP if t[0].shape is Shape.WAVE else 1 for t in proposals])
        least, free = 1e-9 * _squares(self._targets[:1])[0], self._strata.dof - len(basis)
        taken: list[int] = []
        directions = parts[:0]
        while True:
            gains = handicaps * (lengths > SPANNED) * _squares(cross) / lengths.clip(SPANNED)
            best = (ranking := _best_first(gains))[0]
            is_full = len(taken) == TERMS_IN_ROUND or free <= (1 - MAX_SHARE) * self._strata.dof
            if is_full or gains[best] <= least:
                break
            overlaps = np.einsum("kn,n->k", directions, parts[best])
            line = (parts[best] - np.einsum("k,kn->n", overlaps, directions)) / lengths[best] ** 0.5
            move, variances = cross[best] / lengths[best] ** 0.5, _squares(residuals) / free
            residuals = residuals - np.outer(move, line)
            # The noise may be larger where the term lies, so it is also measured there.
            noise = line * np.einsum("t,tn->n", move, residuals) / (1 - line * line).clip(1e-6)
            local = (noise * noise).sum() / (move * move).sum() * n / free
            overall = variances.max() + (variances.sum() - variances.max()) / SIGNIFICANT
            if gains[best] > SIGNIFICANT * max(local, overall):
                self._credit += CREDIT
            elif self._credit and len(taken) < CREDIT_IN_ROUND:
                self._credit -= 1
            else:
                break
            least = max(least, FADED * gains[best])
            shares = np.einsum("pn,n->p", parts, line)
            lengths, cross = lengths - shares * shares, cross - np.outer(shares, move)
            directions, free = np.concatenate([directions, line[None]]), free - 1
            taken.append(best)
        return taken, ranking
