"""Compare the times of day of two groups of generated events, and see where they differ."""

import numpy as np

import kstat
from kstat.kernels import Cosine, Poisson

rng = np.random.default_rng(0)


def events(count: int, peak_share: float) -> np.ndarray:
    """Events around the clock, with a share of them in peaks at midnight and noon."""
    peaks = rng.choice([0, 12], count) + rng.normal(0, 1, count)
    return np.where(rng.random(count) < peak_share, peaks, rng.uniform(0, 24, count)) % 24


weekend, weekday = events(1000, 0.25), events(1000, 0.0)

# Opposite peaks leave the mean direction alone, and that is all that the cosine kernel compares.
for kernel in (Cosine(period=24), Poisson(0.6, period=24)):
    pvalue = kstat.mmd_test(weekend, weekday, kernel=kernel, rng=0).pvalue
    print(f"{kernel}: characteristic is {kernel.characteristic}, p = {pvalue:.4f}")

print("\nThe witness is positive at the hours that have more weekend events:")
hours = np.arange(0, 24, 2)
witness = kstat.embedding.witness(weekend, weekday, kernel=Poisson(0.6, period=24))
for hour, value in zip(hours, witness(hours), strict=True):
    print(f"{hour:02}:00 {value:+.2f} {'+-'[int(value < 0)] * round(50 * abs(value))}")
