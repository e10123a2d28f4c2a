"""Regressors, and the dynamics models that are built on them."""
