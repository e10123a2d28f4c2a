"""The double pendulum of RealAIGym's simulation leaderboard, and an environment to practise on it.

The constants are those of Wiebe et al.'s design C.1. A state is both angles, then both speeds.
The first angle is zero when hanging, and the second is measured from the first link, so upright
is (π, 0). Neither is wrapped.
"""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded

from motorlearn.arm_objectives import Pair
from motorlearn.arrays import Array, Data
from motorlearn.envs.checks import check_numbers
from motorlearn.envs.kernels.arm_physics import Motion, runge_kutta, two_links
from motorlearn.envs.kernels.episodes import SOURCES
from motorlearn.inlining import compile_inlining, inlined
from motorlearn.objective import Objective, Steps, step_costs
from motorlearn.options import check_choice, check_flag, check_number
from motorlearn.task import ArmTask

DT = 0.002
TORQUE_LIMIT = 6.0
LENGTHS = (0.2, 0.3)
GOAL_HEIGHT = 0.45  # Of the tip, in metres above the shoulder
VARIANTS = ("pendubot", "acrobot")  # In the order of the joints that they drive
_GRAVITY, _GEAR_RATIO = 9.81, 6.0


class Plant(NamedTuple):
    """The ten parameters that the robustness score varies, in SI units."""

    moment1: float = 0.52346 * 0.2  # Mass times the distance from the joint to its centre
    mass2: float = 0.62557
    centre2: float = 0.25569
    inertia1: float = 0.031887  # About the joint
    inertia2: float = 0.050870
    rotor_inertia: float = 0.0
    viscous1: float = 0.0
    viscous2: float = 0.0
    dry1: float = 0.0  # Times arctan(100 q̇)
    dry2: float = 0.0

    def constants(self) -> Array:
        """What :func:`step` reads: an arm's ``Body``, then the rotors and the friction."""
        length, moment2 = LENGTHS[0], self.mass2 * self.centre2
        inertia = self.inertia1 + self.inertia2 + self.mass2 * length**2
        weights = (_GRAVITY * (self.moment1 + self.mass2 * length), _GRAVITY * moment2)
        friction = (self.viscous1, self.viscous2, self.dry1, self.dry2)
        body = (inertia, self.inertia2, moment2 * length, *weights, 0.0)
        return np.array([*body, self.rotor_inertia, *friction])


@inlined
def _equations(c: Array, q: Pair, v: Pair) -> tuple[tuple[Any, Any, Any], Pair]:
    """Our two links, whose first angle starts a quarter turn later, with rotors and friction."""
    body, rotor = (c[0], c[1], c[2], c[3], c[4], c[5]), c[6]
    (m11, m12, m22), bias = two_links(body, (q[0] - math.pi / 2, q[1]), v)
    geared = _GEAR_RATIO * _GEAR_RATIO * rotor
    friction1 = c[7] * v[0] + c[9] * math.atan(100 * v[0])
    friction2 = c[8] * v[1] + c[10] * math.atan(100 * v[1])
    inertia = (m11 + geared + rotor, m12 - _GEAR_RATIO * rotor, m22 + geared)
    return inertia, (bias[0] + friction1, bias[1] + friction2)


def _step(constants: Array, states: Array, row: int, joint: int, torque: float) -> float:
    x: Motion = (states[row, 0], states[row, 1], states[row, 2], states[row, 3])
    x = runge_kutta(_equations, constants, x, (torque, 0.0) if joint == 0 else (0.0, torque), DT)
    for entry in range(4):
        states[row + 1, entry] = x[entry]
    return max(abs(x[2]), abs(x[3]))


# Fills the row of `states` after `row`, by one RK4 step of DT. Returns the faster joint's speed.
step = compile_inlining(_step, "leaderboard_step", *SOURCES)


def driven_joint(variant: str) -> int:
    return VARIANTS.index(check_choice("variant", variant, VARIANTS))


def tip_height(states: Array) -> Array:
    """Metres above the shoulder, for one state or many."""
    first, second = states[..., 0], states[..., 0] + states[..., 1]
    return np.asarray(-LENGTHS[0] * np.cos(first) - LENGTHS[1] * np.cos(second))


class LeaderboardEnv(gym.Env[Any, Any]):
    """Practice on the nominal plant, from hanging at rest. The action is the torque over its limit.

    The observation is each angle's cosine and sine, then the speeds, which nothing clips.

    Args:
        variant: "acrobot" or "pendubot".
        objective: The reward is minus its cost. It must not change with whole turns of a joint.
        period: Seconds a step, a multiple of 2 ms.
        seconds: The length of an episode, a multiple of the period.
        ramp: Whether the torque goes linearly from the last command to the new one over a step.
        show_torque: Whether the last command ends the observation and the objective's state.

    Attributes:
        fastest: The greatest joint speed at any 2 ms step so far, over all episodes.
    """

    def __init__(
        self,
        variant: str,
        objective: Objective,
        period: float = 0.02,
        seconds: float = 5.0,
        ramp: bool = False,
        show_torque: bool = False,
    ) -> None:
        self._joint = driven_joint(variant)
        self.substeps = _multiple("period", period, DT)
        self.ramp = check_flag("ramp", ramp)
        self._shown = int(check_flag("show_torque", show_torque))
        entries = ("cos", "sin", "cos", "sin", "speed", "speed", *["torque"] * self._shown)
        horizon = _multiple("seconds", seconds, period)
        self.task = ArmTask(objective, period, horizon, entries, (TORQUE_LIMIT,), (self._joint,))
        high = np.array([1, 1, 1, 1, np.inf, np.inf, TORQUE_LIMIT][: len(entries)])
        self.observation_space = gym.spaces.Box(-high, high, dtype=np.float64)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.fastest = 0.0
        self.state, self._command = np.zeros(4), 0.0
        self._steps = horizon  # As after an episode
        self._constants = Plant().constants()

    def observe(self, state: Array, command: float) -> Array:
        """The observation of a state after a command in N·m. Controllers need it too."""
        first, second = state[:2]
        circles = [math.cos(first), math.sin(first), math.cos(second), math.sin(second)]
        return np.array([*circles, *state[2:], *[command] * self._shown])

    def command(self, action: Any) -> float:
        """An action's torque, in N·m."""
        return TORQUE_LIMIT * float(check_numbers("The action", action, 1).clip(-1, 1)[0])

    def torques(self, previous: float, command: float) -> Array:
        """The torque in each 2 ms of a step. A ramp reaches the command in the last."""
        start = previous if self.ramp else command
        return np.linspace(start, command, self.substeps + 1)[1:]

    def reset(self, *, seed: int | None = None, options: Data | None = None) -> tuple[Array, Data]:
        super().reset(seed=seed)
        self.state, self._command, self._steps = np.zeros(4), 0.0, 0
        return self.observe(self.state, self._command), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Data]:
        if self._steps == self.task.horizon:
            raise ResetNeeded("Call reset() before the first step, and after an episode ends.")
        command = self.command(action)
        states = np.tile(self.state, (self.substeps + 1, 1))
        for row, torque in enumerate(self.torques(self._command, command)):
            speed = step(self._constants, states, row, self._joint, torque)
            self.fastest = max(self.fastest, speed)
        ends = np.column_stack([states[[0, -1]], [self._command, command]])[:, : 4 + self._shown]
        taken = Steps(
            ends[:1], np.array([[command]]), ends[1:], np.array([self._steps]), np.empty(0)
        )
        reward = -float(step_costs(self.task.objective, taken)[0])
        self.state, self._command = states[-1], command
        self._steps += 1
        info = {"is_success": bool(tip_height(self.state) > GOAL_HEIGHT)}
        over = self._steps == self.task.horizon
        return self.observe(self.state, command), reward, False, over, info


def _multiple(name: str, value: float, unit: float) -> int:
    count = round(check_number(name, value, 0, 3600, above=True) / unit)
    if not math.isclose(count * unit, value):
        raise ValueError(f"{name} must be a multiple of {unit:g} s, not {value!r}.")
    return count
