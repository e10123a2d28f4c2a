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

_SEARCH_ROWS = 5000
_ALONE = 10  # the most Gaussians in one input alone
_LEVEL = 3.0  # the prior standard deviation of the logit's constant term
_PART = ("metric", "centres", "cholesky", "amplitude")  # what files hold of each part


class _Fit(NamedTuple):
    parts: list[Features]  # Gaussians in all the inputs, then in each alone
    straight: float  # half the length of the link's straight middle
    coefficients: Array
    cholesky: Array  # of the coefficients' precision
    log_evidence: float  # by Laplace's approximation


class LogisticHyperBF(OutcomeModel):
    """The probability of success, whose logit is a regularised network of Gaussians.

    A probability that nears 0 or 1 has a logit too sharp to learn well. So the link's middle can
    be drawn out into a straight line, which tends to the thesis's weighted least squares.

    Some Gaussians span all the inputs and some only one, since effects that merely add up take far
    fewer trials to learn. The marginal likelihood sets the metric, the link, and the regularisation
    of each kind.

    Args:
        centers: The most Gaussians that span all the inputs.
        metric: "diagonal", or "full" to find directions that mix the inputs.
        link: "learned", or "logistic" for the plain logistic function.
    """

    _saved = ("_trials",)

    _found: _Fit

    def __init__(self, centers: int = 50, metric: str = "diagonal", link: str = "learned") -> None:
        self.centers = centers
        self.metric = metric
        self.link = link

    def _estimate(self, Z: Array, outcomes: Array, weights: Array) -> None:
        check_successes(outcomes)
        most, size = check_count("centers", self.centers, 1, 1000), Z.shape[1]
        full = check_choice("metric", self.metric, ("diagonal", "full")) == "full"
        varying = np.flatnonzero(Z.any(axis=0))
        above = tuple(varying[ends] for ends in np.triu_indices(len(varying) * full, 1))
        # Rare outcomes are those that most need a centre.
        rare = np.flatnonzero((outcomes > 0.5) == (outcomes.mean() < 0.5))
        pool = Z[np.union1d(sample(len(Z), 2 * most), rare[sample(len(rare), most)])]
        rows = sample(len(Z), _SEARCH_ROWS)
        searched = Z[rows], outcomes[rows], weights[rows]
        learned = check_choice("link", self.link, ("learned", "logistic")) == "learned"
        guess = np.zeros(len(rows))

        def prior(offsets: Array) -> tuple[list[Features], float]:
            """From the log amplitudes, link and diagonal of W, then its shear, all centred at 0."""
            straight = min(float(np.exp(1.5 + 1.5 * offsets[2])), 25.0) if learned else 0.0
            joint, alone = np.exp(offsets[:2] * [1.5, 1.0]) * _stretch(straight)
            diagonal, metric = np.ones(size), np.eye(size)
            logs, metric[above] = np.split(offsets[3:], [len(varying)])
            diagonal[varying] = np.exp(logs)
            metric *= diagonal[:, None] / np.sqrt(max(len(varying), 1))
            kinds = [(metric, most, joint)]
            if len(varying) > 1:
                kinds += [(np.diag(diagonal * np.eye(size)[k]), _ALONE, alone) for k in varying]
            return [
                Features.gaussian(W, pool, 0, count, tolerance=1e-4, amplitude=amplitude)
                for W, count, amplitude in kinds
            ], straight

        def cost(offsets: Array) -> float:
            nonlocal guess
            parts, straight = prior(offsets.clip(-4, 4))
            fit, logits = _most_probable(parts, straight, *searched, guess * _stretch(straight))
            guess = logits / _stretch(straight)
            return float(0.5 * offsets @ offsets - fit.log_evidence)

        count = 3 + len(varying) + len(above[0])
        simplex = np.vstack([np.zeros(count), 0.7 * np.eye(count)])
        options = {"initial_simplex": simplex, "xatol": 0.2, "fatol": 0.1, "maxfev": 20 * count}
        best = minimize(cost, simplex[0], method="Nelder-Mead", options=options).x.clip(-4, 4)
        self._found = _most_probable(*prior(best), Z, outcomes, weights, np.zeros(len(Z)))[0]

    def _logits(self, Z: Array, derivatives: bool = False) -> Array:
        parts, coefficients = self._found.parts, self._found.coefficients
        shares = np.split(coefficients, np.cumsum([part.size for part in parts])[:-1])
        networks = [part.network(share) for part, share in zip(parts, shares, strict=True)]
        values = evaluate(pack(networks).parameters, Z, len(parts), derivatives)
        total: Array = values.sum(axis=1, keepdims=True)
        return total

    def _predict(self, Z: Array) -> Array:
        return _link(self._logits(Z), self._found.straight)

    def _jacobian(self, Z: Array) -> Array:
        slopes = _link_slope(self._logits(Z), self._found.straight)
        return slopes[..., None] * self._logits(Z, derivatives=True)

    def _uncertainty(self, Z: Array) -> Array:
        """Half the range of the probability over a standard deviation either side of the logit."""
        fit, result = self._found, np.empty((len(Z), 1))
        for part in chunks(len(Z)):
            design, left_out = _design(fit.parts, Z[part])
            spread = solve_triangular(fit.cholesky, design.T, lower=True, check_finite=False)
            logits, error = design @ fit.coefficients, np.sqrt((spread**2).sum(axis=0) + left_out)
            high, low = (_link(logits + side, fit.straight) for side in (error, -error))
            result[part, 0] = (high - low) / 2
        return result

    def _state(self) -> Data:
        parts = [{name: getattr(part, name) for name in _PART} for part in self._found.parts]
        return {**super()._state(), **self._found._asdict(), "parts": parts}

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        constant: Data = {"factors": np.empty((1, 0), np.int64), "tail": np.eye(1), "free": 1}
        parts = [Features(GAUSSIAN, **part, **constant) for part in state["parts"]]
        self._found = _Fit(parts, *(state[name] for name in _Fit._fields[1:]))


def _stretch(straight: float) -> float:
    """How many times wider than the logistic function the link is."""
    return float(np.hypot(1, straight / 2))


def _link(f: Array, straight: float) -> Array:
    """The mean of the logistic function from f − straight to f + straight."""
    f = f.clip(-straight - 30, straight + 30)
    if not straight:
        return np.asarray(expit(f))
    chances: Array = np.log1p(np.expm1(2 * straight) / (1 + np.exp(straight - f))) / (2 * straight)
    return np.minimum(chances, 1.0)


def _link_slope(f: Array, straight: float) -> Array:
    f = np.abs(f).clip(0, straight + 30)
    gain = np.sinh(straight) / straight if straight else 1.0
    slopes: Array = gain / (2 * np.cosh(f) + 2 * np.cosh(straight))
    return slopes


def _design(parts: list[Features], Z: Array) -> tuple[Array, Array]:
    """The features of all the parts, and the prior variance that they leave out."""
    designs, left_out = zip(*(part.design(Z) for part in parts), strict=True)
    return np.hstack(designs), np.sum(left_out, axis=0)


def _most_probable(
    parts: list[Features], straight: float, Z: Array, outcomes: Array, weights: Array, logits: Array
) -> tuple[_Fit, Array]:
    """Minimise eq. 5.5 plus the prior by Fisher scoring, from a guess at the logits."""
    design = _design(parts, Z)[0]
    prior = np.ones(design.shape[1])
    prior[0] = (_LEVEL * _stretch(straight)) ** -2

    def loss(coefficients: Array) -> float:
        f = design @ coefficients
        fit = outcomes * np.log(_link(f, straight)) + (1 - outcomes) * np.log(_link(-f, straight))
        return float(prior @ coefficients**2 / 2 - weights @ fit)

    coefficients = np.zeros(len(prior))
    value = loss(coefficients)
    for iteration in range(50):
        chances, slopes = _link(logits, straight), _link_slope(logits, straight)
        gains = weights * slopes / (chances * _link(-logits, straight))
        curvature = gains * slopes
        scaled = design * np.sqrt(curvature)[:, None]
        cholesky: Array = np.linalg.cholesky(scaled.T @ scaled + np.diag(prior)).astype(float)
        pull = design.T @ (curvature * logits + gains * (outcomes - chances))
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
    return _Fit(parts, straight, coefficients, cholesky, log_evidence), logits
