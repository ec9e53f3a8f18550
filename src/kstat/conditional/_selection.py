"""Forward selection of the terms that a smooth fit would miss: jumps, kinks, products and waves.

This is Friedman's MARS with more shapes, and several terms to a round. Each round takes the best
of some `_proposals` in turn. Arrays are [feature, row].
"""

import numpy as np

from kstat._linalg import greedy_cholesky, matmul
from kstat._utils import Array
from kstat.conditional._proposals import Proposals
from kstat.conditional._splines import choose_splines, shows_curve
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs, Shape, Spline, Term, Terms, best_first, term_values

SIGNIFICANT = 16.0  # a gain in noise variances, which the best proposal seldom has by chance
WAVE_HANDICAP = 0.6  # on its gain, since a wave is the best of many more
ROUNDS, TERMS_IN_ROUND = 9, 16
FADED = 0.15  # of a round's best gain: for less, new proposals are a better bet
SPANNED = 1e-7  # a smaller share of a feature outside the span is only rounding


def squares(lines: Array) -> Array:
    return np.einsum("ij,ij->i", lines, lines)


def outside(features: Array, basis: Array) -> Array:
    """The features less their projections on an orthonormal basis."""
    if not len(features) or not len(basis):
        return features
    return features - matmul(matmul(features, basis), basis.T)


class Selection:
    """A spline for each column, and then terms chosen for the first `count` of `targets`.

    The targets have mean 0 in each stratum. `basis` is an orthonormal one of the `terms`, and
    `residuals` is what it leaves of every target.
    """

    def __init__(self, z: Inputs, targets: Array, count: int, strata: Strata) -> None:
        self.z, self.strata, self._targets, self._count = z, strata, targets, count
        self.terms = Terms(choose_splines(z, targets[:count], strata))
        self.basis = self._directions(self.terms(z), targets[:0])
        self.residuals = outside(targets, self.basis)
        self._grow()

    @property
    def lead(self) -> int:
        """The first target or one beyond `count`, whichever the terms explain better."""
        shares = squares(self.residuals) / np.maximum(squares(self._targets), 1e-300)
        return -1 if len(shares) > self._count and shares[-1] < shares[0] else 0

    def link(self, index: Array) -> Spline:
        """A spline of a fitted mean: a full one if the residuals show any sign of it, or a line."""
        full, residuals = Spline.of_index(index, self.strata.dof), self.residuals[: self._count]
        lines = self._directions(full(index), self.basis)
        noise = squares(residuals) / max(self.strata.dof - len(self.basis), 1)
        gain = squares(residuals - outside(residuals, lines)).sum()
        return full if shows_curve(gain, len(lines), noise) else Spline(full.knots[:0])

    def _grow(self) -> None:
        propose = Proposals(self.z, self.strata)
        for number in range(ROUNDS):
            # Each component bends the same mean in its own way, which needs no terms.
            index = (self._targets - self.residuals)[self.lead]
            index /= index.std() or 1.0
            link = self._directions(Spline.of_index(index, self.strata.dof)(index), self.basis)
            basis = np.concatenate([self.basis, link])
            residuals = outside(self.residuals[: self._count], link)
            if not (proposals := propose(residuals, basis)):
                break
            values = term_values(proposals, self.z)
            taken, ranking = self._choose(proposals, values, residuals, basis)
            if number and not taken:
                break
            chosen = [proposals[k] for k in taken]
            self._add(chosen, values[taken])
            propose.build_on(chosen, [proposals[k] for k in ranking])

    def _new_parts(self, features: Array, basis: Array) -> Array:
        """What the strata and `basis` leave of the features, once those have unit length."""
        lengths = np.sqrt(np.maximum(squares(features), 1e-300))
        return outside(self.strata.demean(features / lengths[:, None]), basis)

    def _directions(self, features: Array, basis: Array) -> Array:
        """The orthonormal lines that the features add to `basis`."""
        if not len(features):
            return features
        parts = self._new_parts(features, basis)
        factor = greedy_cholesky(matmul(parts, parts), 0.01 * SPANNED, len(parts))
        if not len(factor.pivots):
            return parts[:0]
        return matmul(factor.whitening(), parts[factor.pivots].T)

    def _add(self, terms: list[Term], values: Array) -> None:
        directions = self._directions(values, self.basis)
        self.basis = np.concatenate([self.basis, directions])
        self.residuals = outside(self.residuals, directions)
        self.terms = self.terms._replace(products=[*self.terms.products, *terms])

    def _choose(
        self, proposals: list[Term], values: Array, residuals: Array, basis: Array
    ) -> tuple[list[int], Array]:
        """Which proposals to take; and all of them, in order of their last gains."""
        parts, n = self._new_parts(values, basis), values.shape[1]
        lengths, cross = squares(parts), matmul(parts, residuals)
        handicaps = np.array([WAVE_HANDICAP if t[-1].shape is Shape.WAVE else 1 for t in proposals])
        least, free = 1e-9 * squares(self._targets)[0], self.strata.dof - len(basis)
        taken: list[int] = []
        directions = parts[:0]
        while True:
            gains = handicaps * (lengths > SPANNED) * squares(cross) / lengths.clip(SPANNED)
            best = (ranking := best_first(gains))[0]
            if len(taken) == TERMS_IN_ROUND or 2 * free <= self.strata.dof or gains[best] <= least:
                break
            overlaps = np.einsum("kn,n->k", directions, parts[best])
            line = (parts[best] - np.einsum("k,kn->n", overlaps, directions)) / lengths[best] ** 0.5
            move, overall = cross[best] / lengths[best] ** 0.5, squares(residuals).max()
            residuals = residuals - np.outer(move, line)
            # The noise may be larger where the term lies, so it is also measured there.
            noise = line * np.einsum("t,tn->n", move, residuals) / (1 - line * line).clip(1e-6)
            local = n * (noise * noise).sum() / (move * move).sum()
            if gains[best] <= SIGNIFICANT * max(local, overall) / free:
                break
            least = max(least, FADED * gains[best])
            shares = np.einsum("pn,n->p", parts, line)
            lengths, cross = lengths - shares * shares, cross - np.outer(shares, move)
            directions, free = np.concatenate([directions, line[None]]), free - 1
            taken.append(best)
        return taken, ranking
