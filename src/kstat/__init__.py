"""Kernel hypothesis tests in linear memory.

`mmd_test` asks whether samples differ. `hsic_test`, `dhsic_test` and `conditional_test` ask whether
variables are dependent. `screen` finds the columns concerned, and `Baseline` tests many windows
against one reference. docs/architecture.md follows a call through the code.
"""

import importlib as _importlib
import typing as _typing

from kstat import _released as _released
from kstat import gram, kernels, methods, nulls
from kstat._engine import __version__, show_config
from kstat._result import Finding, TestResult
from kstat._utils.options import options
from kstat.conditional import conditional_hsic, conditional_test
from kstat.independence import cka, hsic, hsic_test
from kstat.joint import dhsic, dhsic_test
from kstat.two_sample import mmd2, mmd_test

if _typing.TYPE_CHECKING:
    from kstat import baseline, embedding, integrations, plot, reference, screen, selection, stream
    from kstat import torch as torch
    from kstat.baseline import Baseline
else:  # hidden from type checkers, which would otherwise accept any name

    def __getattr__(name: str) -> object:
        """The subpackages that the main tests do not need load on first use."""
        if name == "Baseline":
            return _importlib.import_module("kstat.baseline").Baseline
        if name in __all__ or name == "torch":  # which `import *` must not need
            return _importlib.import_module(f"kstat.{name}")
        raise AttributeError(f"module 'kstat' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Baseline",
    "Finding",
    "TestResult",
    "__version__",
    "baseline",
    "cka",
    "conditional_hsic",
    "conditional_test",
    "dhsic",
    "dhsic_test",
    "embedding",
    "gram",
    "hsic",
    "hsic_test",
    "integrations",
    "kernels",
    "methods",
    "mmd2",
    "mmd_test",
    "nulls",
    "options",
    "plot",
    "reference",
    "screen",
    "selection",
    "show_config",
    "stream",
]
