"""From a `method=` argument to a method."""

from typing import Any

from kstat.methods._auto import Automatic
from kstat.methods._base import Method
from kstat.methods._blocks import Block, Linear
from kstat.methods._exact import Exact
from kstat.methods._nystrom import Nystrom

BY_NAME: dict[str, type[Method]] = {
    "auto": Automatic,
    "exact": Exact,
    "linear": Linear,
    "block": Block,
    "nystrom": Nystrom,
}


def choose_method(method: Any, job: str, caller: str | None = None) -> Method:
    chosen = BY_NAME[method]() if isinstance(method, str) and method in BY_NAME else method
    if isinstance(chosen, Method) and job in chosen._jobs:
        return chosen
    fitting = [name for name, kind in BY_NAME.items() if job in kind._jobs]
    raise (ValueError if isinstance(method, (str, Method)) else TypeError)(
        f"method={method!r} does not apply to {caller or job}; choose from {fitting}, "
        "by name or as an object from kstat.methods"
    )
