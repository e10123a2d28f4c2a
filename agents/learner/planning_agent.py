"""What the learner and the oracle share: keeping the steps taken, and acting on a belief."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.acting import Actor
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.controller import NEAR, Controller, Nominal, Situation, WarmStart
from motorlearn.agents.learner.description import charged, check_bounds, described_space
from motorlearn.agents.learner.experience import Experience
from motorlearn.agents.learner.given import given_reward
from motorlearn.agents.learner.imitation import imitate
from motorlearn.agents.learner.limits import check_start, checked_limits
from motorlearn.agents.learner.objective import PlanningObjective
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.policy_agent import VARIETY, PolicyAgent
from motorlearn.agents.learner.posing import HORIZONS, Told, pose
from motorlearn.agents.learner.settings import CAPACITY
from motorlearn.agents.learner.spaces import observation_bounds
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.planning.catalogue import make_feedback, make_planner
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.objective import step_costs
from motorlearn.task import ArmTask

MOST_RESTART_STEPS = 10**7  # A search holds all its plans at once.


class PlanningAgent(PolicyAgent):
    """Plans on the belief that a subclass provides.

    Attributes:
        task, described: The task's description and the space that it gives, if there is one.
        given: The reward function, if it has one.
        limits: The user's, on each entry of the flat observation, (2, entries), if there are any.
        trust: What its model has earned, from near 0 to 1: see ``trust``.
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
        self.limits = (
            None if settings.limits is None else checked_limits(settings.limits, len(self.low))
        )
        self.trust = 1.0
        self.given = None if self.task else given_reward(world, env, self.low, self.high)
        horizon = self.task.horizon if self.task else settings.horizon or HORIZONS[1]
        if settings.restarts * horizon > MOST_RESTART_STEPS:
            raise ValueError(
                f"restarts × the horizon must be at most {MOST_RESTART_STEPS:,}, not "
                f"{settings.restarts:,} × {horizon:,}."
            )
        self.planner = make_planner(settings.planner or "ilqr")
        self.feedback = make_feedback(settings.feedback, self.planner)
        self.experience = Experience(len(self.low), self.actions.size, self._starting_capacity())
        self.starts = np.empty((0, len(self.low)))
        self.belief: Belief | None = None
        self.nominal: Nominal | None = None
        self.disturbed = False
        self._rows_used = self._stateless_calls = 0
        self._time_limit = 0  # the longest episode that has been cut off

    def _starting_capacity(self) -> int:
        return getattr(self.settings, "capacity", None) or CAPACITY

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
    def _knows_reward(self) -> bool:
        return bool(self.task or (self.given and not self.given.goals))

    @property
    def space(self) -> StateSpace:
        """What observations mean, as told or as last inferred."""
        space = self.belief.space if self.belief else self.described
        if space is None:
            raise ValueError(
                "The agent has no state space: it has seen too few steps, or uses networks."
            )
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
        actor = Actor(self.actions, self.trust, VARIETY, rng)
        if self.belief is None:
            return actor.idle(self.described, observation, observation), None
        return actor.recall(self._best_controller, observation, memory)

    def _act_on_rows(
        self, rows: Array, state: Any, episode_start: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        blind = self.belief and self.space.hardware.speed_sensor == "none"
        forgets = blind and state is None and episode_start is None
        self._stateless_calls = self._stateless_calls + 1 if forgets else 0
        if self._stateless_calls > 2:
            raise ValueError(
                "With no speeds in the observation, predict needs the state that it last returned. "
                "If this is the start of an episode, pass episode_start=True."
            )
        return super()._act_on_rows(rows, state, episode_start, rng)

    def _make_policy(self) -> NetworkPolicy | None:
        if self.belief is None or self.objective.flat or not len(self.starts):
            return None
        if 2 * self.trust < 1:  # Its controls are held back, as a network's would not be.
            return None
        return imitate(self._best_controller, self.rows, self.starts, self.task is not None)

    def _policy_basis(self) -> str:
        """What a policy rests on, and loading may change: options, steps and a given reward."""
        names = ("planner", "restarts", "horizon", "discount", "limits", "regressor")
        options = [getattr(self.settings, name, None) for name in names]
        rows = self.labelled_rows
        return f"{options} {zlib.crc32(rows.before.tobytes())} {np.nansum(rows.rewards):.5g}"

    def _now(self) -> Situation:
        """Where the present trial stands."""
        observation, estimator = self._trial.observations[-1], self.planning.belief.estimator
        state = self._trial.estimate(estimator).state if estimator.remembers else None
        return Situation.of(self.space, observation, state)

    def _begin_trial(self, observation: Array) -> None:
        if self.limits is not None:
            check_start(observation, self.limits)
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
                space = dataclasses.replace(self.belief.space, wraps=space.wraps)
                motion = self.belief.motion and self.belief.motion._replace(space=space)
                self._use_belief(dataclasses.replace(self.belief, space=space, motion=motion))

    def _thin(self) -> None:
        if len(self.experience) > self.experience.capacity:
            self.experience.thin(stretches=bool(self.belief and not self.space.hardware.ideal))
            if self.belief:
                self._use_belief(self.belief)

    def _labelled(self, rows: Rows) -> Rows:
        """The rows, with any given reward in place of the environment's."""
        if self.given is None or not rows.size:
            return rows
        return rows._replace(rewards=self.given.checked(rows.before, rows.actions, rows.after))

    def _check_given(self, rows: Rows) -> bool:
        """Drop a goal environment's reward if these rows contradict it. Say whether it stands."""
        if self.given and self.given.goals and not self.given.agrees(rows):
            self.given = None
            return False
        return True

    def _earned(self) -> Array:
        """The rewards of the present trial, by the objective that it plans with."""
        if self.task and self.described and np.isnan(self._trial.rewards).any():
            return -step_costs(self.task.objective, self._trial.steps(self.described))
        seen, trial = np.array(self._trial.observations), self._trial
        return (
            self.given(seen[:-1], np.array(trial.actions), seen[1:])
            if self.given
            else np.array(trial.rewards)
        )

    def _use_belief(self, belief: Belief, count: int | None = None) -> None:
        """Plan on this belief from now on, and on the first ``count`` rows, by default all."""
        rows, settings = self._labelled(self.rows.take(slice(count))), self.settings
        self._rows_used, self._kept = rows.size, None
        told = Told(self.task, self.given, self.limits, self.low, self.high, self.actions.choices)
        start = self.starts[-1] if len(self.starts) else None
        planning, objective = pose(
            belief, rows, told, settings, self.planner, self._time_limit, self.disturbed, start
        )
        self.belief, self.objective, self.feedback.planner = belief, objective, planning.planner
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
        belief = self.planning.belief
        disturbed = self._trial.seems_disturbed(belief) if self.actions.choices is None else None
        if disturbed not in (None, self.disturbed):
            self.disturbed = bool(disturbed)
            self._use_belief(belief)
        return self.disturbed

    def _adopt(self, problem: Problem, plan: Plan) -> None:
        self.nominal = Nominal(plan, self.space, problem.context)
        self.feedback.prepare(problem, plan, self.rng)
        self._controller = dataclasses.replace(self._best_controller, nominal=self.nominal)

    def to_data(self) -> Data:
        nominal, policy = self.nominal, self._made_policy
        charge: Data | None = None
        if self.task and nominal:  # It stands in for an objective that a file cannot hold.
            charge = {
                "states": nominal.plan.states[:, : len(nominal.space.entries)],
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
                "policy": policy and {"basis": self._policy_basis(), "data": policy.to_data()},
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
        self.experience.replace(Rows(**data["episodes"]))
        self.starts, self._time_limit = data["starts"], data["time_limit"]
        self.disturbed = data["disturbed"]
        self.nominal = self._saved_plan((data.get("cache") or {}).get("nominal"))

    def _saved_plan(self, data: Data | None) -> Nominal | None:
        if data is None:
            return None
        space = StateSpace.from_data(data["space"]) if data["space"] else self.described
        assert space is not None
        return Nominal(Plan(**data["plan"]), space, data["context"])

    def _prepare_feedback(self, cache: Data) -> None:
        """Restore the saved feedback law, or else prepare the one that has taken its place.

        A saved policy is restored too, if it still applies.
        """
        saved, nominal = cache.get("feedback"), self.nominal
        if saved and saved["name"] == self.settings.feedback:
            self.feedback.restore(saved["data"])
        elif nominal and self.belief and nominal.space.same(self.space):
            planning, plan = self.planning, nominal.plan
            self._adopt(
                planning.problem(plan.states[0], nominal.context, 0, len(plan.controls)), plan
            )
        policy, self._kept = cache.get("policy"), None
        if policy and policy["basis"] == self._policy_basis():
            self._kept = self.num_timesteps, NetworkPolicy.from_data(policy["data"])
