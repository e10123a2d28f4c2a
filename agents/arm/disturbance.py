"""Noticing that an arm is disturbed, and keeping torque in reserve to correct for it."""

from dataclasses import dataclass, replace

import numpy as np

from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array
from motorlearn.objective import Objective, Steps


def is_noisy(dynamics: Dynamics, states: Array, torques: Array, limits: Array) -> bool:
    """Whether a trajectory's steps typically miss by more than 0.2% of full torque would."""
    exact, nudged = (
        dynamics.simulate(states[:-1], (torques + extra)[:, None])[:, 1]
        for extra in (0, 0.002 * limits)
    )
    missed, moved = (np.linalg.norm(x - exact, axis=1) for x in (states[1:], nudged))
    return bool(np.median(missed) > np.median(moved))


def shaken(problem: Problem, objective: Objective, plan: Plan, rng: np.random.Generator) -> Plan:
    """The plan, costed halfway to what its own gains achieve with 2% of torque noise.

    Replanning recovers from more than the gains do, so the truth lies between the two.
    """
    problem = replace(problem, cost=LeastSquares(objective))
    noises = rng.normal(0, 0.02 * problem.upper, (12, *plan.controls.shape))
    runs = (problem.follow(plan.controls + noise, plan.states, plan.gains) for noise in noises)
    return replace(plan, cost=(plan.cost + sum(problem.total(*run) for run in runs) / 12) / 2)


@dataclass(frozen=True)
class Reserve:
    """An objective that also charges for torque above half its limit.

    The best way up to a balance uses all the torque, which leaves none to correct with. Full
    torque costs about half of ``step_cost``, the cost of a step at the start of the task.
    """

    objective: Objective
    limits: Array
    step_cost: float

    def __call__(self, steps: Steps, /) -> Array:
        excess = np.maximum(np.abs(steps.control) / self.limits - 0.5, 0)
        return np.hstack([self.objective(steps), (2.5 * self.step_cost) ** 0.5 * excess])
