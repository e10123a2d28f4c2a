"""Where episodes terminate, by logistic regression that is quadratic in the state reached.

Unlike a sharp boundary, it tells a planner which way an ending lies from far off.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from motorlearn.agents.dynamics import dictionary as role
from motorlearn.agents.dynamics.region import goal_region
from motorlearn.agents.dynamics.rows import spread
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.terms import COSINE, LINE, Terms, design, padded
from motorlearn.agents.models.newton import Slopes, descend
from motorlearn.arrays import Array, Data, Mask

_SHARPNESS = 6.0  # the log odds of terminating right at a goal
_ROUNDS = 8  # of finding which inputs matter
_UNKNOWN = 0.1  # keeps an input whose terms the data say nothing of
_PRIOR = 2.0  # the standard deviation of a coefficient, on standardised entries
_MOST_CROSSED = 16  # inputs, beyond which their products are left out


class TerminationModel(NamedTuple):
    """The log odds that a step terminates, as a function of ``StateSpace.variables``.

    Attributes:
        threshold: The log odds at which steps have typically terminated, if below even.
    """

    odds: Terms
    threshold: float

    @classmethod
    def fit(cls, Z: Array, space: StateSpace, terminated: Mask, starts: Array) -> Self:
        """Fit to the variables after each step, given those at the starts of some episodes.

        The priors are symmetric about where episodes start. About the data's own mean, a drift to
        one side would make that side look safe, and so feed itself.
        """
        if region := goal_region(Z, space, terminated, ~terminated):
            # Episodes end on its edge, so that is where the odds are even.
            products, weights = (
                np.vstack([region.products, padded([()])]),
                np.append(-region.weights, 1),
            )
            return cls(region._replace(products=products, weights=_SHARPNESS * weights), 0.0)
        roles = space.roles
        unread = (role.CONTROL, role.PREVIOUS, role.PHASE, role.WRAPPING)
        table: list[tuple[Any, ...]] = [
            (i, LINE, 0, 1) for i in np.flatnonzero(~np.isin(roles, unread) & (np.ptp(Z, 0) > 0))
        ]
        table += [
            (i, COSINE, at, 1)
            for i in np.flatnonzero(roles == role.WRAPPING)
            for at in (0, np.pi / 2)
        ]
        factors, size = np.array(table, dtype=float).reshape(-1, 4), len(table)
        singles = [(f,) for f in range(size)]
        inputs, mean = (
            design(Z, factors, padded(singles)),
            design(starts, factors, padded(singles)).mean(0),
        )
        scale = spread(np.vstack([inputs, 2 * mean - inputs]))
        X = (inputs - mean) / scale
        left, right = np.triu_indices(size) if size <= _MOST_CROSSED else np.diag_indices(size)
        terms = np.column_stack([np.ones(len(X)), X, X[:, left] * X[:, right]])
        base = _PRIOR * np.concatenate([[10], np.ones(size), np.where(left == right, 1, 0.5)])
        each = np.eye(size)
        powers = np.vstack([np.zeros(size), each, each[left] + each[right]])  # (terms, inputs)
        relevance, weights = np.ones(size), np.zeros(len(base))
        for _ in range(_ROUNDS):
            # MacKay's update: an input's priors widen as far as its terms are found to be needed.
            deviations = base * np.prod(relevance**powers, axis=1)
            units, known = _logistic(terms * deviations, terminated, weights / deviations)
            weights = units * deviations
            relevance *= ((units**2 @ powers + _UNKNOWN) / (known @ powers + _UNKNOWN)) ** 0.25
            relevance = relevance.clip(0.05, 3.0)

        # The same polynomial, in the inputs as they are.
        quadratic, linear = np.zeros((size, size)), weights[1 : 1 + size] / scale
        quadratic[left, right] = weights[1 + size :] / (scale[left] * scale[right])
        constant = weights[0] - linear @ mean + mean @ quadratic @ mean
        raw = [[constant], linear - (quadratic + quadratic.T) @ mean, quadratic[left, right]]
        products = padded([(), *singles, *zip(left.tolist(), right.tolist(), strict=True)])
        odds = Terms(np.eye(len(roles)), factors, products, np.concatenate(raw)).compact()
        return cls(odds, min(float(np.median(terms[terminated] @ weights)), 0.0))

    def to_data(self) -> Data:
        return {"odds": self.odds.to_data(), "threshold": self.threshold}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        return cls(Terms(**data["odds"]), data["threshold"])


def _logistic(terms: Array, outcomes: Mask, start: Array) -> tuple[Array, Array]:
    """The weights under standard normal priors, and how far the data determine each, 0 to 1."""
    signs = np.where(outcomes, 1.0, -1.0)

    def slopes(weights: Array) -> tuple[Array, Array]:
        wrong = expit(-signs * (terms @ weights))
        curvature = (terms.T * (wrong * (1 - wrong))) @ terms + np.eye(len(weights))
        return weights - (signs * wrong) @ terms, curvature

    def objective(weights: Array) -> tuple[float, Slopes]:
        misfit = -log_expit(signs * (terms @ weights)).sum()
        return float(weights @ weights / 2 + misfit), lambda: slopes(weights)

    weights = descend(objective, [start], 50, 1e-3)[0]
    return weights, 1 - np.linalg.inv(slopes(weights)[1]).diagonal()
