"""The conditional test's regression, with whole kernel matrices."""

from typing import NamedTuple

import numpy as np

from kstat._utils import Array
from kstat.reference._conditional_terms import Search, lead, link, residual_maker, splines
from kstat.reference._kernels import _distance

RIDGES = 10.0 ** np.arange(-7, 4.1, 0.5)
UNDERSMOOTHING = 0.03


class _Process(NamedTuple):
    """Gaussian-process fits of what `rest` leaves, under exp(−|A·δ|²/2) + z·z′/d.

    The Gaussian keeps its leading `rank` eigenvectors, where the fast code takes landmarks.
    """

    mapping: Array
    gaussian: Array
    rest: Array
    values: Array
    vectors: Array

    @staticmethod
    def of(z: Array, mapping: Array, rank: int, rest: Array) -> "_Process":
        gaussian = np.exp(-(_distance(z @ mapping.T, z @ mapping.T) ** 2) / 2)
        values, vectors = np.linalg.eigh(gaussian)
        gaussian = (vectors * values)[:, -rank:] @ vectors[:, -rank:].T
        values, vectors = np.linalg.eigh(rest @ (gaussian + z @ z.T / z.shape[1]) @ rest)
        return _Process(mapping, gaussian, rest, np.maximum(values, 0), vectors)

    def evidence(self, targets: Array) -> tuple[float, Array]:
        """The summed cost at each target's best ridge, and those ridges."""
        factors = 1 + self.values / RIDGES[:, None]
        left = 1 / factors @ (self.vectors.T @ self.rest @ targets) ** 2
        costs = self.rest.trace() * np.log(left) + np.log(factors).sum(axis=1, keepdims=True)
        return costs.min(axis=0).sum(), RIDGES[costs.argmin(axis=0)]

    def residual_maker(self, ridge: float) -> Array:
        return (self.vectors / (1 + self.values / ridge)) @ self.vectors.T @ self.rest

    def freedom(self, ridge: float) -> float:
        return float(self.rest.trace() - (self.residual_maker(ridge) ** 2).sum())

    def allowed(self) -> Array:
        """The ridges that leave half of the free rows, once undersmoothed."""
        used = np.array([self.freedom(UNDERSMOOTHING * ridge) for ridge in RIDGES])
        return RIDGES[(2 * used <= self.rest.trace()) | (RIDGES[-1] == RIDGES)]

    def cross_validated(self, target: Array) -> float:
        """The largest ridge whose leave-one-out error is within two noise variances of the best."""
        makers = map(self.residual_maker, ridges := self.allowed())
        costs = np.array([((m @ target / m.diagonal().clip(0.05)) ** 2).sum() for m in makers])
        return float(ridges[costs <= (1 + 2 / len(target)) * costs.min()].max())

    def next_metric(self, z: Array, targets: Array) -> Array:
        d = z.shape[1]
        products = np.zeros((d, d))
        for target, ridge in zip(targets.T, self.evidence(targets)[1], strict=True):
            alpha = self.residual_maker(ridge) @ target / ridge
            pulls = np.einsum("ij,j,ijk->ik", self.gaussian, alpha, z[None] - z[:, None])
            gradients = pulls @ self.mapping.T @ self.mapping + alpha @ z / d
            products += gradients.T @ gradients
        shrunk = (products + np.diag(products.diagonal())) / (2 * products.trace())
        return (shrunk + 1e-4 * np.eye(d)) / 2


def _learn_mapping(z: Array, targets: Array) -> Array:
    d, centring = z.shape[1], residual_maker(z[:, :0])

    def cost(process: _Process) -> float:
        return process.evidence(targets)[0]

    best = last = _Process.of(z, np.eye(d) / np.sqrt(2 * d), 50, centring)
    for _ in range(3 if d > 1 else 0):
        old, new = last.mapping.T @ last.mapping, last.next_metric(z, targets)
        if (np.abs(new - old) < 0.1 * np.sqrt(np.outer(old.diagonal(), old.diagonal()))).all():
            break
        last = _Process.of(z, np.linalg.cholesky(new).T, 50, centring)
        best = min(best, last, key=cost)
    for _ in range(5):
        if cost(last := _Process.of(z, 2 * best.mapping, 50, centring)) >= cost(best):
            break
        best = last
    return best.mapping


class Regression(NamedTuple):
    residuals: Array
    used: Array  # the degrees of freedom of each component's fit
    misfit: float


def regress(components: Array, own: Array | None, z: Array, raw: Array) -> Regression:
    """`z` holds the normal scores of `raw`, and `own` is the variable if it is a single number."""
    (n, d), targets = z.shape, components[:, :8]
    candidates = targets[:, :1]
    if own is not None:
        own = own.clip(*np.quantile(own, [0.002, 0.998]))
        candidates = np.c_[candidates, (own - own.mean()) / own.std() * candidates.std()]
    curves = splines(z, targets)
    terms = Search(z, raw).select(curves, targets, candidates)
    features = np.c_[curves, terms]
    leading, rest = lead(features, candidates), residual_maker(features)

    mapping = _learn_mapping(z, np.c_[leading, targets[:, 1:]])
    rank, most = 100, int(np.clip(4.5 * np.sqrt(n), 100, 400))
    while True:
        ridge = (first := _Process.of(z, mapping, rank, rest)).cross_validated(leading)
        if rank == most or first.freedom(UNDERSMOOTHING * ridge) < 0.7 * rank:
            break
        rank, mapping = min(2 * rank, most), mapping * np.sqrt(min(2, most / rank))

    index = leading - first.residual_maker(ridge) @ leading
    rest = residual_maker(np.c_[features, link(features, index, targets)])
    final = _Process.of(z, mapping, rank, rest)
    ridges = final.evidence(components)[1].clip(first.allowed()[0], ridge)
    makers = np.array([final.residual_maker(UNDERSMOOTHING * one) for one in ridges])
    residuals = np.einsum("tij,jt->it", makers, components)
    spreads = residuals[:, :8].var(axis=0)
    freedom = np.average([*map(final.freedom, ridges[:8])], weights=spreads)
    missed = terms.shape[1] + freedom * (1 + freedom / (most + d))
    return Regression(residuals, n - 1 - (makers**2).sum(axis=(1, 2)), missed / n)
