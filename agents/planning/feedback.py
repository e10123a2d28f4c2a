"""Feedback laws: ways to turn a plan into the control for the state at hand (thesis 4.6)."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from motorlearn.agents.planning.horizon import Horizon
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.agents.planning.window import solve_ahead
from motorlearn.arrays import Array, Data


class FeedbackLaw(ABC):
    """A feedback law. Most need nothing but the plan, and so have nothing to prepare or save."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def prepare(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> None:  # noqa: B027
        """Get ready to follow a new ``plan`` for ``problem``, which starts the episode."""

    @abstractmethod
    def act(self, problem: Problem, plan: Plan, warm: bool = True) -> tuple[Array, Plan]:
        """The control at ``problem.start``, before clipping, and the plan from now on.

        ``plan`` begins at this step. It is ``warm`` if it was made for where the system has been.
        """

    def to_data(self) -> Data:
        return {}

    def restore(self, data: Data) -> None:  # noqa: B027
        """Take back what ``to_data`` gave."""


class OpenLoop(FeedbackLaw):
    """Plays the plan's controls, whatever happens."""

    def act(self, problem: Problem, plan: Plan, warm: bool = True) -> tuple[Array, Plan]:
        return plan.controls[0], plan


class TimeVaryingLQR(FeedbackLaw):
    """Corrects the plan with the linear gains about it (thesis 4.6.3)."""

    def act(self, problem: Problem, plan: Plan, warm: bool = True) -> tuple[Array, Plan]:
        return plan.control(problem.start, 0), plan


class Replanning(FeedbackLaw):
    """Optimises the next steps of the plan at every step (thesis 4.6.4)."""

    ON_COURSE = (
        2e-3  # Within this share of the problem's scale, the gains are as good as a new plan.
    )
    NEARLY, SELDOM = 0.03, 4  # Within this, a task with no deadline is replanned only this seldom.
    WARM_WORK = 250  # iterations × steps ahead, which keeps an action to a few milliseconds
    # A cold start moves from the plan's state to the real one in stages: (share, iterations).
    HOMOTOPY = ((0.25, 4), (0.5, 4), (0.75, 4), (1.0, 20))

    def __init__(self, planner: Planner, work: int = WARM_WORK) -> None:
        super().__init__(planner)
        self.work = work

    def act(self, problem: Problem, plan: Plan, warm: bool = True) -> tuple[Array, Plan]:
        gap = problem.start - plan.states[0]
        off = np.abs(gap / problem.scale).max()
        on_course = off < self.ON_COURSE
        endless = isinstance(problem.cost, Horizon) and problem.cost.endless
        rests = endless and warm and off < self.NEARLY and problem.first_step % self.SELDOM
        if not (rests or (on_course and plan.converged)):
            stages: tuple[tuple[float, int], ...] = self.HOMOTOPY
            if warm or on_course:
                stages = ((1.0, min(max(self.work // len(plan.controls), 1), 3)),)
            for share, iterations in stages:
                stage = replace(problem, start=problem.start - (1 - share) * gap)
                new = solve_ahead(self.planner, stage, plan, iterations)
                plan = new if math.isfinite(new.cost) else plan
        return plan.control(problem.start, 0), plan
