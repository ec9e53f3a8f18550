"""The strongest simple NumPy versions: 512-row tiles of the upper triangle, worked in place."""

import numpy as np
from scipy.spatial.distance import cdist

TILE = 512


def expansion(z, factor, constant=0.0):
    """Tiles of factor·r² + constant, each from one matrix product with the norms folded in."""
    z = z - z.mean(axis=0)
    norms = (z * z).sum(axis=1, keepdims=True)
    ones = np.ones_like(norms)
    left = np.hstack([z, norms, ones])
    right = np.hstack([-2 * factor * z, factor * ones, factor * norms + constant])
    return lambda a, b: left[a] @ right[b].T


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


def _matern(s, out):
    decay = np.exp(-s)
    s += 1
    return np.multiply(s, decay, out=out)


OTHER_KERNELS = {
    "Laplacian": lambda z, s: then(
        lambda a, b: cdist(z[a], z[b], "cityblock"),
        lambda k, out: np.multiply(k, -1 / s, out),
        np.exp,
    ),
    "Matern": lambda z, s: then(expansion(z, 3 / s**2), _root, _matern),
    "InverseMultiquadric": lambda z, s: then(expansion(z, 1 / s**2, 1.0), np.sqrt, np.reciprocal),
    "RationalQuadratic": lambda z, s: then(expansion(z, 0.5 / s**2, 1.0), np.reciprocal),
    "Linear": lambda z, s: lambda a, b: z[a] @ z[b].T.copy(),
    "Polynomial": lambda z, s: then(
        lambda a, b: z[a] @ z[b].T.copy(), lambda k, out: np.add(k, 1, out), np.square
    ),
    "Distance": lambda z, s: then(expansion(z, 0.25), _root, np.negative),
    "Delta": lambda z, s: lambda a, b: cdist(z[a], z[b], "hamming") == 0,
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


def hsic(x, y, sigma):
    n = len(x)
    left, right, parts = gaussian(x, sigma), gaussian(y, sigma), tile_slices(0, n)
    rows, product = np.zeros((2, n)), 0.0
    for at, a in enumerate(parts):
        for b in parts[at:]:
            blocks = left(a, b), right(a, b)
            for sums, block in zip(rows, blocks, strict=True):
                if a == b:
                    np.fill_diagonal(block, 0)
                else:
                    sums[b] += block.sum(axis=0)
                sums[a] += block.sum(axis=1)
            product += (1 if a == b else 2) * float(np.vdot(*blocks))
    totals = rows[0].sum() * rows[1].sum() / ((n - 1) * (n - 2))
    return (product - 2 * rows[0] @ rows[1] / (n - 2) + totals) / (n * (n - 3))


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
