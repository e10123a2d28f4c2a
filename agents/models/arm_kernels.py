"""The compiled side of the two models of joint accelerations, whose inputs are
(cos q, sin q, q̇, τ).
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from motorlearn.agents.models.exponential import decay, jit_with_decay
from motorlearn.arrays import Array
from motorlearn.kernel import FAST_MATH, jit

# The kinds of term in a Lagrangian model. A term is the row (kind, i, j, sine, frequencies...).
INERTIA, POTENTIAL, VISCOUS, DRY = range(4)
TERM_HEADER = 4
# Dry friction rises to its full value over about this speed in rad/s, which keeps steps stable.
SLIP_SPEED = 0.1
LANES = 16  # Centres are padded to a multiple of this.
SCRATCH = 256  # enough for 128 centres in a layer, or for 7 joints


@intrinsic  # type: ignore[untyped-decorator]
def _stack(typing_context: Any) -> tuple[Any, Any]:
    """Room for SCRATCH numbers on the stack: the heap would cost as much as a kernel's work."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=SCRATCH)

    return numba.types.CPointer(numba.float64)(), build


@jit_with_decay(fastmath=FAST_MATH)
def gated_kernel(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Layers of Gaussians over the angles, each weight multiplied by a gate.

    A layer is (centres, gates, offset), each gate's two factors as indices into ``x`` (-1 for
    none), the scaled centres (2·joints, centres), and the weights (joints, gates, centres).
    """
    joints = len(value)
    for i in range(joints):
        value[i] = 0.0
    for i in range(len(jacobian)):
        for d in range(len(x)):
            jacobian[i, d] = 0.0
    scratch, at = numba.carray(_stack(), SCRATCH), 0
    while at < len(parameters):
        count, gates, offset = int(parameters[at]), int(parameters[at + 1]), parameters[at + 2]
        factors_at, centres_at = at + 3, at + 3 + 2 * gates
        at = centres_at + 2 * joints * count
        bases, mixed = scratch[:count], scratch[count:]
        for c in range(count):
            bases[c] = offset
        for d in range(2 * joints):  # On the circle, −w·|x − c|² is 2w·x·c − 2w.
            centres, feature = parameters[centres_at + d * count :], x[d]
            for c in range(count):
                bases[c] += feature * centres[c]
        for c in range(count):
            bases[c] = decay(-bases[c])

        for i in range(joints):
            for c in range(count if jacobian.size else 0):
                mixed[c] = 0.0
            for g in range(gates):
                a, b = int(parameters[factors_at + 2 * g]), int(parameters[factors_at + 2 * g + 1])
                first, second = x[a] if a >= 0 else 1.0, x[b] if b >= 0 else 1.0
                weights, total = parameters[at:], 0.0
                at += count
                for c in range(count):
                    total += weights[c] * bases[c]
                value[i] += first * second * total
                if jacobian.size:
                    for c in range(count):
                        mixed[c] += first * second * weights[c] * bases[c]
                    if a >= 0:
                        jacobian[i, a] += second * total
                    if b >= 0:
                        jacobian[i, b] += first * total
            for d in range(2 * joints if jacobian.size else 0):
                centres, total = parameters[centres_at + d * count :], 0.0
                for c in range(count):
                    total += mixed[c] * centres[c]
                jacobian[i, d] += total


@jit(fastmath=FAST_MATH, forceinline=True, _nrt=False)
def _wave(terms: Array, at: int, x: Array, joints: int) -> tuple[float, float]:
    """A term's cos(k·q) or sin(k·q), and its derivative with respect to k·q."""
    real, imaginary = 1.0, 0.0
    for j in range(joints):
        frequency = int(terms[at + TERM_HEADER + j])
        cosine, sine = x[j], x[joints + j] if frequency > 0 else -x[joints + j]
        for _ in range(abs(frequency)):
            real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
    return (imaginary, real) if terms[at + 3] else (real, -imaginary)


@jit(fastmath=FAST_MATH, forceinline=True, _nrt=False)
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


@jit(fastmath=FAST_MATH, forceinline=True, _nrt=False)
def _add_slopes(terms: Array, at: int, x: Array, motion: Array, out: Array, first: int) -> None:
    """Take a weighted term's derivatives by q, then by q̇, from the columns at ``out[first:]``."""
    joints = len(motion) // 2
    kind, i, j = terms[at], int(terms[at + 1]), int(terms[at + 2])
    wave, slope = _wave(terms, at, x, joints)
    weight, speeds = -terms[at + TERM_HEADER + joints], first + joints * joints
    if kind == VISCOUS:
        out[speeds + i * joints + i] += weight
    elif kind == DRY:
        out[speeds + i * joints + i] += (
            weight * (1 - np.tanh(motion[i] / SLIP_SPEED) ** 2) / SLIP_SPEED
        )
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


@jit(fastmath=FAST_MATH)
def lagrangian_design(terms: Array, inputs: Array, motions: Array) -> Array:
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


@jit(fastmath=FAST_MATH, forceinline=True, _nrt=False)
def _solve(work: Array, joints: int, first: int) -> None:
    """Solve in place for ``work[first:]``, with the Cholesky factor at the start of ``work``."""
    for i in range(joints):
        for j in range(i):
            work[first + i] -= work[i * joints + j] * work[first + j]
        work[first + i] /= work[i * joints + i]
    for i in range(joints - 1, -1, -1):
        for j in range(i + 1, joints):
            work[first + i] -= work[j * joints + i] * work[first + j]
        work[first + i] /= work[i * joints + i]


@jit_with_decay(fastmath=FAST_MATH)
def lagrangian_kernel(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Solves M(q)·q̈ = τ − bias, and adds a gated residual.

    The parameters are (terms, least inertia), the joint that each torque drives, each term with
    its weight after it, and then the residual's parameters.
    """
    joints, count, least = len(value), int(parameters[0]), parameters[1]
    controls, size = len(x) - 3 * joints, TERM_HEADER + joints + 1
    first = 2 + controls
    gated_kernel(parameters[first + count * size :], x, value, jacobian)

    # The inertia matrix, the net torque, then its derivatives by q, q̇ and τ, a column each.
    net, columns = joints * joints, 2 * joints + controls
    scratch = numba.carray(_stack(), SCRATCH)[: net + (3 + columns) * joints]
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
    for i in range(joints):  # The floor keeps a poor fit's inertia positive.
        for j in range(i + 1):
            total = work[i * joints + j]
            for r in range(j):
                total -= work[i * joints + r] * work[j * joints + r]
            work[i * joints + j] = (
                np.sqrt(max(total, least)) if i == j else total / work[j * joints + j]
            )
    _solve(work, joints, net)
    for j in range(joints):
        motion[joints + j] = work[net + j]
        value[j] += work[net + j]
    if not jacobian.size:
        return

    for at in range(first, first + count * size, size):
        _add_slopes(parameters, at, x, motion, work, net + joints)
    for d in range(columns):
        column = net + (1 + d) * joints
        _solve(work, joints, column)
        for i in range(joints):
            if d < joints:  # Along the circle, where the inputs lie.
                jacobian[i, d] -= x[joints + d] * work[column + i]
                jacobian[i, joints + d] += x[d] * work[column + i]
            else:
                jacobian[i, joints + d] += work[column + i]
