"""A user's regressor, cross-fitted: no row is predicted by a model that has seen it."""

from typing import Any, NamedTuple

import numpy as np

from kstat._utils import Array
from kstat._utils.extras import require
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._variable import Variable

FOLDS = 5
MAX_COLUMNS = 4  # of a wider variable, as many leading components are predicted


class CrossFitting(NamedTuple):
    regressor: Any
    seed: int

    @staticmethod
    def read(regressor: Any, rng: np.random.Generator) -> "CrossFitting":
        methods = ("fit", "predict", "get_params")
        if isinstance(regressor, type) or not all(hasattr(regressor, name) for name in methods):
            raise TypeError(
                "regressor must be a scikit-learn regressor, such as LinearRegression(), "
                f"not {regressor!r}"
            )
        if hasattr(regressor, "predict_proba") or hasattr(regressor, "decision_function"):
            raise TypeError(f"regressor must predict numbers, but {regressor!r} is a classifier")
        return CrossFitting(regressor, int(rng.integers(2**31)))

    def _fresh(self) -> Any:
        """An unfitted copy. Left unseeded, it would draw from NumPy's global state."""
        model = require("sklearn.base", "scikit-learn").clone(self.regressor)
        unset = (name for name, value in model.get_params().items() if value is None)
        return model.set_params(**{k: self.seed for k in unset if k.endswith("random_state")})

    def predictions(self, variable: Variable, given: Conditioning) -> Array:
        """[row, target], standardised, in the order of `given`. Constant ones are left out."""
        (components, coarse), targets = variable.components, variable.table.values.T
        if variable.coded or len(targets) > MAX_COLUMNS or np.isnan(targets).any():
            targets = components[: min(coarse, MAX_COLUMNS)]
        z, targets = given.regressor_input(), targets[:, given.order]
        rows, _ = given.subsample(variable, len(z))
        folds, found = np.arange(len(z)) % FOLDS, np.empty(targets.shape)
        for fold in range(min(FOLDS, len(z))):
            seen, unseen = rows[folds != fold], rows[folds == fold]
            for target, line in zip(targets, found, strict=True):
                model = self._fresh()
                model.fit(z[seen], target[seen])
                line[unseen] = np.ravel(model.predict(z[unseen]))
        if not np.isfinite(found).all():
            raise ValueError(f"regressor predicted NaN or infinity for {variable.table.label}")
        found = found[np.ptp(found, axis=1) > 0].T
        return (found - found.mean(axis=0)) / found.std(axis=0)
