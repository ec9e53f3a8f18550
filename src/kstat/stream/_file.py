"""The versioned files and pickles of streams and baselines; see docs/reference/formats.md."""

import dataclasses
import hashlib
import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kstat import kernels
from kstat._data import Schema, with_current_codes
from kstat._utils import Array
from kstat._utils.files import replacing
from kstat.kernels._adaptive import LinearAuto
from kstat.kernels._base import OnColumns, Product, Scaled, Sum
from kstat.kernels._layout import Layout, Vector
from kstat.kernels._rounded import Rounded
from kstat.kernels._scores import Scores
from kstat.stream._rows import Queue

VERSIONS = {"stream": 3, "baseline": 1}
DIGEST_BYTES = 32
DTYPES = ("<f8", "<f4", "<i8")

_PUBLIC = set(kernels.__all__) - {"Aggregate", "Custom", "Kernel", "Precomputed", "Radial"}
_INNER = (Layout, LinearAuto, OnColumns, Product, Rounded, Scaled, Scores, Sum, Vector)
CLASSES = {kind.__name__: kind for kind in (*_INNER, *(getattr(kernels, name) for name in _PUBLIC))}


def _encode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (tuple, list)):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {name: _encode(item, arrays) for name, item in value.items()}
    if isinstance(value, Queue):
        return {"@rows": _encode(value.rows, arrays)}
    if isinstance(value, np.ndarray):
        dtype = "<i8" if value.dtype.kind == "i" else f"<f{value.itemsize}"
        arrays.append(np.asarray(value, dtype, order="C"))
        return {"@array": len(arrays) - 1}
    name = type(value).__name__
    if CLASSES.get(name) is type(value) and dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        fields |= {"@schema": schema} if (schema := getattr(value, "_schema", None)) else {}
        return {"@class": name, **_encode(fields, arrays)}
    return value  # which only a pickle can hold


def _refuse(value: Any) -> None:
    if isinstance(value, kernels.Kernel):
        name = type(value).__name__
        raise TypeError(
            f"an object with a {name} kernel cannot be saved, because files hold no code or "
            "matrix; use one of kstat's own formulas, or pickle it"
        )
    raise TypeError(f"{value!r} cannot be saved; name the columns with strings or numbers")


def _decode(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "@array" in value:
        return arrays[value["@array"]]
    items = {name: _decode(item, arrays) for name, item in value.items()}
    if "@rows" in items:
        return Queue(items["@rows"])
    if "@class" not in items:
        return items
    kind, schema = CLASSES[items.pop("@class")], items.pop("@schema", None)
    made = kind(**items)
    if schema:
        made._set(_schema=Schema(*schema))
    return made


def _check_version(kind: str, version: int, source: object) -> None:
    if version > VERSIONS[kind]:
        raise ValueError(
            f"{source} has format version {version}, which is newer than this release's "
            f"{VERSIONS[kind]}; upgrade kstat"
        )


def pack(content: dict[str, Any], kind: str = "stream") -> dict[str, Any]:
    arrays: list[Array] = []
    return {"version": VERSIONS[kind], "content": _encode(content, arrays), "arrays": arrays}


def unpack(packed: dict[str, Any], kind: str = "stream") -> Any:
    """With arrays of its own, which a stream may write to."""
    _check_version(kind, packed["version"], f"the pickled {kind}")
    arrays = [array.astype(array.dtype.newbyteorder("="), order="C") for array in packed["arrays"]]
    if kind == "stream" and packed["version"] < 2:
        arrays = [*map(with_current_codes, arrays)]
    return _decode(packed["content"], arrays)


def write(path: str | os.PathLike[str], content: dict[str, Any], kind: str = "stream") -> None:
    packed = pack(content, kind)
    arrays = packed["arrays"]
    header = {"content": packed["content"], "arrays": [[a.dtype.str, a.shape] for a in arrays]}
    text = f"kstat.{kind} {VERSIONS[kind]}\n{json.dumps(header, default=_refuse)}\n".encode()
    parts: list[Any] = [text, *(array.reshape(-1) for array in arrays)]
    digest = hashlib.sha256()
    with replacing(path) as file:
        for part in parts:
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def _parse(body: bytes, kind: str, version: int) -> Any:
    start = body.index(b"\n") + 1
    header, arrays = json.loads(body[:start]), []
    for dtype, shape in header["arrays"]:
        arrays.append(
            np.frombuffer(body, DTYPES[DTYPES.index(dtype)], math.prod(shape), start).reshape(shape)
        )
        start += arrays[-1].nbytes
    return unpack({"version": version, "content": header["content"], "arrays": arrays}, kind)


def read(path: str | os.PathLike[str], build: Callable[[Any], Any], kind: str = "stream") -> Any:
    with Path(path).open("rb") as file:
        found = re.fullmatch(rb"kstat\.%b (\d+)\n" % kind.encode(), first := file.readline(32))
        if not found:
            raise ValueError(f"{path} is not a saved kstat {kind}, or its start is damaged")
        _check_version(kind, int(found[1]), path)
        body = file.read()
    digest = hashlib.sha256(first)
    digest.update(memoryview(body)[:-DIGEST_BYTES])
    if digest.digest() != body[-DIGEST_BYTES:]:
        raise ValueError(f"{path} is damaged: it was cut short or changed after it was saved")
    try:
        return build(_parse(body, kind, int(found[1])))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} holds something that this release does not know ({error!r}); "
            "if a newer one saved it, upgrade kstat"
        ) from error
