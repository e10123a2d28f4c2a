"""Noticing a system that leaps: one that is seen once a stride or a bounce, and is unstable.

Its steps are samples of a return map, and not of smooth motion. So no entry is another's speed, and
any error of a model is multiplied at every step.
"""

import math

import numpy as np

from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.arrays import Array, Mask

_LEAST_GROWTH = 1.5  # of an error in one step
_LEAST_CHANGE = 0.3  # of an entry's spread in one step
_LEAST_TURN = 0.65  # of a change, by which the next one differs
_MOST_GROWTH = 20.0  # of an error along a plan
_CUT_SHORT = 0.01  # the precision of a leap that ends the episode, and so may be incomplete
_SHORTEST = 3  # steps: one to get there, one to settle, and one to show that it has
_MOST_STEADINESS, _OFTEN = 0.5, 0.08  # of the stake; and the failures a step that call for it
_FEW_ROWS = 20  # with which any system may look unstable
_RIDGE = 0.01  # on standardised inputs


def leap_growth(space: StateSpace, rows: Rows) -> float | None:
    """The factor by which a step multiplies errors, if the system leaps."""
    going_on = ~rows.terminated
    if 2 * space.joints == space.moving or going_on.sum() < 2 or not rows.follows.any():
        return None
    if going_on.all() and rows.size < _FEW_ROWS:  # A truly unstable one would have failed.
        return None
    states, controls, after = space.transitions(rows)
    states, after = states[:, : space.moving], after[:, : space.moving]
    scale = spread(np.vstack([states, after]))
    changes = (after - states) / scale
    if not _is_abrupt(changes, rows.follows):
        return None
    inputs = np.hstack([states / scale, controls / spread(controls)])
    # The step that ends an episode may be cut short, or else be the only one to show the growth.
    growth = max(_growth(inputs, changes), _growth(inputs[going_on], changes[going_on]))
    # A few rows may match a joint by chance, but each one found speaks for smooth motion.
    needed = _LEAST_GROWTH * (1 + 2 * space.joints / space.moving)
    return growth if growth > needed else None


def _is_abrupt(changes: Array, follows: Mask) -> bool:
    """Whether most entries' changes, in spreads, are large and unlike the ones before."""
    sizes = np.sqrt(np.mean(changes**2, axis=0))
    turns = np.sqrt(np.mean(np.diff(changes, axis=0)[follows] ** 2, axis=0))
    # Over n steps, even a random walk's steps are √(6/n) of its spread.
    large = np.median(sizes) > max(_LEAST_CHANGE, math.sqrt(6 / len(changes)))
    return bool(large and np.median(turns / (sizes + 1e-300)) > _LEAST_TURN)


def leap_horizon(growth: float) -> int:
    """The steps until errors have grown large."""
    return max(math.ceil(math.log(_MOST_GROWTH) / math.log(growth)), _SHORTEST)


def leap_steadiness(rows: Rows) -> float:
    """The share of the stake to pay for an unsteady gait, which grows with the rate of failure."""
    return _MOST_STEADINESS * min(float(rows.terminated.mean()) / _OFTEN, 1.0) ** 2


def leap_precisions(samples: Samples, terminated: Mask) -> Array:
    """How much each leap tells about the usual ones. The wildest come just before a failure."""
    changes = samples.after - samples.states
    usual = np.median(np.abs(changes), axis=0) + 1e-3 * spread(changes)
    sizes = np.mean((changes / usual) ** 2, axis=1)
    precisions: Array = 1 / (1 + sizes / (np.median(sizes) + 1e-300)) ** 2
    return precisions * np.where(terminated, _CUT_SHORT, 1.0)


def _growth(inputs: Array, changes: Array) -> float:
    """The spectral radius of a linear model, whose ``inputs`` begin with the state."""
    inputs, n = inputs - inputs.mean(axis=0), changes.shape[1]
    gram = inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(gram, inputs.T @ changes)[:n]
    return float(np.abs(np.linalg.eigvals(np.eye(n) + slopes)).max())
