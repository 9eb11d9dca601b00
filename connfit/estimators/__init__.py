"""scikit-learn estimators over the solvers."""
