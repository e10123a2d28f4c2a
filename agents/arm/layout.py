"""Between an arm task's observations and actions, and the states and torques that we plan in."""

import numpy as np
from gymnasium.spaces import Box

from motorlearn.agents.world import World
from motorlearn.arrays import Array
from motorlearn.objective import Steps, step_costs
from motorlearn.task import ARM_ENTRIES, ArmTask


class ArmLayout:
    """Reads a state (angles, speeds, then any previous torques) and writes an action.

    Attributes:
        limits: The torque limit of each driven joint.
        fully_driven: Whether no joint is passive.
        speed_limit: The fastest speed that an observation can show.
        periodic: Whether angles are shown as cosines and sines, so that whole turns are lost.
        wraps: For each joint, whether they are lost: as above, or as its angle was seen to wrap.
        carries_torque: Whether a state ends with the previous torques.
        has_clock: Whether observations show the step.
    """

    def __init__(self, world: World) -> None:
        task, seen, actions = world.task, world.observation_space, world.action_space
        if not (isinstance(task, ArmTask) and isinstance(seen, Box) and isinstance(actions, Box)):
            raise ValueError("An arm agent needs an ArmTask, and Box observations and actions.")
        if seen.shape != (len(task.observation),) or actions.shape != (len(task.driven),):
            raise ValueError(
                f"The task describes {len(task.observation)} observation entries and "
                f"{len(task.driven)} actions, but the spaces are {seen.shape} and {actions.shape}."
            )
        if not actions.is_bounded():
            raise ValueError("An arm agent needs finite action bounds.")
        self.task = task
        self.joints = task.joints
        self.limits = np.array(task.torque_limits)
        self.fully_driven = len(task.driven) == task.joints
        self._at = {e: np.flatnonzero(np.array(task.observation) == e) for e in ARM_ENTRIES}
        self.periodic, self.carries_torque, self.has_clock = (
            entry in task.observation for entry in ("cos", "torque", "clock")
        )
        self.wraps = np.full(self.joints, self.periodic)
        self.speed_limit = float(np.maximum(seen.high, -seen.low)[self._at["speed"]].max())
        self._sensors = np.concatenate([self._at["angle"], self._at["speed"]])
        self._least, self._most = seen.low[self._sensors], seen.high[self._sensors]
        low, high = actions.low.astype(float), actions.high.astype(float)
        self._middle, self._half_range = (high + low) / 2, (high - low) / 2

    def state(self, observation: Array, near: Array | None = None) -> Array:
        """The state. Angles that wrap take the turn that is nearest to the state ``near``."""
        at = self._at
        angles = observation[at["angle"]]
        if self.periodic:
            angles = np.arctan2(observation[at["sin"]], observation[at["cos"]])
        state = np.concatenate([angles, observation[at["speed"]], observation[at["torque"]]])
        return state if near is None else self.turned(state, near)

    def turned(self, state: Array, near: Array) -> Array:
        """``state`` with the whole turns that bring it nearest to a state, or to each of some."""
        turns = np.round((near[..., : self.joints] - state[: self.joints]) / (2 * np.pi))
        turned = np.tile(state, (*near.shape[:-1], 1))
        turned[..., : self.joints] += 2 * np.pi * np.where(self.wraps, turns, 0)
        return turned

    def idle(self, state: Array) -> Array:
        """The previous torques if the task shows them, or none."""
        return state[2 * self.joints :] if self.carries_torque else 0 * self.limits

    def notice(self, before: Array, after: Array) -> None:
        """Look in a step's observations for an angle that wraps, and for bounds that are false."""
        readings = after[self._sensors]
        excess = np.maximum(self._least - readings, readings - self._most)
        if (outside := excess > 1e-3 * (1 + np.abs(readings))).any():
            entry = self._sensors[outside.argmax()]
            raise ValueError(
                f"Observation entry {entry} is {after[entry]:.6g}, which is outside the bounds of "
                "observation_space. Widen them, or make them infinite."
            )
        if not self.periodic:
            angle, speed = self._at["angle"], self._at["speed"]
            jump = (after - before)[angle] - self.task.dt * (after + before)[speed] / 2
            self.wraps |= np.abs(np.abs(jump) - 2 * np.pi) < 0.5

    def is_clear(self, observation: Array) -> bool:
        """Whether no angle or speed is at a bound of the space, where it may have been clipped."""
        readings = observation[self._sensors]
        return bool(((self._least < readings) & (readings < self._most)).all())

    def context(self, observation: Array) -> Array:
        return observation[self._at["context"]]

    @np.errstate(all="ignore")
    def costs(self, states: Array, torques: Array, context: Array) -> Array:
        """What the task's objective charges for each step of an episode."""
        steps = Steps(states[:-1], torques, states[1:], np.arange(len(torques)), context)
        return step_costs(self.task.objective, steps)

    def step(self, observation: Array) -> int | None:
        """The index of the step about to be taken, if there is a clock."""
        if not self.has_clock:
            return None
        horizon = self.task.horizon
        return min(max(round(float(observation[self._at["clock"][0]]) * horizon), 0), horizon - 1)

    def action(self, torque: Array, observation: Array) -> Array:
        """The action that comes nearest to applying ``torque``."""
        fraction = torque / self.limits
        if self.task.torque_rate:
            previous = observation[self._at["torque"]] / self.limits
            fraction = (fraction - previous) / self.task.torque_rate
        action: Array = self._middle + self._half_range * np.clip(fraction, -1, 1)
        return action

    def torque(self, action: Array, observation: Array) -> Array:
        """The torque that ``action`` commands."""
        fraction = (action - self._middle) / self._half_range
        if self.task.torque_rate:
            previous = observation[self._at["torque"]] / self.limits
            fraction = previous + self.task.torque_rate * fraction
        torque: Array = self.limits * np.clip(fraction, -1, 1)
        return torque
