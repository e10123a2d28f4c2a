"""What the learning agents and the oracle share: planning an arm's episode, and following it."""

import dataclasses
import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from motorlearn.agents.arm.disturbance import Reserve, is_noisy, shaken
from motorlearn.agents.arm.layout import ArmLayout
from motorlearn.agents.arm.standing import standing
from motorlearn.agents.arm.trial import Course, Trial
from motorlearn.agents.planning.catalogue import make_feedback, make_planner
from motorlearn.agents.planning.cost import Cost, LeastSquares, Settling
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.agents.planning.problem import Guess, Plan, Problem
from motorlearn.agents.planning.restarts import restart
from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.options import check_count

SOLVE_ITERATIONS = 60
SOON = 5.0  # seconds, within which most arms can reach a balance
MOST_RESTART_STEPS = 10**7  # A search holds all its plans at once.


@dataclasses.dataclass(frozen=True)
class PlanningSettings:
    """How an agent plans.

    Attributes:
        planner: The trajectory optimiser.
        feedback: How the plan is followed.
        restarts: Random starts in a search for a plan, if the task is not an easy one.
    """

    planner: str = "ilqr"
    feedback: str = "replan"
    restarts: int = 24

    def __post_init__(self) -> None:
        object.__setattr__(self, "restarts", check_count("restarts", self.restarts, 0, 10_000))


class Intent(NamedTuple):
    """A plan for a whole episode, and the context that it was made for."""

    plan: Plan
    context: Array


class ArmController(StepwiseAgent):
    """Plans on the dynamics that a subclass provides.

    Attributes:
        intent: The plan that it follows when it does its best, once it has one.
        disturbed: Whether it has seen that the arm does not do the same thing twice.
    """

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.layout = ArmLayout(world)
        horizon = self.layout.task.horizon
        if settings.restarts * horizon > MOST_RESTART_STEPS:
            raise ValueError(
                f"restarts × the horizon must be at most {MOST_RESTART_STEPS:,}, not "
                f"{settings.restarts:,} × {horizon:,}."
            )
        self.planner = make_planner(settings.planner)
        self.feedback = make_feedback(settings.feedback, self.planner)
        self.intent: Intent | None = None
        self._sketch: Intent | None = None  # spares `predict` a search each time there is no intent
        self.disturbed = False
        # With no deadline, the last third of the plan stays ahead of the arm for ever.
        self._last_step = horizon - 1 if self.layout.has_clock else horizon * 2 // 3
        self._step_cost = 0.0  # of the first step, which gives the scale of the objective

    @property
    @abstractmethod
    def dynamics(self) -> Dynamics | None:
        """What it plans on, or None while it knows nothing."""

    @property
    def _restarts(self) -> int:
        """How many random starts a search is worth."""
        return int(self.settings.restarts)

    @property
    def _careful(self) -> bool:
        """Whether plans must withstand disturbances for ever, so that one slip loses all."""
        return self.disturbed and not self.layout.has_clock

    def _act(
        self, observation: Array, memory: Course | None, rng: np.random.Generator | None
    ) -> tuple[Array, Course | None]:
        torque, course = self._steer(observation, memory)
        if rng is not None:
            torque = torque + rng.normal(0, 0.02 * self.layout.limits)
        return self.layout.action(torque, observation), course

    def _steer(self, observation: Array, course: Course | None) -> tuple[Array, Course | None]:
        """The torque for this step, and the course for the next."""
        layout, warm = self.layout, True
        if self.dynamics is None:
            return layout.idle(layout.state(observation)), None
        if course is None or layout.step(observation) not in (None, course.step):
            course, warm = self._join(observation), False
        plan = course.plan
        problem = self._problem(observation, course.step, plan.states[0])
        torque, plan = self.feedback.act(problem, plan, warm)
        if course.step >= self._last_step:
            return torque, Course(plan, course.step, layout.joints)
        return torque, Course(plan.after(1), course.step + 1, layout.joints)

    def _join(self, observation: Array) -> Course:
        """A course from the present step, for an observation that comes with no history."""
        layout, intent = self.layout, self.intent or self._sketch
        step, rng = layout.step(observation), np.random.default_rng(self.seed)
        if intent is None:
            problem = self._problem(observation, step or 0)
            plan = self._search(problem, [], self._restarts, rng)[0]
            self._sketch = None if step else Intent(plan, problem.context)
            return Course(plan, step or 0, layout.joints)
        if step is None:  # The nearest point of the plan stands in for a clock.
            states = intent.plan.states[: self._last_step + 1]
            gaps = layout.turned(layout.state(observation), states) - states
            gaps[:, layout.joints :] *= 0.2
            step = int((gaps**2).sum(axis=1).argmin())
        plan = intent.plan.after(step)
        if not np.array_equal(layout.context(observation), intent.context):
            problem = self._problem(observation, step, plan.states[0])
            plan = self._adapted(problem, Intent(plan, intent.context), rng)
        return Course(plan, step, layout.joints)

    def _adapted(self, problem: Problem, intent: Intent, rng: np.random.Generator) -> Plan:
        """A plan for a new context, which an action has to wait for."""
        plan, context = intent
        if not self.layout.fully_driven:
            return self._search(problem, [plan], 0, rng)[0]
        # One leap to a far goal can land in a poor valley, so the context moves there in stages.
        for share in (0.2, 0.4, 0.6, 0.8):
            between = context + share * (problem.context - context)
            plan = self.planner.solve(dataclasses.replace(problem, context=between), plan, 1)
        # A fresh guess gets a short chance too, in case no path leads from one task to the other.
        rivals = (self.planner.solve(problem, guess, 2) for guess in (plan, self._rest(problem)))
        return self.planner.solve(problem, min(rivals, key=lambda rival: rival.cost))

    def _problem(self, observation: Array, step: int, near: Array | None = None) -> Problem:
        layout, dynamics = self.layout, self.dynamics
        assert dynamics is not None
        start, context = layout.state(observation, near), layout.context(observation)
        objective = layout.task.objective
        if self._careful:
            objective = Reserve(objective, layout.limits, self._step_cost)
        cost: Cost = LeastSquares(objective)
        if not layout.has_clock:
            cost = Settling(cost, layout.task.horizon - 1, layout.task.horizon)
        return Problem(dynamics, cost, start, -layout.limits, layout.limits, step, context)

    def _notice_disturbances(self, trial: Trial) -> None:
        """Look in a finished trial for a new start, or steps that the dynamics don't explain."""
        assert self.dynamics is not None
        states, torques, intent = np.array(trial.states), np.array(trial.torques), self.intent
        varied = intent is not None and not np.array_equal(states[0], intent.plan.states[0])
        self.disturbed = varied or is_noisy(self.dynamics, states, torques, self.layout.limits)
        self._step_cost = abs(trial.costs[0])

    def _search(
        self, problem: Problem, known: list[Guess], restarts: int, rng: np.random.Generator
    ) -> list[Plan]:
        """Plans to the end of the episode, from known guesses and new ones, cheapest first."""
        layout, planner = self.layout, self.planner
        rest, steps = self._rest(problem), layout.task.horizon - problem.first_step
        plans = [planner.solve(problem, guess, SOLVE_ITERATIONS) for guess in (*known, rest)]
        best = min(plans, key=lambda plan: plan.cost)
        # With every joint driven and torque to spare, there is no better optimum to look for.
        spare = math.isfinite(best.cost) and (np.abs(best.controls) < layout.limits).mean() > 0.9
        if not (spare and layout.fully_driven):
            near = best.controls if known else None
            found = restart(problem, planner, steps, restarts, rng, near, SOON / layout.task.dt)
            plans += [planner.solve(problem, guess, SOLVE_ITERATIONS // 2) for guess in found]
        plans.sort(key=lambda plan: plan.cost)
        plans[0] = planner.solve(problem, plans[0])
        if self._careful:
            plans = [shaken(problem, layout.task.objective, plan, rng) for plan in plans]
        return sorted(plans, key=lambda plan: plan.cost)

    def _rest(self, problem: Problem) -> Guess:
        """A guess that knows nothing of the objective: stay put if it can, or else be idle."""
        layout = self.layout
        idle = np.tile(layout.idle(problem.start), (layout.task.horizon - problem.first_step, 1))
        return standing(problem, idle) if layout.fully_driven else idle

    def _adopt(self, problem: Problem, plan: Plan) -> None:
        self.intent = Intent(plan, problem.context)
        self.feedback.prepare(problem, plan, self.rng)

    def to_data(self) -> Data:
        intent = self.intent and {
            "plan": self.intent.plan.to_data(),
            "context": self.intent.context,
            "described_cost": self._described_cost(self.intent),
        }
        return {
            **super().to_data(),
            "intent": intent,
            "feedback": self.feedback.to_data(),
            "disturbed": self.disturbed,
            "step_cost": self._step_cost,
            "wraps": self.layout.wraps,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self.feedback.restore(data["feedback"])
        self.disturbed, self._step_cost = data["disturbed"], data["step_cost"]
        self.layout.wraps = data["wraps"]
        if (intent := data["intent"]) is not None:
            self.intent = Intent(Plan(**intent["plan"]), intent["context"])
            then, now = intent["described_cost"], self._described_cost(self.intent)
            if not np.isclose(then, now, rtol=1e-6, atol=1e-12, equal_nan=True):
                raise ValueError(
                    f"This agent was trained on a different task: its objective charged {then:.6g} "
                    f"for its plan, and now charges {now:.6g}. Pass the file as model= to "
                    "make_agent to use its experience for the new one."
                )

    def _described_cost(self, intent: Intent) -> float:
        """What the objective charges for a plan. It stands in for code that a file cannot hold."""
        plan, context = intent
        return float(self.layout.costs(plan.states, plan.controls, context).sum())
