"""What becomes of a logged torque on its way to the joint."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.rigid_algebra import SLIP_SPEED
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.arrays import Array


class Drive(NamedTuple):
    """Gears lose a share of the torque to friction, which opposes the motion."""

    driven: tuple[int, ...]
    losses: Array

    @classmethod
    def ideal(cls, driven: tuple[int, ...]) -> "Drive":
        return cls(driven, np.zeros(len(driven)))

    def drag(self, states: Array, torques: Array) -> Array:
        """The torque that a loss of 1 would take."""
        speeds = states[..., states.shape[-1] // 2 :][..., self.driven]
        drag: Array = np.abs(torques) * np.tanh(speeds / SLIP_SPEED)
        return drag

    def deliver(self, states: Array, torques: Array) -> Array:
        return torques - self.losses * self.drag(states, torques)

    def demand(self, speeds: Array, delivered: Array) -> Array:
        """The inverse of ``deliver``, at these speeds of the driven joints."""
        opposed = np.tanh(speeds / SLIP_SPEED) * np.sign(delivered)
        logged: Array = delivered / (1 - self.losses * opposed)
        return logged

    def simulate(self, dynamics: Dynamics, starts: Array, torques: Array) -> Array:
        """The states (plans, steps + 1, states) under the logged kind of torques."""
        if not self.losses.any():
            return dynamics.simulate(starts, torques)
        states = [starts]
        for torque in torques.transpose(1, 0, 2):
            states.append(
                dynamics.simulate(states[-1], self.deliver(states[-1], torque)[:, None])[:, 1]
            )
        return np.stack(states, axis=1)
