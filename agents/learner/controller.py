"""Model-predictive control: search from each new start, and keep the plan up to date between."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.estimator import Estimate
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.planning.equilibrium import Equilibrium
from motorlearn.agents.planning.feedback import FeedbackLaw, Replanning
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.planning.search import arrives
from motorlearn.arrays import Array, Data

PATIENCE = (10, 160)  # the least and most steps between searches
_DELAY = 6  # steps, for each search so far
NEAR = 0.35  # of the entries' spreads, within which a start can join a plan made for another
_STRAYED, _RESAMPLE = (
    0.1,
    4,
)  # An open-loop plan is improved once this far off, or this many steps old.


class Nominal(NamedTuple):
    """A plan from the start of an episode, with the space and context that it was made for."""

    plan: Plan
    space: StateSpace
    context: Array

    def to_data(self) -> Data:
        return {"plan": self.plan.to_data(), "space": self.space.to_data(), "context": self.context}


def same_context(first: Array, second: Array) -> bool:
    """Whether they differ by no more than the error of a derived entry."""
    return first.shape == second.shape and bool(
        (np.abs(first - second) <= 1e-6 + 1e-3 * np.abs(second)).all()
    )


class Situation(NamedTuple):
    """The estimated state, the context, and the step about to be taken if there is a clock."""

    state: Array
    context: Array
    step: int | None

    @classmethod
    def of(cls, space: StateSpace, observation: Array, state: Array | None = None) -> Self:
        """With no better ``state``, it is the one that the observation shows."""
        state = space.states(observation) if state is None else state
        return cls(state, space.context(observation), space.step(observation))


class WarmStart(NamedTuple):
    """An agent's memory within an episode.

    Attributes:
        plan: From the next ``step`` on.
        target: The best equilibrium, if the task has no deadline.
        expected: The least that the plan has cost since the last search.
        next_search: The step before which there is no search for a better plan.
        patience: The steps between searches, which double each time.
        searches: How many there have been within the episode. Each puts the next off further, even
            after a surprise, which bounds an episode's time.
        stale: Whether the plan was found on a model fitted to a small part of the present data,
            or a controller in a hurry has put off a search.
        estimate: Of the state before the last step, if estimates depend on earlier ones.
        backup: The safety filter's way on from the next step.
        trust: What the model has earned in this episode, if there are limits.
    """

    plan: Plan
    step: int
    space: StateSpace
    context: Array
    target: Equilibrium | None = None
    expected: float = math.inf
    next_search: int = 0
    patience: int = PATIENCE[0]
    searches: int = 0
    stale: bool = False
    estimate: Estimate | None = None
    backup: Plan | None = None
    trust: float | None = None

    @property
    def planned_angles(self) -> Array:
        return self.plan.states[:, self.space.positions]


@dataclass(frozen=True, eq=False)
class Controller:
    """Chooses controls. It starts from the ``nominal`` plan, if that begins near enough.

    One in a ``hurry`` never searches. It makes do, and marks its memory as stale.
    """

    planning: Planning
    feedback: FeedbackLaw
    restarts: int
    seed: int
    nominal: Nominal | None = None
    hurry: bool = False
    _searched: dict[bytes, WarmStart] = field(default_factory=dict, init=False)

    def steer(self, now: Situation, memory: WarmStart | None) -> tuple[Array, WarmStart]:
        """The control for this step, and the memory for the next."""
        planning, warm = self.planning, True
        with np.errstate(all="ignore"):
            if memory is None or not self._applies(now, memory):
                memory, warm = self.join(now), self.hurry
            problem, memory = self._problem(now, memory)
            if planning.samples:
                control, plan = self._sampled(problem, memory)
            else:
                control, plan = self.feedback.act(problem, memory.plan, warm)
            memory = memory._replace(plan=plan)
            if self.hurry:
                memory = memory._replace(stale=memory.stale or self._lost(problem, memory))
            elif self._lost(problem, memory):
                memory = self.search_again(now, memory)
                control, plan = memory.plan.control(problem.start, 0), memory.plan
        if len(plan.controls) > 1:
            expected = min(memory.expected, plan.cost)
            memory = memory._replace(plan=plan.after(1), step=memory.step + 1, expected=expected)
        return np.nan_to_num(control), memory

    def join(self, now: Situation) -> WarmStart:
        """A plan from the present step, for a situation that comes with no history."""
        planning, space, nominal = self.planning, self.planning.space, self.nominal
        state, step = now.state, now.step
        nominal = None if planning.afresh else nominal
        if nominal and nominal.space.same(space) and len(nominal.context) == len(now.context):
            states = nominal.plan.states[: max(2 * len(nominal.plan.states) // 3, 1)]
            gaps = self._gaps(now, states)
            # The nearest point of the plan stands in for a clock.
            place = step if space.deadline and step is not None else int(gaps.argmin())
            if (
                (space.deadline and planning.fully_driven)
                or gaps[min(place, len(gaps) - 1)] < NEAR**2
                or (space.deadline and place)
            ):
                return self._adapted(now, nominal, place, place if step is None else step)
        if self.hurry and not planning.afresh:  # A search of a few leaps is quick.
            problem = planning.problem(state, now.context, step or 0)
            return self.following(planning.resting(problem), problem, None)._replace(stale=True)
        if (key := np.r_[state, now.context, step or 0].tobytes()) not in self._searched:
            problem, target = planning.begin(state, now.context, step or 0)
            plan = planning.search(
                problem, target, [], self.restarts, np.random.default_rng(self.seed)
            )[0]
            self._searched.clear()
            self._searched[key] = self.following(plan, problem, target)
        return self._searched[key]

    def caught_up(self, now: Situation, memory: WarmStart, age: int) -> WarmStart | None:
        """A memory from ``age`` steps ago, moved on to the present if its plan still applies."""
        space, plan = self.planning.space, memory.plan
        if not memory.space.same(space) or (space.deadline and age >= len(plan.controls)):
            return None
        place, step = age, memory.step + age
        if not space.deadline:
            gaps = self._gaps(now, plan.states[: min(age + 1, len(plan.controls))])
            if not gaps[place := int(gaps.argmin())] < NEAR**2:
                return None
        return memory._replace(plan=plan.after(place), step=step)

    def _gaps(self, now: Situation, states: Array) -> Array:
        """The mean squared distance from the present state to each of these, in spreads."""
        gaps = (self.planning.space.near(now.state, states) - states) / self.planning.belief.scale
        squares: Array = np.mean(gaps**2, axis=1)
        return squares

    def following(self, plan: Plan, problem: Problem, target: Equilibrium | None) -> WarmStart:
        step = problem.first_step
        return WarmStart(
            plan,
            step,
            self.planning.space,
            problem.context,
            target,
            plan.cost,
            step + (PATIENCE[0] if self.planning.samples else 1),
        )

    def problem_of(self, memory: WarmStart) -> Problem:
        """The problem that the plan in hand is for."""
        plan = memory.plan
        return self.planning.problem(
            plan.states[0], memory.context, memory.step, len(plan.controls), memory.target
        )

    def revised(
        self, now: Situation, memory: WarmStart | None, surprised: bool
    ) -> WarmStart | None:
        """The memory after a new fit. One that was ``surprised`` may have hidden a better plan."""
        planning, space = self.planning, self.planning.space
        if (
            memory is None
            or not memory.space.same(space)
            or planning.samples != (not memory.plan.gains.any())
        ):
            return None
        state, context = (
            space.near(now.state, memory.plan.states[0]),
            now.context,
        )
        problem, target = planning.begin(state, context, memory.step)
        plan = memory.plan.resized(planning.steps(problem))
        plan = plan if planning.samples else planning.planner.solve(problem, plan, 20)
        memory = memory._replace(
            plan=plan, space=space, context=context, target=target, expected=plan.cost
        )
        soon = min(memory.next_search, memory.step + PATIENCE[0] // 2 + _DELAY * memory.searches)
        return memory._replace(next_search=soon, patience=PATIENCE[0]) if surprised else memory

    def search_again(self, now: Situation, memory: WarmStart) -> WarmStart:
        """The memory after a search within an episode, which is shorter than one at its start."""
        planning, space, step = self.planning, self.planning.space, memory.step
        state = space.near(now.state, memory.plan.states[0])
        problem = planning.problem(state, now.context, step, target=memory.target)
        known, rng = (
            memory.plan.resized(planning.steps(problem)),
            np.random.default_rng([self.seed, step]),
        )
        plan = planning.search(
            problem, memory.target, [known], math.ceil(self.restarts / 4), rng, brief=True
        )[0]
        delay = _DELAY * memory.searches
        patience = min(2 * memory.patience, 2 * PATIENCE[0] if planning.samples else PATIENCE[1])
        return memory._replace(
            plan=plan,
            expected=plan.cost,
            next_search=step + patience + delay,
            patience=patience,
            stale=False,
            searches=memory.searches + (not planning.samples),
        )

    def _applies(self, now: Situation, memory: WarmStart) -> bool:
        """Whether the memory is of this episode, in these coordinates and with about this goal."""
        space = self.planning.space
        if (
            self.planning.belief.one_step
            or self.planning.afresh
            or not memory.space.same(space)
            or now.step not in (None, memory.step)
        ):
            return False
        context = now.context
        if context.shape != memory.context.shape:
            return False
        size = np.abs(memory.context).sum() + self.planning.reach
        return bool(np.abs(context - memory.context).sum() <= 0.2 * size)

    def _problem(self, now: Situation, memory: WarmStart) -> tuple[Problem, WarmStart]:
        """The problem at this step. With no deadline, the plan is drawn out as it runs short."""
        planning, space, plan = self.planning, self.planning.space, memory.plan
        state, context = space.near(now.state, plan.states[0]), now.context
        if (
            not (space.deadline or planning.samples)
            and 3 * len(plan.controls) <= 2 * planning.horizon
        ):
            plan = plan.resized(planning.horizon)
        if not same_context(context, memory.context):
            plan, memory = replace(plan, converged=False), memory._replace(context=context)
        problem = planning.problem(state, context, memory.step, len(plan.controls), memory.target)
        return problem, memory._replace(plan=plan)

    def _sampled(self, problem: Problem, memory: WarmStart) -> tuple[Array, Plan]:
        plan, step = memory.plan, memory.step
        strayed = not np.abs((problem.start - plan.states[0]) / problem.scale).max() < _STRAYED
        due = isinstance(self.feedback, Replanning) and (strayed or step % _RESAMPLE == 0)
        if due or len(plan.controls) == 1:
            plan = self.planning.resampled(problem, plan, np.random.default_rng([self.seed, step]))
        return plan.controls[0], plan

    def _lost(self, problem: Problem, memory: WarmStart) -> bool:
        """Whether it is time to look for a better plan than one that has no end in sight."""
        planning, plan = self.planning, memory.plan
        searches = self.hurry or isinstance(self.feedback, Replanning)
        if memory.step < memory.next_search or not searches:
            return False
        if planning.samples or memory.stale or not math.isfinite(plan.cost):
            return True
        if planning.space.deadline:
            return False
        slipped = plan.cost > memory.expected + 0.3 * abs(memory.expected) + 10 * planning.stake
        return slipped or (
            memory.step % PATIENCE[0] == 0
            and not arrives(problem, plan, memory.target, planning.stake)
        )

    def _adapted(self, now: Situation, nominal: Nominal, place: int, step: int) -> WarmStart:
        """The nominal plan from ``place`` on, in a context that an action may have to wait for."""
        planning, space, plan = self.planning, self.planning.space, nominal.plan.after(place)
        state, context = space.near(now.state, plan.states[0]), now.context
        if self.hurry:
            problem, target = planning.problem(state, context, step), None
        else:
            problem, target = planning.begin(state, context, step)
        if len(plan.controls) > planning.steps(problem):
            plan = plan.resized(planning.steps(problem))
        if self.hurry and not same_context(context, nominal.context):
            plan = replace(plan, converged=False)
            return self.following(plan, problem, None)._replace(stale=True)
        if not same_context(context, nominal.context):
            plan = planning.moved(
                problem, target, plan.resized(planning.steps(problem)), nominal.context, self.seed
            )
        # If the plan cannot be brought to this start, there is a search at once.
        return self.following(plan, problem, target)._replace(next_search=step)
