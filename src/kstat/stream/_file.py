"""The stored format, which docs/streams.md describes. Every later release must read version 1."""

import dataclasses
import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kstat import kernels
from kstat._points import Array
from kstat.kernels._auto import Layout
from kstat.kernels._base import OnColumns, Product, Scaled, Sum
from kstat.kernels._scores import Scores
from kstat.stream._rows import Queue

VERSION = 1
DIGEST_BYTES = 32
DTYPES = {"f": "<f8", "i": "<i8"}

_PUBLIC = set(kernels.__all__) - {"Aggregate", "Custom", "Kernel"}
CLASSES = {
    kind.__name__: kind
    for kind in (Layout, OnColumns, Product, Scaled, Scores, Sum, *map(vars(kernels).get, _PUBLIC))
    if isinstance(kind, type)
}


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
        arrays.append(np.asarray(value, DTYPES[value.dtype.kind], order="C"))
        return {"@array": len(arrays) - 1}
    name = type(value).__name__
    if CLASSES.get(name) is type(value) and dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return {"@class": name, **_encode(fields, arrays)}
    if isinstance(value, kernels.Kernel):
        raise TypeError(
            f"a stream with a {name} kernel cannot be saved, because files hold no code; "
            "use one of kstat's own kernels, or pickle the stream"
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
    return CLASSES[items.pop("@class")](**items) if "@class" in items else items


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: list[Array] = []
    header = {"content": _encode(content, arrays)}
    header["arrays"] = [[array.dtype.str, array.shape] for array in arrays]
    text = f"kstat.stream {VERSION}\n{json.dumps(header)}\n".encode()
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {target}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    parts: list[Any] = [text, *(array.reshape(-1) for array in arrays)]
    digest = hashlib.sha256()
    try:
        with draft.open("xb") as file:
            for part in parts:
                digest.update(part)
                file.write(part)
            file.write(digest.digest())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _parse(body: bytes) -> Any:
    start = body.index(b"\n") + 1
    header, arrays = json.loads(body[:start]), []
    for dtype, shape in header["arrays"]:
        stored = np.frombuffer(body, DTYPES[dtype[1]], math.prod(shape), start)
        arrays.append(stored.reshape(shape).astype(stored.dtype.newbyteorder("=")))
        start += stored.nbytes
    return _decode(header["content"], arrays)


def read(path: str | os.PathLike[str], build: Callable[[Any], Any]) -> Any:
    with Path(path).open("rb") as file:
        found = re.fullmatch(rb"kstat\.stream (\d+)\n", first := file.readline(32))
        if not found:
            raise ValueError(f"{path} is not a saved kstat stream, or its start is damaged")
        if int(found[1]) > VERSION:
            raise ValueError(
                f"{path} has format version {int(found[1])}, which is newer than this release's "
                f"{VERSION}; upgrade kstat"
            )
        body = file.read()
    digest = hashlib.sha256(first)
    digest.update(memoryview(body)[:-DIGEST_BYTES])
    if digest.digest() != body[-DIGEST_BYTES:]:
        raise ValueError(f"{path} is damaged: it was cut short or changed after it was saved")
    try:
        return build(_parse(body))
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} holds something that this release does not know ({error!r}); "
            "if a newer one saved it, upgrade kstat"
        ) from error
