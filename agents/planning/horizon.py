"""What a plan costs beyond its own steps: the discount, terminations and the terminal value.

    J = Σₜ γᵗ Sₜ (cₜ + hₜ·lossₜ) + γᵀ S_T V(x_T),      Sₜ = Πₖ₍ₜ (1 − hₖ)

h is the chance that a step terminates, and S that of getting to it. Whether a step counts depends
on those before it, so ``Horizon`` takes whole trajectories, one after another.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from motorlearn.agents.planning.cost import Cost, whole_turns
from motorlearn.arrays import Array, Mask
from motorlearn.objective import Steps


class Ending(NamedTuple):
    """How episodes terminate.

    Attributes:
        odds: The log odds that a step terminates.
        forgone: The reward of a step that costs nothing, which terminating gives up for good.
        bonus: What terminating pays, as a cost.
        sought: Whether that is better than going on.
    """

    odds: Cost
    forgone: float
    bonus: Cost
    sought: bool


class Aim(NamedTuple):
    """The terminal cost dᵀ·hessian·d, where d is the way from ``state``.

    With ``tempered`` it is tempered·log(1 + that/tempered), as a regulator's cost-to-go holds only
    nearby.
    """

    state: Array
    hessian: Array
    wraps: Mask
    tempered: float = 0.0

    def expand(self, states: Array) -> tuple[Array, Array, Array]:
        gaps = states - self.state
        gaps -= whole_turns(gaps, self.wraps)
        slopes = gaps @ self.hessian
        values, gains = np.maximum((slopes * gaps).sum(axis=1), 0), np.ones(len(gaps))
        if size := self.tempered:
            values, gains = size * np.log1p(values / size), 1 / (1 + values / size)
        return values, 2 * gains[:, None] * slopes, 2 * gains[:, None, None] * self.hessian


@dataclass(frozen=True, eq=False)
class Horizon:
    """A running cost from step ``first`` to step ``last``, with a terminal value.

    Attributes:
        stay: The last step counts this many times, as if the system then stayed there.
        aim: A further cost on the last state.
        floor: Taken from every step's cost, so that the best that can be kept up costs about 0.
        endless: Whether the episode goes on after the last step.
    """

    cost: Cost
    first: int
    last: int
    discount: float = 1.0
    stay: float = 1.0
    aim: Aim | None = None
    floor: float = 0.0
    ending: Ending | None = None
    endless: bool = True

    def values(self, steps: Steps) -> Array:
        values = (self.cost.values(steps) - self.floor) * self._weights(steps)
        if self.aim:
            rows = steps.step == self.last
            values[rows] += self.aim.expand(steps.next_state[rows])[0]
        if self.ending:
            hazards = expit(self.ending.odds.values(steps))
            values = (values + hazards * self.losses(steps)) * _survival(hazards, steps)
        return values

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        (gradients, hessians), weights = self.cost.expand(steps), self._weights(steps)
        gradients, hessians = gradients * weights[:, None], hessians * weights[:, None, None]
        if self.aim:
            rows, n = steps.step == self.last, steps.state.shape[1]
            _, slopes, curvatures = self.aim.expand(steps.next_state[rows])
            gradients[rows, -n:] += slopes
            hessians[rows, -n:, -n:] += curvatures
        if not self.ending:
            return gradients, hessians
        odds, values = self.ending.odds, self.values(steps)
        hazards = expit(odds.values(steps))
        survival, later = _survival(hazards, steps), values[::-1].cumsum()[::-1] - values
        # ∂J/∂odds. Terminating also spares the cost of all later steps.
        pulls = hazards * ((1 - hazards) * survival * self.losses(steps) - later)
        slopes, bends = odds.expand(steps)
        bends = bends + slopes[:, :, None] * slopes[:, None, :]
        by_bonus, bonus_bends = self.ending.bonus.expand(steps)
        shares = survival * hazards * self._discounts(steps)
        gradients = survival[:, None] * gradients + pulls[:, None] * slopes
        hessians = survival[:, None, None] * hessians + np.abs(pulls)[:, None, None] * bends
        return gradients + shares[:, None] * by_bonus, hessians + shares[
            :, None, None
        ] * bonus_bends

    def losses(self, steps: Steps) -> Array:
        """What terminating at each step would lose."""
        assert self.ending is not None
        left: Array | float = (self.last - steps.step).astype(float)
        if self.endless:
            left = self.discount / (1 - self.discount)
        losses = (self.ending.forgone - self.floor) * left + self.ending.bonus.values(steps)
        return losses * self._discounts(steps)

    def _discounts(self, steps: Steps) -> Array | float:
        return (
            1.0
            if self.discount == 1
            else np.power(self.discount, steps.step - self.first, dtype=float)
        )

    def _weights(self, steps: Steps) -> Array:
        return np.where(steps.step == self.last, self.stay, 1.0) * self._discounts(steps)


def by_plan(values: Array, steps: Steps) -> Array:
    """A value for each step of some trajectories, as (plans, steps)."""
    return values.reshape(-1, steps.step[-1] - steps.step[0] + 1)


def _survival(hazards: Array, steps: Steps) -> Array:
    chances = by_plan(1 - hazards, steps)
    survival = np.ones_like(chances)
    np.cumprod(chances[:, :-1], axis=1, out=survival[:, 1:])
    return survival.ravel()
