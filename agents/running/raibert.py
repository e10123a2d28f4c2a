"""Raibert's controller from *Legged Robots That Balance*: the classical baseline for running."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from motorlearn.agents.running.base import RunningAgent
from motorlearn.arrays import Array
from motorlearn.inlining import clip
from motorlearn.options import check_number
from motorlearn.servos import MAX_PLACEMENT, servos
from motorlearn.task import RunningTask


@dataclass(frozen=True)
class RaibertSettings:
    """The gains of the foot placement p = a·v + k·(v − v*), in seconds.

    Attributes:
        neutral_gain: a, about half the time of a stance. By default the best on a grid: 0.175 where
            an action is a hop, and 0.18 where the servos run only once a step.
        speed_gain: k.
    """

    neutral_gain: float | None = None
    speed_gain: float = 0.05

    def __post_init__(self) -> None:
        if self.neutral_gain is not None:
            check_number("neutral_gain", self.neutral_gain, 0, 10)
        check_number("speed_gain", self.speed_gain, 0, 10)


def raibert_control(task: RunningTask, observation: Array, gains: RaibertSettings) -> Array:
    """The foot placement, or else the torque and the thrust that the servos make of it."""
    tuned = 0.175 if task.hops else 0.18
    neutral = tuned if gains.neutral_gain is None else gains.neutral_gain
    speed, desired = observation[task.observation.index("speed")], observation[-1]
    placement = clip(neutral * speed + gains.speed_gain * (speed - desired), MAX_PLACEMENT)
    return np.array([placement] if task.hops else servos((0.0, *observation[:9]), placement))


class Raibert(RunningAgent):
    """Lands the foot where the speed would stay as it is, less a step towards the desired one."""

    Settings = RaibertSettings
    changeable = None

    @property
    def told(self) -> str:
        return "What each observation entry means, and gains that were tuned on this machine."

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        return raibert_control(self.task, observation, self.settings) / self.task.limits, None
