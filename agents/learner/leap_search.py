"""Planning a few leaps ahead, where the model means little beyond its data.

An optimiser is drawn to the model's errors. So every choice here is judged by its expected cost,
c + ½·Σ c″·σ², where σ is the model's uncertainty about the state that a step leads to.
"""

import math
from dataclasses import replace

import numpy as np

from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.costs import Unsteadiness
from motorlearn.agents.planning.cost import Sum
from motorlearn.agents.planning.horizon import Aim, Horizon
from motorlearn.agents.planning.lqr import Expansion, sweep
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.agents.planning.search import open_loop
from motorlearn.arrays import Array

_TRIES = 64  # random controls for each step
_ITERATIONS = 5
_BEYOND = 6  # steps that the terminal cost looks on for
_TEMPERED = 0.3  # of the stake, beyond which the terminal cost grows only as its logarithm
_FLAT = 1e-4  # of its steepest curvature, below which a direction is left alone


def steadied(problem: Problem, weight: float) -> Problem:
    """The problem that also charges ``weight`` if its last step moves each entry by its spread."""
    whole = problem.cost
    assert isinstance(whole, Horizon)
    shares = np.ones(len(problem.start)) / len(problem.start)
    unsteadiness = Unsteadiness(weight * shares / problem.scale**2, whole.last)
    return replace(problem, cost=replace(whole, cost=Sum((whole.cost, unsteadiness))))


def plan_leaps(
    problem: Problem, belief: Belief, planner: Planner, stake: float, rng: np.random.Generator
) -> Plan:
    """Choose each step in turn, and then improve them together.

    Any other guess would be far from the data by its second step.
    """
    whole, state, controls = problem.cost, problem.start, []
    assert isinstance(whole, Horizon)
    for step in range(problem.first_step, whole.last + 1):
        cost = replace(whole, first=step, last=step)
        single = replace(problem, cost=cost, start=state, first_step=step)
        plan = _improved(single, belief, planner, _best_try(single, belief, rng))
        controls.append(plan.controls[0])
        if math.isfinite(plan.cost):
            state = plan.states[-1]
    if math.isfinite(plan.cost):
        aim = _terminal_cost(single, plan, _TEMPERED * stake)
        problem = replace(problem, cost=replace(whole, aim=aim))
    return _improved(problem, belief, planner, np.array(controls))


def _best_try(single: Problem, belief: Belief, rng: np.random.Generator) -> Array:
    """The best of some random controls for a problem of one step, (1, controls)."""
    tries = rng.uniform(single.lower, single.upper, (_TRIES, 1, len(single.lower)))
    costs = single.totals(tries)
    cheapest = open_loop(single, tries[costs.argmin()])
    starts = np.tile(single.start, (_TRIES, 1))
    best: Array = tries[np.argmin(costs + _risks(single, belief, cheapest, starts, tries[:, 0]))]
    return best


def _improved(problem: Problem, belief: Belief, planner: Planner, controls: Array) -> Plan:
    """The planner's improvement on these controls, unless it adds more risk than it saves."""

    def expected(plan: Plan) -> float:
        if not math.isfinite(plan.cost):
            return math.inf
        risks = _risks(problem, belief, plan, plan.states[:-1], plan.controls)
        return plan.cost + float(risks.sum())

    solved = planner.solve(problem, controls, _ITERATIONS)
    best = min(solved, open_loop(problem, controls), key=expected)
    return replace(best, gains=solved.gains, converged=True)


def _risks(problem: Problem, belief: Belief, plan: Plan, states: Array, controls: Array) -> Array:
    """What uncertainty adds to the cost of each of these steps, with c″ as in the plan's first."""
    assert belief.motion is not None and isinstance(problem.cost, Horizon)
    first, n = problem.steps(plan.states[:2], plan.controls[:1]), belief.space.moving
    bends = problem.cost.cost.expand(first)[1][0].diagonal()[-len(problem.start) :][:n]
    deviations = belief.motion.model.uncertainty(states[:, :n], controls)
    risks: Array = np.nan_to_num(0.5 * deviations**2 @ bends, nan=np.inf)
    return risks


def _terminal_cost(single: Problem, plan: Plan, tempered: float) -> Aim | None:
    """The cost-to-go of a regulator that goes on from this plan of one step, linearised about it.

    Controls that are best for a few steps may feed a swing that the reward shows too late: the zero
    dynamics may be unstable. A linear model prices that swing, and cannot stray from the data.
    """
    assert isinstance(single.cost, Horizon)
    (before, after), m, steps = plan.states, len(single.lower), _BEYOND + 1
    jacobian = single.dynamics.linearise(plan.states, plan.controls)[0]
    gradient, hessian = single.cost.cost.expand(single.steps(plan.states, plan.controls))
    drift = np.zeros((steps + 1, len(before)))  # from ``before``, if the control is held
    for k in range(steps):
        drift[k + 1] = after - before + jacobian[:, :-m] @ drift[k]
    moves = np.hstack([drift[:-1], np.zeros((steps, m)), drift[1:] - drift[1]])
    jacobians, hessians = np.tile(jacobian, (steps, 1, 1)), np.tile(hessian, (steps, 1, 1))
    room = np.full((steps, m), np.inf)
    solution = sweep(Expansion(jacobians, gradient + moves @ hessian[0], hessians, -room, room))
    slope, bends = solution.value_slopes[0], solution.value_hessians[0]
    if not np.isfinite(slope.sum() + bends.sum()):
        return None
    scale = np.broadcast_to(single.scale, after.shape)
    inverse = np.linalg.pinv(bends * np.outer(scale, scale), _FLAT, hermitian=True)
    return Aim(after - scale * (inverse @ (scale * slope)), bends / 2, single.wraps, tempered)
