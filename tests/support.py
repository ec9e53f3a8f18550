"""Shared by the tests."""

import subprocess
import sys
import textwrap

import numpy as np
from scipy.stats import binom

from kstat import kernels as k

BOUND = {"float64": 1e-12, "float32": 1e-6}

LEAST_DRAWS = 120
BOUNDED = [
    k.Auto(),
    k.Gaussian(),
    k.Laplacian(),
    k.Matern(nu=0.5),
    k.Matern(nu=1.5),
    k.Matern(nu=2.5),
    k.InverseMultiquadric(),
    k.RationalQuadratic(),
    k.RationalQuadratic(alpha=0.3),
    k.Delta(),
    k.Gaussian().on(0) * k.Laplacian() + 0.5 * k.Matern().on(-1),
]
COMPILED = [
    *BOUNDED,
    k.Linear(),
    k.Polynomial(3, 0.5, 0.1),
    k.Distance(),
    k.Distance() * k.Linear(),
]


def assert_close(actual, expected, size=1.0, dtype="float64"):
    """Within the library's accuracy bound, for kernel values of the given size."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=BOUND[dtype] * size)


def assert_level(pvalues, levels=(0.2, 0.05, 0.01)):
    """A test of exactly the nominal level fails this once in 1,000 times at each level.

    With the fewest draws allowed, one that rejects .15 at .05 fails it four times in five.
    """
    assert len(pvalues) >= LEAST_DRAWS, "so few draws could not show a wrong level"
    for level in levels:
        rejections = (np.asarray(pvalues) <= level).sum()
        assert rejections <= binom.isf(1e-3, len(pvalues), level), (level, rejections, len(pvalues))


def assert_power(pvalues, power):
    """A test of the given power at .05 fails this once in 10,000 times."""
    rejections = (np.asarray(pvalues) <= 0.05).sum()
    assert rejections >= binom.ppf(1e-4, len(pvalues), power), (rejections, len(pvalues))


def run_python(script, **options):
    """Run a script in a new interpreter, and return what it prints."""
    command = [sys.executable, "-c", "import numpy as np, kstat\n" + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def read_sample(folder, spec):
    import pandas as pd

    table = pd.read_csv(folder / spec["file"], sep=spec["sep"])
    if "where" in spec:
        table = table[table[spec["where"][0]] == spec["where"][1]]
    return table.iloc[slice(*spec["rows"])][spec["columns"]]
