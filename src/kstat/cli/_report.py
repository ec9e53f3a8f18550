"""The verdict as text or JSON."""

import argparse
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import kstat
from kstat.cli._columns import Columns
from kstat.cli._names import listed
from kstat.screen import ScreenResult

CONFIDENCE = 0.95


def as_json(facts: dict[str, Any]) -> str:
    """JSON has no NaN or infinity."""
    text = json.dumps(facts | {"version": kstat.__version__})
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def _show_pvalue(pvalue: float) -> str:
    return "< 1e-300" if pvalue < 1e-300 else f"{pvalue:.3g}"


class Report(NamedTuple):
    arguments: argparse.Namespace
    columns: Columns
    variables: dict[str, list[str]]  # the names in "columns", or in "x", "y" and "given"
    result: kstat.TestResult
    screen: ScreenResult | None = None
    alignment: float | None = None  # HSIC on a scale up to 1
    samples: Sequence[str] = ()  # the files, or the labels of --by
    by: str | None = None

    @property
    def rejected(self) -> bool:
        return bool(self.result.pvalue <= self.arguments.alpha)

    def _interval(self) -> list[float] | None:
        known = self.result.standard_error is not None
        return list(self.result.confidence_interval(CONFIDENCE)) if known else None

    def _effect_interval(self) -> list[float] | None:
        known = self.result.standard_error is not None and self.result.effect_size is not None
        return list(self.result.effect_interval(CONFIDENCE)) if known else None

    def _of_kind(self, kind: str) -> list[str]:
        return [n for own in self.variables.values() for n in own if self.columns.kinds[n] == kind]

    def _n_omitted(self) -> int:
        """Rows without a label for --by never reach the library."""
        omits = self.arguments.nan_policy == "omit"
        return self.result.n_omitted + omits * self.columns.missing.get(self.by or "", 0)

    def _notes(self) -> list[str]:
        own = (
            note.replace("null='permutation'", "--null permutation") for note in self.result.notes
        )
        notes = [*self.columns.notes, *own]
        notes += () if self.screen is None else self.screen.notes
        if len(self.arguments.files) > len(self.arguments.encoding or ()) > 0:
            notes.append("--encoding held for both files; if they differ, pass it once for each")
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
        if self.samples:  # more than two are screened against their labels
            fields.pop("other", None)
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def json(self) -> str:
        facts = {
            "command": self.arguments.command,
            "files": [str(file.path) for file in self.arguments.files],
            "samples": self.samples,
            "rejected": self.rejected,
            "alpha": self.arguments.alpha,
            "seed": self.arguments.seed,
            **self.result.to_dict(),
            "n_omitted": self._n_omitted(),
            "confidence_interval": self._interval(),
            "effect_interval": self._effect_interval(),
            "alignment": self.alignment,
            **self.variables,
            "categorical": self._of_kind("categorical"),
            "vectors": self._of_kind("vectors"),
            "nan_policy": self.arguments.nan_policy,
            "missing": self.columns.missing,
            "screen": self._ranked(None),
            "notes": self._notes(),
        }
        del facts["null_distribution"]
        return as_json(facts)

    def _verdict(self) -> str:
        if self.samples:
            names = " and ".join(self.samples) if len(self.samples) == 2 else listed(self.samples)
            margin = self.result.details.get("margin")
            claim = f"{names} differ" + (f" by more than {margin:g}" if margin else "")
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
        value = f"{result.statistic:.3g} ({result.estimator.replace('²', '^2')})"
        if interval := self._interval():
            value += f", {CONFIDENCE:.0%} interval {interval[0]:.3g} to {interval[1]:.3g}"
        if self.alignment is not None:
            value += f", alignment {self.alignment:.3f}"
        facts = {"value": value}
        if result.effect_size is not None:
            facts["effect"] = f"{result.effect_size:.2f} standard deviations"
            if limits := self._effect_interval():
                facts["effect"] += f", {CONFIDENCE:.0%} interval {limits[0]:.2f} to {limits[1]:.2f}"
        facts["rows"] = " + ".join(f"{size:,}" for size in result.sample_sizes)
        if n_omitted := self._n_omitted():
            facts["rows"] += f", after omitting {n_omitted:,} with a missing cell"
        if missing := sorted(self.columns.missing.items(), key=lambda item: -item[1]):
            facts["missing"] = listed([f"{name} ({count:,})" for name, count in missing], 5)
        facts["columns"] = f"{len(self._of_kind('numeric')):,} numeric"
        for kind in filter(self._of_kind, ("categorical", "vectors")):
            facts["columns"] += f"; {kind}: {listed(self._of_kind(kind))}"
        return facts

    def _table(self) -> list[str]:
        title = "Columns that differ most" if self.samples else "Most dependent pairs"
        rows = [(title, "alignment", "adjusted p")]
        for test in self._ranked(self.arguments.top):
            name = test["column"] if self.samples else f"{test['column']} and {test['other']}"
            pvalue = _show_pvalue(test["adjusted_pvalue"])
            rows.append((f"  {name}", f"{test['alignment']:.3f}", pvalue))
        width = max(len(name) for name, _, _ in rows)
        return ["", *(f"{name:<{width}}  {size:>9}  {pvalue:>10}" for name, size, pvalue in rows)]

    def text(self) -> str:
        found = self.result.findings[: self.arguments.top] if self.rejected else ()
        facts = [*self._facts().items(), *(("found", one.text) for one in found)]
        facts += [("note", note) for note in self._notes()]
        lines = [self._verdict(), *(f"  {label:<8} {fact}" for label, fact in facts)]
        return "\n".join(
            lines if self.screen is None or not self.arguments.top else lines + self._table()
        )
