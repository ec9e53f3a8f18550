"""The class that causal-learn instantiates. Importing this file imports causal-learn."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from causallearn.utils.cit import CIT_Base

from kstat._utils import Array
from kstat.integrations._queries import Queries


class CausalLearnTest(CIT_Base):  # type: ignore[misc]
    def __init__(
        self, data: Array, cache_path: str | None = None, rng: Any = None, **choices: Any
    ) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(
                f"causal-learn needs a NumPy array, not a {type(data).__name__}; "
                "pass data.to_numpy(), and name its columns of codes in categorical="
            )
        self._queries = Queries(data, rng, **choices)
        super().__init__(data, cache_path=cache_path)
        # causal-learn would answer from a saved cache of another test, or of data that differs
        # only away from its corners. Marking each entry keeps those apart.
        digest = hashlib.blake2b(repr(sorted(choices.items())).encode(), digest_size=8)
        digest.update(np.ascontiguousarray(self._queries.table.values).data)
        self._mark = digest.hexdigest()
        self.check_cache_method_consistent("kstat", self._mark)

    def __call__(self, X: int, Y: int, condition_set: Iterable[int] | None = None) -> float:
        (x,), (y,), z, key = self.get_formatted_XYZ_and_cachekey(X, Y, condition_set)
        key = f"{key} {self._mark}"
        if key not in self.pvalue_cache:
            self.pvalue_cache[key] = self._queries.ask(x, y, z).pvalue
        return self.pvalue_cache[key]
