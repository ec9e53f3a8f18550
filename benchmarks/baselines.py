"""The strongest simple NumPy versions: 512-row tiles of the upper triangle, worked in place."""

import numpy as np
from scipy.spatial.distance import cdist

from kstat import kernels

TILE = 512


def products(left, right):
    """Tiles of left @ right.T in one buffer: a fresh array each time would cost page faults."""
    buffer = np.empty(min(len(left), TILE) ** 2, left.dtype)

    def tiles(a, b):
        shape = (a.stop - a.start, b.stop - b.start)
        return np.matmul(left[a], right[b].T, out=buffer[: shape[0] * shape[1]].reshape(shape))

    return tiles


def by_cdist(z, metric):
    buffer = np.empty(min(len(z), TILE) ** 2)

    def tiles(a, b):
        shape = (a.stop - a.start, b.stop - b.start)
        return cdist(z[a], z[b], metric, out=buffer[: shape[0] * shape[1]].reshape(shape))

    return tiles


def expansion(z, factor, constant=0.0):
    """Tiles of factor·r² + constant, each from one matrix product with the norms folded in."""
    z = z - z.mean(axis=0)
    norms = (z * z).sum(axis=1, keepdims=True)
    ones = np.ones_like(norms)
    left = np.hstack([z, norms, ones])
    right = np.hstack([-2 * factor * z, factor * ones, factor * norms + constant])
    return products(left, right)


def then(tiles, *steps):
    def run(a, b):
        block = tiles(a, b)
        for step in steps:
            block = step(block, out=block)
        return block

    return run


def gaussian(z, sigma):
    return then(expansion(z, -0.5 / sigma**2), np.exp)


def _root(block, out):
    return np.sqrt(np.maximum(block, 0, out=out), out=out)


_SPARE = {dtype: np.empty(TILE**2, dtype) for dtype in ("f", "d")}


def _matern(s, out):
    decay = np.negative(s, out=_SPARE[s.dtype.char][: s.size].reshape(s.shape))
    np.exp(decay, out=decay)
    s += 1
    return np.multiply(s, decay, out=out)


OTHER_KERNELS = {
    "Laplacian": lambda z, s: then(
        by_cdist(z, "cityblock"),
        lambda k, out: np.multiply(k, -1 / s, out),
        np.exp,
    ),
    "Matern": lambda z, s: then(expansion(z, 3 / s**2), _root, _matern),
    "InverseMultiquadric": lambda z, s: then(expansion(z, 1 / s**2, 1.0), np.sqrt, np.reciprocal),
    "RationalQuadratic": lambda z, s: then(expansion(z, 0.5 / s**2, 1.0), np.reciprocal),
    "Linear": lambda z, s: products(z, z.copy()),
    "Polynomial": lambda z, s: then(
        products(z, z.copy()), lambda k, out: np.add(k, 1, out), np.square
    ),
    "Distance": lambda z, s: then(expansion(z, 0.25), _root, np.negative),
    "Delta": lambda z, s: then(by_cdist(z, "hamming"), lambda k, out: np.equal(k, 0, out)),
}


def over_columns(make_tiles, finish=None):
    """Tiles of a product kernel, from those of each column. Fresh arrays would cost page faults."""

    def make(z, _):
        first, *rest = (make_tiles(np.ascontiguousarray(column)) for column in z.T)
        buffers = np.empty((3, TILE**2))

        def tiles(a, b):
            height, width = a.stop - a.start, b.stop - b.start
            block, part, spare = (flat[: height * width].reshape(height, width) for flat in buffers)
            first(a, b, block, spare)
            for factor in rest:
                block *= factor(a, b, part, spare)
            return block if finish is None else finish(block, out=block)

        return tiles

    return make


def series(coefficients):
    """a₀ + 2·Σ aₙ·cos nδ as one matrix product, with no cosine in the tiles."""

    def make(angles):
        waves = [(a, np.ones_like(angles)) for a in coefficients[:1] if a]
        for n, a in enumerate(coefficients[1:], 1):
            waves += [(2 * a, np.cos(n * angles)), (2 * a, np.sin(n * angles))]
        left, right = np.array([a * w for a, w in waves]), np.array([w for _, w in waves])
        return lambda a, b, out, _: np.matmul(left[:, a].T, right[:, b], out=out)

    return make


def differences(column):
    left, right = np.c_[column, -np.ones_like(column)], np.array([np.ones_like(column), column])
    return lambda a, b, out: np.matmul(left[a], right[:, b], out=out)  # faster than broadcasting


def tent(angles):
    gaps = differences(angles % (2 * np.pi))
    return lambda a, b, out, _: np.subtract(np.abs(gaps(a, b, out), out=out), np.pi, out=out)


def sinc(column):
    """By the addition formula, which is fast but loses digits between close rows."""
    left = np.c_[np.sin(column), -np.cos(column)] / np.pi
    right, gaps = np.array([np.cos(column), np.sin(column)]), differences(column)

    def tiles(a, b, block, spare):
        np.matmul(left[a], right[:, b], out=block)
        with np.errstate(divide="ignore", invalid="ignore"):
            block /= gaps(a, b, spare)
        if a == b:
            np.fill_diagonal(block, 1 / np.pi)
        return block

    return tiles


TORUS = {
    kernels.CircleQuadratic(): over_columns(tent, np.square),
    kernels.Poisson(0.5): over_columns(series([1.25, -0.5]), np.reciprocal),
    kernels.Cosine(): over_columns(series([0, 0.5])),
    kernels.Dirichlet(3): over_columns(series([1] * 4)),
    kernels.Fejer(3): over_columns(series([1, 0.75, 0.5, 0.25])),
    kernels.Fejer(30): over_columns(series(1 - np.arange(31) / 31)),
    kernels.Fourier([1, 0.5, 0.2]): over_columns(series([1, 0.5, 0.2])),
    kernels.Sinc(1.0): over_columns(sinc),
}


def tile_slices(start, stop):
    return [slice(at, min(at + TILE, stop)) for at in range(start, stop, TILE)]


def mmd2(x, y, make_tiles, sigma):
    m, n = len(x), len(y)
    tiles = make_tiles(np.vstack([x, y]), sigma)
    parts = [(0, rows) for rows in tile_slices(0, m)] + [
        (1, rows) for rows in tile_slices(m, m + n)
    ]
    sums = np.zeros((2, 2))
    for at, (g, a) in enumerate(parts):
        for h, b in parts[at:]:
            block = tiles(a, b)
            total = float(block.sum())
            sums[g, h] += total - float(np.trace(block)) if a == b else 2 * total
    return sums[0, 0] / (m * (m - 1)) + sums[1, 1] / (n * (n - 1)) - sums[0, 1] / (m * n)


def upper_tiles(n, *matrices):
    """The rows, the columns and each matrix's block, with a zero diagonal."""
    parts = tile_slices(0, n)
    for at, a in enumerate(parts):
        for b in parts[at:]:
            blocks = [tiles(a, b) for tiles in matrices]
            for block in blocks * (a == b):
                np.fill_diagonal(block, 0)
            yield a, b, blocks


def centred_products(x, y, make_tiles, sigma, pairs):
    """Inner products of the two U-centred matrices, for pairs of indices such as (0, 1)."""
    n = len(x)
    rows, products = np.zeros((2, n)), np.zeros(len(pairs))
    for a, b, blocks in upper_tiles(n, make_tiles(x, sigma), make_tiles(y, sigma)):
        for sums, block in zip(rows, blocks, strict=True):
            if a != b:
                sums[b] += block.sum(axis=0)
            sums[a] += block.sum(axis=1)
        products += [(1 if a == b else 2) * float(np.vdot(blocks[p], blocks[q])) for p, q in pairs]
    totals = np.array([rows[p].sum() * rows[q].sum() for p, q in pairs]) / ((n - 1) * (n - 2))
    return products - np.array([2 * rows[p] @ rows[q] for p, q in pairs]) / (n - 2) + totals


def hsic(x, y, sigma, make_tiles=gaussian):
    return centred_products(x, y, make_tiles, sigma, [(0, 1)])[0] / (len(x) * (len(x) - 3))


def mmd2_by_cdist(x, y, sigma):
    m, n = len(x), len(y)
    xx, yy, xy = (
        np.exp(cdist(a, b, "sqeuclidean") * (-0.5 / sigma**2)).sum()
        for a, b in ((x, x), (y, y), (x, y))
    )
    return (xx - m) / (m * (m - 1)) + (yy - n) / (n * (n - 1)) - 2 * xy / (m * n)


def mmd2_by_keops(x, y, sigma):
    from pykeops.numpy import LazyTensor

    def total(a, b):
        squared = ((LazyTensor(a[:, None, :]) - LazyTensor(b[None, :, :])) ** 2).sum(-1)
        return float((-squared).exp().sum(1, backend="CPU").sum())

    m, n = len(x), len(y)
    x, y = x / (2**0.5 * sigma), y / (2**0.5 * sigma)
    within = (total(x, x) - m) / (m * (m - 1)) + (total(y, y) - n) / (n * (n - 1))
    return within - 2 * total(x, y) / (m * n)
