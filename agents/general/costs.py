"""What plans are scored by: the return that the model expects, or a guide to somewhere better.

Whether a step counts depends on those before it, so these costs take whole trajectories, one after
another, as ``Problem`` gives them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from motorlearn.agents.general.layout import spread
from motorlearn.agents.general.model import WorldModel
from motorlearn.agents.general.recovery import Recovery
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array
from motorlearn.objective import Steps

_NUDGE = 1e-3  # of an entry's spread, in finite differences
_MOST_CROSSED = 16  # A cost that reads more entries than this gets a diagonal Hessian.
_CAUTION = 1e-3  # of the loss from a failure, for a step that strays one deviation
_MARGIN = 2.0  # in log odds from the brink, beyond which rewards outweigh any failure
_MOST_CAUTION = 0.1  # of what the state adds to a reward, so that the reward still sets the aim


@dataclass(frozen=True)
class Regret:
    """The expected discounted return that a plan loses against earning the best reward for ever.

    Attributes:
        discount: Of each further step.
        tail: What follows the plan: "nothing"; "stay", in its last state; or "settle", which is
            to stay in whichever of its states is best. That lets an open-loop plan be judged by
            where it gets to, when only feedback could keep it there.
        visited: If given, states far from these are hoped to pay more than the model says. Else a
            reward that it wrongly thinks poor would never be found out.
        recovery: If given, the last step also pays for the way back from where it ends. That has
            no derivatives.
    """

    model: WorldModel
    discount: float
    tail: str = "stay"
    visited: Array | None = None
    recovery: Recovery | None = None

    @property
    def loss(self) -> float:
        """What a typical termination loses. It is negative if that is the goal."""
        summary = self.model.summary
        return float(summary.best * self._steps_after(summary.centre[None])[0] - summary.ending)

    @property
    def caution(self) -> float:
        """What it costs a step to stray: failures yet to be met lie far from the start."""
        if self.model.hazard is None:
            return 0.0
        most = _MOST_CAUTION * self.model.summary.stakes or np.inf
        return min(_CAUTION * max(self.loss, 0.0), most)

    def values(self, steps: Steps) -> Array:
        costs, weights, _ = self._weighted(steps)
        if self.recovery:
            ends = self.model.held(steps.next_state[costs.shape[1] - 1 :: costs.shape[1]])
            costs[:, -1] += self.caution * self.recovery.strays(ends)
        return _unless_diverged(costs * weights, steps)

    def last_step(self, steps: Steps) -> int:
        """The last step of one trajectory that counts."""
        return int(np.flatnonzero(self._weighted(steps)[1][0])[-1])

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        (costs,), (weights,), (hazards,) = self._weighted(steps)
        # Terminating also spares the regret of all later steps.
        later = np.cumsum((costs * weights)[::-1])[::-1] - costs * weights
        spared = later / np.maximum(weights * (1 - hazards), 1e-300)
        if self.tail == "stay":
            spared[-1] = self._discount * costs[-1] * self._stay(hazards[-1])

        summary, (n, m) = self.model.summary, (steps.state.shape[1], steps.control.shape[1])
        sizes = _NUDGE * summary.scale * summary.moving
        sizes = np.concatenate([sizes, np.full(m, _NUDGE), sizes])
        points = np.hstack([steps.state, steps.control, steps.next_state])
        points[:, n : n + m] = steps.control.clip(_NUDGE - 1, 1 - _NUDGE)

        def local(moves: Array) -> Array:
            z = (points + moves[:, None] * sizes).reshape(-1, 2 * n + m)
            parts = self._rows(z[:, :n], z[:, n : n + m], z[:, n + m :])
            cost, hazard = (part.reshape(len(moves), -1) for part in parts)
            values: Array = (cost - hazard * spared) * weights
            return values

        with np.errstate(all="ignore"):
            return _differences(local, sizes)

    @property
    def _discount(self) -> float:
        return 1.0 if self.model.deadline and self.tail == "nothing" else self.discount

    def _firmed(self, odds: Array, brink: float) -> Array:
        """Log odds that fall from the ``brink`` the faster, the more a failure outweighs rewards.

        A fit to a few failures leaves a slight risk everywhere. Times a large loss, that would
        keep the agent from rewards that are safe, and so from ever finding that they are.
        """
        stakes = self.model.summary.stakes
        excess = self.loss / stakes if stakes else 0.0
        return odds + max(np.log(max(excess, 1.0)) / _MARGIN - 1, 0.0) * np.minimum(odds - brink, 0)

    def _stay(self, hazards: Array) -> Array:
        """How many times a step counts if it is repeated until it terminates."""
        return 1 / (1 - self._discount * (1 - hazards))

    def _steps_after(self, after: Array) -> Array:
        """The discounted steps that terminating here would forgo."""
        if self.model.deadline:
            return np.maximum(self.model.deadline.steps_left(after), 0)
        return np.full(len(after), self.discount / (1 - self.discount))

    def _rows(self, states: Array, controls: Array, after: Array) -> tuple[Array, Array]:
        """Each step's expected regret, and its chance of terminating."""
        model, summary = self.model, self.model.summary
        after = model.held(after)
        controls = np.fmin(np.fmax(controls, -1), 1)  # Feedback on a diverged state gives NaN.
        rewards = model.rewards(model.held(states), controls, after)
        costs, hazards = summary.best - rewards, np.zeros(len(after))
        if self.visited is not None:
            far = _gaps(model, after, self.visited) ** 4
            costs -= (summary.ceilings[0] - summary.best) * far / (1 + far)
        if model.hazard:
            hazards = expit(self._firmed(model.log_odds(after, rewards), model.hazard.brink))
            if caution := self.caution:
                home, scale = model.hazard.mean[:-1], model.hazard.scale[:-1]
                strayed = (((model.layout.features(after) - home) / scale) ** 2).mean(axis=1)
                effort = (controls**2).sum(axis=1) if model.controls.choices is None else 0.0
                costs += caution * (np.log1p(strayed) + effort)
        if model.deadline:
            hazards[model.deadline.steps_left(after) <= 0] = 1.0
        if len(ending := np.flatnonzero(hazards)):
            forgone = summary.best * self._steps_after(after[ending])
            costs[ending] += hazards[ending] * (forgone - model.bonuses(after[ending]))
        return costs, hazards

    def _weighted(self, steps: Steps) -> tuple[Array, Array, Array]:
        """Each step's regret, its weight in the total and its hazard, all (plans, steps)."""
        parts = self._rows(steps.state, steps.control, steps.next_state)
        costs, hazards = (_by_plan(part, steps) for part in parts)
        weights = np.ones_like(costs)
        weights[:, 1:] = np.cumprod(self._discount * (1 - hazards[:, :-1]), axis=1)
        if self.tail == "stay":
            weights[:, -1] *= self._stay(hazards[:, -1])
        elif self.tail == "settle":
            staying, paid = weights * self._stay(hazards), costs * weights
            last = (paid.cumsum(axis=1) - paid + costs * staying).argmin(axis=1)[:, None]
            time = np.arange(costs.shape[1])
            weights = np.where(time == last, staying, weights * (time < last))
        return costs, weights, hazards


class _Guide:
    """A cost for sampling alone."""

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        raise TypeError(f"{type(self).__name__} has no derivatives.")


@dataclass(frozen=True)
class Nearness(_Guide):
    """Minus the highest log odds of terminating: a slope towards a goal that is out of reach."""

    model: WorldModel

    def values(self, steps: Steps) -> Array:
        model = self.model
        after = model.held(steps.next_state)
        rewards = model.rewards(model.held(steps.state), steps.control, after)
        odds = _by_plan(model.log_odds(after, rewards), steps)
        highest = np.maximum.accumulate(np.minimum(odds, 5), axis=1)
        return _unless_diverged(-np.diff(highest, prepend=0), steps)


@dataclass(frozen=True, eq=False)
class Familiarity(_Guide):
    """Minus the distance from the nearest of the ``visited`` states, for exploring."""

    model: WorldModel
    visited: Array
    discount: float

    def values(self, steps: Steps) -> Array:
        gaps = _gaps(self.model, self.model.held(steps.next_state), self.visited)
        # Far from the data the model means little, so a longer way is hardly worth more.
        return _unless_diverged(-np.log1p(gaps) * self.discount**steps.step, steps)


def _gaps(model: WorldModel, states: Array, visited: Array) -> Array:
    """The distance from each state to the nearest visited one, in standard deviations."""
    known = encode(visited, model.layout.angles)
    scale = spread(known)
    gaps: Array = cdist(known / scale, encode(states, model.layout.angles) / scale).min(axis=0)
    return gaps


def _unless_diverged(values: Array, steps: Steps) -> Array:
    """A state that was held within bounds to be scored must not make a lost plan look good."""
    lost = ~np.isfinite(steps.next_state @ np.ones(steps.next_state.shape[1]))
    return np.where(lost, np.inf, values.ravel())


def _by_plan(values: Array, steps: Steps) -> Array:
    return values.reshape(-1, steps.step[-1] - steps.step[0] + 1)


def _differences(function: Callable[[Array], Array], sizes: Array) -> tuple[Array, Array]:
    """Gradients and positive semi-definite Hessians in the entries whose ``sizes`` are not 0.

    ``function`` maps moves (moves, entries), in units of ``sizes``, to values (moves, rows).
    """
    width, tried = len(sizes), np.flatnonzero(sizes)
    units = np.eye(width)[tried]
    values = function(np.vstack([np.zeros(width), units, -units]))
    up, down = (values[1:] - values[0]).reshape(2, len(tried), -1)
    read = (up != 0).any(axis=1) | (down != 0).any(axis=1)
    tried, units, up, down = tried[read], units[read], up[read], down[read]
    rows, count = values.shape[1], len(tried)
    block = np.zeros((rows, count, count))
    block[:, range(count), range(count)] = (up + down).T
    if 1 < count <= _MOST_CROSSED:
        i, j = np.triu_indices(count, 1)
        block[:, j, i] = (function(units[i] + units[j]) - values[0] - up[i] - up[j]).T
    curvatures, axes = np.linalg.eigh(np.nan_to_num(block, posinf=0, neginf=0))
    # Where the cost bends down, the size of the bend still says how far its slope holds.
    axes = axes / sizes[tried, None]
    gradients, hessians = np.zeros((rows, width)), np.zeros((rows, width, width))
    gradients[:, tried] = np.nan_to_num(up - down, posinf=0, neginf=0).T / (2 * sizes[tried])
    hessians[:, tried[:, None], tried] = (axes * np.abs(curvatures)[:, None]) @ axes.mT
    return gradients, hessians
