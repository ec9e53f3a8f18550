"""Import what an optional extra installs."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """The module, or a ModuleNotFoundError that says which extra of kstat installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # An installed package that fails on an import of its own has a different fault.
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(
            f"this needs {module}, which is not installed; in your clone of kstat, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
