"""What lies between the agent and the mechanism: its motors, and how its speeds are measured."""

from typing import NamedTuple, Self

from motorlearn.agents.dynamics.actuator import Actuator
from motorlearn.arrays import Data


class Hardware(NamedTuple):
    """By default it is ideal.

    Attributes:
        held: How many past commands the state remembers for the ``actuator``; 0 if that is ideal.
        speed_sensor: "exact"; "differenced", if a speed is its angle's change over the last step;
            or "none". Unless it is exact, the motion is learned from the angles alone.
        smoothing: The passes of a (¼, ½, ¼) filter that those angles need.
    """

    actuator: Actuator = Actuator()
    held: int = 0
    speed_sensor: str = "exact"
    smoothing: int = 0

    @property
    def senses_speeds(self) -> bool:
        return self.speed_sensor == "exact"

    @property
    def ideal(self) -> bool:
        """Whether a step can be learned from without the steps around it."""
        return self.senses_speeds and not self.held

    def to_data(self) -> Data:
        return self._asdict() | {"actuator": tuple(self.actuator)}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        return cls(**data)._replace(actuator=Actuator(*data["actuator"]))
