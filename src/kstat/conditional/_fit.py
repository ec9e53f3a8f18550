"""One regression: free terms by least squares, and Gaussian features of z by a ridge."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kstat._features.landmarks import greedy_map
from kstat._features.nystrom import NystromMap
from kstat._linalg import Ridge, greedy_cholesky, matmul
from kstat._utils import Array, chunks, spaced
from kstat.conditional._kernels import gaussian
from kstat.conditional._strata import Strata
from kstat.conditional._terms import Inputs, Terms

RIDGES = 10.0 ** np.arange(-7, 4.1, 0.5)
# Of the evidence's penalty. A fit's noise is its own, but its bias is shared with the other fit.
UNDERSMOOTHING = 0.03
SPANNED = 1e-9  # a smaller share of a free term outside the others is only rounding
JITTER = 1e-12  # keeps what they leave of the other features semidefinite, despite rounding
CHUNK_ROWS = 2048


class Smoother(NamedTuple):
    """The penalised features: those of a unit Gaussian kernel on z @ mapping.T, then z itself."""

    mapping: Array
    basis: NystromMap

    @staticmethod
    def of(z: Array, mapping: Array, rank: int, tolerance: float) -> "Smoother":
        """With landmarks from typical and from outlying rows."""
        mapped, count = matmul(z, mapping), max(3 * rank, 256)
        if len(mapped) > count:
            outlying = np.argsort(np.einsum("ij,ij->i", mapped, mapped), kind="stable")
            typical = spaced(len(mapped), count - count // 4)
            mapped = mapped[np.concatenate([typical, outlying[-(count // 4) :]])]
        return Smoother(mapping, greedy_map(gaussian(mapped), rank, tolerance))

    def __call__(self, z: Array) -> Array:
        """[feature, row], from [row, coordinate]."""
        features = self.basis.transposed(gaussian(matmul(z, self.mapping)))
        return np.concatenate([features, z.T / math.sqrt(z.shape[1])])

    def split(self, coefficients: Array) -> tuple[Array, Array]:
        """Those of the kernel's features, and the slopes in z."""
        curved, linear = np.split(coefficients, [self.basis.rank], axis=1)
        return curved, linear / math.sqrt(linear.shape[1])

    def combine(self, coefficients: Array, z: Array) -> Array:
        """coefficients @ self(z), without the features."""
        curved, slopes = self.split(coefficients)
        return self.basis.combine(curved, gaussian(matmul(z, self.mapping))) + matmul(slopes, z)


class Design(NamedTuple):
    """The features of some rows. `free` gives the unpenalised ones of a slice, as [term, row]."""

    z: Array
    smoother: Smoother
    free: Callable[[slice], Array] = lambda rows: np.zeros((0, rows.stop - rows.start))

    @staticmethod
    def of(z: Inputs, smoother: Smoother, terms: Terms) -> "Design":
        return Design(z.coordinates, smoother, lambda rows: terms(z.take(rows)))


def scatter_within(
    lines_of: Callable[[slice], Array], strata: Strata, report: Callable[[float], None] | None
) -> tuple[Array, Array]:
    """The lines' sums of products about their stratum means; and their plain sums of squares."""
    n, codes = int(strata.sizes.sum()), strata.codes
    sums = between = unfinished = np.zeros(1)
    for rows in chunks(n, CHUNK_ROWS):
        lines = lines_of(rows)
        sums = sums + matmul(lines, lines)
        totals = Strata.of(codes[rows]).sums(lines)
        totals[:, 0] += unfinished
        continues = rows.stop < n and codes[rows.stop] == codes[rows.stop - 1]
        unfinished, first = totals[:, -1] * continues, codes[rows.start]
        if done := totals.shape[1] - int(continues):
            totals = totals[:, :done] / np.sqrt(strata.sizes[first : first + done])
            between = between + matmul(totals, totals)
        if report is not None:
            report(rows.stop / n)
    return sums - between, sums.diagonal()


class Fit:
    """Of [target, row] values on a design, with a mean for each stratum.

    `penalties` are those of the best evidence for each target, and `cost` is their summed cost.
    """

    def __init__(
        self,
        design: Design,
        targets: Array,
        strata: Strata,
        report: Callable[[float], None] | None = None,
    ) -> None:
        def lines_of(rows: slice) -> Array:
            smooth = design.smoother(design.z[rows])
            return np.concatenate([design.free(rows), smooth, targets[:, rows]])

        self.smoother, size = design.smoother, design.smoother.basis.rank + design.z.shape[1]
        sums, squares = scatter_within(lines_of, strata, report)
        self._count = count = len(sums) - size - len(targets)
        rest, self._kept = sums[count:, count:], np.zeros(0, np.int64)
        if count:
            scales = 1 / np.sqrt(np.maximum(squares[:count], 1e-300))
            block = scales[:, None] * sums[:count, :count] * scales + JITTER * np.eye(count)
            factor = greedy_cholesky(block, SPANNED, count)
            self._kept = factor.pivots
        if len(self._kept):
            self._whitening = factor.whitening() * scales[self._kept]
            self._overlaps = matmul(sums[count:, self._kept], self._whitening)
            rest = rest - matmul(self._overlaps, self._overlaps)
        totals = np.maximum(rest.diagonal()[size:], SPANNED * squares[-len(targets) :])
        dof = strata.dof - len(self._kept)
        self._ridge = Ridge(rest[:size, :size], rest[size:, :size], totals, dof)
        costs = self._ridge.evidence(RIDGES)[0]
        self.cost, self.penalties = float(costs.min(axis=1).sum()), RIDGES[costs.argmin(axis=1)]

    @property
    def free_terms(self) -> int:
        return len(self._kept)

    def ridge_freedom(self, penalties: Array) -> Array:
        """The degrees of freedom that the ridge takes from the residuals, for each penalty."""
        return self._ridge.degrees_of_freedom(penalties)

    def coefficients(self, penalties: Array) -> tuple[Array, Array]:
        """[target, feature], of the free terms and of the smoother. Each target has a penalty."""
        smooth = self._ridge.coefficients(penalties)
        free = np.zeros((len(smooth), self._count))
        if len(self._kept):
            of_features, of_targets = np.split(self._overlaps, [smooth.shape[1]])
            left = of_targets - matmul(smooth, of_features.T)
            free[:, self._kept] = matmul(left, self._whitening.T)
        return free, smooth

    def predict(self, penalties: Array, design: Design) -> Array:
        """[target, row], but for the strata's means. The design may have other rows."""
        free, smooth = self.coefficients(penalties)
        fitted = self.smoother.combine(smooth, design.z)
        for rows in chunks(len(design.z) if len(self._kept) else 0, CHUNK_ROWS):
            fitted[:, rows] += np.einsum("tf,fn->tn", free, design.free(rows))
        return fitted
