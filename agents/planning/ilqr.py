"""Iterative LQR with control limits."""

import math
from dataclasses import dataclass

import numpy as np

from motorlearn.agents.planning.lqr import Sweep, expand, lqr_gains, sweep
from motorlearn.agents.planning.problem import Guess, Plan, Problem, check_stopping, diverged
from motorlearn.arrays import Array

_STEP_SIZES = (1.0, 0.4, 0.15, 0.05)
_LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e5
_UNLIMITED_SPAN = 1e6  # Too wide a range costs a few iterations, but too narrow a one stops early.


@dataclass(frozen=True)
class ILQR:
    """Gauss–Newton steps from a Riccati sweep, with a line search and Levenberg damping.

    Attributes:
        max_iterations: The limit when ``solve`` is given none.
        tolerance: Stop when a step would gain less than this fraction of the cost.
    """

    max_iterations: int = 200
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_stopping(self)

    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        states, controls = problem.run(guess)
        cost = problem.total(states, controls)
        if not math.isfinite(cost):
            return diverged(problem, guess)
        # Damping is in units of the cost of a step for each squared control range.
        span = float(np.max(problem.upper - problem.lower))
        unit = 1 / (len(controls) * (min(span, _UNLIMITED_SPAN) or 1) ** 2)
        damping, expansion, done = 0.0, None, 0
        gains = np.zeros((*controls.shape, states.shape[1]))
        converged, message = False, "Reached the iteration limit."
        for done in range(1, (iterations or self.max_iterations) + 1):  # noqa: B007
            expansion = expansion or expand(problem, states, controls)
            step = sweep(expansion, damping * unit * abs(cost))
            gains = step.gains
            if step.gains_little(cost, self.tolerance):
                # Under heavy damping, any step gains little.
                check = step if damping <= 1 else sweep(expansion)
                if check.gains_little(cost, self.tolerance):
                    gains, converged, message = check.gains, True, "Converged."
                    break
            size, trial = _line_search(problem, states, controls, cost, step)
            if trial is not None:
                (states, controls, cost), expansion = trial, None
            if size == 1:
                damping = damping / 4 if damping > _LEAST_DAMPING else 0.0
            elif size < _STEP_SIZES[1]:
                damping = max(damping, _LEAST_DAMPING * 10) * (3 if size else 20)
            # Limits far wider than the controls leave even this much damping too weak.
            if damping > _MOST_DAMPING and not -step.slope > 0.01 * abs(cost):
                gains, message = lqr_gains(problem, states, controls), "No step lowers the cost."
                break
        return Plan(states, controls, gains, cost, converged, message, done)


def _line_search(
    problem: Problem, states: Array, controls: Array, cost: float, step: Sweep
) -> tuple[float, tuple[Array, Array, float] | None]:
    """The longest step that earns a fair part of what it promised, or a size of 0."""
    for size in _STEP_SIZES if math.isfinite(step.slope) else ():
        trial = problem.follow(controls + size * step.changes, states, step.gains)
        new_cost = problem.total(*trial)
        if cost - new_cost > max(-0.02 * size * (step.slope + size * step.curvature), 0):
            return size, (*trial, new_cost)
    return 0.0, None
