"""What ``RBF`` and ``HyperBF`` share: one network for each output, and the rows behind them."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted

from motorlearn.agents.models.features import Features, sample
from motorlearn.agents.models.held_out import by_output
from motorlearn.agents.models.network import Network, evaluate, pack
from motorlearn.agents.models.outliers import HeldOut
from motorlearn.agents.models.posterior import Posterior
from motorlearn.agents.models.robust import RobustEstimator, table
from motorlearn.agents.models.spread import Spread
from motorlearn.arrays import Array, Data, Mask
from motorlearn.kernel import Kernel, one_thread
from motorlearn.options import check_count

DEFAULT_CENTRES = 1000
MOST_CENTRES = 5000
MOST_TERMS = 5000
_LARGE_BATCH = 512


class NetworkEstimator(RobustEstimator):
    """The base of the regressors that are networks of radial basis functions."""

    centers: Any

    _X: Array
    _Y: Array
    _weights: Array
    _unit_weight: float  # the sample weight that counts as 1 in the posteriors
    _posteriors: list[Posterior]
    _networks: list[Network]
    _spreads: dict[int, Spread | None]  # by output, found for the first large batch

    @property
    def n_samples_(self) -> int:
        """The number of rows in the fit."""
        return len(self._X)

    @property
    def centers_(self) -> Array | list[Array]:
        """The centres (centres, inputs), in a list by output if ``y`` had two dimensions."""
        centres = [self.x_scaling_.undo(network.centres) for network in self._networks]
        return centres[0] if self._flat else centres

    @property
    def metric_(self) -> Array:
        """W of eq. 2.10 in the inputs' units, (outputs, inputs, inputs)."""
        metrics = np.array([network.metric for network in self._networks])
        return self._shaped(metrics * self.x_scaling_.gain, axis=0)

    @property
    def noise_(self) -> Array:
        """The standard deviation of the noise in a row of weight 1, (outputs,)."""
        variances = [
            fit.scale() * (fit.noise + fit.jitter) * self._unit_weight for fit in self._posteriors
        ]
        varies = self.y_scaling_.gain > 0
        return self._shaped(np.sqrt(variances) * self.y_scaling_.scale * varies, axis=0)

    @property
    def relevance_(self) -> Array:
        """The RMS slope over the data, in standard deviations of each, (outputs, inputs)."""
        slopes = self._jacobian(self.x_scaling_.apply(self._X[sample(len(self._X), 1000)]))
        varies = self.x_scaling_.gain > 0
        return self._shaped(np.sqrt((slopes**2).mean(axis=0)) * varies, axis=0)

    def kernel(self) -> Kernel:
        """``predict`` and ``jacobian`` for one row, as a snapshot of the present fit."""
        check_is_fitted(self)
        return pack(self._networks, self.x_scaling_, self.y_scaling_)

    def _predict(self, Z: Array) -> Array:
        return evaluate(self._packed, Z, self.n_outputs_)

    def _jacobian(self, Z: Array) -> Array:
        return evaluate(self._packed, Z, self.n_outputs_, derivatives=True)

    def _uncertainty(self, Z: Array) -> Array:
        # Nearer than queries are held elsewhere, since this squares the tail's highest power.
        limit = 10.0 ** (100 / max(self._networks[0].factors.shape[1] + 1, 2))
        Z, columns = Z.clip(-limit, limit), []
        with one_thread():
            for k, fit in enumerate(self._posteriors):
                large = len(Z) >= max(fit.features.size, _LARGE_BATCH)
                if large and k not in self._spreads:
                    self._spreads[k] = Spread.of(fit)
                columns.append(((large and self._spreads[k]) or fit).deviation(Z))
        return np.column_stack(columns)

    def _places(self, Z: Array) -> Array:
        metrics = [each.metric / (np.linalg.norm(each.metric) or 1.0) for each in self._networks]
        places: Array = Z @ np.linalg.qr(np.vstack(metrics)).R.T  # The outputs' distances, summed
        return places

    def _noise_at(self, weights: Array) -> Array:
        return self.noise_ / np.sqrt(weights)[:, None]

    def _rough_errors(self, rows: Array) -> Array:
        X, Y, weights = self._split(rows)
        errors = self.y_scaling_.apply(Y) - self._predict(self.x_scaling_.apply(X))
        return errors * np.sqrt(self._relative(weights))[:, None]

    def _held_out(self, rows: Array, fitted: Mask) -> HeldOut:
        X, Y, weights = self._split(rows)
        Z, weights = self.x_scaling_.apply(X), self._relative(weights)
        pairs = zip(self._posteriors, self.y_scaling_.apply(Y).T, strict=True)
        return partial(by_output, [fit.residuals(Z, y, weights, fitted) for fit, y in pairs])

    def _fit_screened(self, rows: Array, fit: Callable[[Array, Array, Array], None]) -> None:
        """Call ``fit`` on the inputs, outputs and weights of a table, less its outliers."""
        rows = rows[np.argsort(rows[:, -1])]
        rows[:, -1] = np.arange(len(rows))
        self._fit_inliers(rows, lambda kept: fit(*map(np.ascontiguousarray, self._split(kept))))

    def _fitted_rows(self) -> Array:
        """The table of the rows in the fit, numbered around those that are set aside."""
        serials = np.arange(len(self._X) + len(self._aside))
        serials = np.delete(serials, self._aside[:, -1].astype(int))
        return np.column_stack([self._X, self._Y, self._weights, serials])

    def _all_rows(self, *new: Array) -> Array:
        """The table of every row that is held, and of any new inputs, outputs and weights."""
        rows = np.vstack([self._fitted_rows(), self._aside])
        return np.vstack([rows, table(*new, first=len(rows))]) if new else rows

    def _keep(self, X: Array, Y: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Make these the rows of the fit, and return them scaled."""
        self._X, self._Y, self._weights = X, Y, weights
        self._unit_weight = float(np.median(weights))
        return *self._rescale(X, Y), self._relative(weights)

    def _relative(self, weights: Array) -> Array:
        return np.clip(weights / self._unit_weight, 1e-100, 1e100)

    def _adopt(self, posteriors: list[Posterior], networks: list[Network] | None = None) -> None:
        self._posteriors = posteriors
        self._install(networks or [fit.network() for fit in posteriors])

    def _install(self, networks: list[Network]) -> None:
        self._networks, self._packed, self._spreads = networks, pack(networks).parameters, {}

    def _checked_centres(self) -> tuple[Array | None, int | None]:
        """The scaled centres if the setting gives them, and their number if it gives either."""
        if self.centers is None:
            return None, None
        if isinstance(self.centers, Real | str):
            return None, check_count("centers", self.centers, 1, MOST_CENTRES)
        centres = check_array(self.centers, dtype=np.float64, input_name="centers")
        if centres.shape[1] != self.n_features_in_:
            raise ValueError(
                f"centers has {centres.shape[1]} columns, but X has {self.n_features_in_}."
            )
        count = check_count("The number of centers", len(centres), 1, MOST_CENTRES)
        return self.x_scaling_.apply(centres), count

    def _checked_degree(self, degree: object, low: int, high: int) -> int:
        checked = check_count("degree", degree, low, high)
        if (terms := math.comb(self.n_features_in_ + checked, checked)) > MOST_TERMS:
            raise ValueError(
                f"A tail of degree {checked} in {self.n_features_in_} inputs has {terms:,} terms, "
                f"and the limit is {MOST_TERMS:,}."
            )
        return checked

    def _state(self) -> Data:
        outputs = [
            {
                **fit._asdict(),
                "features": fit.features._asdict(),
                "coefficients": network.coefficients,
                "polynomial": network.polynomial,
                # A square solve has the rows for centres, in their own order.
                **({} if network.centres is fit.features.centres else {"centres": network.centres}),
            }
            for fit, network in zip(self._posteriors, self._networks, strict=True)
        ]
        rows = {"X": self._X, "Y": self._Y, "weights": self._weights}
        return {**super()._state(), **rows, "unit_weight": self._unit_weight, "outputs": outputs}

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        self._X, self._Y, self._weights = state["X"], state["Y"], state["weights"]
        self._unit_weight = state["unit_weight"]
        posteriors, networks = [], []
        for saved in state["outputs"]:
            own = Features(**saved["features"])
            posteriors.append(Posterior(own, *(saved[name] for name in Posterior._fields[1:])))
            radial = own.basis, own.metric, saved.get("centres", own.centres), saved["coefficients"]
            networks.append(Network(*radial, own.factors, saved["polynomial"]))
        self._adopt(posteriors, networks)
