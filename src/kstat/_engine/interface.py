"""What an engine does: each is a module with these functions. reductions.py describes the sums."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from kstat._engine.points import Maps, Moment, Points
from kstat._utils import Array

Job = tuple[Any, ...]
Rows = slice | Array


class Engine(Protocol):
    """Results are NumPy arrays in main memory, unless they are said to stay with the engine."""

    def adopt(self, values: Array) -> Array:
        """A 2-D array of this engine's or of NumPy's, as the engine would hold it."""

    def to_host(self, array: Array) -> Array: ...

    def known_finite(self, values: Array) -> bool:
        """True if the engine can tell so without a `scan`."""

    def take(self, arrays: Sequence[Array], rows: Rows) -> Array:
        """Some rows of the arrays laid end to end."""

    def concatenate(self, arrays: Sequence[Array], order: Array | None) -> Array:
        """All their rows, in the given order. They stay with the engine."""

    def compress(self, values: Array, mask: Array) -> Array:
        """The rows that a mask of this engine's marks. They stay with the engine."""

    def map_rows(
        self, values: Array, function: Callable[[Array], Array], width: int, dtype: Any
    ) -> Array:
        """function(block), a row for a row. The result stays with the engine."""

    def interpolate(self, values: Array, columns: Array, maps: Maps) -> Array:
        """Columns through their knots, as in kstat_ext/columns.pyx. They stay with the engine."""

    def scan(self, values: Array, function: Callable[[Array, int], Any]) -> list[Any]:
        """function(block, its first row) for each block of rows, in order."""

    def defer(self, arrays: Sequence[Array], rows: Rows, wrap: Callable[[Array], Any]) -> Any:
        """An argument for a job of `add_up`, which receives wrap(take(arrays, rows))."""

    def add_up(
        self, function: Callable[..., Any], jobs: Iterable[Job], count: int, label: str
    ) -> Any:
        """The sum of function(*job) over the `count` jobs, each run where its rows are."""

    def matrix(self, rows: Points, columns: Points) -> Array: ...

    def paired(self, rows: Points, columns: Points) -> Array: ...

    def group_sums(
        self, rows: Points, columns: Points, regions: Array, row_sizes: Array, column_sizes: Array
    ) -> Array: ...

    def moments(
        self, rows: Points, columns: Points, regions: Array, wanted: Sequence[Moment]
    ) -> Array: ...

    def cost(self, points: Points, wanted: Sequence[Moment], groups: int) -> float: ...
