"""Raibert's servos for a one-legged hopper, which the running machine and its agents share."""

import math

from motorlearn.inlining import clip, inlined

MAX_PLACEMENT = 0.5  # m
MAX_TORQUE = 100.0  # N·m
MAX_THRUST = 0.1  # m


@inlined
def servos(motion: tuple[float, ...], placement: float) -> tuple[float, float]:
    """The hip torque and the thrust, for a foot that is to land ``placement`` ahead of the hip.

    ``motion`` is the machine's state: x, z, θ, φ and r, then their rates.
    """
    _, z, leg, body, _, _, _, leg_rate, body_rate, length_rate = motion
    if z < 0:  # On the ground the hip rights the body, and the leg pushes as it extends.
        torque = -150 * (body - leg / 2) - 15 * body_rate
        return clip(torque, MAX_TORQUE), 0.04 if length_rate > 0 else 0.0
    return clip(150 * (leg + math.asin(placement)) + 15 * leg_rate, MAX_TORQUE), 0.0
