"""What a saved baseline holds; see docs/reference/formats.md. Loading works out the rest again."""

from types import ModuleType
from typing import Any

from kstat import methods, nulls
from kstat._data import Table
from kstat.baseline._default import Choices
from kstat.baseline._reference import Labels, Sample
from kstat.kernels import Aggregate, Kernel

TABLE_FIELDS = ("values", "names", "categorical", "vectors", "notes")


def _plain(choice: Any) -> Any:
    return choice if isinstance(choice, str) else (type(choice).__name__, vars(choice))


def _chosen(stored: Any, module: ModuleType) -> Any:
    if isinstance(stored, str):
        return stored
    return {name: getattr(module, name) for name in module.__all__}[stored[0]](**stored[1])


def to_stored(choices: Choices, kernel: Kernel, kept: Sample) -> dict[str, Any]:
    assert isinstance(kept.table.spell, Labels)
    given, fitted = (k.kernels if isinstance(k, Aggregate) else k for k in (choices.kernel, kernel))
    options = choices._replace(
        kernel=given, method=_plain(choices.method), null=_plain(choices.null)
    )
    return {
        "options": options._asdict(),
        "kernel": fitted,
        "table": {name: getattr(kept.table, name) for name in TABLE_FIELDS},
        "labels": [*kept.table.spell.items()],
        "groups": kept.groups,
        "strata": kept.strata,
    }


def from_stored(stored: dict[str, Any]) -> tuple[Choices, Kernel, Sample]:
    options = Choices(**stored["options"])
    given, fitted = (
        Aggregate(*k) if isinstance(k, tuple) else k for k in (options.kernel, stored["kernel"])
    )
    method, null = _chosen(options.method, methods), _chosen(options.null, nulls)
    keeps, labels = options.nan_policy == "keep", Labels(stored["labels"])
    table = Table(label="reference", keeps_missing=keeps, spell=labels, **stored["table"])
    kept = Sample(table, stored["groups"], stored["strata"])
    return options._replace(kernel=given, method=method, null=null), fitted, kept
