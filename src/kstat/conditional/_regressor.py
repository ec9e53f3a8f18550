"""A user's regressor, cross-fitted: no row is predicted by a model that has seen it."""

from typing import Any, NamedTuple

import numpy as np

from kstat._utils import Array, spaced
from kstat._utils.extras import require
from kstat.conditional._conditioning import Conditioning
from kstat.conditional._variable import Variable

FOLDS = 5
MAX_APART = 500  # one row in twenty is in no fold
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

    def _cross_fit(self, z: Array, target: Array, rows: Array) -> tuple[Array, float]:
        """The predictions, rescaled, and their sampling variance over their mean squared error.

        That is the jackknife's, over the folds, on a few rows that no model sees.
        """
        apart = np.zeros(len(rows), bool)
        apart[spaced(len(rows), min(len(rows) // 20 + 1, MAX_APART))] = True
        rows, probes = rows[~apart], rows[apart]
        folds, found, votes = np.arange(len(rows)) % FOLDS, np.empty(len(target)), []
        for fold in range(min(FOLDS, len(rows))):
            seen, unseen = rows[folds != fold], rows[folds == fold]
            model = self._fresh()
            model.fit(z[seen], target[seen])
            found[unseen] = np.ravel(model.predict(z[unseen]))
            votes.append(np.ravel(model.predict(z[probes])))
        found[probes] = votes[0]
        if not (np.isfinite(found).all() and np.isfinite(votes).all()):
            raise ValueError(f"regressor predicted NaN or infinity: {self.regressor!r}")
        unit = np.abs(target).max() or 1.0  # or a square could overflow
        variance = (len(votes) - 1) * np.var(np.divide(votes, unit), axis=0).mean()
        error = np.mean(((target - found) / unit) ** 2)
        return found / unit, float(variance / max(error, variance, 1e-300))

    def predictions(self, variable: Variable, given: Conditioning) -> tuple[Array, float]:
        """[row, target], standardised, in the order of `given`; and the misfit that they add.

        A linear smoother's variance is its degrees of freedom per row, so the variance counts as
        those of the built-in fit do. Constant predictions are left out.
        """
        (components, coarse), targets = variable.components, variable.table.values.T
        if variable.coded or len(targets) > MAX_COLUMNS or np.isnan(targets).any():
            targets = components[: min(coarse, MAX_COLUMNS)]
        z = given.regressor_input()
        rows, _ = given.subsample(variable, len(z))
        fits = [self._cross_fit(z, target, rows) for target in targets[:, given.order]]
        found, misfits = map(np.array, zip(*fits, strict=True))
        found = found[np.ptp(found, axis=1) > 0].T
        return (found - found.mean(axis=0)) / found.std(axis=0), float(misfits.mean())
