"""Any regressor, in the form that a dynamics model needs."""

from typing import Self

import numpy as np

from motorlearn.agents.models.regressor import Regressor, make_regressor
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel


class PluggedRegressor:
    """Wraps a regressor. One with no compiled ``kernel`` is called row by row, which is slow."""

    def __init__(self, regressor: str | Regressor) -> None:
        if isinstance(regressor, type):
            raise ValueError(f"regressor must be an instance, such as {regressor.__name__}().")
        self.regressor = make_regressor(regressor)
        for method in ("fit", "predict", "jacobian", "uncertainty"):
            if not hasattr(self.regressor, method):
                raise ValueError(f"A regressor needs a {method} method, and {regressor} has none.")
        if isinstance(regressor, str) and hasattr(self.regressor, "warm_start"):
            self.regressor.warm_start = True

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        self.regressor.fit(X, Y, sample_weight=weights)
        return self

    def uncertainty(self, X: Array) -> Array:
        return self.regressor.uncertainty(X).reshape(len(X), -1)

    def kernel(self) -> Kernel:
        regressor = self.regressor
        if hasattr(regressor, "kernel") and callable(regressor.kernel):
            kernel: Kernel = regressor.kernel()
            return kernel

        def function(_: Array, x: Array, value: Array, jacobian: Array) -> None:
            finite = np.isfinite(x).all()
            value[:] = regressor.predict(x[None])[0] if finite else np.nan
            if jacobian.size:
                jacobian[:] = regressor.jacobian(x[None])[0] if finite else np.nan

        return Kernel(function, np.empty(0))

    def to_data(self) -> Data:
        return {"estimator": self.regressor}

    def restore(self, data: Data) -> None:
        self.regressor = data["estimator"]
