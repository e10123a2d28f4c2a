"""Learned and given rewards, as costs with derivatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.terms import Terms
from motorlearn.agents.planning.cost import Cost, convex
from motorlearn.arrays import Array, Indices
from motorlearn.objective import Steps

_NUDGE = 1e-3  # of an entry's spread, in finite differences
_MOST_CROSSED = 16  # A cost that reads more entries than this gets a diagonal Hessian.

# From a function's values to costs, and their slopes. Its own curvature is left out of Hessians.
Link = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class TermsCost:
    """A function of a step's variables, through a ``link``. It may apply to ``only`` one step."""

    space: StateSpace
    terms: Terms
    link: Link
    reads_next: bool = True
    only: int | None = None

    def values(self, steps: Steps) -> Array:
        rows, own = self._own(steps)
        values = np.zeros(len(steps.step))
        values[rows] = self.link(self.terms.values(self._variables(own)))[0]
        return values

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        (rows, own), (n, m) = self._own(steps), (steps.state.shape[1], steps.control.shape[1])
        gradients = np.zeros((len(steps.step), 2 * n + m))
        hessians = np.zeros((*gradients.shape, 2 * n + m))
        if not (len(own.step) and len(self.terms.directions)):
            return gradients, hessians
        values, by_direction, bends = self.terms.expand(self._variables(own))
        states, moving = own.next_state if self.reads_next else own.state, self.space.moving
        gains, slopes = self.link(values)[1], self.space.slopes(self.terms.directions, states)
        # Where the state, the controls and the previous controls lie in z.
        at = np.r_[self.reads_next * (n + m) + np.arange(moving), n : n + m, self.space.previous]
        gradients[rows[:, None], at] = gains[:, None] * (by_direction[:, None] @ slopes)[:, 0]
        bends = slopes.mT @ (gains[:, None, None] * bends) @ slopes
        hessians[rows[:, None, None], at[:, None], at] = convex(bends)
        return gradients, hessians

    def _own(self, steps: Steps) -> tuple[Indices, Steps]:
        if self.only is None:
            return np.arange(len(steps.step)), steps
        rows = np.flatnonzero(steps.step == self.only)
        return rows, steps.take(rows)

    def _variables(self, steps: Steps) -> Array:
        states = steps.next_state if self.reads_next else steps.state
        return self.space.variables(states, steps.control, steps.state, steps.context, steps.step)


@dataclass(frozen=True, eq=False)
class GivenCost:
    """``best`` less a user's reward, which is differentiated by central differences.

    Attributes:
        reward: From observations, scaled actions and next observations.
        scale: The spread of each entry of the state.
        bounds: The least and greatest states that it is asked about, (2, entries).
        span: The least and greatest rewards that count.
    """

    space: StateSpace
    reward: Callable[[Array, Array, Array], Array]
    best: float
    scale: Array
    bounds: Array
    span: tuple[float, float] = (-np.inf, np.inf)

    def values(self, steps: Steps) -> Array:
        before, after = self._seen(steps.state, steps, 0), self._seen(steps.next_state, steps, 1)
        # A rollout that has diverged is asked about at a corner, and must not look good there.
        lost = ~np.isfinite(steps.next_state.sum(axis=1))
        return np.where(lost, np.inf, self._costs(before, steps.control, after))

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        n, m = steps.state.shape[1], steps.control.shape[1]
        sizes = _NUDGE * np.concatenate([self.scale, np.ones(m), self.scale])
        controls = steps.control.clip(_NUDGE - 1, 1 - _NUDGE)

        def seen(states: Array, moves: Array, ahead: int) -> Array:
            """Most moves leave one of the two states alone, so each is worked out only once."""
            moved = np.append(True, moves[1:].any(axis=1))
            observations = self._seen(states + moves[moved, None], steps, ahead)
            rows = observations.reshape(moved.sum(), len(states), -1)
            return rows[np.where(moved, moved.cumsum() - 1, 0)].reshape(
                len(moves) * len(states), -1
            )

        def local(moves: Array) -> Array:
            moves = np.vstack([0 * sizes, moves * sizes])
            before, after = (
                seen(steps.state, moves[:, :n], 0),
                seen(steps.next_state, moves[:, -n:], 1),
            )
            actions = (controls + moves[:, None, n:-n]).reshape(-1, m)
            costs = self._costs(before, actions, after).reshape(len(moves), -1)
            changes: Array = np.nan_to_num(costs[1:] - costs[0], posinf=0, neginf=0)
            return changes

        with np.errstate(all="ignore"):
            return _differences(local, sizes)

    def _seen(self, states: Array, steps: Steps, ahead: int) -> Array:
        held = np.fmin(np.fmax(states, self.bounds[0]), self.bounds[1]).reshape(-1, len(self.scale))
        return self.space.observations(
            held, steps.context, np.resize(steps.step, len(held)) + ahead
        )

    def _costs(self, before: Array, controls: Array, after: Array) -> Array:
        rewards = self.reward(before, np.fmin(np.fmax(controls, -1), 1), after)
        return self.best - np.minimum(np.maximum(rewards, self.span[0]), self.span[1])


@dataclass(frozen=True)
class WithinEpisode:
    """A cost that is never told of a step beyond ``last``, though plans may run on past it."""

    cost: Cost
    last: int

    def values(self, steps: Steps) -> Array:
        return self.cost.values(steps._replace(step=np.minimum(steps.step, self.last)))

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        return self.cost.expand(steps._replace(step=np.minimum(steps.step, self.last)))


@dataclass(frozen=True, eq=False)
class Shown:
    """A cost that is not told of the motors' memory, with which states end."""

    cost: Cost
    space: StateSpace

    def values(self, steps: Steps) -> Array:
        return self.cost.values(self.space.shown(steps))

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        (rows, n), m, shown = steps.state.shape, steps.control.shape[1], len(self.space.entries)
        gradients, hessians = np.zeros((rows, 2 * n + m)), np.zeros((rows, 2 * n + m, 2 * n + m))
        at = np.r_[:shown, n : n + m + shown]
        gradients[:, at], hessians[:, at[:, None], at] = self.cost.expand(self.space.shown(steps))
        return gradients, hessians


@dataclass(frozen=True, eq=False)
class Unsteadiness:
    """Σ weight·(x′ − x)² over the entries of the state, at ``only`` one step."""

    weights: Array
    only: int

    def values(self, steps: Steps) -> Array:
        values: Array = (steps.next_state - steps.state) ** 2 @ self.weights
        return np.where(steps.step == self.only, values, 0.0)

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        n, m = steps.state.shape[1], steps.control.shape[1]
        change = np.hstack([-np.eye(n), np.zeros((n, m)), np.eye(n)])  # from (x, u, x′)
        weights = 2 * np.outer(steps.step == self.only, self.weights)
        gradients = (weights * (steps.next_state - steps.state)) @ change
        return gradients, change.T @ (weights[:, :, None] * change)


def _differences(function: Callable[[Array], Array], sizes: Array) -> tuple[Array, Array]:
    """Gradients and positive semi-definite Hessians.

    ``function`` maps moves (moves, entries), in units of ``sizes``, to changes (moves, rows).
    """
    width, units = len(sizes), np.eye(len(sizes))
    up, down = function(np.vstack([units, -units])).reshape(2, width, -1)
    read = np.flatnonzero((up != 0).any(axis=1) | (down != 0).any(axis=1))
    units, up, down, sizes = units[read], up[read], down[read], sizes[read]
    rows, count = up.shape[1], len(read)
    block = np.zeros((rows, count, count))
    block[:, range(count), range(count)] = (up + down).T
    if 1 < count <= _MOST_CROSSED:
        i, j = np.triu_indices(count, 1)
        block[:, i, j] = block[:, j, i] = (function(units[i] + units[j]) - up[i] - up[j]).T
    gradients, hessians = np.zeros((rows, width)), np.zeros((rows, width, width))
    gradients[:, read] = (up - down).T / (2 * sizes)
    hessians[:, read[:, None], read] = convex(block) / np.outer(sizes, sizes)
    return gradients, hessians
