"""Outcome models (thesis 5.2.2): what an action earns on average, from trials that are noisy.

They are scikit-learn regressors with ``jacobian`` and ``uncertainty``. A row is an action, followed
by any context, such as the hoop's distance.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter

from motorlearn.agents.models.estimator import Estimator
from motorlearn.agents.models.regressor import Regressor, make_regressor
from motorlearn.agents.models.robust import RobustEstimator
from motorlearn.agents.models.scaling import Scaling
from motorlearn.arrays import Array, Indices
from motorlearn.options import check_count

MOST_BINS = 10**6
MOST_INPUTS = 32
_LEAST_VARIANCE = 0.05  # of a trial, so that a stray estimate of 0 or 1 cannot take all the weight


class OutcomeModel(Estimator):
    """The base of the outcome models, which keep their trials and have one output."""

    _trials: Array  # the inputs, then the outcome, then the weight

    def _fit(self, X: Array, Y: Array, weights: Array) -> None:
        if Y.shape[1] != 1:
            raise ValueError(f"y must hold one outcome a trial, not {Y.shape[1]}.")
        if X.shape[1] > MOST_INPUTS:
            raise ValueError(
                f"An outcome model takes at most {MOST_INPUTS} inputs, not {X.shape[1]:,}."
            )
        self._trials = np.column_stack([X, Y, weights])
        self.x_scaling_ = Scaling.of(X)
        self.y_scaling_ = Scaling(np.zeros(1), np.ones(1), np.ones(1))
        self._estimate(self.x_scaling_.apply(X), Y[:, 0], weights)

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        trials = np.vstack([self._trials, np.column_stack([X, Y, weights])])
        self._fit(trials[:, :-2], trials[:, -2:-1], trials[:, -1])

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        """Fit to scaled inputs."""
        raise NotImplementedError


def check_successes(outcomes: Array) -> None:
    """Refuse outcomes that are not successes, failures or shares of success."""
    if (wrong := outcomes[(outcomes < 0) | (outcomes > 1)]).size:
        raise ValueError(f"An outcome must be from 0 (failure) to 1 (success), not {wrong[0]:g}.")


class _Reweighted(OutcomeModel):
    """Any regressor, refitted with each trial weighted by the inverse of its estimated variance."""

    _mean: Regressor

    def __init__(self, regressor: str | Regressor = "hyperbf", iterations: int = 1) -> None:
        self.regressor = regressor
        self.iterations = iterations

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        iterations = check_count("iterations", self.iterations, 0, 100)
        mean = self._least_squares().fit(Z, outcomes, weights)
        for _ in range(iterations):
            mean.fit(Z, outcomes, weights / self._variances(Z, outcomes, mean.predict(Z)))
        self._mean = mean

    def _least_squares(self) -> Regressor:
        """An unfitted regressor that keeps every trial: rare outcomes are part of the mean."""
        regressor = make_regressor(self.regressor)
        if isinstance(regressor, RobustEstimator):
            regressor.robust = False
        return regressor

    def _variances(self, Z: Array, outcomes: Array, expected: Array) -> Array:
        raise NotImplementedError

    def _predict(self, Z: Array) -> Array:
        return self._mean.predict(Z)[:, None]

    def _jacobian(self, Z: Array) -> Array:
        return self._mean.jacobian(Z)[:, None]

    def _uncertainty(self, Z: Array) -> Array:
        return self._mean.uncertainty(Z)[:, None]


class WeightedSuccess(_Reweighted):
    """The probability of success by iteratively weighted least squares (eq. 5.7), within [0, 1].

    Args:
        regressor: "hyperbf", "lwr" for local regression, or any ``Regressor``.
        iterations: How many times the variances are estimated and the fit repeated.
    """

    _saved = ("_trials", "_mean")

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        check_successes(outcomes)
        super()._estimate(Z, outcomes, weights)

    def _variances(self, Z: Array, outcomes: Array, expected: Array) -> Array:
        return np.maximum(expected * (1 - expected), _LEAST_VARIANCE)

    def _predict(self, Z: Array) -> Array:
        return np.clip(super()._predict(Z), 0.0, 1.0)

    def _jacobian(self, Z: Array) -> Array:
        inside = np.abs(super()._predict(Z) - 0.5) < 0.5
        return super()._jacobian(Z) * inside[..., None]


class ExpectedReward(_Reweighted):
    """The mean of a reward whose noise varies with the action.

    A second regressor learns the size of the residuals, which then weights the first.

    Args:
        regressor: "hyperbf", "lwr" for local regression, or any ``Regressor``.
        iterations: How many times the noise is estimated and the fit repeated.
    """

    _saved = ("_trials", "_mean", "_spread", "_typical")

    _spread: Regressor | None  # of the residuals' sizes, relative to the typical one
    _typical: float

    def noise(self, X: ArrayLike) -> Array:
        """The standard deviation of one trial's reward at each row, taking it to be Gaussian."""
        Z = self._queries(X)
        return self._relative_noise(Z) * self._typical * float(np.sqrt(np.pi / 2))

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        self._spread = None
        super()._estimate(Z, outcomes, weights)
        if self._spread is None:
            self._typical = float(np.abs(outcomes - self._mean.predict(Z)).mean())

    def _variances(self, Z: Array, outcomes: Array, expected: Array) -> Array:
        # Sizes have lighter tails than squares, so least squares fits them better.
        sizes = np.abs(outcomes - expected)
        self._typical = float(sizes.mean())
        if self._typical > 0:
            self._spread = self._least_squares().fit(Z, sizes / self._typical)
        return self._relative_noise(Z) ** 2

    def _relative_noise(self, Z: Array) -> Array:
        if self._spread is None:
            return np.ones(len(Z))
        return np.maximum(self._spread.predict(Z), 0.1)


class SmoothedBins(OutcomeModel):
    """The thesis's baseline: the rate of success in each bin, averaged with its neighbours'.

    A bin counts twice as much as each neighbour, and an empty one not at all.

    Args:
        bins: How many divide each input's range. By default, about 25 trials fall in a bin.
    """

    _saved = ("_trials", "_low", "_width", "_rates", "_errors")

    def __init__(self, bins: int | None = None) -> None:
        self.bins = bins

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        check_successes(outcomes)
        spans = np.ptp(Z, axis=0)
        varying = max(int(np.count_nonzero(spans)), 1)
        bins = max(round((len(Z) / 25) ** (1 / varying)), 2) if self.bins is None else self.bins
        bins = check_count("bins", bins, 1)
        if bins**varying > MOST_BINS:
            raise ValueError(f"{bins} bins for each of {varying} inputs are too many to hold.")
        shape = np.where(spans > 0, bins, 1)
        self._low, self._width = Z.min(axis=0), np.where(spans > 0, spans, 1.0) / shape
        self._rates = np.zeros(shape)
        trials, wins = np.zeros(shape), np.zeros(shape)
        np.add.at(trials, self._cells(Z), weights)
        np.add.at(wins, self._cells(Z), weights * outcomes)

        def smoothed(table: Array) -> Array:
            sizes = np.where(shape > 1, 3, 1)
            total: Array = uniform_filter(table, sizes, mode="constant") * sizes.prod()
            return total + table

        filled = trials > 0
        votes = smoothed(filled.astype(float))
        rates = smoothed(wins / np.where(filled, trials, 1.0)) / np.maximum(votes, 1.0)
        self._rates = np.where(votes > 0.5, rates.clip(0, 1), wins.sum() / trials.sum())
        count = np.maximum(smoothed(trials) - trials, 0.0)
        cautious = (self._rates * count + 1) / (count + 2)
        self._errors = np.sqrt(cautious * (1 - cautious) / (count + 3))

    def _cells(self, Z: Array) -> tuple[Indices, ...]:
        cells = np.clip((Z - self._low) / self._width, 0, np.array(self._rates.shape) - 1)
        return tuple(cells.astype(np.int64).T)

    def _predict(self, Z: Array) -> Array:
        rates: Array = self._rates[self._cells(Z)][:, None]
        return rates

    def _jacobian(self, Z: Array) -> Array:
        return np.zeros((len(Z), 1, Z.shape[1]))

    def _uncertainty(self, Z: Array) -> Array:
        errors: Array = self._errors[self._cells(Z)][:, None]
        return errors
