"""Model-predictive control: search widely now and then, and keep the plan up to date between."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from motorlearn.agents.general.costs import Familiarity, Nearness, Regret
from motorlearn.agents.general.model import WorldModel
from motorlearn.agents.general.recovery import Recovery
from motorlearn.agents.planning.cost import Cost
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.planning.restarts import held
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.arrays import Array

_ON_COURSE = 0.1  # of an entry's spread
_REFRESH = 8  # steps for which a plan that stays on course is left alone
_PATIENCE = (10, 320)  # the least and most steps between searches
_MOST_GROWTH, _SHORTEST = 20.0, 15  # of errors along an open-loop plan, and its least steps
_FIRST_TRIES, _GENERATIONS = 96, 6  # of a search
_ILQR = ILQR(tolerance=1e-4)


class Course(NamedTuple):
    """The memory within an episode.

    Attributes:
        plan: From the next step on.
        step: Steps since the first plan.
        refresh: The step at which the plan is next improved.
        search: The step of the next search for a better one.
        patience: The steps between searches, which double while they find nothing.
    """

    plan: Plan
    step: int = 0
    refresh: int = 0
    search: int = 0
    patience: int = _PATIENCE[0]


@dataclass(frozen=True, eq=False)
class Pilot:
    """Chooses controls on a model. Given ``visited`` states, it is drawn to others."""

    model: WorldModel
    horizon: int
    discount: float
    seed: int
    visited: Array | None = None

    def steer(self, observation: Array, course: Course | None) -> tuple[Array, Course]:
        """The control for this step, and the course for the next."""
        near = course.plan.states[0] if course else None
        state = self.model.layout.states(observation[None], near)[0]
        strayed = np.abs((state - near) / self.model.summary.scale).max() if course else math.inf
        if course is None or course.step >= course.refresh or not strayed < _ON_COURSE:
            with np.errstate(all="ignore"):
                course = self._replan(state, course)
        plan = course.plan
        control = np.nan_to_num(plan.control(state, 0)).clip(-1, 1)
        return control, course._replace(plan=plan.after(1), step=course.step + 1)

    def _replan(self, state: Array, course: Course | None) -> Course:
        steps, tail = self.horizon, "stay" if self._smooth else "nothing"
        left = self._steps_left(state)
        if to_the_end := left <= 2 * steps:
            steps, tail = max(int(left), 1), "nothing"
        recovery = None if to_the_end else self._recovery
        cost: Cost = Regret(self.model, self.discount, tail, self.visited, recovery)
        if self.visited is not None and self.model.summary.flat:
            cost = Familiarity(self.model, self.visited, self.discount)
        limits = np.ones(self.model.controls.size)
        problem = Problem(self.model.dynamics, cost, state, -limits, limits)
        if course is None or not len(course.plan.controls):
            course = Course(_open_loop(problem, np.zeros((steps, len(limits)))))
        rng, plan = np.random.default_rng([self.seed, course.step]), _resized(course.plan, steps)
        if not (self._smooth or to_the_end):
            plan = _resized(plan, self._foreseeable(state, plan.controls))

        plan = self._improve(problem, plan, rng)
        _, step, _, search, patience = course
        if step >= search or not math.isfinite(plan.cost):
            found = self._search(problem, plan, rng)
            better = not plan.cost - found.cost <= 0.02 * abs(found.cost)
            plan = found if found.cost < plan.cost else plan
            patience = _PATIENCE[0] if better else min(2 * patience, _PATIENCE[1])
            search = step + patience
        refresh = step + min(_REFRESH if self._smooth else _REFRESH // 2, len(plan.controls))
        return Course(plan, step, refresh, search, patience)

    @property
    def _smooth(self) -> bool:
        """Whether plans can be improved by their derivatives."""
        roaming = self.visited is not None and self.model.summary.flat
        return self.model.controls.choices is None and not roaming

    @cached_property
    def _recovery(self) -> Recovery | None:
        cautious = Regret(self.model, self.discount).caution
        return Recovery.of(self.model, self.horizon) if cautious else None

    @property
    def _sampler(self) -> Sampling:
        return Sampling(self.model.controls.choices, population=36)

    def _steps_left(self, state: Array) -> float:
        if self.model.summary.one_step:
            return 1
        return float(self.model.deadline.steps_left(state)) if self.model.deadline else math.inf

    def _foreseeable(self, state: Array, controls: Array) -> int:
        """The steps before small errors have grown large, after which a plan means little."""
        scale = self.model.summary.scale
        starts = state + 1e-6 * scale * np.eye(len(state) + 1, len(state), -1)
        paths = self.model.dynamics.simulate(starts, np.tile(controls, (len(starts), 1, 1)))
        growth = np.abs((paths[1:] - paths[0]) / (1e-6 * scale)).max(axis=(0, 2))
        steps = int(np.cumprod(growth < _MOST_GROWTH).sum())
        return min(max(steps, _SHORTEST), len(controls))

    def _improve(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> Plan:
        if self._smooth:
            return _ILQR.solve(problem, plan, 3)
        return _open_loop(problem, self._sampler.evolve(problem, plan.controls[None], 2, rng)[0])

    def _search(self, problem: Problem, known: Plan, rng: np.random.Generator) -> Plan:
        """The best plan that a fresh start finds."""
        sampler, steps, cost = self._sampler, len(known.controls), problem.cost
        tries = sampler.random(problem, _FIRST_TRIES, steps, rng)
        if isinstance(cost, Regret) and self.model.hazard and cost.loss < 0:
            guided = replace(problem, cost=Nearness(self.model))
            tries = sampler.evolve(guided, tries, _GENERATIONS, rng)
        if not (self._smooth and isinstance(cost, Regret)):
            return _open_loop(problem, sampler.evolve(problem, tries, _GENERATIONS, rng)[0])

        rough = replace(cost, tail="settle") if cost.tail == "stay" else cost
        elites = sampler.evolve(replace(problem, cost=rough), tries, _GENERATIONS, rng)
        plans = [known]
        for controls in elites[:: max(len(elites) - 1, 1)]:  # the best and the last
            plan = _open_loop(problem, controls)
            if math.isfinite(plan.cost):
                last = rough.last_step(problem.steps(plan.states, plan.controls))
                plan = _ILQR.solve(problem, controls[: last + 1], 5)
                plan = held(problem, plan, steps) if math.isfinite(plan.cost) else plan
                plan = _resized(plan, steps) if len(plan.controls) < steps else plan
            plans.append(_ILQR.solve(problem, plan, 3))
        return _ILQR.solve(problem, min(plans, key=lambda plan: plan.cost), 10)


def _open_loop(problem: Problem, controls: Array) -> Plan:
    states, controls = problem.run(controls)
    gains = np.zeros((*controls.shape, states.shape[1]))
    return Plan(states, controls, gains, problem.total(states, controls))


def _resized(plan: Plan, steps: int) -> Plan:
    """``plan`` cut to this many steps, or drawn out by repeating its last."""
    rows = np.minimum(np.arange(steps + 1), len(plan.controls) - 1)
    return Plan(plan.states[rows], plan.controls[rows[:-1]], plan.gains[rows[:-1]], plan.cost)
