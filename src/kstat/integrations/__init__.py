"""kstat's tests in the shapes that other libraries call.

- scikit-learn: `hsic_classif` and `hsic_regression` are score functions for its feature selectors.
- causal-learn: `register_causal_learn` adds a test to its `pc` and `fci`.
- pgmpy: `PgmpyTest` is a `ci_test` for its `PC`.
"""

from kstat.integrations._discovery import PgmpyTest, register_causal_learn
from kstat.integrations._scores import hsic_classif, hsic_regression

__all__ = ["PgmpyTest", "hsic_classif", "hsic_regression", "register_causal_learn"]
