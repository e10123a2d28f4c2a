"""An episode of practice: what has happened in it, and whether that fits the task's description."""

from dataclasses import dataclass, field

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.cost import whole_turns
from motorlearn.arrays import Array
from motorlearn.objective import Steps, step_costs
from motorlearn.task import ArmTask


@dataclass
class Trial:
    """The observations so far, and the scaled action and the reward of each step between them."""

    observations: list[Array]
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)

    def record(self, action: Array, reward: float, observation: Array) -> None:
        self.actions.append(action)
        self.rewards.append(reward)
        self.observations.append(observation)

    def steps(self, space: StateSpace) -> Steps:
        """The trajectory, in which no angle wraps."""
        seen, count = np.array(self.observations), len(self.actions)
        rows = Rows(seen[:-1], np.array(self.actions), seen[1:], *[np.empty(0)] * 4)  # type: ignore[arg-type]
        before, controls, after = space.transitions(rows)
        turns = np.cumsum(whole_turns(after[:-1] - before[1:], space.wraps), axis=0)
        before[1:], after[1:] = before[1:] + turns, after[1:] + turns
        return Steps(before, controls, after, np.arange(count), space.context(seen[0]))

    def check_rewards(self, space: StateSpace, task: ArmTask) -> None:
        """Refuse a description that the rewards contradict, by more than noise could explain."""
        steps, paid = self.steps(space), -np.array(self.rewards)
        with np.errstate(all="ignore"):
            described = step_costs(task.objective, steps)
            slack = 1e-3 * (described + described.mean())
            if task.noisy_sensors:
                slack += 6 * _noise_in_costs(space, task, steps, described)
            wrong = ~(np.abs(paid - described) <= slack)
        if wrong.mean() > (0.1 if task.noisy_sensors else 0):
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
