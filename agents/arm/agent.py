"""Learning optimal control (thesis 4.2): act with noise, fit a model, plan on it, and repeat."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np

from motorlearn.agents.arm.controller import ArmController, PlanningSettings
from motorlearn.agents.arm.transfer import transitions_of
from motorlearn.agents.arm.trial import Course, Trial
from motorlearn.agents.models.arm_models import make_arm_model
from motorlearn.agents.models.experience import Experience
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.agents.planning.lqr import expand, sweep
from motorlearn.agents.planning.problem import Guess, Plan, Problem
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.kernel import one_thread
from motorlearn.options import check_count, check_flag, check_number

FADING = 0.7  # of the exploration noise, from one trial to the next
GROWTH = 0.15  # Experience that has grown by this share calls for a new fit.
ERROR_STEPS = 5  # A model's error lasts about this many steps, so it adds up faster than noise.
QUIET = 0.02  # With less noise than this share of the limits, a trial is a fair test of its plan.


@dataclasses.dataclass(frozen=True)
class ArmSettings(PlanningSettings):
    """How an agent learns.

    Attributes:
        regressor: A regressor, or its name, to use in place of the agent's own model.
        model: Experience to start from: an arm agent, a fitted model, or the file of either.
        exploration: The torque noise in the first trial, as a fraction of the limits.
        warm_up: Steps at the very start that only add this noise to the starting torque.
        within_trials: Whether to refit during a trial too, and not only after it.
        capacity: The most transitions that it keeps.
    """

    regressor: str | Regressor | None = None
    model: Any = None
    exploration: float = 0.15
    warm_up: int = 6
    within_trials: bool = True
    capacity: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("exploration", self.exploration, 0, 1, above=True)
        object.__setattr__(self, "capacity", check_count("capacity", self.capacity, 50, 100_000))
        check_count("warm_up", self.warm_up, 2, self.capacity)
        check_flag("within_trials", self.within_trials)


class ArmAgent(ArmController):
    """Learns an arm's dynamics with the model that its name stands for.

    In practice it follows the plan that the model likes best, since trying a doubtful plan is
    what corrects the model. Its ``intent`` is the best plan once that doubt is charged for.

    Attributes:
        experience: The transitions that it has kept, of angles and speeds.
        model: The dynamics fitted to them.
        best: The cheapest trial so far in the present context, as it really went.
    """

    Settings = ArmSettings

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, dataclasses.replace(settings, model=None), seed, env)
        task = self.layout.task
        self.joints, self.driven, self.dt = task.joints, task.driven, task.dt
        self.model = make_arm_model(name, task.joints, task.driven, task.dt, settings.regressor)
        if name == "lwr" and settings.regressor is None:
            from motorlearn.agents.models.patches import Patchwork  # Its scikit-learn loads slowly.

            # Quadratic models learn in half the trials, but a third joint doubles their terms.
            self.model.regressor = Patchwork(degree=2 if task.joints <= 2 else 1)
        self.experience = Experience(2 * task.joints, len(task.driven), settings.capacity)
        self.best: Plan | None = None
        self._dynamics: Dynamics | None = None
        self._venture: Plan | None = None  # the plan for the next trial
        self._doubt = 1.0  # from 0 to 1: how much there is to learn along it
        self._untuned = 0  # transitions since the model's hyperparameters were fitted
        self._fruitless = 0  # searches since one found a better plan
        if settings.model is not None:
            self.experience.extend(*transitions_of(settings.model, task))
            if len(self.experience) >= settings.warm_up:
                with one_thread():
                    self._refit(tune=True)

    @property
    def told(self) -> str:
        rigid = ", and that the arm is a chain of rigid links" if self.name == "lagrangian" else ""
        return f"The objective, the time step and what each observation entry means{rigid}."

    @property
    def dynamics(self) -> Dynamics | None:
        return self._dynamics

    @property
    def transitions(self) -> tuple[Array, Array, Array]:
        """The states, torques and next states that it has kept."""
        return self.experience.transitions()

    @property
    def _restarts(self) -> int:
        if len(self.experience) < min(self.layout.task.horizon, self.experience.capacity) / 2:
            return 0  # They would only find the model's errors.
        return math.ceil(super()._restarts / (1 << min(self._fruitless, 3)))

    def _begin_trial(self, observation: Array) -> None:
        layout = self.layout
        trial = self._trial = Trial.begin(observation, layout)
        trial.noise = self.settings.exploration * layout.limits
        if self._dynamics is None:
            return
        if self.intent is None:  # It has a model, but has yet to plan this task.
            self._choose(self._problem(observation, 0))
        if self._venture is not None and self._same_context(observation):
            trial.course = Course(self._venture, 0, layout.joints)
        else:
            trial.course = self._join(observation)
            risk = self._risk(self._problem(observation, 0), trial.course.plan)
            self._doubt = _doubt(risk, trial.course.plan.cost)
        trial.noise *= self._doubt * FADING ** (self.trials - 1)
        trial.expected_cost = trial.course.plan.cost

    def _explore(self, observation: Array) -> Array:
        trial = self._trial
        if self._dynamics is None:
            torque = self.layout.idle(trial.states[0])
        else:
            torque, trial.course = self._steer(observation, trial.course)
        return self.layout.action(self.rng.normal(torque, trial.noise), observation)

    def _observe(self, transition: Transition) -> None:
        layout, trial, joints = self.layout, self._trial, self.joints
        trial.record(transition, layout)
        (before, after), torque = trial.states[-2:], trial.torques[-1]
        if layout.is_clear(transition.observation) and layout.is_clear(transition.next_observation):
            self.experience.add(before[: 2 * joints], torque, after[: 2 * joints])
            self._untuned += 1
        if len(self.experience) < self.settings.warm_up:
            return
        grown = self._untuned >= max(2, GROWTH * len(self.experience))
        doubtful = self._doubt > 0.1
        if transition.terminated or transition.truncated:
            self._refit(tune=grown or doubtful)
            self._review(trial)
        elif grown and self.settings.within_trials and doubtful:
            self._refit(tune=True)
            step = trial.course.step if trial.course else min(len(trial.torques), self._last_step)
            problem = self._problem(transition.next_observation, step, after)
            guess = trial.course.plan if trial.course else self._rest(problem)
            trial.course = Course(self.planner.solve(problem, guess, 20), step, joints)

    def _refit(self, tune: bool) -> None:
        self.experience.thin()
        # A copy is fitted, so that Ctrl-C leaves a whole model to save or to go on with.
        self.model = copy.deepcopy(self.model).fit(*self.experience.transitions(), tune=tune)
        self._untuned *= not tune
        self._use_model()

    def _use_model(self) -> None:
        self._dynamics = self.model.dynamics(self.layout.carries_torque, self.layout.speed_limit)
        self._sketch = None

    def _review(self, trial: Trial) -> None:
        """Keep a finished trial if it is the best so far, and plan the next."""
        self._notice_disturbances(trial)
        layout, problem = self.layout, self._problem(trial.first_observation, 0)
        trial.check_rewards(layout, self.env)
        if not self._same_context(trial.first_observation):
            self.best = None
        cost, whole = sum(trial.costs), len(trial.costs) == layout.task.horizon
        if whole and (self.best is None or cost < self.best.cost):
            self.best = trial.as_plan(problem)
        quiet = QUIET / 100 if self.settings.feedback == "open_loop" else QUIET  # Nothing damps it.
        fair = trial.expected_cost is not None and (trial.noise < quiet * layout.limits).all()
        self._choose(problem, max(cost - (trial.expected_cost or 0), 0) if fair else 0)

    def _choose(self, problem: Problem, shortfall: float = 0.0) -> None:
        """Search for the plans to try and to trust. The last one fell ``shortfall`` short."""
        earlier = (self._venture, self.intent and self.intent.plan, self.best)
        known: list[Guess] = list({id(plan): plan for plan in earlier if plan}.values())
        plans = self._search(problem, known, self._restarts, self.rng)
        risks = [self._risk(problem, plan) for plan in plans]

        cost, last = plans[0].cost, self._venture.cost if self._venture else math.inf
        self._fruitless = self._fruitless + 1 if abs(cost - last) < 0.01 * cost else 0
        self._venture = plans[0]
        self._doubt = _doubt(risks[0] + shortfall, cost)
        trusted, risk = min(zip(plans, risks, strict=True), key=lambda pair: pair[0].cost + pair[1])
        # A trial from this start stands until a plan can be believed to beat it. One that
        # seemed disturbed may have been lucky, so must be twice as good.
        best, believed = self.best, (trusted.cost + risk + shortfall / 2) / (1 + self.disturbed)
        if best and best.cost < believed and np.array_equal(best.states[0], problem.start):
            trusted = best
        self._adopt(problem, trusted)

    def _risk(self, problem: Problem, plan: Plan) -> float:
        """What the model's uncertainty should add to a plan's cost, under the plan's feedback."""
        if not math.isfinite(plan.cost):
            return math.inf
        speeds = np.arange(self.joints, 2 * self.joints)
        with np.errstate(all="ignore"):
            hessians = sweep(expand(problem, plan.states, plan.controls)).value_hessians
            errors = self.model.uncertainty(plan.states[:-1], plan.controls) * self.dt
            risk = 0.5 * ERROR_STEPS * float(np.sum(hessians[:, speeds, speeds] * errors**2))
        return risk if risk >= 0 else math.inf

    def _same_context(self, observation: Array) -> bool:
        context = self.layout.context(observation)
        return self.intent is not None and np.array_equal(context, self.intent.context)

    def to_data(self) -> Data:
        return {
            **super().to_data(),
            "transitions": self.transitions,
            "model": self.model.to_data(),
            "best": self.best and self.best.to_data(),
            "venture": self._venture and self._venture.to_data(),
            "doubt": self._doubt,
            "untuned": self._untuned,
            "fruitless": self._fruitless,
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        self.experience.extend(*data["transitions"])
        self.model.restore(data["model"])
        if self.model.fitted:
            self._use_model()
        self.best, self._venture = (data[key] and Plan(**data[key]) for key in ("best", "venture"))
        self._doubt, self._untuned = data["doubt"], data["untuned"]
        self._fruitless = data["fruitless"]


def _doubt(risk: float, cost: float) -> float:
    """From 0 to 1, how much there is to learn along a plan: 1 if 1% of its cost is at stake."""
    return math.sqrt(risk / (0.01 * cost)) if risk < 0.01 * cost < math.inf else 1.0
