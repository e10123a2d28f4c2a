"""What the learner and the oracle share: keeping the steps taken, and acting on a belief."""

import dataclasses
from typing import Any

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.controller import NEAR, Controller, Nominal, WarmStart
from motorlearn.agents.learner.description import charged, check_bounds, described_space
from motorlearn.agents.learner.experience import Experience
from motorlearn.agents.learner.given import given_reward
from motorlearn.agents.learner.objective import ObjectiveBuilder, PlanningObjective
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.settings import LearnerSettings
from motorlearn.agents.learner.spaces import ActionScale, observation_bounds
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.planning.catalogue import make_feedback, make_planner
from motorlearn.agents.planning.cost import Sum
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.stepwise import StepwiseAgent, Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.objective import Steps, step_costs
from motorlearn.task import ArmTask

MOST_RESTART_STEPS = 10**7  # A search holds all its plans at once.
HORIZONS = (100, 250)  # the shortest and longest default
VARIETY = 0.02  # the noise on an action that is not deterministic, as a share of its limits


class PlanningAgent(StepwiseAgent):
    """Plans on the belief that a subclass provides.

    Attributes:
        task, described: The task's description and the space that it gives, if there is one.
        given: The reward function, if it has one.
        experience: The transitions that it has kept. ``rows`` reads them.
        starts: The first observations of the latest trials.
        belief: What it plans on, or None while it knows nothing.
        objective: What its plans minimise, once it has a belief.
        nominal: The plan that it follows when it does its best, if episodes start alike.
        disturbed: Whether it has seen that the system does not do the same thing twice.
    """

    objective: PlanningObjective
    changeable = None

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.task = world.task if isinstance(world.task, ArmTask) else None
        self.described = described_space(world) if self.task else None
        self.low, self.high = observation_bounds(world.observation_space)
        self.actions = ActionScale(world.action_space)
        self.given = None if self.task else given_reward(world, env, self.low, self.high)
        horizon = self.task.horizon if self.task else settings.horizon or HORIZONS[1]
        if settings.restarts * horizon > MOST_RESTART_STEPS:
            raise ValueError(
                f"restarts × the horizon must be at most {MOST_RESTART_STEPS:,}, not "
                f"{settings.restarts:,} × {horizon:,}."
            )
        self.planner = make_planner(settings.planner or "ilqr")
        self.feedback = make_feedback(settings.feedback, self.planner)
        capacity = getattr(settings, "capacity", LearnerSettings.capacity)
        self.experience = Experience(len(self.low), self.actions.size, capacity)
        self.starts = np.empty((0, len(self.low)))
        self.belief: Belief | None = None
        self.nominal: Nominal | None = None
        self.disturbed = False
        self._rows_used = 0
        self._time_limit = 0  # the longest episode that has been cut off

    @property
    def told(self) -> str:
        known = []
        if self.task:
            known.append("the objective, the time step and what each observation entry means")
        elif self.given:
            known.append(
                "the environment's compute_reward" if self.given.goals else "the reward function"
            )
        if self.name == "lagrangian":
            known.append(f"that the {'arm' if self.task else 'system'} is a chain of rigid links")
        text = ", and ".join(known) or "nothing beyond the spaces and the rewards that it earns"
        return f"{text[0].upper()}{text[1:]}."

    @property
    def space(self) -> StateSpace:
        """What observations mean, as told or as last inferred."""
        space = self.belief.space if self.belief else self.described
        if space is None:
            raise ValueError("The agent has yet to see enough steps to tell what they mean.")
        return space

    @property
    def rows(self) -> Rows:
        return self.experience.rows

    @property
    def labelled_rows(self) -> Rows:
        """The same, with any given reward in place of the environment's."""
        return self._labelled(self.rows)

    @property
    def planning(self) -> Planning:
        return self._controller.planning

    @property
    def transitions(self) -> tuple[Array, Array, Array]:
        """The states, controls and next states that it has kept, without any previous controls."""
        states, controls, after = self.space.transitions(self.rows)
        return states[:, : self.space.moving], controls, after[:, : self.space.moving]

    def predicted_rewards(self, memory: WarmStart) -> Array:
        """The reward that it expects of each step of a plan."""
        plan, space, belief = memory.plan, self.space, self.planning.belief
        steps = np.arange(memory.step, memory.step + len(plan.controls))
        before, after = plan.states[:-1], plan.states[1:]
        with np.errstate(all="ignore"):
            if self.task:
                steps = np.minimum(steps, self.task.horizon - 1)
                return -step_costs(
                    self.task.objective, Steps(before, plan.controls, after, steps, memory.context)
                )
            if self.given:
                seen = (
                    space.observations(x, memory.context, steps + k)
                    for k, x in enumerate((before, after))
                )
                return self.given(next(seen), plan.controls, next(seen))
            if belief.reward is None:
                return np.empty(0)
            both = (
                space.variables(x, plan.controls, before, memory.context, steps)
                for x in (before, after)
            )
            return belief.reward.predict(
                (next(both), next(both)), steps < 0, steps + 1 == space.deadline
            )

    @property
    def _best_controller(self) -> Controller:
        """What acts when it does its best."""
        if self._controller.feedback is not self.feedback:
            self._controller: Controller = dataclasses.replace(
                self._controller, feedback=self.feedback
            )
        return self._controller

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        if self.belief is None:
            return self._idle(observation, observation, VARIETY, rng), None
        control, memory = self._best_controller.steer(observation, memory)
        return self._action(observation, control, VARIETY, rng), memory

    def _idle(
        self, first: Array, observation: Array, noise: float, rng: np.random.Generator | None
    ) -> Any:
        """The action of an agent that knows nothing: that of the ``first`` observation, or none."""
        if (space := self.described) is not None:
            return self._action(observation, space.idle(space.states(first)), noise, rng)
        scaled = np.zeros(self.actions.size)
        if rng is not None and self.actions.choices is not None:
            scaled = self.actions.at_random(scaled, 1, rng)
        elif rng is not None:
            scaled = rng.normal(scaled, 2 * noise)
        return self.actions.unscaled(scaled[None])[0]

    def _action(
        self, observation: Array, control: Array, noise: float, rng: np.random.Generator | None
    ) -> Any:
        space = self.space
        if rng is not None and self.actions.choices is not None:
            control = self.actions.at_random(control, noise, rng)
        elif rng is not None:
            control = rng.normal(control, noise * space.limits)
        state = space.states(observation) if space.rate else observation
        return self.actions.unscaled(space.actions(control, state)[None])[0]

    def _begin_trial(self, observation: Array) -> None:
        self._trial = Trial([observation])
        self._episode = int(self.rows.episode.max(initial=0)) + 1
        self._memory: WarmStart | None = None
        self.starts = np.vstack([self.starts[-20:], observation])

    def _observe(self, transition: Transition) -> None:
        before, action, reward, after, terminated, truncated, _ = transition
        scaled, step = self.actions.scaled(action), len(self._trial.actions)
        if self.described:
            check_bounds(self.described, after, self.low, self.high)
            self._notice_wraps(self.described.with_wraps_seen(before, after))
        self._trial.record(scaled, reward, after)
        self.experience.add(before, scaled, after, reward, terminated, self._episode, step)
        if truncated and step >= self._time_limit:
            self._time_limit = step + 1
            if self.belief:
                self._use_belief(self.belief)
        if self.task and self.described and (terminated or truncated):
            self._trial.check_rewards(self.described, self.task)

    def _notice_wraps(self, space: StateSpace) -> None:
        if space is not self.described:
            self.described = space
            if self.belief:
                motion = self.belief.motion and self.belief.motion._replace(space=space)
                self._use_belief(dataclasses.replace(self.belief, space=space, motion=motion))

    def _thin(self) -> None:
        if len(self.experience) > self.experience.capacity:
            self.experience.thin()
            if self.belief:
                self._use_belief(self.belief)

    def _labelled(self, rows: Rows) -> Rows:
        """The rows, with any given reward in place of the environment's."""
        if self.given is None or not rows.size:
            return rows
        return rows._replace(rewards=self.given.checked(rows.before, rows.actions, rows.after))

    def _earned(self) -> Array:
        """The rewards of the present trial, by the objective that it plans with."""
        seen, trial = np.array(self._trial.observations), self._trial
        return (
            self.given(seen[:-1], np.array(trial.actions), seen[1:])
            if self.given
            else np.array(trial.rewards)
        )

    def _use_belief(self, belief: Belief, count: int | None = None) -> None:
        """Plan on this belief from now on, and on the first ``count`` rows, by default all."""
        settings, limit = self.settings, self._time_limit
        if self.task:
            horizon = settings.horizon or self.task.horizon
        else:
            horizon = min(settings.horizon or int(np.clip(limit // 2, *HORIZONS)), limit or 10**9)
        usual = 1 - 1 / min(horizon + 1, HORIZONS[0]) if belief.termination else 1.0
        discount = settings.discount or usual
        remaining = discount / (1 - discount) if discount < 1 else horizon
        rows, choices = self._labelled(self.rows.take(slice(count))), self.actions.choices
        self._rows_used = rows.size
        builder = ObjectiveBuilder(belief, rows, self.task, self.given, remaining, self.disturbed)
        objective, planner = builder.build(), self.planner
        if not (belief.space.deadline or settings.planner):
            # With no deadline a plan is improved again and again, so it need not be as exact.
            planner = make_planner("ilqr", tolerance=1e-4)
        wary = objective
        if objective.distrust:
            wary = objective._replace(cost=Sum((objective.cost, objective.distrust)))
        planning = Planning(
            belief,
            wary,
            planner,
            horizon,
            discount,
            choices,
            choices is not None,
            self.disturbed,
            settings.planner not in (None, "sampling"),
        )
        self.belief, self.objective, self.feedback.planner = belief, objective, planner
        self._controller = Controller(
            planning, self.feedback, settings.restarts, self.seed, self.nominal
        )

    def _starts_repeat(self) -> bool:
        """Whether episodes start near enough to each other for one plan to serve them all."""
        belief, space, starts = self.planning.belief, self.space, self.starts[-4:]
        if self.task and space.deadline:
            return True
        last = space.states(starts[-1])
        gaps = np.mean(((space.states(starts, last) - last) / belief.scale) ** 2, axis=1)
        enough = len(starts) > 1 or self.task or space.deadline
        return bool(enough and gaps.max() < NEAR**2 and not belief.one_step)

    def _notice_disturbances(self) -> bool:
        """See whether the last trial's steps missed at random, by over 0.2% of full control."""
        belief, steps = self.planning.belief, self._trial.steps(self.space)
        if self.actions.choices is not None or len(steps.step) < 20:
            return self.disturbed
        exact, nudged = (
            belief.dynamics.simulate(steps.state, (steps.control + extra)[:, None])[:, 1]
            / belief.scale
            for extra in (0, 0.002 * self.space.limits)
        )
        errors = steps.next_state / belief.scale - exact
        # A model's own errors change little from one step to the next.
        missed, jitter, moved = (
            np.median(np.linalg.norm(x, axis=1))
            for x in (errors, np.diff(errors, axis=0), nudged - exact)
        )
        if (disturbed := bool(moved < missed < 1.2 * jitter)) != self.disturbed:
            self.disturbed = disturbed
            self._use_belief(belief)
        return disturbed

    def _adopt(self, problem: Problem, plan: Plan) -> None:
        self.nominal = Nominal(plan, self.space, problem.context)
        self.feedback.prepare(problem, plan, self.rng)
        self._controller = dataclasses.replace(self._best_controller, nominal=self.nominal)

    def to_data(self) -> Data:
        nominal = self.nominal
        charge: Data | None = None
        if self.task and nominal:  # It stands in for an objective that a file cannot hold.
            charge = {
                "states": nominal.plan.states,
                "controls": nominal.plan.controls,
                "context": nominal.context,
            }
            charge["cost"] = charged(self.task, **charge)
        return {
            **super().to_data(),
            "episodes": self.rows._asdict(),
            "starts": self.starts,
            "time_limit": self._time_limit,
            "disturbed": self.disturbed,
            "wraps": self.described and self.described.wraps,
            "charge": charge,
            "compute_reward": bool(self.given and self.given.goals),
            "cache": {
                "rows": self._rows_used,
                "nominal": nominal and nominal.to_data(),
                "feedback": {"name": self.settings.feedback, "data": self.feedback.to_data()},
            },
        }

    def restore(self, data: Data) -> None:
        super().restore(data)
        if data["compute_reward"] and self.given is None:
            raise ValueError(
                "This agent plans with its environment's compute_reward: pass env= to load it."
            )
        if self.given and self.given.goals and not data["compute_reward"]:
            self.given = None  # It learned the reward instead.
        if self.task and (charge := data["charge"]):
            then, now = (
                charge["cost"],
                charged(self.task, *(charge[k] for k in ("states", "controls", "context"))),
            )
            if not np.isclose(then, now, rtol=1e-6, atol=1e-12, equal_nan=True):
                raise ValueError(
                    f"This agent was trained on a different task: its objective charged {then:.6g} "
                    f"for its plan, and now charges {now:.6g}. Pass the file as model= to "
                    "make_agent to use its experience for the new one."
                )
        if self.described:
            self.described = dataclasses.replace(self.described, wraps=data["wraps"])
        self.experience.extend(Rows(**data["episodes"]))
        self.starts, self._time_limit = data["starts"], data["time_limit"]
        self.disturbed = data["disturbed"]
        self.nominal = self._saved_plan((data.get("cache") or {}).get("nominal"))

    def _saved_plan(self, data: Data | None) -> Nominal | None:
        if data is None:
            return None
        space = self.described or StateSpace.from_data(data["space"])
        return Nominal(Plan(**data["plan"]), space, data["context"])

    def _prepare_feedback(self, cache: Data) -> None:
        """Restore the saved feedback law, or else prepare the one that has taken its place."""
        saved, nominal = cache.get("feedback"), self.nominal
        if saved and saved["name"] == self.settings.feedback:
            self.feedback.restore(saved["data"])
        elif nominal and self.belief:
            planning, plan = self.planning, nominal.plan
            self._adopt(
                planning.problem(plan.states[0], nominal.context, 0, len(plan.controls)), plan
            )
