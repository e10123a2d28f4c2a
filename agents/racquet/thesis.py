"""The thesis's two ways to learn a racquet's open-loop profile (5.4.1 and 5.4.2)."""

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.models.local import LocalRegression
from motorlearn.agents.racquet.model import Hits
from motorlearn.agents.search.outcome import ExpectedReward
from motorlearn.arrays import Array

FEWEST_COSTS = 30
# Where a lost ball's next hit never came, it is taken to be a quarter of a cycle out of bounds.
_LOST = 0.75**2


def mirrored_step(profile: Array, phase: float, change: float, limit: float) -> Array:
    """Change the velocity of the bin at ``phase``, and its mirror's the other way (5.4.1)."""
    struck = int(phase * len(profile))
    direction = np.zeros(len(profile))
    direction[struck] += np.sign(change)
    direction[-1 - struck] -= np.sign(change)
    room = (limit - direction * profile)[direction != 0].min(initial=np.inf)
    return profile + direction * float(np.clip(room, 0.0, abs(change)))


def hit_costs(hits: Hits) -> tuple[Array, Array]:
    """The (phase, racquet's velocity) and cost (eq. 5.11) of each hit whose sequel is known."""
    cycles, phases = np.divmod(hits.time, 1)
    followed = np.append(hits.continued, False)
    costs = np.where(followed, (np.roll(hits.time, -1) - cycles - 1.5) ** 2, _LOST).clip(0, _LOST)
    known = followed | (hits.lost > 0)
    return np.column_stack([phases, hits.velocity])[known], costs[known]


def fit_cost(X: Array, costs: Array, regressor: str) -> ExpectedReward:
    """The expected cost of a hit, on the thesis's 30 centres or by local regression."""
    mean = HyperBF(30, degree=2) if regressor == "hyperbf" else LocalRegression(degree=2)
    return ExpectedReward(mean, iterations=0).fit(X, costs)


def least_cost_profile(cost: ExpectedReward, start: Array, low: float, high: float) -> Array:
    """Minimise the cost over a cycle, keeping the stroke that ``start`` covers (eq. 5.12, 5.13).

    The costate is constant (eq. 5.15), so it is the multiplier of this one constraint.
    """
    phases, total = (np.arange(len(start)) + 0.5) / len(start), start.sum()

    def summed(profile: Array) -> tuple[float, Array]:
        X = np.column_stack([phases, profile])
        # SLSQP misreads a gradient that is not contiguous.
        return float(cost.predict(X).sum()), cost.jacobian(X)[:, 1].copy()

    bounds = [(min(low, start.min()), max(high, start.max()))] * len(start)
    stroke = LinearConstraint(np.ones(len(start)), total, total)
    result = minimize(summed, start, jac=True, method="SLSQP", bounds=bounds, constraints=stroke)
    profile: Array = result.x if np.isclose(result.x.sum(), total) else start
    return profile
