"""The compiled side of the Fourier series, whose inputs are (cos q, sin q, q̇, τ)."""

import numba
import numpy as np

from motorlearn.agents.dynamics.rigid_algebra import (
    MAX_JOINTS,
    SCRATCH,
    SLIP_SPEED,
    factorise,
    inline,
    jit_rigid,
    solve,
    stack,
)
from motorlearn.arrays import Array

# The kinds of term. A term is the row (kind, i, j, sine, frequencies...).
INERTIA, POTENTIAL, VISCOUS, DRY = range(4)
TERM_HEADER = 4
assert (4 * MAX_JOINTS + 3) * MAX_JOINTS <= SCRATCH  # with a torque for each joint


@inline
def _wave(terms: Array, at: int, x: Array, joints: int) -> tuple[float, float]:
    """A term's cos(k·q) or sin(k·q), and its derivative with respect to k·q."""
    real, imaginary = 1.0, 0.0
    for j in range(joints):
        frequency = int(terms[at + TERM_HEADER + j])
        cosine, sine = x[j], x[joints + j] if frequency > 0 else -x[joints + j]
        for _ in range(abs(frequency)):
            real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    return (imaginary, real) if terms[at + 3] else (real, -imaginary)


@inline
def _add_torque(
    terms: Array, at: int, wave: float, slope: float, motion: Array, out: Array, first: int
) -> None:
    """Add a term's share of d/dt ∂L/∂q̇ − ∂L/∂q, or its friction, to ``out[first:]``.

    ``motion`` is the speeds and then the accelerations. The share is linear in (wave, slope).
    """
    joints = len(motion) // 2
    kind, i, j = terms[at], int(terms[at + 1]), int(terms[at + 2])
    if kind == VISCOUS:
        out[first + i] += wave * motion[i]
    elif kind == DRY:
        out[first + i] += wave * np.tanh(motion[i] / SLIP_SPEED)
    else:
        # An inertia term adds wave·q̇ᵢ·q̇ⱼ to the Lagrangian, and a potential takes wave from it.
        energy, turning = motion[i] * motion[j] if kind == INERTIA else -1.0, 0.0
        for d in range(joints):
            frequency = terms[at + TERM_HEADER + d]
            turning += frequency * motion[d]
            out[first + d] -= energy * slope * frequency
        if kind == INERTIA:
            out[first + i] += wave * motion[joints + j] + slope * turning * motion[j]
            out[first + j] += wave * motion[joints + i] + slope * turning * motion[i]


@inline
def _add_slopes(terms: Array, at: int, x: Array, motion: Array, out: Array, first: int) -> None:
    """Take a weighted term's derivatives by q, then by q̇, from the columns at ``out[first:]``."""
    joints = len(motion) // 2
    kind, i, j = terms[at], int(terms[at + 1]), int(terms[at + 2])
    wave, slope = _wave(terms, at, x, joints)
    weight, speeds = -terms[at + TERM_HEADER + joints], first + joints * joints
    if kind == VISCOUS:
        out[speeds + i * joints + i] += weight
    elif kind == DRY:
        slip = np.tanh(motion[i] / SLIP_SPEED)
        out[speeds + i * joints + i] += weight * (1 - slip * slip) / SLIP_SPEED
    for d in range(joints):
        turn = weight * terms[at + TERM_HEADER + d]
        if turn == 0:
            continue
        _add_torque(terms, at, turn * slope, -turn * wave, motion, out, first + d * joints)
        if kind == INERTIA:
            for a, b in ((i, j), (j, i)):
                out[speeds + d * joints + a] += turn * slope * motion[b]
                out[speeds + a * joints + d] -= turn * slope * motion[b]
                out[speeds + b * joints + a] += turn * slope * motion[d]


@jit_rigid()
def series_design(terms: Array, inputs: Array, motions: Array) -> Array:
    """The torques that each of the flattened ``terms`` asks for, (rows, terms · joints)."""
    joints = motions.shape[1] // 2
    size = TERM_HEADER + joints
    design = np.zeros((len(inputs), len(terms) // size * joints))
    for row in range(len(inputs)):
        x, motion, out = inputs[row], motions[row], design[row]
        for t in range(len(terms) // size):
            wave, slope = _wave(terms, t * size, x, joints)
            _add_torque(terms, t * size, wave, slope, motion, out, t * joints)
    return design


@jit_rigid()
def series_torques(terms: Array, weights: Array, motion: Array) -> Array:
    """The weighted terms' torques for angles, speeds and accelerations, (3, rows, joints)."""
    _, rows, joints = motion.shape
    torques, x, rates = np.empty((rows, joints)), np.empty(2 * joints), np.empty(2 * joints)
    for row in range(rows):
        for j in range(joints):
            x[j], x[joints + j] = np.cos(motion[0, row, j]), np.sin(motion[0, row, j])
            rates[j], rates[joints + j], torques[row, j] = motion[1, row, j], motion[2, row, j], 0.0
        for t in range(len(weights)):
            at = t * (TERM_HEADER + joints)
            wave, slope = _wave(terms, at, x, joints)
            _add_torque(terms, at, weights[t] * wave, weights[t] * slope, rates, torques[row], 0)
    return torques


@jit_rigid()
def add_series(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Solve M(q)·q̈ = τ − bias. Add q̈ to ``value``, and its derivatives to ``jacobian``.

    The parameters are (terms, least inertia), the joint that each torque drives, and each term
    with its weight after it.
    """
    joints, count, least = len(value), int(parameters[0]), parameters[1]
    controls, size = len(x) - 3 * joints, TERM_HEADER + joints + 1
    first = 2 + controls

    # The inertia matrix, the net torque, then its derivatives by q, q̇ and τ, a column each.
    net, columns = joints * joints, 2 * joints + controls
    scratch = numba.carray(stack(), SCRATCH)[: net + (3 + columns) * joints]
    for i in range(len(scratch)):
        scratch[i] = 0.0
    work, motion = scratch[: -2 * joints], scratch[-2 * joints :]
    for j in range(joints):
        motion[j] = x[2 * joints + j]
    for c in range(controls):
        work[net + int(parameters[2 + c])] = x[3 * joints + c]
        work[net + (1 + 2 * joints + c) * joints + int(parameters[2 + c])] = 1.0
    for at in range(first, first + count * size, size):
        wave, slope = _wave(parameters, at, x, joints)
        weight = parameters[at + size - 1]
        _add_torque(parameters, at, -weight * wave, -weight * slope, motion, work, net)
        if parameters[at] == INERTIA:
            i, j = int(parameters[at + 1]), int(parameters[at + 2])
            work[i * joints + j] += weight * wave
            work[j * joints + i] += weight * wave
    factorise(work, joints, least)
    solve(work, joints, net)
    for j in range(joints):
        motion[joints + j] = work[net + j]
        value[j] += work[net + j]
    if not jacobian.size:
        return

    for at in range(first, first + count * size, size):
        _add_slopes(parameters, at, x, motion, work, net + joints)
    for d in range(columns):
        column = net + (1 + d) * joints
        solve(work, joints, column)
        for i in range(joints):
            if d < joints:  # Along the circle, where the inputs lie.
                jacobian[i, d] -= x[joints + d] * work[column + i]
                jacobian[i, joints + d] += x[d] * work[column + i]
            else:
                jacobian[i, joints + d] += work[column + i]


@jit_rigid()
def series_accelerations(parameters: Array, inputs: Array, joints: int) -> Array:
    """What ``add_series`` adds at each row."""
    values, no_jacobian = np.zeros((len(inputs), joints)), np.empty((0, 0))
    for row in range(len(inputs)):
        add_series(parameters, inputs[row], values[row], no_jacobian)
    return values
