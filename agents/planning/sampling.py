"""A planner that needs no derivatives: it breeds open-loop plans, and keeps the cheapest."""

import math
from dataclasses import dataclass

import numpy as np

from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import MOST_ITERATIONS, Guess, Plan, Problem, diverged
from motorlearn.arrays import Array
from motorlearn.options import check_count

_RANGES = {
    "population": (1, 10_000),
    "elites": (1, 10_000),
    "max_iterations": (1, MOST_ITERATIONS),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True, eq=False)
class Sampling:
    """An elitist evolution of control sequences, for costs with jumps and for discrete actions.

    Attributes:
        choices: The only controls allowed, (choices, m). By default, any within the bounds.
        population: The plans that are tried in an iteration.
        elites: The plans that survive one.
        max_iterations: The limit when ``solve`` is given none.
        seed: ``solve`` draws the same numbers at every call.
    """

    choices: Array | None = None
    population: int = 48
    elites: int = 6
    max_iterations: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        for name, limits in _RANGES.items():
            object.__setattr__(self, name, check_count(name, getattr(self, name), *limits))
        if self.choices is not None:
            choices = np.array(self.choices, dtype=float)
            if choices.ndim not in (1, 2) or not choices.size or not np.isfinite(choices).all():
                raise ValueError("choices must be finite numbers, a row for each allowed control.")
            object.__setattr__(self, "choices", choices.reshape(len(choices), -1))

    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        if self.choices is not None and self.choices.shape[1] != len(problem.lower):
            raise ValueError(f"Each of the choices must have {len(problem.lower)} entries.")
        count, rng = iterations or self.max_iterations, np.random.default_rng(self.seed)
        first = np.nan_to_num(problem.run(guess)[1])
        states, controls = problem.run(self.evolve(problem, first[None], count, rng)[0])
        if not math.isfinite(cost := problem.total(states, controls)):
            return diverged(problem, self._allowed(problem, first))
        gains = np.zeros((*controls.shape, states.shape[1]))
        if self.choices is None:
            gains = lqr_gains(problem, states, controls)
        return Plan(states, controls, gains, cost, False, "Reached the iteration limit.", count)

    def evolve(
        self, problem: Problem, plans: Array, iterations: int, rng: np.random.Generator
    ) -> Array:
        """The elites, cheapest first, that descend from ``plans`` (plans, steps, m)."""
        plans, costs = self._allowed(problem, plans), np.empty(0)
        for _ in range(iterations):
            plans = np.concatenate([plans, self._offspring(problem, plans, rng)])
            costs = np.append(costs, problem.totals(plans[len(costs) :]))
            # Plans of equal cost differ only where it is of no account, and would crowd out others.
            kept = np.unique(costs, return_index=True)[1][: self.elites]
            plans, costs = plans[kept], costs[kept]
        return plans

    def random(self, problem: Problem, count: int, steps: int, rng: np.random.Generator) -> Array:
        """Plans that hold each control for a while: some for a step or two, others for long."""
        if self.choices is not None:
            picks = rng.integers(len(self.choices), size=(count, steps))
            return _held(self.choices[picks], rng)
        middle, reach = _box(problem)
        sizes = np.where(rng.random((count, 1, 1)) < 0.6, 10.0, _log_uniform(0.03, 2, count, rng))
        levels = sizes * rng.uniform(-1, 1, (count, steps, len(middle)))
        return self._allowed(problem, middle + reach * _held(levels, rng))

    def _offspring(self, problem: Problem, parents: Array, rng: np.random.Generator) -> Array:
        count, steps = self.population, parents.shape[1]
        mothers, fathers, others = rng.integers(len(parents), size=(3, count))
        time, kinds = np.arange(steps), np.arange(count)[:, None] % 6
        # Changes favour the first steps, which are the ones that will be carried out.
        starts = np.floor(steps * rng.random((count, 1)) ** 2)
        lengths = np.ceil(_log_uniform(0.5, steps, count, rng)[:, 0])
        ends = np.where(kinds == 0, steps, starts + lengths)
        inside = ((time >= starts) & (time < ends))[..., None]

        # Kinds 0 and 1 get a new tail or stretch, and 2 and 3 go on a little earlier or later.
        shifts = np.ceil(lengths**0.5).astype(int) * ((kinds == 2) * 1 - (kinds == 3))
        sources = np.where(time >= starts, np.maximum(time + shifts, starts - 1), time)
        plans = parents[mothers[:, None], sources.clip(0, steps - 1).astype(int)]
        fresh, kinds = self.random(problem, count, steps, rng), kinds[..., None]
        if self.choices is not None:
            return np.where(inside & ((kinds < 2) | (kinds > 3)), fresh, plans)
        # Kind 4 is nudged, and 5 moves as its elders differ, which follows the cost's valleys.
        nudges = _log_uniform(0.003, 1, count, rng) * (fresh - _box(problem)[0]) * inside
        moves = rng.uniform(0.3, 1.5, (count, 1, 1)) * (parents[fathers] - parents[others])
        plans = plans + (kinds == 4) * nudges + (kinds == 5) * moves
        return self._allowed(problem, np.where(inside & (kinds < 2), fresh, plans))

    def _allowed(self, problem: Problem, controls: Array) -> Array:
        if self.choices is None:
            return np.clip(controls, problem.lower, problem.upper)
        gaps = (self.choices**2).sum(axis=1) - 2 * controls @ self.choices.T
        nearest: Array = self.choices[gaps.argmin(axis=-1)]
        return nearest


def _box(problem: Problem) -> tuple[Array, Array]:
    """The middle and half width of the bounds. Where there are none, the unit is the guess."""
    lower = np.where(np.isfinite(problem.lower), problem.lower, np.minimum(problem.upper - 2, -1))
    upper = np.where(np.isfinite(problem.upper), problem.upper, np.maximum(lower + 2, 1))
    return (upper + lower) / 2, (upper - lower) / 2


def _log_uniform(low: float, high: float, count: int, rng: np.random.Generator) -> Array:
    return np.exp(rng.uniform(np.log(low), np.log(high), (count, 1, 1)))


def _held(levels: Array, rng: np.random.Generator) -> Array:
    """Each plan's levels, with every one held until a switch that comes at the plan's own rate."""
    count, steps, _ = levels.shape
    switches = rng.random((count, steps)) < _log_uniform(min(3 / steps, 1), 1, count, rng)[:, 0]
    latest = np.maximum.accumulate(switches * np.arange(steps), axis=1)
    held: Array = levels[np.arange(count)[:, None], latest]
    return held
