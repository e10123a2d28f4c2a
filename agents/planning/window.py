"""Improving only the next steps of a long plan, so that the work does not grow with its length."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from motorlearn.agents.planning.cost import Cost
from motorlearn.agents.planning.lqr import expand, sweep
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.arrays import Array
from motorlearn.objective import Steps

WINDOW = 150  # steps


class CostToGo(NamedTuple):
    """A quadratic about each of a plan's states after the first, or about just one."""

    states: Array
    values: Array
    slopes: Array
    hessians: Array


@dataclass(frozen=True)
class _Spliced(Plan):
    """A plan whose end is still that of an earlier one, whose cost-to-go it keeps."""

    to_go: CostToGo = field(kw_only=True)


@dataclass(frozen=True)
class _Rejoining:
    """A cost whose step ``last`` is also charged the cost-to-go of the state that it leads to."""

    cost: Cost
    last: int
    to_go: CostToGo

    def values(self, steps: Steps) -> Array:
        state, value, slope, hessian = self.to_go
        values, rows = self.cost.values(steps), steps.step == self.last
        gaps = steps.next_state[rows] - state
        values[rows] += value + ((slope + gaps @ hessian / 2) * gaps).sum(axis=1)
        return values

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        state, _, slope, hessian = self.to_go
        (gradients, hessians), rows, n = (
            self.cost.expand(steps),
            steps.step == self.last,
            len(state),
        )
        gradients[rows, -n:] += slope + (steps.next_state[rows] - state) @ hessian
        hessians[rows, -n:, -n:] += hessian
        return gradients, hessians


def solve_ahead(
    planner: Planner, problem: Problem, plan: Plan, iterations: int, window: int = WINDOW
) -> Plan:
    """Improve the first ``window`` steps of ``plan``. Its cost-to-go stands for the rest."""
    beyond = len(plan.controls) - window
    if beyond <= 0:
        return planner.solve(problem, plan, iterations)
    to_go = plan.to_go if isinstance(plan, _Spliced) else _cost_to_go(problem, plan)
    end = CostToGo(*(part[-beyond - 1] for part in to_go))
    cost = _Rejoining(problem.cost, problem.first_step + window - 1, end)
    head = Plan(plan.states[: window + 1], plan.controls[:window], plan.gains[:window], math.nan)
    new = planner.solve(replace(problem, cost=cost), head, iterations)
    return _Spliced(
        np.concatenate([new.states[:-1], plan.states[window:]]),
        np.concatenate([new.controls, plan.controls[window:]]),
        np.concatenate([new.gains, plan.gains[window:]]),
        new.cost,
        new.converged and plan.converged,
        new.message,
        new.iterations,
        to_go=to_go,
    )


@np.errstate(all="ignore")
def _cost_to_go(problem: Problem, plan: Plan) -> CostToGo:
    costs = problem.cost.values(problem.steps(plan.states, plan.controls))
    solution = sweep(expand(problem, plan.states, plan.controls))
    values = costs[::-1].cumsum()[::-1] - costs
    return CostToGo(plan.states[1:], values, solution.value_slopes, solution.value_hessians)
