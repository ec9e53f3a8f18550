"""Every public callable documents its parameters, and what it returns."""

import dataclasses
import importlib
import inspect
import re

import pytest

import kstat

MODULES = [
    "kstat",
    "kstat.cli",
    "kstat.conditional",
    *(f"kstat.{name}" for name in kstat.__all__ if inspect.ismodule(getattr(kstat, name))),
]


def public_callables():
    """Functions, classes and their methods, each under the first name that reaches it."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            one = getattr(module, name)
            if inspect.isfunction(one) or inspect.isclass(one):
                found.setdefault(one, f"{module.__name__}.{name}")
            for own, method in inspect.getmembers(one) if inspect.isclass(one) else ():
                method = getattr(method, "__func__", method)
                is_ours = inspect.isfunction(method) and method.__module__.startswith("kstat")
                if is_ours and not own.startswith("_"):
                    found.setdefault(method, f"{module.__name__}.{name}.{own}")
    return [pytest.param(one, id=name) for one, name in found.items()]


def sections(one):
    """The text under each numpydoc heading, and the summary under ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(one) or "", flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def listed(section):
    heads = (line.split(":")[0] for line in section.splitlines() if line[:1].strip())
    return {name.strip(" *") for head in heads for name in head.split(",")}


@pytest.mark.parametrize("one", public_callables())
def test_parameters_are_documented(one):
    parts = sections(one)
    assert parts[""].strip(), "it has no summary"
    if "Parameters" not in parts and re.search(r"as\s+for|arguments\s+of", parts[""], re.I):
        return
    documented = listed(parts.get("Parameters", ""))
    if dataclasses.is_dataclass(one) or hasattr(one, "_fields"):  # a result lists its fields
        documented |= listed(parts.get("Attributes", ""))
    names = {name for name in inspect.signature(one).parameters if not name.startswith("_")}
    assert not names - documented - {"self", "cls"}


@pytest.mark.parametrize("one", [p for p in public_callables() if inspect.isfunction(*p.values)])
def test_what_is_returned_is_documented(one):
    if inspect.signature(one).return_annotation not in (None, "None"):
        assert {"Returns", "Yields"} & set(sections(one))
