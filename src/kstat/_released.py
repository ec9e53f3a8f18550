"""Let pickles of release 5d5e330 find the classes that have moved or gone since."""

import sys
import types
from typing import Any

from kstat._data import Table, with_current_codes


class _Fields:
    """Unpickles a named tuple as a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


class _Table:
    def __new__(cls, values: Any, *fields: Any) -> Any:
        return Table(with_current_codes(values), *fields)


_MOVED: dict[str, dict[str, type]] = {
    "kstat._table": {"Table": _Table},
    "kstat.embedding._features": {"Features": _Fields},
    "kstat.stream._features": {"Features": _Fields},
}

for _name, _classes in _MOVED.items():
    vars(sys.modules.setdefault(_name, types.ModuleType(_name))).update(_classes)
