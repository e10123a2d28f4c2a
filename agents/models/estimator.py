"""What the built-in regressors share: validation, scaling, several outputs and storage."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from motorlearn.agents.models.scaling import Scaling
from motorlearn.arrays import Array, Data
from motorlearn.kernel import one_thread
from motorlearn.options import check_count


class Estimator(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The base of the built-in regressors.

    A subclass learns in ``_fit`` and ``_update``. They get clean arrays in the user's units, which
    they may keep: ``X`` (rows, inputs), ``Y`` (rows, outputs) and positive ``weights`` (rows,).
    ``_fit`` must call ``_rescale``. If either raises, every attribute is bound again as it was, so
    they replace arrays, or write in place only once nothing can fail.

    ``_predict``, ``_jacobian`` and ``_uncertainty`` work in scaled units, with an outputs axis.
    """

    # The fitted attributes that files hold, besides those of this class.
    _saved: ClassVar[tuple[str, ...]] = ()
    _most_inputs: ClassVar[int] = 1000
    _most_outputs: ClassVar[int] = 1000

    n_features_in_: int
    n_outputs_: int
    x_scaling_: Scaling
    y_scaling_: Scaling
    _flat: bool  # whether y was one-dimensional

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit anew. Sample weights are precisions, and a row of weight 0 is left out."""
        return self._learn(self._fit, X, y, sample_weight, reset=True)

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the fit, or make the first fit."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        return self._learn(self._update, X, y, sample_weight, reset=False)

    def predict(self, X: ArrayLike) -> Array:
        """The fitted values, (rows, outputs)."""
        scaled = self._predict(self._queries(X))
        return self._shaped(self.y_scaling_.undo(scaled))

    def jacobian(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict``, (rows, outputs, inputs)."""
        scaled = self._jacobian(self._queries(X))
        return self._shaped(scaled * self.y_scaling_.scale[:, None] * self.x_scaling_.gain)

    def uncertainty(self, X: ArrayLike) -> Array:
        """The standard deviation of ``predict``, without the data's noise, (rows, outputs)."""
        return self._shaped(self._uncertainty(self._queries(X)) * self.y_scaling_.scale)

    def to_data(self) -> Data:
        """The settings and any fit, in the form that files hold."""
        data: Data = {"settings": self.get_params(deep=False), "fit": None}
        if self.__sklearn_is_fitted__():
            names = getattr(self, "feature_names_in_", None)
            data["fit"] = {
                "input_names": None if names is None else list(names),
                "flat": self._flat,
                "x_scaling": self.x_scaling_._asdict(),
                "y_scaling": self.y_scaling_._asdict(),
                "state": self._state(),
            }
        return data

    @classmethod
    def from_data(cls, data: Data) -> Self:
        """The estimator that gave ``data``."""
        self = cls(**data["settings"])
        if (fit := data["fit"]) is not None:
            if fit["input_names"] is not None:
                self.feature_names_in_ = np.array(fit["input_names"], dtype=object)
            self._flat = fit["flat"]
            self.x_scaling_ = Scaling(**fit["x_scaling"])
            self.y_scaling_ = Scaling(**fit["y_scaling"])
            self.n_features_in_ = len(self.x_scaling_.mean)
            self.n_outputs_ = len(self.y_scaling_.mean)
            self._restore(fit["state"])
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "x_scaling_")

    def _fit(self, X: Array, Y: Array, weights: Array) -> None:
        """Check the settings and fit. An earlier fit's attributes are still there to start from."""
        raise NotImplementedError

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        """Add rows, of which there is at least one, to a fit."""
        raise NotImplementedError

    def _predict(self, Z: Array) -> Array:
        raise NotImplementedError

    def _jacobian(self, Z: Array) -> Array:
        raise NotImplementedError

    def _uncertainty(self, Z: Array) -> Array:
        raise NotImplementedError

    def _state(self) -> Data:
        """What files hold of the subclass's fit."""
        return {name.strip("_"): getattr(self, name) for name in self._saved}

    def _restore(self, state: Data) -> None:
        """The inverse of ``_state``."""
        for name in self._saved:
            setattr(self, name, state[name.strip("_")])

    def _rescale(self, X: Array, Y: Array) -> tuple[Array, Array]:
        """Take the scaling from these rows, and return them scaled."""
        self.x_scaling_, self.y_scaling_ = Scaling.of(X), Scaling.of(Y)
        return self.x_scaling_.apply(X), self.y_scaling_.apply(Y)

    def _shaped(self, result: Array, axis: int = 1) -> Array:
        """``result`` without its outputs axis if ``y`` was one-dimensional."""
        return result.squeeze(axis) if self._flat else result

    def _queries(self, X: ArrayLike) -> Array:
        """Checked and scaled rows, in C order."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if not (_is_clean(X, (2,)) and self._is_unnamed_match(X)):
            X = validate_data(self, X, reset=False, dtype=np.float64)
        return self.x_scaling_.apply(np.ascontiguousarray(X))

    def _is_unnamed_match(self, X: Any) -> bool:
        return X.shape[1] == self.n_features_in_ and not hasattr(self, "feature_names_in_")

    def _learn(
        self,
        step: Callable[[Array, Array, Array], None],
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        reset: bool,
    ) -> Self:
        before = dict(vars(self))
        try:
            inputs, outputs = self._checked(X, y, reset)
            weights = _checked_weights(sample_weight, len(inputs))
            kept = weights > 0
            if kept.any():
                with one_thread():
                    step(inputs[kept], outputs[kept], weights[kept])
            elif reset:
                raise ValueError("Every sample weight is zero, so there is nothing to fit.")
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
        clean = _is_clean(X, (2,)) and _is_clean(y, (1, 2)) and len(X) == len(y)
        if clean and reset:
            self.n_features_in_ = X.shape[1]
        if not (clean and self._is_unnamed_match(X)):
            X, y = validate_data(
                self, X, y, reset=reset, dtype=np.float64, multi_output=True, y_numeric=True
            )
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        Y = y.reshape(len(y), -1)
        if reset:
            self._flat, self.n_outputs_ = y.ndim == 1, Y.shape[1]
            check_count("The number of inputs", X.shape[1], 1, self._most_inputs)
            check_count("The number of outputs", Y.shape[1], 1, self._most_outputs)
        elif Y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {Y.shape[1]} outputs, but the fit has {self.n_outputs_}.")
        return np.ascontiguousarray(X), np.ascontiguousarray(Y)


def _is_clean(values: Any, dimensions: tuple[int, ...]) -> bool:
    """Whether scikit-learn's validation, which takes longer than a query, would change nothing."""
    return (
        type(values) is np.ndarray
        and values.dtype == np.float64
        and values.ndim in dimensions
        and values.size > 0
        and bool(np.isfinite(values).all())
    )


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = np.asarray(sample_weight, dtype=float)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("Sample weights are precisions, so they must be finite and not negative.")
    return weights
