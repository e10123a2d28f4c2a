"""Where episodes terminate: at a deadline that a clock shows, or in some region of states."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from motorlearn.agents.general.layout import spread
from motorlearn.agents.models.newton import Slopes, descend
from motorlearn.arrays import Array, Mask

_ROUNDS = 8  # of finding which inputs matter
_DOUBT = 0.1  # keeps an input whose terms the data say nothing of
_PRIOR = 2.0  # the standard deviation of a coefficient, on standardised entries


class Deadline(NamedTuple):
    """An entry of the state that moves by ``tick`` a step, and ends the episode at ``end``."""

    entry: int
    tick: float
    end: float

    @classmethod
    def find(
        cls, after: Array, changes: Array, terminated: Mask, bounds: Array
    ) -> "Deadline | None":
        """The deadline, if the furthest that a clock gets has always terminated the episode."""
        ticks = changes.mean(axis=0)
        for entry in np.flatnonzero(np.ptp(changes, axis=0) < 1e-3 * np.abs(ticks)):
            steps = after[:, entry] / ticks[entry]
            last = steps > steps.max() - 0.5
            end = after[last, entry][0]
            # One ending may be a failure, unless the clock can show no later time.
            sure = last.sum() > 1 or np.isclose(end, bounds[:, entry]).any()
            if sure and terminated[last].all():
                return cls(int(entry), float(ticks[entry]), float(end))
        return None

    def steps_left(self, states: Array) -> Array:
        return np.round((self.end - states[..., self.entry]) / self.tick)


class Hazard(NamedTuple):
    """The log odds that a step terminates: quadratic in what it leads to, linear in its reward.

    Unlike a sharp boundary, it tells a planner which way an ending lies from far off.
    """

    mean: Array
    scale: Array
    quadratic: Array
    linear: Array
    intercept: float
    brink: float = 0.0  # the log odds at which steps have typically terminated, if below even

    @classmethod
    def fit(cls, inputs: Array, terminated: Mask, mean: Array) -> Self:
        """Logistic regression. The last input is the reward, or zero.

        The priors are symmetric about ``mean``, which is where episodes start. About the data's
        own mean, a drift to one side would make that side look safe, and so feed itself.
        """
        scale, size = spread(np.vstack([inputs, 2 * mean - inputs])), inputs.shape[1]
        Z = (inputs - mean) / scale
        left, right = np.triu_indices(size - 1)
        terms = np.column_stack([np.ones(len(Z)), Z, Z[:, left] * Z[:, right]])
        base = _PRIOR * np.concatenate([[10], np.ones(size), np.where(left == right, 1, 0.5)])
        each = np.eye(size)
        powers = np.vstack([np.zeros(size), each, each[left] + each[right]])  # (terms, inputs)
        relevance, weights = np.ones(size), np.zeros(len(base))
        for _ in range(_ROUNDS):
            # MacKay's update: an input's priors widen as far as its terms are found to be needed.
            deviations = base * np.prod(relevance**powers, axis=1)
            units, known = _logistic(terms * deviations, terminated, weights / deviations)
            weights = units * deviations
            relevance *= ((units**2 @ powers + _DOUBT) / (known @ powers + _DOUBT)) ** 0.25
            relevance = relevance.clip(0.05, 3.0)
        quadratic = np.zeros((size, size))
        quadratic[left, right] = weights[1 + size :]
        brink = min(float(np.median(terms[terminated] @ weights)), 0.0)
        return cls(mean, scale, quadratic, weights[1 : 1 + size], float(weights[0]), brink)

    def log_odds(self, inputs: Array) -> Array:
        Z = (inputs - self.mean) / self.scale
        odds: Array = np.einsum("ij,ij->i", Z @ self.quadratic + self.linear, Z) + self.intercept
        return odds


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
