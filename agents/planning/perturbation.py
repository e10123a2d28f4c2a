"""First-order effects along a trajectory: forwards for a change of plan, backwards for costates."""

import numpy as np

from motorlearn.agents.planning.lqr import Expansion
from motorlearn.arrays import Array
from motorlearn.kernel import jit


def respond(expansion: Expansion, changes: Array, gains: Array | None = None) -> Array:
    """How each step's (state, control, next state) moves when the controls change.

    With ``gains``, the controls also react to the states, as far as their limits allow.
    """
    feedback = np.empty((0, 0, 0)) if gains is None else gains
    return _forwards(expansion.jacobians, changes, feedback, expansion.below, expansion.above)


def control_gradient(expansion: Expansion) -> Array:
    """∂H/∂u at each step, from the costate equation 4.9 run backwards: (steps, m)."""
    return _backwards(expansion.jacobians, expansion.gradients)


def curvature(expansion: Expansion, moves: Array) -> float:
    """The cost's second derivative along the ``moves`` that ``respond`` gave."""
    return float(np.vdot(moves, expansion.hessians @ moves[..., None]))


@jit()
def _forwards(jacobians: Array, changes: Array, gains: Array, below: Array, above: Array) -> Array:
    steps, n, width = jacobians.shape
    moves = np.zeros((steps, width + n))
    for k in range(steps):
        for i in range(n if k else 0):
            moves[k, i] = moves[k - 1, width + i]
        for a in range(width - n):
            change = changes[k, a]
            if gains.size:
                for i in range(n):
                    change += gains[k, a, i] * moves[k, i]
                change = min(max(change, below[k, a]), above[k, a])
            moves[k, n + a] = change
        for i in range(n):
            for j in range(width):
                moves[k, width + i] += jacobians[k, i, j] * moves[k, j]
    return moves


@jit()
def _backwards(jacobians: Array, gradients: Array) -> Array:
    steps, n, width = jacobians.shape
    result, costate, slopes = np.empty((steps, width - n)), np.zeros(n), np.empty(width)
    for k in range(steps - 1, -1, -1):
        for j in range(width):
            slopes[j] = gradients[k, j]
            for i in range(n):
                slopes[j] += jacobians[k, i, j] * (costate[i] + gradients[k, width + i])
        for i in range(n):
            costate[i] = slopes[i]
        for a in range(width - n):
            result[k, a] = slopes[n + a]
    return result
