"""How an environment describes its task to agents, as its ``task`` attribute.

A description holds what a coach would tell a pupil: the aim, the clock, and what the senses
mean. It never holds dynamics or an optimum.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from motorlearn.objective import Objective
from motorlearn.options import check_count, check_flag, check_names, check_number

ARM_ENTRIES = ("angle", "cos", "sin", "speed", "torque", "context", "clock")


@dataclass(frozen=True)
class ArmTask:
    """Drive a chain of revolute joints so as to minimise an objective.

    Attributes:
        objective: Its cost of a step is minus the reward.
        dt: Seconds a step.
        horizon: Steps an episode.
        observation: The meaning of each entry. The k-th "angle" (or "cos" and "sin") and the k-th
            "speed" belong to joint k. "torque" is the previous torque on a driven joint, "context"
            is passed to the objective, and "clock" is the elapsed fraction of the horizon. A task
            with a clock has a deadline; one without goes on until it is cut off. An arm without
            speed sensors has no "speed"; the objective's state holds the speeds all the same.
        torque_limits: The torque in N·m at the top of each action's range; the bottom is minus it.
        driven: The joint that each action drives; by default, the first ones in order.
        torque_rate: If set, an action adds this fraction of the limit to the previous torque.
        noisy_sensors: Whether observations differ from the state that the reward uses.
    """

    kind: ClassVar[str] = "arm"

    objective: Objective
    dt: float
    horizon: int
    observation: tuple[str, ...]
    torque_limits: tuple[float, ...]
    driven: tuple[int, ...] = ()
    torque_rate: float | None = None
    noisy_sensors: bool = False

    def __post_init__(self) -> None:
        if not callable(self.objective):
            raise ValueError(f"objective must be a function of steps, not {self.objective!r}.")
        for name in ("observation", "torque_limits", "driven"):
            if np.ndim(value := getattr(self, name)) != 1:
                raise ValueError(f"{name} must be a tuple or a list, not {value!r}.")
        check_number("dt", self.dt, 0, above=True)
        object.__setattr__(self, "horizon", check_count("horizon", self.horizon, 1, 100_000))
        if self.torque_rate is not None:
            check_number("torque_rate", self.torque_rate, 0, above=True)
        check_flag("noisy_sensors", self.noisy_sensors)
        check_names("observation entry", self.observation, ARM_ENTRIES)
        limits = tuple(check_number("A torque limit", x, 0, above=True) for x in self.torque_limits)
        object.__setattr__(self, "observation", tuple(self.observation))
        object.__setattr__(self, "torque_limits", limits)
        driven = tuple(check_count("A driven joint", joint) for joint in self.driven)
        object.__setattr__(self, "driven", driven or tuple(range(len(limits))))

        count, joints = self.observation.count, self.joints
        angles = (count("angle"), count("cos"), count("sin"))
        if not joints or angles not in ((joints, 0, 0), (0, joints, joints)):
            raise ValueError("Each joint needs an 'angle', or a 'cos' and a 'sin'.")
        if count("speed") not in (0, joints):
            raise ValueError("Each joint needs a 'speed', unless none has one.")
        if not 0 < len(limits) == len(self.driven) == len(set(self.driven) & set(range(joints))):
            raise ValueError(f"driven must name one of the {joints} joints for each torque limit.")
        if count("torque") not in ((len(limits),) if self.torque_rate else (0, len(limits))):
            raise ValueError("The observation needs one 'torque' for each driven joint.")

    @property
    def joints(self) -> int:
        return self.observation.count("angle") or self.observation.count("cos")


@dataclass(frozen=True)
class ShotTask:
    """Choose one action, given the observation as context, for the best mean reward.

    Attributes:
        binary: Whether the reward is only 1 for a success and 0 for a failure.
    """

    kind: ClassVar[str] = "shot"

    binary: bool

    def __post_init__(self) -> None:
        check_flag("binary", self.binary)


@dataclass(frozen=True)
class CycleTask:
    """Move a racquet in cycles so as to hit a ball once in each, as near mid-cycle as can be.

    The action is the racquet's velocity. A hit is reported in ``info["hit_phase"]``.

    Attributes:
        dt: Seconds a step.
        cycle_steps: Steps a cycle.
        horizon: Steps an episode.
        stroke: The distance in metres that the racquet should cover in a cycle (thesis 5.4.2).
        speed_limit: The velocity in m/s at the top of the action's range.
        observation: The meaning of each entry: "phase", "racquet_height", "ball_height" or
            "ball_velocity".
    """

    kind: ClassVar[str] = "cycle"

    dt: float
    cycle_steps: int
    horizon: int
    stroke: float
    speed_limit: float
    observation: tuple[str, ...]


@dataclass(frozen=True)
class RunningTask:
    """Run on one leg at the desired speed v*, for a reward of exp(−((v − v*) / tolerance)²).

    It is no ``Task``: only ``raibert`` and ``oracle`` read it, and learners are told nothing.

    Attributes:
        hops: Whether an action is the foot placement for a whole hop, and not torque and thrust.
        horizon: Steps an episode.
        tolerance: In m/s.
        limits: The control at the top of each action's range.
        observation: The name of each entry. The last is v*.
        hidden: What else the motion depends on. Each is zero at the start.
    """

    kind: ClassVar[str] = "running"

    hops: bool
    horizon: int
    tolerance: float
    limits: tuple[float, ...]
    observation: tuple[str, ...]
    hidden: tuple[str, ...] = ()


Task: TypeAlias = ArmTask | ShotTask | CycleTask
