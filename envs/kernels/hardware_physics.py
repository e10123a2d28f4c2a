"""An arm's motion with dry friction at its joints, and motors that lag behind their commands."""

import math
from typing import Any, NamedTuple

from motorlearn.arm_objectives import Pair
from motorlearn.arrays import Array
from motorlearn.envs.kernels.arm_physics import (
    DT,
    MAX_SPEED,
    Motion,
    count_substeps,
    one_link,
    rates,
    two_links,
    varying_runge_kutta,
)
from motorlearn.envs.kernels.episodes import SOURCES
from motorlearn.inlining import clip, compile_inlining, inlined

SLIP_SPEED = 0.02  # Dry friction is proportional to tanh(q̇ / SLIP_SPEED).
FINENESS = 0.25  # A substep's share of the shortest time scale in play
_SHORTEST = 1e-6  # Seconds. It bounds the work when a planner asks about an absurd state.


class Arm(NamedTuple):
    """The constants of the motion."""

    body: tuple[float, ...]  # A Body
    links: float
    dry_friction: float
    braking: float  # The most that dry friction can decelerate the arm, in rad/s²
    motor_lag: float


@inlined
def _equations(arm: Arm, q: Pair, v: Pair) -> tuple[tuple[Any, Any, Any], Pair]:
    inertia, bias = one_link(arm.body, q, v) if arm.links == 1 else two_links(arm.body, q, v)
    first = bias[0] + arm.dry_friction * math.tanh(v[0] / SLIP_SPEED)
    second = bias[1] + arm.dry_friction * math.tanh(v[1] / SLIP_SPEED)
    return inertia, (first, second)


@inlined
def motor_torques(arm: Arm, start: Pair, command: Pair, time: float) -> Pair:
    """The solution of lag·τ̇ = command − τ, ``time`` seconds after τ was ``start``."""
    rest = math.exp(-time / arm.motor_lag) if arm.motor_lag else 0.0
    return command[0] + rest * (start[0] - command[0]), command[1] + rest * (start[1] - command[1])


@inlined
def _substep(arm: Arm, x: Motion, torques: Pair, time: float) -> float:
    """How long a substep may be, ``time`` seconds after the command changed.

    Friction turns over as a joint's speed passes zero, so substeps shrink with the time in which it
    could get there. They vary continuously with the state, so planners can difference the result.
    """
    scale = DT if arm.dry_friction or arm.motor_lag else math.inf
    if arm.motor_lag:
        scale = min(scale, arm.motor_lag + time)
    if arm.dry_friction:
        change = rates(_equations, arm, x, torques)
        scale = min(scale, (abs(x[2]) + SLIP_SPEED) / (abs(change[2]) + arm.braking))
        if arm.links == 2:
            scale = min(scale, (abs(x[3]) + SLIP_SPEED) / (abs(change[3]) + arm.braking))
    return max(FINENESS * scale, _SHORTEST)


@inlined
def advance(arm: Arm, x: Motion, start: Pair, command: Pair, duration: float) -> Motion:
    """The motion after ``duration``, in which the torques go from ``start`` towards ``command``."""
    longest = duration / count_substeps(x[2], x[3])
    time = 0.0
    while time < duration - 1e-12:
        first = motor_torques(arm, start, command, time)
        h = min(longest, duration - time, _substep(arm, x, first, time))
        middle = motor_torques(arm, start, command, time + 0.5 * h)
        last = motor_torques(arm, start, command, time + h)
        x = varying_runge_kutta(_equations, arm, x, (first, middle, last), h)
        time += h
    return x


def _step(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    p = parameters
    arm = Arm((p[0], p[1], p[2], p[3], p[4], p[5]), p[6], p[7], p[8], 0.0)
    if arm.links == 1:
        before, torques = (x[0], 0.0, x[1], 0.0), (x[2], 0.0)
    else:  # A single torque drives the second joint.
        before, torques = (x[0], x[1], x[2], x[3]), (x[4] if len(x) == 6 else 0.0, x[-1])
    after = advance(arm, before, torques, torques, DT)
    links = int(arm.links)
    for joint in range(links):
        value[joint] = after[joint]
        value[links + joint] = clip(after[2 + joint], MAX_SPEED)


# The step with dry friction, as a Kernel's function. Its parameters are an Arm, flat, without lag.
DRY_STEP = compile_inlining(_step, "dry_step", *SOURCES)
