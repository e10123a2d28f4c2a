"""Escaping poor local optima: screened random restarts, homotopy and successive halving."""

import math
from dataclasses import replace

import numpy as np

from motorlearn.agents.planning.cost import Settling
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.agents.planning.window import solve_ahead
from motorlearn.arrays import Array

SCREENED = 12  # random sequences that are tried for each restart
# Each stage is (iterations, weight of the last step, share of the plans that enter it).
_DEADLINE = ((15, 1.0, 1.0), (20, 1.0, 0.7), (30, 1.0, 0.5), (50, 1.0, 0.5))
_SETTLE = ((15, 3.0, 1.0), (15, 30.0, 0.8), (20, 3e2, 0.7), (20, 3e3, 0.7), (25, 3e4, 0.7))


def restart(
    problem: Problem,
    planner: Planner,
    horizon: int,
    count: int,
    rng: np.random.Generator,
    near: Array | None = None,
    soon: float = math.inf,
) -> list[Plan]:
    """The survivors of ``count`` random starts, as guesses for a last solve.

    With ``near``, a third of the starts vary those controls. A ``Settling`` cost is best met by
    reaching some state early and staying there. So each start then aims at a shorter horizon,
    whose last step weighs more and more, and is held where it ends. Getting there takes no longer
    in a longer episode, so three starts in four aim within ``soon`` steps.
    """
    running = problem.cost.cost if isinstance(problem.cost, Settling) else None

    def staged(steps: int, weight: float) -> Problem:
        if running is None:
            return problem
        return replace(problem, cost=Settling(running, problem.first_step + steps - 1, weight))

    starts = []
    for number in range(count):
        reach = horizon if number % 4 == 3 else min(horizon, soon)
        steps = horizon if running is None else math.ceil(reach * rng.uniform(0.35, 0.7))
        tries = smooth_controls(problem, steps, SCREENED, rng)
        if near is not None and number % 3 == 0:
            tries = _crossed(near[:steps], tries, rng)
        starts.append(tries[staged(steps, 30.0).totals(tries).argmin()].copy())

    (iterations, weight, _), *later = _DEADLINE if running is None else _SETTLE
    plans = [planner.solve(staged(len(start), weight), start, iterations) for start in starts]
    for iterations, weight, share in later:
        plans = [
            planner.solve(staged(len(p.controls), weight), p, iterations)
            for p in _best(plans, share)
        ]
    return [_landed(problem, planner, plan, horizon) for plan in _best(plans, 0.7)]


def _landed(problem: Problem, planner: Planner, plan: Plan, horizon: int) -> Plan:
    """A guess that goes on from a shorter plan, in the equilibrium nearest to its end.

    An unstable one has a small basin, so the plan is first bent towards it by LQR's cost-to-go.
    """
    if (steps := len(plan.controls)) >= horizon:
        return plan
    n = len(problem.start)
    point = np.append(plan.states[-1], (problem.lower + problem.upper) / 2)
    for _ in range(3):  # Newton's method, with the shortest steps.
        drift, slopes = _drift(problem, point[:n], point[n:])
        point -= np.linalg.lstsq(slopes - np.eye(*slopes.shape), drift)[0]
    ending = replace(plan, states=np.vstack([plan.states[:-1], point[:n]]))
    return solve_ahead(planner, problem, held(problem, ending, horizon), 15, steps)


def _drift(problem: Problem, state: Array, control: Array) -> tuple[Array, Array]:
    """A step's change of state, and its Jacobian. Both are 0 if the dynamics diverge."""
    drift = problem.dynamics.simulate(state, control[None, None])[0, 1] - state
    slopes = problem.dynamics.linearise(state[None], control[None])[0]
    if not np.isfinite(drift.sum() + slopes.sum()):
        return np.zeros_like(drift), np.zeros_like(slopes)
    return drift, slopes


def _best(plans: list[Plan], share: float) -> list[Plan]:
    """The cheapest share of the plans, without those that have merged with a cheaper one."""
    kept: list[Plan] = []
    for plan in sorted(plans, key=lambda plan: plan.cost):
        if not any(_alike(plan.controls, other.controls) for other in kept):
            kept.append(plan)
    return kept[: math.ceil(share * len(plans))]


def _alike(first: Array, second: Array) -> bool:
    steps = min(len(first), len(second))
    return bool(np.abs(first[:steps] - second[:steps]).sum() < 0.15 * np.abs(first[:steps]).sum())


def smooth_controls(problem: Problem, steps: int, count: int, rng: np.random.Generator) -> Array:
    """Sums of three sinusoids, often saturated, of up to five cycles: (count, steps, controls)."""
    shape = (3, count, 1, len(problem.lower))
    time = np.arange(steps)[:, None] / steps
    waves = np.sin(2 * np.pi * (rng.uniform(0.5, 4.5, shape) * time + rng.random(shape)))
    fractions = np.clip((rng.normal(0, 1.5, shape) * waves).sum(axis=0), -1, 1)
    controls: Array = problem.lower + (fractions + 1) / 2 * (problem.upper - problem.lower)
    return controls


def held(problem: Problem, plan: Plan, horizon: int) -> Plan:
    """A guess that extends ``plan`` to the horizon, by holding its last state with LQR."""
    extra = horizon - len(plan.controls)
    if extra <= 0:
        return plan
    states = np.vstack([plan.states, np.tile(plan.states[-1], (extra, 1))])
    # The control that comes nearest to making the last state an equilibrium.
    drift, slopes = _drift(problem, plan.states[-1], plan.controls[-1])
    control = plan.controls[-1] - np.linalg.lstsq(slopes[:, len(drift) :], drift)[0]
    control = np.clip(control, problem.lower, problem.upper)
    controls = np.vstack([plan.controls, np.tile(control, (extra, 1))])
    return Plan(states, controls, lqr_gains(problem, states, controls), plan.cost)


def _crossed(controls: Array, tries: Array, rng: np.random.Generator) -> Array:
    """Copies of ``controls``, each with a stretch taken from one of ``tries``."""
    count, steps, _ = tries.shape
    time = np.arange(steps) / steps - rng.random((count, 1))
    return np.where((np.abs(time) < rng.uniform(0.1, 0.25, (count, 1)))[..., None], tries, controls)
