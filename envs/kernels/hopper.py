"""The equations of motion of Raibert's planar one-legged hopper, and their integration.

A state is the foot's position (x, z), the leg's angle θ, the body's angle φ and the leg's length r,
then their rates. Angles are from the upward vertical, positive towards +x. The leg has unit mass
and inertia.
"""

import math
from typing import Any, NamedTuple, TypeAlias

from motorlearn.arm_objectives import Pair
from motorlearn.arrays import Array
from motorlearn.envs.kernels.episodes import SOURCES
from motorlearn.inlining import clip, compile_inlining, inlined, sincos
from motorlearn.servos import servos

SUBSTEP = 0.001  # Seconds
TORQUE_SUBSTEPS = 20  # In a step of the torque machine
LONGEST_HOP = 3000  # Substeps
LEG_CENTRE = 0.5  # Metres from the foot to the leg's centre of mass
BODY_CENTRE = 0.4  # From the hip to the body's
_GRAVITY = 9.81

State: TypeAlias = tuple[Any, ...]


class Machine(NamedTuple):
    """The constants that options set."""

    body_mass: float
    body_inertia: float
    stiffness: float


@inlined
def centre_of_mass(machine: Machine, s: State) -> tuple[Any, Any, Any, Any]:
    """The whole machine's: its x and height, then its forward and upward speeds."""
    x, z, leg, body, length, x_rate, z_rate, leg_rate, body_rate, length_rate = s
    share = machine.body_mass / (1 + machine.body_mass)
    along, above = LEG_CENTRE + share * (length - LEG_CENTRE), share * BODY_CENTRE
    (sin, cos), (body_sin, body_cos) = sincos(leg), sincos(body)
    stretch, swing, pitch = share * length_rate, along * leg_rate, above * body_rate
    return (
        x + along * sin + above * body_sin,
        z + along * cos + above * body_cos,
        x_rate + stretch * sin + swing * cos + pitch * body_cos,
        z_rate + stretch * cos - swing * sin - pitch * body_sin,
    )


@inlined
def _ground_force(z: float, x_rate: float, z_rate: float) -> Pair:
    if z >= 0:
        return 0.0, 0.0
    upward = max(0.0, -1e4 * z - 300 * z_rate)
    return clip(-300 * x_rate, upward), upward


@inlined
def _leg_force(machine: Machine, length: float, length_rate: float, thrust: float) -> float:
    """A spring while compressed, and a stiff, damped stop beyond its rest length."""
    compression = 1 + thrust - length
    if compression > 0:
        return machine.stiffness * compression
    return min(0.0, 1e5 * compression - 1000 * length_rate)


@inlined
def _rates(machine: Machine, s: State, torque: float, thrust: float) -> State:
    """Newton's and Euler's equations for both parts, in axes along and across the leg."""
    _, z, leg, body, length, x_rate, z_rate, leg_rate, body_rate, length_rate = s
    (sin, cos), (bend_sin, bend_cos) = sincos(leg), sincos(body - leg)
    ground_x, ground_z = _ground_force(z, x_rate, z_rate)
    ground_along, ground_across = ground_x * sin + ground_z * cos, ground_x * cos - ground_z * sin
    push = _leg_force(machine, length, length_rate, thrust)
    lever, offset = length - LEG_CENTRE, BODY_CENTRE * bend_cos
    mobility, turning = 1 + 1 / machine.body_mass, 1 / machine.body_inertia
    whirl = BODY_CENTRE * body_rate * body_rate

    # The angular accelerations if the leg pushed on the hip only along itself...
    leg_accel = -torque - LEG_CENTRE * ground_across
    body_accel = turning * (torque + BODY_CENTRE * bend_sin * push)
    # ...and the force across the leg that keeps the hip on it.
    drift = lever * leg_accel + offset * body_accel + 2 * length_rate * leg_rate - whirl * bend_sin
    shear = (ground_across + drift) / (mobility + lever * lever + turning * offset * offset)
    leg_accel -= lever * shear
    body_accel -= turning * offset * shear

    spin = leg_rate * leg_rate
    length_accel = mobility * push - ground_along + lever * spin
    length_accel += BODY_CENTRE * bend_sin * body_accel + whirl * bend_cos
    along = ground_along - push + LEG_CENTRE * spin  # The foot's acceleration, but for gravity
    across = ground_across - shear - LEG_CENTRE * leg_accel
    x_accel, z_accel = along * sin + across * cos, along * cos - across * sin - _GRAVITY
    return s[5:] + (x_accel, z_accel, leg_accel, body_accel, length_accel)  # noqa: RUF005


@inlined
def _add(s: State, h: float, rate: State) -> State:
    return (
        s[0] + h * rate[0],
        s[1] + h * rate[1],
        s[2] + h * rate[2],
        s[3] + h * rate[3],
        s[4] + h * rate[4],
        s[5] + h * rate[5],
        s[6] + h * rate[6],
        s[7] + h * rate[7],
        s[8] + h * rate[8],
        s[9] + h * rate[9],
    )


@inlined
def _runge_kutta(machine: Machine, s: State, torque: float, thrust: float) -> State:
    """One classical substep. A loop over its stages compiles the equations only once."""
    probe, after = s, s
    for weight, ahead in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
        rate = _rates(machine, probe, torque, thrust)
        after, probe = _add(after, weight * SUBSTEP, rate), _add(s, ahead * SUBSTEP, rate)
    return after


@inlined
def _has_fallen(s: State) -> bool:
    hip_height = s[1] + s[4] * sincos(s[2])[1]
    return not (abs(s[3]) <= 1 and hip_height >= 0.3)


def _advance(
    machine: Machine, s: State, hops: bool, control: Pair, most: int
) -> tuple[State, int, bool]:
    landed, rising = False, False
    for done in range(1, most + 1):
        torque, thrust = servos(s, control[0]) if hops else control
        s = _runge_kutta(machine, s, torque, thrust)
        if _has_fallen(s):
            return s, done, True
        landed |= s[1] < 0
        if hops and landed:
            was_rising, rising = rising, centre_of_mass(machine, s)[3] > 0
            if s[1] >= 0 and was_rising and not rising:
                return s, done, False
    return s, most, most == LONGEST_HOP


# Runs for `most` substeps or until a fall, and returns the state, the substeps and whether it fell.
# If it `hops`, the control is a placement for the servos, and it also stops at the next apex.
# Otherwise the control is the torque and the thrust.
advance = compile_inlining(_advance, "advance_hopper", *SOURCES)


def _hop_step(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    machine = Machine(parameters[0], parameters[1], parameters[2])
    # Put the foot at rest at the origin, and then move it so that the centre of mass is right.
    s = (0.0, 0.0, x[2], x[3], 1 + x[6], 0.0, 0.0, x[4], x[5], x[7])
    _, height, speed, climb = centre_of_mass(machine, s)
    start = (0.0, x[0] - height, s[2], s[3], s[4], x[1] - speed, x[8] - climb, s[7], s[8], s[9])
    s, _, fell = advance(machine, start, True, (x[9], 0.0), LONGEST_HOP)
    _, height, speed, climb = centre_of_mass(machine, s)
    after = (height, speed, s[2], s[3], s[7], s[8], s[4] - 1, s[9], climb)
    for entry in range(9):
        value[entry] = math.nan if fell else after[entry]


def _torque_step(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    machine = Machine(parameters[0], parameters[1], parameters[2])
    start = (0.0, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8])
    s, _, fell = advance(machine, start, False, (x[10], x[11]), TORQUE_SUBSTEPS)
    for entry in range(9):
        value[entry] = math.nan if fell else s[entry + 1]
    value[9] = math.nan if fell else centre_of_mass(machine, s)[2]


# Each machine's step as a Kernel's function. Its parameters are a Machine.
HOP_STEP = compile_inlining(_hop_step, "hop_step", *SOURCES)
TORQUE_STEP = compile_inlining(_torque_step, "torque_step", *SOURCES)
