"""The Riccati sweep about a trajectory, with control limits (thesis 4.6.3)."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array, Mask
from motorlearn.kernel import jit


class Expansion(NamedTuple):
    """The linear dynamics and quadratic cost about a trajectory, and the room for its controls."""

    jacobians: Array
    gradients: Array
    hessians: Array
    below: Array
    above: Array


class Sweep(NamedTuple):
    """The solution of an expansion.

    A step of α·``changes`` under ``gains`` should change the cost by α·slope + α²·curvature.
    ``value_slopes[k]`` and ``value_hessians[k]`` are the derivatives of the cost-to-go in the state
    that step k leads to.
    """

    changes: Array
    gains: Array
    value_slopes: Array
    value_hessians: Array
    slope: float
    curvature: float

    def gains_little(self, cost: float, tolerance: float) -> bool:
        """Whether the whole step promises less than this fraction of the cost."""
        return -(self.slope + self.curvature) <= tolerance * abs(cost) + 1e-14


def expand(problem: Problem, states: Array, controls: Array) -> Expansion:
    return Expansion(
        problem.dynamics.linearise(states, controls),
        *problem.cost.expand(problem.steps(states, controls)),
        problem.lower - controls,
        problem.upper - controls,
    )


def sweep(expansion: Expansion, damping: float = 0.0) -> Sweep:
    """Solve an expansion, with ``damping`` added to each control's curvature.

    If the numbers overflow, the slope is NaN and the gains are zero.
    """
    result = Sweep(*_sweep(*expansion, damping))
    if np.isfinite(result.slope + result.gains.sum()):
        return result
    return result._replace(gains=np.zeros_like(result.gains), slope=np.nan)


def lqr_gains(problem: Problem, states: Array, controls: Array) -> Array:
    """Time-varying LQR gains about a trajectory, which need not obey the dynamics exactly."""
    return sweep(expand(problem, states, controls)).gains


@jit(fastmath={"contract"})
def _sweep(
    jacobians: Array, gradients: Array, hessians: Array, below: Array, above: Array, damping: float
) -> tuple[Array, Array, Array, Array, float, float]:
    steps, n, width = jacobians.shape
    m = width - n
    changes, gains = np.zeros((steps, m)), np.zeros((steps, m, n))
    value_slopes, value_hessians = np.zeros((steps, n)), np.zeros((steps, n, n))
    value_slope = np.zeros(n)
    q, big_q, partial = np.empty(width), np.empty((width, width)), np.empty((n, width))
    system, free, change = np.empty((m, width + 1)), np.empty(m, np.bool_), np.empty(m)
    slope = curvature = 0.0
    for k in range(steps - 1, -1, -1):
        # Add the cost-to-go to the cost on (x, u, x'), then eliminate x' = F·(x, u).
        for i in range(n):
            value_slopes[k, i] = value_slope[i]
            value_slope[i] += gradients[k, width + i]
            for j in range(width):
                total = hessians[k, width + i, j]
                for r in range(n):
                    weight = hessians[k, width + i, width + r] + value_hessians[k, i, r]
                    total += weight * jacobians[k, r, j]
                partial[i, j] = total
        for i in range(width):
            q[i] = gradients[k, i]
            for r in range(n):
                q[i] += jacobians[k, r, i] * value_slope[r]
            for j in range(i + 1):
                total = hessians[k, i, j]
                for r in range(n):
                    total += jacobians[k, r, i] * partial[r, j]
                    total += hessians[k, i, width + r] * jacobians[k, r, j]
                big_q[i, j] = big_q[j, i] = total

        _box_step(q, big_q, below, above, k, damping, system, free, change)
        for a in range(m):
            changes[k, a] = change[a]
            for i in range(n):
                gains[k, a, i] = -system[a, i] if free[a] else 0.0

        # The cost-to-go under the new policy.
        for i in range(n):
            value_slope[i] = q[i]
        for a in range(m):
            pull = 0.0
            for b in range(m):
                pull += big_q[n + a, n + b] * change[b]
            slope += change[a] * q[n + a]
            curvature += 0.5 * change[a] * pull
            for i in range(n):
                value_slope[i] += gains[k, a, i] * (q[n + a] + pull) + big_q[n + a, i] * change[a]
        for i in range(n if k else 0):
            for j in range(i + 1):
                total = big_q[i, j]
                for a in range(m):
                    total += gains[k, a, i] * big_q[n + a, j] + big_q[n + a, i] * gains[k, a, j]
                    for b in range(m):
                        total += gains[k, a, i] * big_q[n + a, n + b] * gains[k, b, j]
                value_hessians[k - 1, i, j] = value_hessians[k - 1, j, i] = total
    return changes, gains, value_slopes, value_hessians, slope, curvature


@jit(forceinline=True, _nrt=False)
def _box_step(
    q: Array,
    big_q: Array,
    below: Array,
    above: Array,
    k: int,
    damping: float,
    system: Array,
    free: Mask,
    change: Array,
) -> None:
    """Minimise one step's quadratic within its box, by active sets.

    Leaves Q_uu⁻¹·Q_ux for the ``free`` controls in the first columns of ``system``.
    """
    m, width = len(change), len(q)
    n = width - m
    for a in range(m):
        free[a], change[a] = True, 0.0
    for _ in range(2 * m + 1):
        for a in range(m):  # A clamped control's row just holds it where it is.
            for j in range(width):
                system[a, j] = big_q[n + a, j] if free[a] else 0.0
            system[a, n + a] += damping + 1e-12 if free[a] else 1.0
            system[a, width] = -q[n + a] if free[a] else change[a]
        for a in range(m):  # Gauss–Jordan elimination; the pivots are positive.
            scale = 1 / system[a, n + a]
            for j in range(width + 1):
                system[a, j] *= scale
            for b in range(m):
                factor = system[b, n + a] if b != a else 0.0
                for j in range(width + 1):
                    system[b, j] -= factor * system[a, j]
        settled = True
        for a in range(m):
            change[a] = min(max(system[a, width], below[k, a]), above[k, a])
            if free[a] and change[a] != system[a, width]:
                free[a], settled = False, m == 1
        for a in range(m if settled and m > 1 else 0):  # Release one that is pulled inwards.
            pull = q[n + a] + damping * change[a]
            for b in range(m):
                pull += big_q[n + a, n + b] * change[b]
            room = change[a] - below[k, a] if pull > 0 else above[k, a] - change[a]
            if settled and not free[a] and room > 0:
                free[a], settled = True, False
        if settled:
            break
