"""The equations of motion of one and two links, and their integration.

Everything is written for two joints. With one link, the second stays at zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from motorlearn.arm_objectives import Pair
from motorlearn.arrays import Array
from motorlearn.envs.kernels.episodes import SOURCES
from motorlearn.inlining import clip, compile_inlining, inlined, sincos

DT = 0.02
MAX_SPEED = 30.0
_SUBSTEP_SPEED = 15.0  # Each such speed of the fastest joint, in rad/s, adds a substep.
_MAX_SUBSTEPS = 16.0  # A planner may ask about any speed. An environment needs three at most.
_RUNAWAY_SPEED = 1000.0  # Far beyond any real step, this keeps squared speeds from overflowing.

Motion: TypeAlias = tuple[float, float, float, float]  # q₁, q₂, q̇₁, q̇₂
Equations: TypeAlias = Callable[[Any, Pair, Pair], tuple[tuple[Any, Any, Any], Pair]]


class Body(NamedTuple):
    """The constants of the equations of motion."""

    inertia1: float  # I₁ + I₂ + m₂l₁², or m·l² for one link
    inertia2: float  # I₂
    coupling: float  # h = m₂l₁l₂/2
    weight1: float  # The gravity torque that goes with cos q₁
    weight2: float  # The gravity torque that goes with cos(q₁ + q₂)
    friction: float


def make_body(masses: Array, lengths: Array, gravity: float, friction: float) -> Body:
    """One link is a point mass. Two are uniform rods."""
    if len(masses) == 1:
        moment = masses[0] * lengths[0]
        return Body(moment * lengths[0], 0.0, 0.0, gravity * moment, 0.0, friction)
    (m1, m2), (l1, l2) = masses, lengths
    inertia2 = m2 * l2**2 / 3
    inertia1 = m1 * l1**2 / 3 + inertia2 + m2 * l1**2
    weights = (gravity * (m1 / 2 + m2) * l1, gravity * m2 * l2 / 2)
    return Body(inertia1, inertia2, m2 * l1 * l2 / 2, *weights, friction)


@inlined
def one_link(body: Any, q: Pair, v: Pair) -> tuple[tuple[Any, Any, Any], Pair]:
    """(M₁₁, M₁₂, M₂₂) and the bias, in M·q̈ + bias = τ."""
    inertia, _, _, weight, _, friction = body
    return (inertia, 0.0, 1.0), (weight * sincos(q[0])[1] + friction * v[0], 0.0)


@inlined
def two_links(body: Any, q: Pair, v: Pair) -> tuple[tuple[Any, Any, Any], Pair]:
    """(M₁₁, M₁₂, M₂₂) and the bias, in M·q̈ + bias = τ."""
    inertia1, inertia2, coupling, weight1, weight2, friction = body
    sin1, cos1 = sincos(q[0])
    sin2, cos2 = sincos(q[1])
    gravity2 = weight2 * (cos1 * cos2 - sin1 * sin2)
    bias1 = weight1 * cos1 + gravity2 + friction * v[0] - coupling * sin2 * v[1] * (2 * v[0] + v[1])
    bias2 = gravity2 + friction * v[1] + coupling * sin2 * v[0] * v[0]
    return (inertia1 + 2 * coupling * cos2, inertia2 + coupling * cos2, inertia2), (bias1, bias2)


@inlined
def rates(equations: Equations, body: Any, x: Motion, torques: Pair) -> Motion:
    speeds = (clip(x[2], _RUNAWAY_SPEED), clip(x[3], _RUNAWAY_SPEED))
    (m11, m12, m22), bias = equations(body, (x[0], x[1]), speeds)
    net1, net2 = torques[0] - bias[0], torques[1] - bias[1]
    scale = 1.0 / (m11 * m22 - m12 * m12)
    return x[2], x[3], (m22 * net1 - m12 * net2) * scale, (m11 * net2 - m12 * net1) * scale


@inlined
def _add(x: Motion, h: float, rate: Motion) -> Motion:
    return x[0] + h * rate[0], x[1] + h * rate[1], x[2] + h * rate[2], x[3] + h * rate[3]


@inlined
def varying_runge_kutta(
    equations: Equations, body: Any, x: Motion, torques: tuple[Pair, Pair, Pair], h: float
) -> Motion:
    """One classical fourth-order step, given the torques at its start, middle and end."""
    k1 = rates(equations, body, x, torques[0])
    k2 = rates(equations, body, _add(x, 0.5 * h, k1), torques[1])
    k3 = rates(equations, body, _add(x, 0.5 * h, k2), torques[1])
    k4 = rates(equations, body, _add(x, h, k3), torques[2])
    return _add(x, h * (1 / 6), _add(_add(k1, 1.0, k4), 2.0, _add(k2, 1.0, k3)))


@inlined
def runge_kutta(equations: Equations, body: Any, x: Motion, torques: Pair, h: float) -> Motion:
    """One classical fourth-order step of ``h`` seconds, with the torques held."""
    return varying_runge_kutta(equations, body, x, (torques, torques, torques), h)


@inlined
def count_substeps(speed1: float, speed2: float) -> float:
    count = 1.0 + np.floor(max(abs(speed1), abs(speed2)) / _SUBSTEP_SPEED)
    return count if count < _MAX_SUBSTEPS else _MAX_SUBSTEPS


@inlined
def _step(equations: Equations, parameters: Array, x: Motion, torques: Pair) -> Motion:
    p = parameters
    count = count_substeps(x[2], x[3])
    for _ in range(int(count)):
        x = runge_kutta(equations, (p[0], p[1], p[2], p[3], p[4], p[5]), x, torques, DT / count)
    return x[0], x[1], clip(x[2], MAX_SPEED), clip(x[3], MAX_SPEED)


def _one_link_step(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    value[0], _, value[1], _ = _step(one_link, parameters, (x[0], 0.0, x[1], 0.0), (x[2], 0.0))


def _two_link_step(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    # A single torque drives the second joint.
    torques = (x[4], x[5]) if len(x) == 6 else (0.0, x[4])
    after = _step(two_links, parameters, (x[0], x[1], x[2], x[3]), torques)
    value[0], value[1], value[2], value[3] = after


# The noise-free step as a Kernel's function, by number of links. Its parameters are a Body.
TRUE_STEPS = {
    1: compile_inlining(_one_link_step, "one_link_step", *SOURCES),
    2: compile_inlining(_two_link_step, "two_link_step", *SOURCES),
}
