"""Parquet and JSON, which know the types of their columns: strings are labels, lists vectors."""

import re
import shutil
from collections.abc import Mapping

import numpy as np

from kstat.cli._arguments import option
from kstat.cli._cells import EXACT_WHOLES, Reading
from kstat.cli._files import Column
from kstat.cli._query import QueriedFile, pattern

NUMBER = re.compile(r'BOOLEAN|FLOAT|DOUBLE|DECIMAL\(.*\)|U?\w*INT|U?INTEGER|"NULL"')
VECTOR = re.compile(rf"({NUMBER.pattern})\[\d*\]")


class TypedFile(QueriedFile):
    def describe(self, stored_names: str) -> None:
        """DuckDB reads X beside x as X_1, so the query `stored_names` gives the file's own."""
        names, self.types, *_ = self.arrays(f"DESCRIBE FROM {self.source}")
        stored = {*self.arrays(stored_names)[0]}
        stems = [name if name in stored else re.sub(r"_\d+$", "", name) for name in names]
        self.names = [
            stem if stem in stored else name for name, stem in zip(names, stems, strict=True)
        ]

    def _floats_sql(self, cell: str, k: int) -> str:
        return f"coalesce({cell}::{'FLOAT' if 'FLOAT' in self.types[k] else 'DOUBLE'}, 'nan')"

    def _vectors(self, k: int) -> Column:
        (sizes,) = self.arrays(f"SELECT coalesce(len(#{k + 1}), 0) FROM {self.source}")
        cells = f"SELECT unnest(#{k + 1}) AS cell FROM {self.source}"
        (numbers,) = self.arrays(f"SELECT {self._floats_sql('cell', k)} FROM ({cells})")
        size = next(filter(None, sizes), 1)
        if (odd := (sizes != size) & (sizes > 0)).any():
            raise ValueError(
                f"{Column(self, k, sizes).first(odd)}, but the vectors above have {size} numbers; "
                f"give them one length, or pass {option('--exclude', self.names[k])}"
            )
        vectors = np.full((len(sizes), size), np.nan, numbers.dtype)
        vectors[sizes > 0] = numbers.reshape(-1, size)
        return Column(self, k, vectors)

    def read(self, readings: Mapping[int, Reading]) -> list[Column]:
        columns, labels = {}, {}
        if numeric := [k for k in readings if NUMBER.fullmatch(self.types[k])]:
            cells = ", ".join(self._floats_sql(f"#{k + 1}", k) for k in numeric)
            arrays = self.arrays(f"SELECT {cells} FROM {self.source}")
            columns = {k: Column(self, k, array) for k, array in zip(numeric, arrays, strict=True)}
        for k, reading in readings.items():
            if reading != Reading.VALUE or self.types[k] in ("VARCHAR", "UUID"):
                if k not in columns or (abs(columns[k].values) >= EXACT_WHOLES).any():
                    labels[k] = max(reading, Reading.LABEL)
            elif VECTOR.fullmatch(self.types[k]):
                columns[k] = self._vectors(k)
            elif k not in columns:
                kind = "mixed" if self.types[k] == "JSON" else self.types[k][:40]
                raise ValueError(
                    f"{self.path}: column {self.names[k]!r} holds {kind} values; make them all "
                    f"numbers or all strings, or pass {option('--exclude', self.names[k])}"
                )
        columns.update(zip(labels, self.read_text(labels) if labels else [], strict=True))
        return [columns[k] for k in readings]


class JsonFile(TypedFile):
    source = "read_json($path, sample_size = -1, records = true, hive_partitioning = false)"
    advice = "write one JSON object for each row"

    def open(self) -> None:
        with self.recoding() as (text, copy):
            copy.write(text.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(text, copy)
        self.describe("SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects($path)")


class ParquetFile(TypedFile):
    """One file, or a folder of them, perhaps in subfolders named column=value."""

    advice = "check that it is a whole Parquet file, or a folder of only those"

    def open(self) -> None:
        inside = [part.relative_to(self.path) for part in self.path.rglob("*") if part.is_file()]
        inside = sorted(part for part in inside if not re.search("(^|/)[._]", part.as_posix()))
        keys = {name.split("=")[0] for part in inside for name in part.parent.parts if "=" in name}
        options = f"hive_partitioning = {bool(keys)}, union_by_name = {len(inside) > 1}"
        self.source = f"read_parquet($paths, {options})"
        self.parameters = {"paths": [pattern(self.path / part) for part in inside or [""]]}
        self.describe("SELECT name FROM parquet_schema($paths)")
        # DuckDB then also makes a column of each key=value above the folder.
        above = {name.split("=")[0] for name in self.path.absolute().parts if keys and "=" in name}
        for k, name in enumerate(self.names):
            if name.startswith("__index_level_") or name in above:
                self.names[k] = ""
                self.note(f"left out {name}, which only says where a row was kept")
