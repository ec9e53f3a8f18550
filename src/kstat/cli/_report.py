"""The verdict as text or JSON."""

import argparse
import dataclasses
import json
import math
from typing import Any

import kstat
from kstat.cli._files import File
from kstat.cli._samples import listed
from kstat.screen import ScreenResult

CONFIDENCE = 0.95


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _show_pvalue(pvalue: float) -> str:
    return "< 1e-300" if pvalue < 1e-300 else f"{pvalue:.3g}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    arguments: argparse.Namespace
    files: list[File]
    variables: dict[str, list[str]]  # the names in "columns", or in "x", "y" and "given"
    categorical: list[str]
    missing: dict[str, int]  # cells, by column
    result: kstat.TestResult
    screen: ScreenResult | None
    alignment: float | None = None  # HSIC on a scale up to 1

    @property
    def rejected(self) -> bool:
        return bool(self.result.pvalue <= self.arguments.alpha)

    def _interval(self) -> list[float] | None:
        known = self.result.standard_error is not None
        return list(self.result.confidence_interval(CONFIDENCE)) if known else None

    def _notes(self) -> list[str]:
        notes = [note for file in self.files for note in file.notes]
        draws = self.result.null_distribution
        if draws is not None and self.arguments.alpha < 1 / (len(draws) + 1):
            notes.append(
                f"{len(draws):,} resamples cannot give a p-value as small as alpha; "
                "pass --null spectral"
            )
        return list(dict.fromkeys(notes))

    def _ranked(self, count: int | None) -> list[dict[str, Any]]:
        """The tests of single columns or pairs, largest effect first."""
        if self.screen is None:
            return []
        fields = self.screen.top(count, by="alignment").to_dict()
        for field, names in zip(("column", "other"), self.variables.values(), strict=False):
            fields[field] = [names[k] for k in fields[field]]
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def json(self) -> str:
        facts = {
            "command": self.arguments.command,
            "files": [str(file.path) for file in self.files],
            "rejected": self.rejected,
            "alpha": self.arguments.alpha,
            "seed": self.arguments.seed,
            **self.result.to_dict(),
            "confidence_interval": self._interval(),
            "alignment": self.alignment,
            **self.variables,
            "categorical": self.categorical,
            "nan_policy": self.arguments.nan_policy,
            "missing": self.missing,
            "screen": self._ranked(None),
            "notes": self._notes(),
            "version": kstat.__version__,
        }
        return json.dumps(_finite(facts))

    def _verdict(self) -> str:
        if self.arguments.command == "two-sample":
            claim = f"{self.files[0].path} and {self.files[1].path} differ"
        else:
            x, y, *given = (listed(names, 3) for names in self.variables.values())
            verb = "depends" if len(self.variables["y"]) == 1 else "depend"
            claim = f"{y} {verb} on {x}" + "".join(f", given {z}" for z in given)
        pvalue = _show_pvalue(self.result.pvalue)
        pvalue = f"p {pvalue}" if pvalue.startswith("<") else f"p = {pvalue}"
        opening = "Rejected:" if self.rejected else "Not rejected: no evidence that"
        return f"{opening} {claim} ({pvalue}, alpha = {self.arguments.alpha:g})"

    def _facts(self) -> dict[str, str]:
        result = self.result
        facts = {"effect": f"{result.statistic:.3g} ({result.estimator.replace('²', '^2')})"}
        if interval := self._interval():
            facts["effect"] += f", {CONFIDENCE:.0%} interval {interval[0]:.3g} to {interval[1]:.3g}"
        if self.alignment is not None:
            facts["effect"] += f", alignment {self.alignment:.3f}"
        facts["rows"] = " + ".join(f"{size:,}" for size in result.sample_sizes)
        if result.n_omitted:
            facts["rows"] += f", after omitting {result.n_omitted:,} with a missing cell"
        if self.missing:
            most = sorted(self.missing, key=self.missing.__getitem__, reverse=True)
            facts["missing"] = listed([f"{name} ({self.missing[name]:,})" for name in most], 5)
        numeric = sum(map(len, self.variables.values())) - len(self.categorical)
        facts["columns"] = f"{numeric:,} numeric"
        if self.categorical:
            facts["columns"] += f"; categorical: {listed(self.categorical)}"
        return facts

    def _table(self) -> list[str]:
        paired = self.arguments.command == "independence"
        rows = [
            (
                "Most dependent pairs" if paired else "Columns that differ most",
                "alignment",
                "adjusted p",
            )
        ]
        for test in self._ranked(self.arguments.top):
            name = f"{test['column']} and {test['other']}" if paired else test["column"]
            rows.append(
                (f"  {name}", f"{test['alignment']:.3f}", _show_pvalue(test["adjusted_pvalue"]))
            )
        width = max(len(name) for name, _, _ in rows)
        return ["", *(f"{name:<{width}}  {size:>9}  {pvalue:>10}" for name, size, pvalue in rows)]

    def text(self) -> str:
        facts = [*self._facts().items(), *(("note", note) for note in self._notes())]
        lines = [self._verdict(), *(f"  {label:<8} {fact}" for label, fact in facts)]
        return "\n".join(lines if self.screen is None else lines + self._table())
