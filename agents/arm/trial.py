"""An episode on an arm: what has happened in it, and what is planned."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.archive import is_storable
from motorlearn.agents.arm.layout import ArmLayout
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import PLAIN_WRAPPERS, Env, layers_to_task
from motorlearn.arrays import Array


class Course(NamedTuple):
    """An agent's memory within an episode: the plan from the next step on, and that step."""

    plan: Plan
    step: int
    joints: int

    @property
    def planned_angles(self) -> Array:
        return self.plan.states[:, : self.joints]


@dataclass
class Trial:
    """The episode so far, the course ahead, and the standard deviation of the torques' noise."""

    first_observation: Array
    states: list[Array]
    noise: Array
    course: Course | None = None
    expected_cost: float | None = None
    torques: list[Array] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)

    @classmethod
    def begin(cls, observation: Array, layout: ArmLayout) -> Self:
        return cls(observation, [layout.state(observation)], 0 * layout.limits)

    def record(self, transition: Transition, layout: ArmLayout) -> None:
        layout.notice(transition.observation, transition.next_observation)
        self.states.append(layout.state(transition.next_observation, near=self.states[-1]))
        self.torques.append(layout.torque(transition.action, transition.observation))
        self.costs.append(-transition.reward)

    def as_plan(self, problem: Problem) -> Plan:
        """What really happened, with its real cost and with feedback to make it happen again."""
        states, torques = np.array(self.states), np.array(self.torques)
        gains = lqr_gains(problem, states, torques)
        return Plan(states, torques, gains, sum(self.costs), True, "Measured in a trial.")

    def check_rewards(self, layout: ArmLayout, env: Env | None) -> None:
        """Refuse a description that the rewards contradict. Our own unwrapped tasks never do."""
        task, wrappers = layout.task, layers_to_task(env)[:-1] if env else []
        wrapped = any(type(wrapper) not in PLAIN_WRAPPERS for wrapper in wrappers)
        if task.noisy_sensors or (is_storable(task.objective) and not wrapped):
            return
        context = layout.context(self.first_observation)
        described = layout.costs(np.array(self.states), np.array(self.torques), context)
        wrong = ~(np.abs(self.costs - described) <= 1e-3 * (described + described.mean()))
        if wrong.any():
            step = int(wrong.argmax())
            raise ValueError(
                f"Step {step + 1} paid {-self.costs[step]:.6g}, where the task's description gives "
                f"{-described[step]:.6g}, so either that is wrong or a wrapper has changed the "
                "rewards, observations or actions. Pass describe=False to learn without it."
            )
