"""Escaping poor local optima: screened random restarts, homotopy and successive halving."""

import math
from dataclasses import dataclass, replace

import numpy as np

from motorlearn.agents.planning.equilibrium import Equilibrium
from motorlearn.agents.planning.horizon import Aim, Horizon, by_plan
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.arrays import Array
from motorlearn.objective import Steps

SCREENED = 12  # random sequences that are tried for each restart
SOON = 250  # steps, within which most systems can reach a balance
_STILL, _AS_GOOD = 0.02, 0.1  # of each entry's spread, in a step; and of the stake
# Each stage is (iterations, weight of the aim, share of the plans that enter it).
_UNAIMED = ((15, 0.0, 1.0), (20, 0.0, 0.7), (30, 0.0, 0.5), (50, 0.0, 0.5))
_AIMED = ((12, 3.0, 1.0), (12, 30.0, 0.7), (15, 3e2, 0.6), (15, 3e3, 0.6), (20, 3e4, 0.7))
_SHORTEST, _LONGEST = 0.3, 0.85  # of the horizon, for getting to a target
_FIRST_TRIES, _GENERATIONS = 96, 6  # of a search by sampling


def restart(
    problem: Problem,
    planner: Planner,
    horizon: int,
    count: int,
    rng: np.random.Generator,
    near: Array | None = None,
) -> list[Plan]:
    """The survivors of ``count`` random starts. With ``near``, a third vary those controls."""
    starts = [_screened(problem, horizon, rng, near if k % 3 == 0 else None) for k in range(count)]
    (iterations, _, _), *later = _UNAIMED
    plans = [planner.solve(problem, start, iterations) for start in starts]
    for iterations, _, share in later:
        plans = [planner.solve(problem, plan, iterations) for plan in _best(plans, share)]
    return _best(plans, 0.7)


def restart_towards(
    problem: Problem,
    planner: Planner,
    target: Equilibrium,
    count: int,
    rng: np.random.Generator,
    stake: float,
    near: Array | None = None,
) -> list[Plan]:
    """The same, for plans that reach ``target`` early and then stay there.

    Each start takes a shorter horizon, whose last state is drawn ever harder to the target.
    ``stake`` is the usual cost of a step away from it.
    """
    whole = problem.cost
    assert isinstance(whole, Horizon)
    horizon, n = whole.last + 1 - problem.first_step, len(problem.start)
    metric = stake * np.diag(np.ones(n) / problem.scale**2) / n

    def staged(steps: int, weight: float) -> Problem:
        aim, last = (
            Aim(target.state, weight * metric, problem.wraps),
            problem.first_step + steps - 1,
        )
        return replace(problem, cost=replace(whole, last=last, stay=1.0, aim=aim))

    (iterations, weight, _), *later = _AIMED
    reach = min(horizon, max(SOON, horizon // 4))  # It takes no longer in a longer episode.
    starts = _passing_near(staged(math.ceil(_LONGEST * reach), 1.0), count // 2, rng)
    rest = count - len(starts)
    for k, share in enumerate((rng.permutation(rest) + rng.random(rest)) / max(rest, 1)):
        steps = math.ceil(
            (horizon if k % 4 == 3 else reach) * _SHORTEST * (_LONGEST / _SHORTEST) ** share
        )
        starts.append(_screened(staged(steps, 30.0), steps, rng, near if k % 3 == 0 else None))
    plans = [planner.solve(staged(len(start), weight), start, iterations) for start in starts]
    for iterations, weight, share in later:
        # A short plan must not look good just because it gives up sooner.
        judges = [staged(len(plan.controls), max(weight, 100.0)) for plan in plans]
        plans = [
            replace(p, cost=judge.total(p.states, p.controls))
            for p, judge in zip(plans, judges, strict=True)
        ]
        plans = [
            planner.solve(staged(len(plan.controls), weight), plan, iterations)
            for plan in _best(plans, share)
        ]
    # An unstable equilibrium has a small basin, so a plan is last bent by LQR's cost-to-go.
    landing, guesses = Aim(target.state, target.hessian / 2, problem.wraps), []
    for plan in _best(plans, 0.7):
        last = problem.first_step + len(plan.controls) - 1
        cost = replace(whole, last=last, stay=1.0, aim=landing)
        guesses.append(
            target.holding(problem, planner.solve(replace(problem, cost=cost), plan, 10), horizon)
        )
    return guesses


def arrives(problem: Problem, plan: Plan, target: Equilibrium | None, stake: float) -> bool:
    """Whether a plan ends at rest, somewhere about as good as the target."""
    if (
        target is None
        or not np.abs((plan.states[-1] - plan.states[-2]) / problem.scale).max() < _STILL
    ):
        return False
    assert isinstance(problem.cost, Horizon)
    last = problem.steps(plan.states[-2:], plan.controls[-1:])
    return bool(problem.cost.cost.values(last)[0] < target.cost + _AS_GOOD * stake)


def sample_widely(
    problem: Problem, sampler: Sampling, steps: int, rng: np.random.Generator
) -> Array:
    """The best open-loop controls that evolve from random ones, cheapest first."""
    tries, cost = sampler.random(problem, _FIRST_TRIES, steps, rng), problem.cost
    if isinstance(cost, Horizon) and cost.ending and cost.ending.sought:
        tries = sampler.evolve(replace(problem, cost=_Nearness(cost)), tries, _GENERATIONS, rng)
    return sampler.evolve(problem, tries, _GENERATIONS, rng)


def open_loop(problem: Problem, controls: Array) -> Plan:
    """Controls as a plan with no feedback."""
    states, controls = problem.run(controls)
    gains = np.zeros((*controls.shape, states.shape[1]))
    return Plan(states, controls, gains, problem.total(states, controls))


@dataclass(frozen=True)
class _Nearness:
    """Minus the highest log odds of terminating: a slope towards a goal that is out of reach."""

    horizon: Horizon

    def values(self, steps: Steps) -> Array:
        assert self.horizon.ending is not None
        odds = by_plan(self.horizon.ending.odds.values(steps), steps)
        return -np.diff(np.maximum.accumulate(np.minimum(odds, 5), axis=1), prepend=0).ravel()

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        raise TypeError("Nearness has no derivatives, and is for sampling alone.")


def _passing_near(problem: Problem, count: int, rng: np.random.Generator) -> list[Array]:
    """The random controls that pass nearest to the problem's aim soonest, each cut short there."""
    horizon = problem.cost
    assert isinstance(horizon, Horizon) and horizon.aim is not None
    steps = horizon.last + 1 - problem.first_step
    if not count or steps < 10:
        return []
    tries = Sampling().random(problem, SCREENED * count, steps, rng)
    rows = problem.many_steps(tries)
    running, misses = (
        horizon.cost.values(rows) - horizon.floor,
        horizon.aim.expand(rows.next_state)[0],
    )
    costs = by_plan(running, rows).cumsum(axis=1) + steps * by_plan(misses, rows)
    costs = np.nan_to_num(costs[:, steps // 10 :], nan=np.inf)
    lengths = 1.15 * (costs.argmin(axis=1) + steps // 10) + 3  # with time to come to rest
    return [tries[k, : int(lengths[k])] for k in np.argsort(costs.min(axis=1))[:count]]


def _screened(problem: Problem, steps: int, rng: np.random.Generator, near: Array | None) -> Array:
    """The best of some random controls: sums of three sinusoids, often saturated."""
    shape, time = (3, SCREENED, 1, len(problem.lower)), np.arange(steps) / steps
    waves = np.sin(2 * np.pi * (rng.uniform(0.5, 4.5, shape) * time[:, None] + rng.random(shape)))
    fractions = np.clip((rng.normal(0, 1.5, shape) * waves).sum(axis=0), -1, 1)
    tries = problem.lower + (fractions + 1) / 2 * (problem.upper - problem.lower)
    if near is not None:  # Each takes the place of a stretch of those controls.
        inside = np.abs(time - rng.random((SCREENED, 1))) < rng.uniform(0.1, 0.25, (SCREENED, 1))
        tries = np.where(inside[..., None], tries, near[:steps])
    best: Array = tries[problem.totals(tries).argmin()].copy()
    return best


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
