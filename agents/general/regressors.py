"""The regressors behind the model, in forms that are quick enough for a plan's many queries."""

import numpy as np

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.models.patches import Patchwork
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import evaluate
from motorlearn.arrays import Array


def plug(regressor: str | Regressor, degree: int) -> PluggedRegressor:
    """An unfitted regressor. Ours get this degree, and a user's keeps its own settings."""
    if regressor == "hyperbf":
        return PluggedRegressor(HyperBF(200, degree=degree, search_rows=250, warm_start=True))
    if regressor != "lwr":
        return PluggedRegressor(regressor)
    patchwork = Patchwork(degree)
    if degree == 2:  # Left to itself, it may take in hundreds.
        patchwork.regressor.set_params(neighbours=24)
    return patchwork


def fit(plugged: PluggedRegressor, X: Array, y: Array) -> None:
    plugged.fit(X, y.reshape(len(X), -1), np.ones(len(X)))


def predict(plugged: PluggedRegressor, X: Array) -> Array:
    """The one output at each row."""
    if isinstance(plugged, Patchwork):
        return evaluate(plugged.kernel(), X, 1).ravel()
    return plugged.regressor.predict(X).ravel()
