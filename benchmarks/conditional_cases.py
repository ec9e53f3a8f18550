"""Cases for `conditional_test`. Each maps a generator and a number of rows to x, y and z."""

import numpy as np


def _e(r, n):
    return r.standard_normal(n)


def sin10(r, n):
    z = r.standard_normal((n, 10))
    m = np.sin(1.5 * z[:, 0])
    return m + _e(r, n), m + _e(r, n), z


def product3(r, n):
    z = r.standard_normal((n, 3))
    m = z[:, 0] * z[:, 1]
    return m + _e(r, n), 2 * np.tanh(m) + _e(r, n), z


def hetero1(r, n):
    z = r.standard_normal((n, 1))
    s = 0.3 + abs(z[:, 0])
    return s * _e(r, n), s * _e(r, n), z


def postnl5(r, n):
    z = r.standard_normal((n, 5))
    m = 2 * z.mean(1)
    return np.tanh(m + _e(r, n)), (m + _e(r, n)) ** 3, z


def determ2(r, n):
    z = r.standard_normal((n, 2))
    m = np.sin(z[:, 0]) + 0.5 * z[:, 1]
    return m + 0.02 * _e(r, n), m + 0.5 * _e(r, n), z


def heavy2(r, n):
    z = r.standard_t(2, (n, 2))
    return z[:, 0] + r.standard_cauchy(n), z[:, 0] - 0.5 * z[:, 1] + r.standard_t(2, n), z


def manycat(r, n):
    k = n // 5
    z = r.integers(k, size=n)
    m = _e(r, k)[z]
    s = np.exp(0.5 * _e(r, k))[z]
    return m + s * _e(r, n), m + s * _e(r, n), z[:, None]


def mixed3(r, n):
    c = r.integers(6, size=n)
    z = np.c_[r.standard_normal((n, 2)), c]
    m = np.where(c % 2, 1, -1) * z[:, 0] + 0.4 * (c - 2.5)
    return (m + r.logistic(size=n) > 0).astype(int), m + 0.5 * z[:, 1] + _e(r, n), z


def linear8(r, n):
    z = r.standard_normal((n, 8)) + 0.5 * r.standard_normal((n, 1))
    return z @ np.linspace(0.2, 0.8, 8) + _e(r, n), z @ np.linspace(0.8, 0.2, 8) + _e(r, n), z


def wiggly1(r, n):
    z = r.uniform(-2, 2, (n, 1))
    m = np.sin(4 * z[:, 0])
    return m + 0.3 * _e(r, n), m + 0.3 * _e(r, n), z


def both2(r, n):
    z = r.standard_normal((n, 2))
    m = np.sin(z[:, 0]) + 0.5 * z[:, 1]
    return m + 0.05 * _e(r, n), m + 0.05 * _e(r, n), z


def rare(r, n):
    z = _e(r, n)
    p = 0.01 * np.exp(0.5 * z)
    return r.random(n) < p, r.random(n) < p, z


def binary(r, n):
    z = r.integers(2, size=(n, 3))
    p = 0.2 + 0.2 * z.sum(1)
    return r.random(n) < p, r.random(n) < p, z


def slopes20(r, n):
    c = r.integers(20, size=n)
    z = _e(r, n)
    m = _e(r, 20)[c] * z + _e(r, 20)[c]
    return m + _e(r, n), m + _e(r, n), np.c_[z, c]


def slopes12(r, n):
    c = r.integers(12, size=n)
    z = r.standard_normal((n, 2))
    m = _e(r, 12)[c] * z[:, 0] + _e(r, 12)[c] * np.sin(z[:, 1])
    return m + _e(r, n), m + _e(r, n), np.c_[z, c]


def addmany(r, n):
    k = n // 5
    c = r.integers(k, size=n)
    z = _e(r, n)
    m = np.sin(2 * z) + _e(r, k)[c]
    return m + _e(r, n), m + _e(r, n), np.c_[z, c]


def multi(r, n):
    z = r.standard_normal((n, 2))
    m = np.c_[z, z[:, 0] * z[:, 1]]
    return m + r.standard_normal((n, 3)), np.tanh(m) + r.standard_normal((n, 3)), z


def catxy(r, n):
    z = _e(r, n)
    x, y = (r.gumbel(size=(2, n, 20)) + np.outer(z, np.linspace(-1, 1, 20))).argmax(2)
    return x, y, z


def _jump(r, n, d, mean, noise=0.3):
    z = r.standard_normal((n, d))
    return mean(z) + noise * _e(r, n), mean(z) + noise * _e(r, n), z


def step3(r, n):
    return _jump(r, n, 3, lambda z: (z[:, 1] > 0.3) + 0.5 * z[:, 0])


def faint_step3(r, n):
    return _jump(r, n, 3, lambda z: (z[:, 1] > 0.3) + 0.5 * z[:, 0], noise=1.0)


def stairs2(r, n):
    return _jump(r, n, 2, lambda z: np.floor(1.5 * z[:, 0]) / 1.5)


def oblique5(r, n):
    return _jump(r, n, 5, lambda z: z[:, :3].sum(1) > 0.3)


def disc2(r, n):
    return _jump(r, n, 2, lambda z: (z * z).sum(1) > 1.4)


def kink2(r, n):
    return _jump(r, n, 2, lambda z: 2 * abs(z.sum(1)))


def shared2(r, n):
    z = r.standard_normal((n, 2))
    c = 0.4 * _e(r, n)
    return np.sin(z[:, 0]) + _e(r, n) + c, z[:, 0] ** 2 + _e(r, n) + c, z


def signflip1(r, n):
    z = r.standard_normal((n, 1))
    x = _e(r, n)
    return x, 0.2 * np.sign(z[:, 0]) * x + _e(r, n), z


def square3(r, n):
    z = r.standard_normal((n, 3))
    e = _e(r, n)
    return 0.5 * z[:, 0] + e, np.tanh(z[:, 1]) + 0.17 * e**2 + _e(r, n), z


def scale2(r, n):
    z = r.standard_normal((n, 2))
    e = _e(r, n)
    return np.tanh(z[:, 0]) + e, 0.5 * z[:, 1] + np.exp(0.17 * e) * _e(r, n), z


def osc3(r, n):
    z = _e(r, n)
    e = _e(r, n)
    return e + 0.3 * z, 0.4 * np.cos(3 * e + 0.9 * z) + z + _e(r, n), z


def catflip(r, n):
    z = r.integers(10, size=n)
    x = _e(r, n)
    return x, 0.2 * (-1.0) ** z * x + _e(r, n), z


def eligible3(r, n):
    z, c = r.standard_normal((n, 3)), 0.7 * _e(r, n)
    return (z[:, 0] > 0.3) * (3 + c + _e(r, n)), (z[:, 0] > 0.3) * (3 + c + _e(r, n)), z


# Fixed before the test was tuned.
NULLS = [sin10, product3, hetero1, postnl5, determ2, heavy2, manycat, mixed3, linear8, wiggly1]
# Found later, in a search for faults, and some of them then tuned on.
HARDER = [both2, rare, binary, slopes20, slopes12, addmany, multi, catxy]
# Nulls in which x and y share a jump or a kink.
JUMPS = [step3, faint_step3, stairs2, oblique5, disc2, kink2]
# The effects suit 500 rows.
DEPENDENT = [shared2, signflip1, square3, scale2, osc3, catflip, eligible3]
CATEGORICAL = {
    "manycat": {"z": [0]},
    "mixed3": {"x": [0], "z": [2]},
    "slopes20": {"z": [1]},
    "slopes12": {"z": [2]},
    "addmany": {"z": [1]},
    "catxy": {"x": [0], "y": [0]},
}
