"""kstat's tests in the shapes that scikit-learn, causal-learn and pgmpy call."""

from kstat.integrations._discovery import PgmpyTest, register_causal_learn
from kstat.integrations._scores import hsic_classif, hsic_regression

__all__ = ["PgmpyTest", "hsic_classif", "hsic_regression", "register_causal_learn"]
