from collections.abc import Sequence
from typing import Any

from kstat._utils import Array

class Columns:
    def __init__(self, columns: Sequence[Any]) -> None: ...
    def run(self, name: str, left: Array, right: Array, out: Array, threads: int) -> None: ...
