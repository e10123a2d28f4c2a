"""The arm tasks' objectives. They hold kinematics, but no masses or dynamics.

Each ``*_residuals`` function gives the terms of one step. Planners reach it through the objective
class, and the environments compile the same function into their rewards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from motorlearn.arrays import Array, Indices
from motorlearn.inlining import compile_inlining, inlined, sincos
from motorlearn.objective import Steps

Pair: TypeAlias = tuple[Any, Any]


@inlined
def hand_motion(lengths: Pair, angles: Pair, speeds: Pair) -> tuple[Any, Any, Any, Any]:
    """The position and velocity of a two-link arm's hand: x, y, ẋ, ẏ."""
    sin1, cos1 = sincos(angles[0])
    sin12, cos12 = sincos(angles[0] + angles[1])
    x1, y1, x2, y2 = lengths[0] * cos1, lengths[0] * sin1, lengths[1] * cos12, lengths[1] * sin12
    outer = speeds[0] + speeds[1]
    return x1 + x2, y1 + y2, -y1 * speeds[0] - y2 * outer, x1 * speeds[0] + x2 * outer


@inlined
def circle_motion(centre: Pair, radius: float, time: Any) -> tuple[Any, Any, Any, Any]:
    """The reference, which goes round once a second: x, y, ẋ, ẏ."""
    sin, cos = sincos(2 * np.pi * time)
    speed = 2 * np.pi * radius
    return centre[0] + radius * cos, centre[1] + radius * sin, -speed * sin, speed * cos


@inlined
def range_excess(angle: float) -> float:
    """How far the gymnast's second joint lies outside [0, π], with its sign."""
    return angle if angle < 0.0 else angle - np.pi if angle > np.pi else 0.0


@inlined
def move_residuals(
    dt: float, last: bool, error: float, speed: float, torque: float, previous: float, hold: float
) -> tuple[float, ...]:
    """One joint's terms. ``hold`` is the torque that holds the arm at the goal."""
    smooth = math.sqrt(0.001 / dt)
    change = smooth * (torque - previous)
    if last:
        return change, smooth * (hold - torque), math.sqrt(1000.0) * error, 10.0 * speed
    return change, 0.0, 0.0, 0.0


@inlined
def circle_residuals(
    dt: float, hand: tuple[float, ...], reference: tuple[float, ...], torques: Pair
) -> tuple[float, ...]:
    place, pace, effort = math.sqrt(1000 * dt), math.sqrt(10 * dt), math.sqrt(0.0001 * dt)
    return (
        place * (hand[0] - reference[0]),
        place * (hand[1] - reference[1]),
        pace * (hand[2] - reference[2]),
        pace * (hand[3] - reference[3]),
        effort * torques[0],
        effort * torques[1],
    )


@inlined
def swing_residuals(dt: float, last: bool, angles: Pair, torque: float) -> tuple[float, ...]:
    return (
        math.sqrt(0.001 * dt) * torque,
        math.sqrt(100 * dt) * range_excess(angles[1]),
        math.sqrt(abs(np.pi / 2 - angles[0])) if last else 0.0,
    )


@inlined
def balance_residuals(
    dt: float, lengths: Pair, tip: tuple[float, ...], speeds: Pair, torque: float
) -> tuple[float, ...]:
    place, pace = math.sqrt(dt / 16), math.sqrt(0.001 * dt)
    return (
        place * tip[0],
        place * (tip[1] - (lengths[0] + lengths[1])),
        pace * speeds[0],
        pace * speeds[1],
        math.sqrt(0.0001 * dt) * torque,
    )


def _kernel(function: Callable[..., None]) -> Callable[..., None]:
    return compile_inlining(function, function.__name__)


def _rows(name: str, values: Any, rows: int, width: int) -> Array:
    """Compiled loops check no bounds, so shapes are checked here."""
    array = np.ascontiguousarray(values, dtype=np.float64)
    if array.ndim != 2 or len(array) != rows or array.shape[1] < width:
        raise ValueError(f"{name} must have the shape {(rows, width)}, not {array.shape}.")
    return array


def _unpack(steps: Steps, joints: int, controls: int) -> tuple[Array, Array, Indices]:
    step = np.ascontiguousarray(steps.step, dtype=np.int64)
    after = _rows("next_state", steps.next_state, step.size, 2 * joints)
    return after, _rows("control", steps.control, step.size, controls), step


@dataclass(frozen=True)
class MoveObjective:
    """Go from rest to rest with the least change of torque (thesis 4.5.1 and 4.5.2).

    The context is the goal angles, then the torques that hold the arm there. Each joint has four
    terms: its change of torque and, on the last step, its errors of torque, angle and speed.
    """

    joints: int
    dt: float
    horizon: int

    def __call__(self, steps: Steps, /) -> Array:
        joints = self.joints
        after, control, step = _unpack(steps, joints, joints)
        before = _rows("state", steps.state, len(step), 3 * joints)
        context = np.ascontiguousarray(steps.context, dtype=np.float64)
        if context.shape != (2 * joints,):
            raise ValueError(f"context must have the shape {(2 * joints,)}, not {context.shape}.")
        out = np.empty((len(step), 4 * joints))
        _move(self.dt, self.horizon, before, context, after, control, step, out)
        return out


@_kernel
def _move(
    dt: float,
    horizon: int,
    before: Array,
    context: Array,
    after: Array,
    control: Array,
    step: Indices,
    out: Array,
) -> None:
    joints = len(context) // 2
    for j in range(joints):
        goal, hold = context[j], context[joints + j]
        for i in range(len(out)):
            error, speed = after[i, j] - goal, after[i, joints + j]
            torque, previous = control[i, j], before[i, 2 * joints + j]
            terms = move_residuals(dt, step[i] == horizon - 1, error, speed, torque, previous, hold)
            _store(terms, out[i], 4 * j)


@inlined
def _store(terms: tuple[float, ...], row: Array, first: int) -> None:
    for k in range(len(terms)):
        row[first + k] = terms[k]


@dataclass(frozen=True)
class CircleObjective:
    """Follow a circle with the hand, one turn a second (thesis 4.5.3).

    The six terms are the hand's errors of position and of velocity, then the two torques.
    """

    lengths: tuple[float, float]
    centre: tuple[float, float]
    radius: float
    dt: float

    def __call__(self, steps: Steps, /) -> Array:
        after, control, step = _unpack(steps, 2, 2)
        out = np.empty((len(step), 6))
        _circle(self.dt, self.lengths, self.centre, self.radius, after, control, step, out)
        return out


@_kernel
def _circle(
    dt: float,
    lengths: Pair,
    centre: Pair,
    radius: float,
    after: Array,
    control: Array,
    step: Indices,
    out: Array,
) -> None:
    for i in range(len(out)):
        hand = hand_motion(lengths, (after[i, 0], after[i, 1]), (after[i, 2], after[i, 3]))
        reference = circle_motion(centre, radius, (step[i] + 1) * dt)
        _store(circle_residuals(dt, hand, reference, (control[i, 0], control[i, 1])), out[i], 0)


@dataclass(frozen=True)
class SwingObjective:
    """End with the first link as high as can be, keeping the second joint in range (thesis 4.7).

    The three terms are the torque, the excess over the range and, on the last step, √|π/2 − q₁|.
    """

    dt: float
    horizon: int

    def __call__(self, steps: Steps, /) -> Array:
        after, control, step = _unpack(steps, 2, 1)
        out = np.empty((len(step), 3))
        _swing(self.dt, self.horizon, after, control, step, out)
        return out


@_kernel
def _swing(
    dt: float, horizon: int, after: Array, control: Array, step: Indices, out: Array
) -> None:
    for i in range(len(out)):
        angles = (after[i, 0], after[i, 1])
        _store(swing_residuals(dt, step[i] == horizon - 1, angles, control[i, 0]), out[i], 0)


@dataclass(frozen=True)
class BalanceObjective:
    """Bring the tip to its full height and keep it there.

    The five terms are the tip's two errors of position, the two speeds and the torque.
    """

    lengths: tuple[float, float]
    dt: float

    def __call__(self, steps: Steps, /) -> Array:
        after, control, step = _unpack(steps, 2, 1)
        out = np.empty((len(step), 5))
        _balance(self.dt, self.lengths, after, control, out)
        return out


@_kernel
def _balance(dt: float, lengths: Pair, after: Array, control: Array, out: Array) -> None:
    for i in range(len(out)):
        speeds = (after[i, 2], after[i, 3])
        tip = hand_motion(lengths, (after[i, 0], after[i, 1]), speeds)
        _store(balance_residuals(dt, lengths, tip, speeds, control[i, 0]), out[i], 0)
