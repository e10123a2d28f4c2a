"""Practice: which plan to try in a trial, with how much noise, and which to trust after it."""

import dataclasses
import math
from typing import Any

import numpy as np

from motorlearn.agents.learner.acting import Actor
from motorlearn.agents.learner.controller import (
    Controller,
    Nominal,
    Situation,
    WarmStart,
    same_context,
)
from motorlearn.agents.learner.exploration import Probe, risk, seeking_novelty, uncertainty
from motorlearn.agents.learner.planning_agent import PlanningAgent
from motorlearn.agents.learner.promises import Promise, predicted_rewards
from motorlearn.agents.learner.schedule import Schedule
from motorlearn.agents.learner.settings import LearnerSettings
from motorlearn.agents.learner.trust import (
    boldness,
)
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data

FADING = 0.7  # of the exploration noise, over the steps of a plan
QUIET = 0.02  # With less noise than this share of the limits, a trial is a fair test of its plan.
_MOST_PROMISES = 200
_MOST_WARM_UPS = 4  # times the usual steps of noise


class PractisingAgent(PlanningAgent):
    """Practises on the belief that a subclass fits.

    In practice it follows the plan that the model likes best, since trying a doubtful plan is what
    corrects the model. Its ``nominal`` plan is the best once that uncertainty is charged for.

    Attributes:
        best: The cheapest trial so far from the present start, as it really went.
        uncertainty: From 0 to 1, how much there is to learn along the plan that practice follows.
        promises: What the first plan of each of the latest trials promised, and what it earned.
    """

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.best: Nominal | None = None
        self.uncertainty = 1.0
        self.promises: list[Promise] = []
        self._schedule = Schedule()
        self._explorer: Controller | None = None
        self._next_plan: Nominal | None = None  # for the next trial
        self._probe: Probe | None = None
        self._unpaid = False
        self._fruitless = 0  # searches since one found a better plan

    def _begin_trial(self, observation: Array) -> None:
        super()._begin_trial(observation)
        self._expected: float | None = None  # the cost of the plan that the trial begins with
        self._promised = np.empty(0)
        self._noise = self._first_noise
        if self.belief is not None:
            self._join_trial(Situation.of(self.space, observation))

    def _join_trial(self, start: Situation) -> None:
        """Find the plan that the trial begins with."""
        if self._next_plan is None and self._starts_repeat() and not self.objective.flat:
            self._choose(start)
        self._explorer = explorer = self._exploring()
        belief = self.planning.belief
        if self._roams and belief.one_step:
            return
        self._memory = memory = explorer.join(start)
        if not (self._next_plan and same_context(self._next_plan.context, memory.context)):
            self._judge(explorer.problem_of(memory), memory.plan)
        self._expected = memory.plan.cost
        self._promised = predicted_rewards(memory, belief, self.task, self.given)
        self._fade()

    def _explore(self, observation: Array) -> Any:
        warming_up = self._still_warming_up
        noise = self._first_noise if warming_up else self._noise
        actor = Actor(self.actions, self.trust, noise * boldness(self.trust), self.rng)
        if self._explorer is None or warming_up:
            self._memory = None
            return actor.idle(self.described, self._trial.observations[0], observation)
        if self._roams and self.planning.belief.one_step:  # There are no states to roam.
            return self._random_action()
        if self._roams and self._schedule.checks:
            self._explorer = self._exploring()
        action, self._memory = actor.steer(self._explorer, self._now(), self._memory)
        return action

    @property
    def _first_noise(self) -> float:
        return float(self.settings.exploration or LearnerSettings.exploration)

    @property
    def _still_warming_up(self) -> bool:
        """Whether so many steps have failed that too few are left to show what the others pay."""
        warm_up = self.settings.warm_up
        if len(self.experience) >= _MOST_WARM_UPS * warm_up:
            return False
        failed = int(self.rows.terminated.sum())
        return failed > 1 and 0 < len(self.experience) - failed < warm_up

    def _random_action(self) -> Any:
        scaled = self.rng.uniform(-1, 1, self.actions.size)
        return self.actions.unscaled(scaled[None])[0]  # Of discrete ones, the highest is taken.

    def _exploring(self) -> Controller:
        """The controller for practice. While no state has paid best, it heads for new ones."""
        controller = self._best_controller
        planning, nominal = controller.planning, self._next_plan
        if self.objective.distrust:
            planning = dataclasses.replace(planning, objective=self.objective)
        if self._probe and self._probe.suits(self.space):
            planning = dataclasses.replace(planning, objective=self._probe.added_to(planning))
        elif self._roams:
            planning, nominal = seeking_novelty(planning, self.rows), None
        return Controller(planning, self.feedback, self._restarts, self.seed, nominal)

    @property
    def _roams(self) -> bool:
        """Whether practice looks for a reward, as none is known or the last trial found none."""
        return self.objective.flat or self._unpaid

    @property
    def _restarts(self) -> int:
        """How many random starts a search is worth in practice."""
        deadline, seen = self.space.deadline, len(self.experience)
        if deadline and seen < min(deadline, self.experience.capacity) / 2:
            return 0  # They would only find the model's errors.
        # Trials that end at once have not earned a long search.
        length = self.num_timesteps / self.trials if self.num_timesteps else seen
        first = self.trials == 1 and seen < 3 * self.settings.warm_up
        share = 1.0 if deadline or first else min(length / self.planning.horizon, 1.0)
        return math.ceil(share * int(self.settings.restarts) / (1 << min(self._fruitless, 3)))

    def _judge(self, problem: Problem, plan: Plan, shortfall: float = 0.0) -> None:
        """Find how much there is to learn along the plan that practice will follow."""
        planning = self.planning
        reward, self.uncertainty = planning.belief.reward, 1.0
        if not (planning.samples or self._roams):
            size = abs(plan.cost) + (0 if self.space.deadline else 10 * planning.stake)
            self.uncertainty = uncertainty(risk(planning.belief, problem, plan) + shortfall, size)
        if reward and not (reward.exact or self.given):
            self.uncertainty = max(self.uncertainty, 0.5)

    def _fade(self) -> None:
        steps = self.space.deadline or self.planning.horizon
        fading = FADING ** ((self.num_timesteps - self._schedule.first_step) / steps)
        if self.planning.belief.one_step:  # Only noise shows what other actions pay.
            fading *= 2
        self._noise = self.settings.exploration * self.uncertainty * fading

    def _revise(self, now: Situation, surprised: bool) -> None:
        """Bring the plan in hand up to date with a new fit."""
        assert self._explorer is not None
        restarts = 0 if self.space.deadline else self._explorer.restarts // 2
        explorer = dataclasses.replace(self._explorer, nominal=None, restarts=restarts)
        memory: WarmStart | None = explorer.revised(now, self._memory, surprised)
        # The very first plan rests on a handful of steps, so a better model earns a new search.
        if memory and self.trials == 1 and not (memory.searches or self.space.deadline):
            memory = memory._replace(
                stale=True, next_search=max(memory.step, self.settings.warm_up)
            )
        self._memory = memory = memory or explorer.join(now)
        if not self.space.deadline:
            self._judge(explorer.problem_of(memory), memory.plan)
            self._fade()

    def _review(self) -> None:
        """Keep a finished trial if it is the best so far, and plan the next."""
        self._notice_disturbances()
        # A wrong guess at where a sparse reward lies may never be contradicted by going there.
        unpaid = self.objective.unpaid
        self._unpaid = not self._unpaid and bool(self._earned().max() < unpaid)
        if len(self._promised):
            promise = Promise.of(self.trials, self._promised, self._earned())
            self.promises = [*self.promises[1 - _MOST_PROMISES :], promise]
        if not self._starts_repeat() or self.objective.flat:
            self.nominal = self.best = self._next_plan = self._probe = None
            self._fruitless = 0
            self._use_belief(self.planning.belief)
            return
        planning, steps = self.planning, self._trial.path(self.planning.belief.estimator)
        problem, _ = planning.begin(steps.state[0], steps.context, 0)
        shortfall, count, best = 0.0, planning.steps(problem), self.best
        self.best = None
        if (
            best
            and best.space.same(self.space)
            and len(best.plan.controls) == count
            and same_context(best.context, steps.context)
        ):
            cost = problem.total(best.plan.states, best.plan.controls)
            self.best = best._replace(plan=dataclasses.replace(best.plan, cost=cost))
        if len(steps.step) >= count and not planning.samples:
            states = np.vstack([steps.state[:1], steps.next_state[:count]])
            controls = steps.control[:count]
            cost = problem.total(states, controls)
            if self.best is None or cost < self.best.plan.cost:
                gains = lqr_gains(problem, states, controls)
                plan = Plan(states, controls, gains, cost, True, "Measured in a trial.")
                self.best = Nominal(plan, self.space, steps.context)
            quiet = QUIET / 100 if self.settings.feedback == "open_loop" else QUIET  # Undamped.
            if self._expected is not None and self._noise < quiet and self.task:
                shortfall = max(cost - self._expected, 0)
        self._choose(Situation.of(self.space, self._trial.observations[0]), shortfall)

    def _choose(self, start: Situation, shortfall: float = 0.0) -> None:
        """Search for the plans to try and to trust. The last one fell ``shortfall`` short."""
        planning, space = self.planning, self.space
        problem, target = planning.begin(start.state, start.context, 0)
        earlier = (self._next_plan, self.nominal, self.best)
        known = {id(each.plan): each.plan for each in earlier if each and each.space.same(space)}
        guesses = [plan.resized(planning.steps(problem)) for plan in known.values()]
        plans = planning.search(problem, target, guesses, self._restarts, self.rng)
        risks = [0.0 if planning.samples else risk(planning.belief, problem, p) for p in plans]

        cost, last = plans[0].cost, self._next_plan.plan.cost if self._next_plan else math.inf
        self._fruitless = self._fruitless + 1 if abs(cost - last) < 0.01 * abs(cost) else 0
        self._judge(problem, plans[0], shortfall)
        self._probe = Probe.near(planning, plans[0], self.trials, self.rng)
        tried = dataclasses.replace(plans[0], converged=False) if self._probe else plans[0]
        self._next_plan = Nominal(tried, space, problem.context)
        trusted, added = min(zip(plans, risks, strict=True), key=lambda x: x[0].cost + x[1])
        # A trial from this start stands until a plan can be believed to beat it. One that seemed
        # disturbed may have been lucky, so must be twice as good.
        best, believed = self.best, (trusted.cost + added + shortfall / 2) / (1 + self.disturbed)
        if (
            best
            and best.plan.cost < believed
            and np.array_equal(best.plan.states[0], problem.start)
        ):
            trusted = best.plan
        self._adopt(problem, trusted)

    def to_data(self) -> Data:
        data = super().to_data()
        data["cache"] |= {
            "best": self.best and self.best.to_data(),
            "next_plan": self._next_plan and self._next_plan.to_data(),
            "probe": self._probe and self._probe._asdict(),
            "uncertainty": self.uncertainty,
            "fruitless": self._fruitless,
            "unpaid": self._unpaid,
            "schedule": dataclasses.asdict(self._schedule),
        }
        promises = [promise._asdict() for promise in self.promises]
        return data | {"promises": promises}

    def restore(self, data: Data) -> None:
        super().restore(data)
        self.promises = [Promise(**promise) for promise in data["promises"]]
        cache = data.get("cache") or {}
        self.best, self._next_plan = (self._saved_plan(cache.get(k)) for k in ("best", "next_plan"))
        self._probe = cache.get("probe") and Probe(**cache["probe"])
        self.uncertainty, self._fruitless = cache.get("uncertainty", 1.0), cache.get("fruitless", 0)
        self._unpaid = cache.get("unpaid", False)
        self._schedule = Schedule(**cache.get("schedule", {}))
