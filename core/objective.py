"""What a planner minimises and an environment charges: a sum of squared residuals."""

from typing import NamedTuple, Protocol

import numpy as np

from motorlearn.arrays import Array, Indices


class Steps(NamedTuple):
    """Transitions, one a row. Rows are independent, and need not form a trajectory.

    For an arm, a state is its angles, then its speeds, then the previous torques if the task
    shows them; a control is the torque in N·m on each driven joint.
    """

    state: Array  # (rows, states), before the step
    control: Array  # (rows, controls)
    next_state: Array  # (rows, states), after the step
    step: Indices  # (rows,), counted from 0 at the start of the episode
    context: Array  # (entries,), fixed within an episode, such as the goal

    def take(self, rows: Indices) -> "Steps":
        """Some of the rows."""
        states, controls, after = self.state[rows], self.control[rows], self.next_state[rows]
        return Steps(states, controls, after, self.step[rows], self.context)


class Objective(Protocol):
    """A function from steps to weighted residuals, (rows, terms). Planners differentiate it."""

    def __call__(self, steps: Steps, /) -> Array: ...


def step_costs(objective: Objective, steps: Steps) -> Array:
    """The cost of each row: the sum of its squared residuals."""
    residuals = objective(steps)
    if len(shape := np.shape(residuals)) != 2 or shape[0] != len(steps.step):
        raise ValueError(
            f"An objective must return one row of residuals a step, ({len(steps.step)}, terms), "
            f"not the shape {shape}."
        )
    costs: Array = np.einsum("ij,ij->i", residuals, residuals)
    return costs
