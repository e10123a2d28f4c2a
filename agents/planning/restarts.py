"""Escaping poor local optima: screened random restarts, homotopy and successive halving."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motorlearn.agents.planning.cost import Settling
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Guess, Plan, Planner, Problem
from motorlearn.arrays import Array

SCREENED = 12  # random sequences that are tried for each restart
# Each stage is (iterations, weight of the last step, share of the plans that go on).
_DEADLINE = ((15, 1.0, 0.7), (20, 1.0, 0.5), (30, 1.0, 0.5), (50, 1.0, 0.6))
_SETTLE = ((15, 3.0, 0.8), (15, 30.0, 0.7), (20, 3e2, 0.7), (20, 3e3, 0.7), (25, 3e4, 0.7))


def restart(
    problem: Problem,
    planner: Planner,
    horizon: int,
    count: int,
    rng: np.random.Generator,
    *,
    settle: bool = False,
    near: Array | None = None,
) -> list[Plan]:
    """The survivors of ``count`` random starts, as guesses for a last solve.

    A task that goes on for ever is best done by reaching some state and staying there. With
    ``settle``, each start aims at a shorter horizon whose last step weighs more and more, and is
    then held where it ends. With ``near``, a third of the starts vary those controls.
    """
    starts = []
    for number in range(count):
        steps = max(round(horizon * rng.uniform(0.35, 0.7)), 1) if settle else horizon
        tries = smooth_controls(problem, steps, SCREENED, rng)
        if near is not None and number % 3 == 0:
            tries = _crossed(near[:steps], tries, rng)
        screen = replace(problem, cost=_settling(problem, steps, 30.0 if settle else 1.0))
        starts.append(tries[screen.totals(tries).argmin()])

    guesses: Sequence[Guess] = starts
    plans: list[Plan] = []
    for iterations, weight, share in _SETTLE if settle else _DEADLINE:
        plans = []
        for guess in guesses:
            steps = len(guess.controls if isinstance(guess, Plan) else guess)
            stage = replace(problem, cost=_settling(problem, steps, weight)) if settle else problem
            plans.append(planner.solve(stage, guess, iterations))
        plans.sort(key=lambda plan: plan.cost)
        guesses = plans = plans[: math.ceil(share * len(plans))]
    return [held(problem, plan, horizon) for plan in plans]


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
    end, control = plan.states[-1:], plan.controls[-1:]
    drift = problem.dynamics.simulate(end, control[None])[0, 1] - end[0]
    effect = problem.dynamics.linearise(end, control)[0, :, end.shape[1] :]
    if np.isfinite(drift.sum() + effect.sum()):
        control = np.clip(control - np.linalg.lstsq(effect, drift)[0], problem.lower, problem.upper)
    controls = np.vstack([plan.controls, np.tile(control, (extra, 1))])
    return Plan(states, controls, lqr_gains(problem, states, controls), plan.cost)


def _settling(problem: Problem, steps: int, weight: float) -> Settling:
    return Settling(problem.cost, problem.first_step + steps - 1, weight)


def _crossed(controls: Array, tries: Array, rng: np.random.Generator) -> Array:
    """Copies of ``controls``, each with a stretch taken from one of ``tries``."""
    count, steps, _ = tries.shape
    time = np.arange(steps) / steps - rng.random((count, 1))
    return np.where((np.abs(time) < rng.uniform(0.1, 0.25, (count, 1)))[..., None], tries, controls)
