"""Find a change of spread and a nonlinear dependence in generated data."""

import time

import numpy as np

import kstat

rng = np.random.default_rng(0)
before, after = rng.normal(size=(2, 20_000, 10))
after[:, 0] *= 1.2

start = time.perf_counter()
print("Did the distribution change?", kstat.mmd_test(before, after, rng=0), sep="\n")

x = before[:, 0]
y = 0.1 * x**2 + rng.normal(size=len(x))
print(f"Is y dependent on x? Their correlation is {np.corrcoef(x, y)[0, 1]:.3f}.")
print(kstat.hsic_test(x, y, rng=0))
print(f"Both tests took {time.perf_counter() - start:.1f} s.")
