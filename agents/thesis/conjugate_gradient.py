"""Conjugate gradients on the controls, with the gradient from the costates (thesis 4.4)."""

import math
from dataclasses import dataclass

import numpy as np

from motorlearn.agents.planning.lqr import Expansion, expand, sweep
from motorlearn.agents.planning.perturbation import control_gradient, curvature, respond
from motorlearn.agents.planning.problem import Guess, Plan, Problem, check_stopping, diverged
from motorlearn.arrays import Array

_MOST_TRIES = 12  # rollouts in a line search


@dataclass(frozen=True)
class ConjugateGradient:
    """Fletcher–Reeves directions, projected onto the control limits.

    A Riccati sweep supplies the plan's gains and the test of convergence, but never a step.

    Attributes:
        max_iterations: The limit when ``solve`` is given none.
        tolerance: Stop when a Newton step would gain less than this fraction of the cost.
    """

    max_iterations: int = 2000
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_stopping(self)

    @np.errstate(all="ignore")
    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        states, controls = problem.run(guess)
        cost = problem.total(states, controls)
        if not math.isfinite(cost):
            return diverged(problem, guess)
        expansion = expand(problem, states, controls)
        direction = previous = np.zeros_like(controls)
        gained, done, message = 0.0, 0, "Reached the iteration limit."
        for done in range(1, (iterations or self.max_iterations) + 1):  # noqa: B007
            slowing = gained <= self.tolerance * abs(cost) + 1e-14
            if slowing and sweep(expansion).gains_little(cost, self.tolerance):
                break
            downhill = _within_limits(expansion, -control_gradient(expansion))
            trial = None
            for direction in _directions(expansion, downhill, previous, direction):  # noqa: B020
                if trial := _line_search(problem, expansion, controls, cost, downhill, direction):
                    break
            if trial is None:
                message = "No step lowers the cost."
                break
            gained, previous = cost - trial[2], downhill
            states, controls, cost = trial
            expansion = expand(problem, states, controls)
        last = sweep(expansion)
        converged = last.gains_little(cost, self.tolerance)
        message = "Converged." if converged else message
        return Plan(states, controls, last.gains, cost, converged, message, done)


def _within_limits(expansion: Expansion, direction: Array) -> Array:
    """A direction without the entries that push against a limit."""
    room = np.where(direction < 0, expansion.below, expansion.above)
    return np.where(room == 0, 0.0, direction)


def _directions(expansion: Expansion, downhill: Array, previous: Array, last: Array) -> list[Array]:
    """The conjugate direction if there is one, then steepest descent to fall back on."""
    squared = np.vdot(downhill, downhill)
    # Powell's restart: gradients that are far from orthogonal show that conjugacy is lost.
    if not previous.any() or abs(np.vdot(downhill, previous)) > 0.5 * squared:
        return [downhill]
    weight = squared / np.vdot(previous, previous)
    conjugate = _within_limits(expansion, downhill + weight * np.where(downhill == 0, 0.0, last))
    return [conjugate, downhill]


def _line_search(
    problem: Problem,
    expansion: Expansion,
    controls: Array,
    cost: float,
    downhill: Array,
    direction: Array,
) -> tuple[Array, Array, float] | None:
    """The best trajectory along a direction, by parabolas, or None if none is cheaper."""
    descent = float(np.vdot(downhill, direction))
    if not 0 < descent < math.inf:
        return None
    bend = curvature(expansion, respond(expansion, direction))
    size = descent / bend if 0 < bend < math.inf else abs(cost) / descent
    best = None
    for _ in range(_MOST_TRIES):
        trial = problem.run(controls + size * direction)
        new_cost = problem.total(*trial)
        if new_cost < (best[2] if best else cost):
            best = (*trial, new_cost)
        elif best:
            break
        # The parabola through this cost, with the known value and slope at 0, is least at `ratio`.
        excess = new_cost - cost + size * descent
        ratio = size * descent / (2 * excess) if excess > 0 else math.inf
        if best and abs(ratio - 1) < 0.05:
            break
        size *= min(max(ratio, 0.1), 4.0)
    return best
