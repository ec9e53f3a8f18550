"""Check whole passes over arrays of more than 2³¹ cells, against small ones with the same answer.

python benchmarks/huge_arrays.py

The cells that matter lie past that index. The others are zeros, which take no memory until written.
"""

import time

import numpy as np

import kstat
from kstat.kernels import Gaussian
from kstat.methods import Nystrom

KERNEL = Gaussian(1.0)


def wide():
    x = np.zeros((550, 2**22), np.float32)
    x[:, -1] = np.linspace(0, 9, len(x))
    found = kstat.gram.row_sums(x, kernel=KERNEL)[-1]
    return found, kstat.reference.gram(x[:, -1], kernel=KERNEL)[-1].sum()


def tall(call):
    """The last 1% of 2.2 billion rows is 1, against a sample of zeros."""
    x = np.zeros(2_200_000_000, np.int8)
    x[-len(x) // 100 :] = 1
    return call(x, np.zeros(100_000, np.int8)), 2e-4 * (1 - np.exp(-0.5))


def streamed():
    x = np.zeros((2**28 + 2**22, 8), np.float32)
    x[2**28 :, -1] = 1
    running = kstat.stream.LinearMMD(kernel=KERNEL)
    running.update(x, np.broadcast_to(x[0], x.shape))
    return running.result().statistic, 2 * (1 - np.exp(-0.5)) * 2**22 / len(x)


CASES = {
    "`gram.row_sums`, 550 × 4,194,304": wide,
    "`mmd2` by Nyström, 2.2 billion rows": lambda: tall(
        lambda x, y: kstat.mmd2(x, y, kernel=KERNEL, method=Nystrom(16), rng=0)
    ),
    "`LinearMMD`, 273 million × 8": streamed,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        start = time.perf_counter()
        found, expected = case()
        print(f"| {name} | {found:.8g} | {expected:.8g} | {time.perf_counter() - start:.0f} s |")
        np.testing.assert_allclose(found, expected, rtol=1e-4)
