"""`mmd_test` and the screen on kept rows and a window, where the quick test does not hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kstat import screen
from kstat._data import match
from kstat._result import TestResult
from kstat._statistics.intervals import spread_of_draws
from kstat._statistics.precision import resolved
from kstat._utils import Array
from kstat.baseline._reference import Sample
from kstat.kernels import Auto
from kstat.kernels._choice import fit_kernel, notes_on
from kstat.methods._choice import choose_method
from kstat.methods._samples import Comparison
from kstat.nulls._units import among_samples


class Choices(NamedTuple):
    """As the user gave them."""

    kernel: Any
    method: Any
    null: Any
    nan_policy: str
    seed: int


def _pooled_codes(both: Sequence[Sample], name: str) -> Array | None:
    """From 0. In a sample without labels, each row has its own."""
    if all(getattr(one, name) is None for one in both):
        return None
    parts = [
        -1.0 - np.arange(one.table.n_rows) if (own := getattr(one, name)) is None else own
        for one in both
    ]
    return np.unique(np.concatenate(parts), return_inverse=True)[1]


def default_test(both: Sequence[Sample], choices: Choices, is_series: bool) -> TestResult:
    """What the kernel leaves open is fitted on both samples, so that the level is exact."""
    samples, units = match([one.table for one in both]), None
    sizes = np.array([table.n_rows for table in samples])
    groups, strata = _pooled_codes(both, "groups"), _pooled_codes(both, "strata")
    if groups is not None or strata is not None:
        units = among_samples(
            groups, strata, sizes, "rows within strata" if groups is None else "groups"
        )
    fitted = fit_kernel(choices.kernel, samples, aggregates=True)
    samples, method = resolved(fitted, samples), choose_method(choices.method, "mmd_test")
    rng = np.random.default_rng(choices.seed)
    comparison = Comparison(method, fitted, samples, rng, views=choices.kernel is None)
    as_series = is_series and units is None and method._keeps_units
    outcome = comparison.as_series() if as_series else comparison.run(units, choices.null)
    if (
        outcome.spread is None
        and strata is None
        and (draws := outcome.calibration.draws) is not None
    ):
        outcome = outcome._replace(spread=spread_of_draws(draws, outcome.statistic))
    return outcome.result([fitted], sizes.tolist(), 0, notes_on([fitted], samples), samples)


def screen_columns(both: Sequence[Sample], choices: Choices) -> screen.ScreenResult:
    options: dict[str, Any] = {"rng": choices.seed, "nan_policy": choices.nan_policy}
    for name in ("groups", "strata"):
        if (codes := _pooled_codes(both, name)) is not None:
            options[name] = np.split(codes, [both[0].table.n_rows])
    if isinstance(choices.kernel, Auto) and choices.kernel.categorical:
        options["kernel"] = Auto(categorical=choices.kernel.categorical)
    return screen.two_sample(*(one.table.to_host() for one in both), **options)
