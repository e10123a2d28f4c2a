"""Plans for a policy to imitate, from many situations and for a fixed amount of work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from motorlearn.agents.learner.controller import Controller, Situation
from motorlearn.agents.learner.imagination import Rollouts, Situations
from motorlearn.agents.planning.ilqr import ILQR
from motorlearn.agents.planning.problem import Guess, Plan, Planner, Problem
from motorlearn.agents.planning.search import open_loop
from motorlearn.arrays import Array

# Work is counted in iterations × steps, and not in seconds, so that a seed fixes the policy.
_OVERHEAD = 40  # steps, which take as long as an iteration's calls do
_FIRST_SEARCHING = 150_000  # the work before there is a policy
_SEARCHING, _REFINING = 25_000, 20_000  # the work in each later round
_ITERATIONS = 6  # on a policy's own run
_SAMPLED = 5  # iterations, which take as long as improving an open-loop plan does
_RESTARTS = 4
_SHORT = 5  # steps of a plan
_CLEARLY = 0.02  # of a plan's cost, by which a search must beat the policy's own plan
_AS_GOOD = 0.1  # of the stake, for the cost of a plan's last step


class Lesson(NamedTuple):
    """A plan, and the situation that it starts from."""

    now: Situation
    plan: Plan


@dataclass
class _Metered:
    """A planner that adds up its ``work``."""

    planner: Planner
    work: int = 0

    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        plan = self.planner.solve(problem, guess, iterations)
        self.count(plan, plan.iterations + 1)
        return plan

    def count(self, plan: Plan, iterations: int) -> None:
        self.work += iterations * (len(plan.controls) + _OVERHEAD)


class Teacher:
    """Improves on what a policy does, as ``controller`` would.

    Attributes:
        searched: The agent's own plan from ``start``, then those that searches have vouched for.
    """

    def __init__(self, controller: Controller, start: Situation, rng: np.random.Generator) -> None:
        planner = controller.planning.planner  # Of the planners, only iLQR is quick enough.
        self._meter, self.rng = _Metered(planner if isinstance(planner, ILQR) else ILQR()), rng
        self.planning = replace(controller.planning, planner=self._meter)
        self._restarts = min(controller.restarts, _RESTARTS)
        self.searched = [Lesson(start, controller.join(start).plan)]
        # A search for a short plan costs little more than refining one does.
        self._short = len(self.searched[0].plan.controls) <= _SHORT and not self.planning.samples
        self._as_good = self._highest_end(self.searched[0])

    def most_lessons(self, steps: int) -> int:
        """The most plans of this length that a round can afford."""
        return math.ceil(_REFINING / (3 * (steps + _OVERHEAD)))

    def begin(self, origins: Situations) -> None:
        """Search from as many of these as can be afforded, with no policy to help."""
        for index in self._afforded(len(origins.steps), _FIRST_SEARCHING):
            self._search(origins.one(index), None)

    def improve(self, runs: Rollouts) -> list[Lesson]:
        """Improve a policy's runs locally, and check some by searching, the lost ones first.

        It returns those that are neither lost nor checked.
        """
        if self._short:
            for index in self._afforded(len(runs.controls), _REFINING + _SEARCHING):
                self._search_briefly(runs.origins.one(index), runs.controls[index])
            return []
        lessons = [
            self._refine(runs.origins.one(index), runs.controls[index])
            for index in self._afforded(len(runs.controls), _REFINING)
        ]
        lessons.sort(key=self._lost)
        for _ in self._afforded(len(lessons), _SEARCHING):
            self._search(*lessons.pop())
        return [lesson for lesson in lessons if not self._lost(lesson)]

    def _afforded(self, count: int, work: int) -> Iterator[int]:
        """Count up until this much more work has been done."""
        enough = self._meter.work + work
        return takewhile(lambda _: self._meter.work < enough, range(count))

    def _refine(self, now: Situation, controls: Array) -> Lesson:
        planning = self.planning
        problem = planning.problem(now.state, now.context, now.step or 0)
        controls = controls[: planning.steps(problem)]
        if not planning.samples:
            return Lesson(now, planning.planner.solve(problem, controls, _ITERATIONS))
        plan = planning.resampled(problem, open_loop(problem, controls), self.rng)
        self._meter.count(plan, _SAMPLED)
        return Lesson(now, plan)

    def _search(self, now: Situation, own: Plan | None) -> None:
        """Keep the best plan that can be found, or the policy's ``own`` if it is nearly as good."""
        planning = self.planning
        problem, target = planning.begin(now.state, now.context, now.step or 0)
        sound = own and not self._lost(Lesson(now, own))
        known = own if own and sound else self._nearest(now, planning.steps(problem))
        plan = planning.search(problem, target, [known], self._restarts, self.rng, brief=True)[0]
        self._meter.count(plan, _SAMPLED * (5 if planning.samples else 2))
        if own and sound and not planning.samples:
            old, new = (problem.total(each.states, each.controls) for each in (own, plan))
            plan = plan if new + _CLEARLY * abs(new) < old else own
        self._keep(now, plan)

    def _search_briefly(self, now: Situation, controls: Array) -> None:
        """Keep the planner's own answer, with the policy's run as one of its guesses."""
        planning = self.planning
        problem, target = planning.begin(now.state, now.context, now.step or 0)
        known = open_loop(problem, controls[: planning.steps(problem)])
        self._keep(now, planning.search(problem, target, [known], 0, self.rng, brief=True)[0])

    def _keep(self, now: Situation, plan: Plan) -> None:
        if not self._lost(lesson := Lesson(now, plan)):
            self.searched.append(lesson)

    def _lost(self, lesson: Lesson) -> bool:
        """Whether a plan ends clearly worse than the agent's own does, in a poor local optimum."""
        return not (math.isfinite(lesson.plan.cost) and self._costs(lesson)[-1] <= self._as_good)

    def _highest_end(self, first: Lesson) -> float:
        """The most that a sound plan's last step costs, if plans are meant to end up somewhere."""
        planning, ending = self.planning, self.planning.objective.ending
        if planning.samples or planning.space.deadline or (ending and ending.sought):
            return math.inf
        costs = self._costs(first)
        return float(costs[3 * len(costs) // 4 :].max()) + _AS_GOOD * planning.stake

    def _costs(self, lesson: Lesson) -> Array:
        now, plan = lesson
        problem = self.planning.problem(now.state, now.context, now.step or 0)
        return self.planning.objective.cost.values(problem.steps(plan.states, plan.controls))

    def _nearest(self, now: Situation, steps: int) -> Plan:
        """The rest of the earlier plan that passes nearest, at this step if there is a deadline."""
        space, scale = self.planning.space, self.planning.belief.scale
        least, found = math.inf, self.searched[0].plan
        for _, plan in self.searched:
            places = np.arange(max(len(plan.controls) // 2, 1))
            if space.deadline:
                places = np.array([len(plan.controls) - steps])
            if places[0] < 0:
                continue
            states = space.near(plan.states[places], now.state)
            gaps = np.sum(((states - now.state) / scale) ** 2, axis=1)
            if gaps.min() < least:
                least, found = gaps.min(), plan.after(places[gaps.argmin()])
        return self._in_turn(found, now.state).resized(steps)

    def _in_turn(self, plan: Plan, state: Array) -> Plan:
        """The same plan, with its angles moved by whole turns to begin near this state."""
        turns = self.planning.space.near(plan.states[0], state) - plan.states[0]
        return replace(plan, states=plan.states + turns)
