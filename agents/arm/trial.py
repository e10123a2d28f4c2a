"""An episode of practice on an arm, as it is recorded."""

from dataclasses import dataclass, field

import numpy as np

from motorlearn.agents.arm.controller import Course
from motorlearn.agents.planning.lqr import lqr_gains
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array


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

    def as_plan(self, problem: Problem) -> Plan:
        """What really happened, with its real cost and with feedback to make it happen again."""
        states, torques = np.array(self.states), np.array(self.torques)
        gains = lqr_gains(problem, states, torques)
        return Plan(states, torques, gains, sum(self.costs), True, "Measured in a trial.")

    def check_rewards(self, problem: Problem) -> None:
        """Refuse a description that the rewards contradict."""
        described = problem.cost.values(
            problem.steps(np.array(self.states), np.array(self.torques))
        )
        wrong = ~np.isclose(self.costs, described, rtol=1e-3, atol=1e-3 * described.mean())
        if wrong.any():
            step = int(wrong.argmax())
            raise ValueError(
                f"Step {step + 1} paid {-self.costs[step]:.6g}, where the task's description gives "
                f"{-described[step]:.6g}, so a wrapper has changed the rewards, observations or "
                "actions. Pass describe=False to learn the wrapped task."
            )
