"""The probability of success as the logistic function of a HyperBF network (eq. 5.3 to 5.5)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from motorlearn.agents.models.features import Features, chunks, sample
from motorlearn.agents.models.network import GAUSSIAN, evaluate, pack
from motorlearn.agents.search.outcome import OutcomeModel, check_successes
from motorlearn.arrays import Array, Data
from motorlearn.options import check_choice, check_count

_SEARCH_ROWS = 2000
_LEVEL = 3.0  # the prior standard deviation of the logit's constant term


class _Fit(NamedTuple):
    features: Features
    coefficients: Array
    cholesky: Array  # of the coefficients' precision
    log_evidence: float  # by Laplace's approximation


class LogisticHyperBF(OutcomeModel):
    """The probability of success, whose logit is a regularised network of Gaussians.

    The marginal likelihood sets the metric and the strength of the regularisation.

    Args:
        centers: The most centres. They are the trials that add most to those before them.
        metric: "diagonal", or "full" to find directions that mix the inputs.
    """

    _saved = ("_trials",)

    _found: _Fit

    def __init__(self, centers: int = 50, metric: str = "diagonal") -> None:
        self.centers = centers
        self.metric = metric

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        check_successes(outcomes)
        most, size = check_count("centers", self.centers, 1, 1000), Z.shape[1]
        full = check_choice("metric", self.metric, ("diagonal", "full")) == "full"
        above = np.nonzero(np.triu(np.full((size, size), full), 1))
        # Rare outcomes are those that most need a centre.
        rare = np.flatnonzero((outcomes > 0.5) == (outcomes.mean() < 0.5))
        pool = Z[np.union1d(sample(len(Z), 2 * most), rare[sample(len(rare), most)])]
        rows = sample(len(Z), _SEARCH_ROWS)
        searched = Z[rows], outcomes[rows], weights[rows]
        logits = np.zeros(len(rows))

        def features(offsets: Array) -> Features:
            """Offsets from the prior's centre: of log amplitude, log W's diagonal, and its shear."""
            metric, varying = np.eye(size), max(int(Z.any(axis=0).sum()), 1)
            metric[above] = offsets[1 + size :]
            metric *= np.exp(offsets[1 : 1 + size, None]) / np.sqrt(varying)
            amplitude = 2 * np.exp(offsets[0])
            return Features.gaussian(metric, pool, 0, most, tolerance=1e-4, amplitude=amplitude)

        def cost(offsets: Array) -> float:
            nonlocal logits
            fit, logits = _most_probable(features(offsets.clip(-6, 6)), *searched, logits)
            return float(0.5 * offsets @ offsets - fit.log_evidence)

        count = 1 + size + len(above[0])
        simplex = np.vstack([np.zeros(count), 0.7 * np.eye(count)])
        options = {"initial_simplex": simplex, "xatol": 0.2, "fatol": 0.1, "maxfev": 25 * count}
        best = minimize(cost, simplex[0], method="Nelder-Mead", options=options).x.clip(-6, 6)
        self._found = _most_probable(features(best), Z, outcomes, weights, np.zeros(len(Z)))[0]

    def _logits(self, Z: Array, derivatives: bool = False) -> Array:
        network = self._found.features.network(self._found.coefficients)
        return evaluate(pack([network]).parameters, Z, 1, derivatives)

    def _predict(self, Z: Array) -> Array:
        chances: Array = expit(self._logits(Z))
        return chances

    def _jacobian(self, Z: Array) -> Array:
        chances = self._predict(Z)[..., None]
        return chances * (1 - chances) * self._logits(Z, derivatives=True)

    def _uncertainty(self, Z: Array) -> Array:
        """Half the range of the probability over a standard deviation either side of the logit."""
        fit, result = self._found, np.empty((len(Z), 1))
        for part in chunks(len(Z)):
            design, left_out = fit.features.design(Z[part])
            spread = solve_triangular(fit.cholesky, design.T, lower=True, check_finite=False)
            logits, error = design @ fit.coefficients, np.sqrt((spread**2).sum(axis=0) + left_out)
            result[part, 0] = (expit(logits + error) - expit(logits - error)) / 2
        return result

    def _state(self) -> Data:
        features = self._found.features
        return {
            **super()._state(),
            **{name: getattr(features, name) for name in ("metric", "centres", "amplitude")},
            "centres_cholesky": features.cholesky,
            "coefficients": self._found.coefficients,
            "cholesky": self._found.cholesky,
            "log_evidence": self._found.log_evidence,
        }

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        radial = (state[name] for name in ("metric", "centres", "centres_cholesky", "amplitude"))
        features = Features(GAUSSIAN, *radial, np.empty((1, 0), np.int64), np.eye(1), 1)
        self._found = _Fit(features, *(state[name] for name in _Fit._fields[1:]))


def _most_probable(
    features: Features, Z: Array, outcomes: Array, weights: Array, logits: Array
) -> tuple[_Fit, Array]:
    """Minimise eq. 5.5 plus the prior by Newton's method, from a guess at the logits."""
    design = features.design(Z)[0]
    prior = np.ones(features.size)
    prior[0] = _LEVEL**-2

    def loss(coefficients: Array) -> float:
        f = design @ coefficients
        return float(weights @ (np.logaddexp(0, f) - outcomes * f) + prior @ coefficients**2 / 2)

    coefficients = np.zeros(features.size)
    value = loss(coefficients)
    for iteration in range(50):
        chances = expit(logits)
        curvature = weights * chances * (1 - chances)
        scaled = design * np.sqrt(curvature)[:, None]
        cholesky = np.linalg.cholesky(scaled.T @ scaled + np.diag(prior))
        pull = design.T @ (curvature * logits + weights * (outcomes - chances))
        step = cho_solve((cholesky, True), pull, check_finite=False) - coefficients
        for _ in range(20):
            if (lower := loss(coefficients + step)) <= value:
                break
            step /= 2
        coefficients, gain, value = coefficients + step, value - lower, lower
        logits = design @ coefficients
        if gain < 1e-2 and iteration:
            break
    log_evidence = -value - float(np.log(cholesky.diagonal() * prior**-0.5).sum())
    return _Fit(features, coefficients, cholesky, log_evidence), logits
