"""An episode of practice: what has happened in it, and whether that fits the task's description."""

from dataclasses import dataclass, field

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.estimator import Estimate, StateEstimator
from motorlearn.agents.planning.cost import whole_turns
from motorlearn.arrays import Array
from motorlearn.objective import Steps, step_costs
from motorlearn.task import ArmTask

_REPLAYED = 12  # steps, within which a filter forgets how it began


@dataclass
class Trial:
    """The observations so far, and the scaled action and the reward of each step between them."""

    observations: list[Array]
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    _latest: tuple[StateEstimator, int, Estimate] | None = None

    def record(self, action: Array, reward: float, observation: Array) -> None:
        self.actions.append(action)
        self.rewards.append(reward)
        self.observations.append(observation)

    def copy(self) -> "Trial":
        return Trial([*self.observations], [*self.actions], [*self.rewards])

    def estimate(self, estimator: StateEstimator) -> Estimate:
        """That of the present state."""
        count = len(self.actions)
        if self._latest and self._latest[0] is estimator and self._latest[1] > count - _REPLAYED:
            _, first, estimate = self._latest
        else:
            first = max(count - (_REPLAYED if estimator.remembers else 1), 0)
            estimate = estimator.start(self.observations[first])
        estimate = self._filtered(estimator, estimate, first)[-1]
        self._latest = estimator, count, estimate
        return estimate

    def path(self, estimator: StateEstimator) -> Steps:
        """The trajectory as it is estimated."""
        steps = self.steps(estimator.space)
        if not estimator.remembers:
            return steps
        estimates = self._filtered(estimator, estimator.start(self.observations[0]), 0)
        states = np.array([estimate.state for estimate in estimates])
        states = estimator.space.near(states, np.vstack([steps.state[:1], steps.next_state]))
        return steps._replace(state=states[:-1], next_state=states[1:])

    def _filtered(self, estimator: StateEstimator, start: Estimate, first: int) -> list[Estimate]:
        space, estimates = estimator.space, [start]
        for action, seen in zip(self.actions[first:], self.observations[first + 1 :], strict=True):
            control = space.controls(action, estimates[-1].state)
            estimates.append(estimator.update(estimates[-1], control, seen))
        return estimates

    def seems_disturbed(self, belief: Belief) -> bool | None:
        """Whether its steps missed at random, by over 0.2% of full control. None if too few."""
        if len(self.actions) < 20:
            return None
        space, rows = belief.space, self._rows()
        samples, scale = Samples.of(space, rows), belief.scale[: space.moving]
        errors = samples.errors(belief.mechanism) / scale
        nudged = samples._replace(controls=samples.controls + 0.002 * space.limits)
        effects = nudged.errors(belief.mechanism) / scale - errors
        # A model's own errors change little from one step to the next.
        missed, jitter, moved = (
            np.median(np.linalg.norm(x, axis=1)) for x in (errors, np.diff(errors, axis=0), effects)
        )
        return bool(moved < missed < 1.2 * jitter)

    def _rows(self) -> Rows:
        seen, steps = np.array(self.observations), np.arange(len(self.actions))
        actions, rewards = np.array(self.actions), np.array(self.rewards)
        return Rows(seen[:-1], actions, seen[1:], rewards, steps < 0, 0 * steps, steps)

    def steps(self, space: StateSpace) -> Steps:
        """The trajectory as it was measured, in which no angle wraps."""
        rows = self._rows()
        before, controls, after = space.transitions(rows)
        turns = np.cumsum(whole_turns(after[:-1] - before[1:], space.wraps), axis=0)
        before[1:], after[1:] = before[1:] + turns, after[1:] + turns
        return Steps(before, controls, after, rows.step, space.context(rows.before[0]))

    def check_rewards(self, space: StateSpace, task: ArmTask) -> None:
        """Refuse a description that the rewards contradict, by more than noise could explain."""
        steps, paid = self.steps(space), -np.array(self.rewards)
        with np.errstate(all="ignore"):
            described = step_costs(task.objective, steps)
            slack = 1e-3 * (described + described.mean())
            if noisy := task.noisy_sensors or not space.hardware.senses_speeds:
                slack += 6 * _noise_in_costs(space, task, steps, described)
            wrong = ~(np.abs(paid - described) <= slack) & ~np.isnan(paid)
        wrong[-1] &= len(wrong) >= task.horizon  # A stop may come with a penalty of its own.
        if wrong.mean() > (0.1 if noisy else 0):
            step = int(wrong.argmax())
            raise ValueError(
                f"Step {step + 1} paid {-paid[step]:.6g}, where the task's description gives "
                f"{-described[step]:.6g}, so either that is wrong or a wrapper has changed the "
                "rewards, observations or actions. Pass describe=False to learn without it."
            )


def _noise_in_costs(space: StateSpace, task: ArmTask, steps: Steps, costs: Array) -> Array:
    """How far noise in the sensors could move each step's cost.

    Noise in either an angle or a speed shows in Δq − dt·(mean speed), which so bounds both.
    """
    changes, means = steps.next_state - steps.state, (steps.next_state + steps.state) / 2
    slips = np.sqrt(
        np.mean((changes[:, space.positions] - space.dt * means[:, space.speeds]) ** 2, 0)
    )
    noise = np.zeros(changes.shape[1])
    noise[space.positions] = slips
    noise[space.speeds] = np.minimum(2 * slips / space.dt, changes[:, space.speeds].std(axis=0))
    draws = np.random.default_rng(0).normal(0, noise, (16, 2, *changes.shape))
    moved = (
        steps._replace(state=steps.state + a, next_state=steps.next_state + b) for a, b in draws
    )
    errors: Array = np.sqrt(
        np.mean([(step_costs(task.objective, each) - costs) ** 2 for each in moved], 0)
    )
    return errors
