"""Taking an arm task's description at its word, once it suits what the environment shows."""

import numpy as np
from gymnasium.spaces import Box

from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.world import World
from motorlearn.arrays import Array
from motorlearn.objective import Steps, step_costs
from motorlearn.options import check_count
from motorlearn.task import ArmTask


def described_space(world: World) -> StateSpace:
    """The space of an arm's description, which must suit the environment's spaces."""
    task, seen, actions = world.task, world.observation_space, world.action_space
    if not (isinstance(task, ArmTask) and isinstance(seen, Box) and isinstance(actions, Box)):
        raise ValueError("An arm agent needs an ArmTask, and Box observations and actions.")
    if seen.shape != (len(task.observation),) or actions.shape != (len(task.driven),):
        raise ValueError(
            f"The task describes {len(task.observation)} observation entries and "
            f"{len(task.driven)} actions, but the spaces are {seen.shape} and {actions.shape}."
        )
    check_count("The number of joints", task.joints, 1, MAX_JOINTS)
    return StateSpace.described(task)


@np.errstate(all="ignore")
def charged(task: ArmTask, states: Array, controls: Array, context: Array) -> float:
    """What the task's objective charges for an episode."""
    steps = np.minimum(np.arange(len(controls)), task.horizon - 1)
    return float(
        step_costs(task.objective, Steps(states[:-1], controls, states[1:], steps, context)).sum()
    )


def check_bounds(space: StateSpace, observation: Array, low: Array, high: Array) -> None:
    """Refuse a described angle or speed that lies outside the observation space."""
    entries = space.entries[: space.moving][~np.isin(space.entries[: space.moving], space.pairs)]
    readings = observation[entries]
    excess = np.maximum(low[entries] - readings, readings - high[entries])
    if (outside := excess > 1e-3 * (1 + np.abs(readings))).any():
        entry = entries[outside.argmax()]
        raise ValueError(
            f"Observation entry {entry} is {observation[entry]:.6g}, which is outside the bounds "
            "of "
            "observation_space. Widen them, or make them infinite."
        )
