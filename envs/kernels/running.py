"""How the two running machines begin, step, score and are observed. One kernel serves both."""

import math

from motorlearn.arrays import Array
from motorlearn.envs.kernels.blocks import Record
from motorlearn.envs.kernels.episodes import episode_kernel, state_type, stay
from motorlearn.envs.kernels.hopper import (
    LONGEST_HOP,
    TORQUE_SUBSTEPS,
    Machine,
    State,
    advance,
    centre_of_mass,
)
from motorlearn.envs.kernels.noise import uniform_pair
from motorlearn.inlining import clip, inlined, squared
from motorlearn.servos import MAX_PLACEMENT, MAX_THRUST, MAX_TORQUE

MAX_READING = 1000.0
_POSITIONS = ("foot_x", "foot_z", "leg_angle", "body_angle", "leg_length")
MOTION = (*_POSITIONS, *(f"{name}_rate" for name in _POSITIONS))

STATE = state_type(
    *MOTION,
    *("control1", "control2"),  # Of the last step: the placement, or the torque and the thrust
    "desired",  # The speed that the next step is paid for
    "substeps",  # Since the start
    "fallen",
    "tally",  # What success depends on: the sum of squared speed errors, or of rewards
)


@inlined
def _machine(p: Record) -> Machine:
    return Machine(p.body_mass, p.body_inertia, p.stiffness)


@inlined
def _motion(s: Record) -> State:
    positions = (s.foot_x, s.foot_z, s.leg_angle, s.body_angle, s.leg_length)
    rates = (s.foot_x_rate, s.foot_z_rate, s.leg_angle_rate, s.body_angle_rate, s.leg_length_rate)
    return positions + rates


@inlined
def _set_motion(s: Record, motion: State) -> None:
    s.foot_x, s.foot_z, s.leg_angle, s.body_angle, s.leg_length = motion[:5]
    s.foot_x_rate, s.foot_z_rate, s.leg_angle_rate, s.body_angle_rate = motion[5:9]
    s.leg_length_rate = motion[9]


@inlined
def _stage(p: Record, step: int) -> int:
    """Which of the desired speeds a step is paid for. The last holds beyond the horizon."""
    return min(step * int(p.stages) // int(p.horizon), int(p.stages) - 1)


@inlined
def _desire(p: Record, s: Record, stage: int) -> None:
    if p.random_speeds:
        low, high = max(s.desired - 1, -1.0), min(s.desired + 1, 2.0)
        s.desired = low + (high - low) * uniform_pair(s.key, stage)[0]
    else:
        s.desired = p.speeds[stage]


@inlined
def _begin(p: Record, s: Record) -> None:
    _set_motion(s, (0.0, 0.4, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0))
    s.control1 = s.control2 = s.desired = s.substeps = s.fallen = s.tally = 0.0
    _desire(p, s, 0)


@inlined
def _settle_running(p: Record, s: Record, action: Array) -> tuple[float, bool, bool]:
    hops, steps = p.hops != 0, s.step + 1
    s.control1 = (MAX_PLACEMENT if hops else MAX_TORQUE) * clip(action[0], 1.0)
    s.control2 = 0.0 if hops else MAX_THRUST * clip(action[1], 1.0)
    most = LONGEST_HOP if hops else TORQUE_SUBSTEPS
    motion, substeps, fell = advance(_machine(p), _motion(s), hops, (s.control1, s.control2), most)
    _set_motion(s, motion)
    s.substeps += substeps
    if fell:
        s.fallen = 1.0
        return 0.0, True, False
    error = centre_of_mass(_machine(p), motion)[2] - s.desired
    reward = math.exp(-squared(error / p.tolerance))
    s.tally += squared(error) if hops else reward
    if _stage(p, steps) != _stage(p, s.step):
        _desire(p, s, _stage(p, steps))
    return reward, False, s.tally / steps <= 0.01 if hops else s.tally / steps >= 0.7


@inlined
def _observe(p: Record, s: Record, out: Array) -> None:
    motion = _motion(s)
    _, height, speed, _ = centre_of_mass(_machine(p), motion)
    if p.hops:
        out[0], out[1], out[2], out[3] = height, speed, s.leg_angle, s.body_angle
        out[4], out[5] = s.leg_angle_rate, s.body_angle_rate
    else:
        for entry in range(9):
            out[entry] = motion[entry + 1]
        out[9] = speed
    out[-1] = s.desired
    for entry in range(len(out)):
        out[entry] = clip(out[entry], MAX_READING)


RUNNING = episode_kernel(_begin, stay, _settle_running, _observe)
