"""The dynamics of any chain of revolute joints, by the recursive Newton–Euler equations.

A chain is a row of ``FIELDS`` numbers for each link, in axes that all coincide where every angle
is 0. The first link has no use for a position, and holds the direction of up in its place.
"""

import numpy as np

from motorlearn.agents.models.arm_kernels import SLIP_SPEED
from motorlearn.arrays import Array
from motorlearn.kernel import FAST_MATH, jit

# Where each field starts. Torque is linear in all from MASS on.
AXIS, POSITION, MASS, MOMENT, INERTIA, ROTOR, VISCOUS, DRY, FIELDS = 0, 3, 6, 7, 10, 16, 17, 18, 19
GRAVITY = 9.81

Vector = tuple[float, float, float]
_inline = jit(fastmath=FAST_MATH, forceinline=True, _nrt=False)


@_inline
def _read(values: Array, at: int) -> Vector:
    return values[at], values[at + 1], values[at + 2]


@_inline
def _add(a: Vector, b: Vector, times: float) -> Vector:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@_inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inline
def _add_cross(a: Vector, b: Vector, c: Vector) -> Vector:
    """a + b × c."""
    return _add(
        a, (b[1] * c[2] - b[2] * c[1], b[2] * c[0] - b[0] * c[2], b[0] * c[1] - b[1] * c[0]), 1.0
    )


@_inline
def _turn(v: Vector, axis: Vector, cosine: float, sine: float) -> Vector:
    """Rodrigues's formula."""
    kept = _add((cosine * v[0], cosine * v[1], cosine * v[2]), axis, _dot(axis, v) * (1 - cosine))
    return _add_cross(kept, (sine * axis[0], sine * axis[1], sine * axis[2]), v)


@_inline
def _carried(a: Vector, spin: Vector, spin_rate: Vector, r: Vector) -> Vector:
    """The acceleration at ``r`` from a point of a rigid body whose own is ``a``."""
    return _add_cross(_add_cross(a, spin_rate, r), spin, _add_cross((0.0, 0.0, 0.0), spin, r))


@_inline
def _inertia_times(chain: Array, at: int, v: Vector) -> Vector:
    xx, yy, zz = _read(chain, at + INERTIA)
    xy, xz, yz = _read(chain, at + INERTIA + 3)
    return _dot((xx, xy, xz), v), _dot((xy, yy, yz), v), _dot((xz, yz, zz), v)


@jit(fastmath=FAST_MATH, _nrt=False)
def _torques(chain: Array, x: Array, accelerations: Array, work: Array, out: Array) -> None:
    """The torques but for dry friction, at ``x`` = (cos q, sin q, q̇). ``work`` is 9 a link."""
    joints, zero = len(out), (0.0, 0.0, 0.0)
    up = _read(chain, POSITION)
    spin, spin_rate, a = zero, zero, _add(zero, up, GRAVITY / np.sqrt(_dot(up, up)))
    for j in range(joints):
        at, cosine, sine, speed = j * FIELDS, x[j], -x[joints + j], x[2 * joints + j]
        axis, moment = _read(chain, at + AXIS), _read(chain, at + MOMENT)
        axis = _add(zero, axis, 1 / np.sqrt(_dot(axis, axis)))
        a = _turn(_carried(a, spin, spin_rate, _read(chain, at + POSITION)), axis, cosine, sine)
        spin = _add(_turn(spin, axis, cosine, sine), axis, speed)
        spin_rate = _add(_turn(spin_rate, axis, cosine, sine), axis, accelerations[j])
        spin_rate = _add_cross(spin_rate, spin, _add(zero, axis, speed))
        force = _carried(_add(zero, a, chain[at + MASS]), spin, spin_rate, moment)
        couple = _add_cross(
            _inertia_times(chain, at, spin_rate), spin, _inertia_times(chain, at, spin)
        )
        couple = _add_cross(couple, moment, a)
        for i in range(3):
            work[9 * j + i], work[9 * j + 3 + i], work[9 * j + 6 + i] = axis[i], force[i], couple[i]
    force, couple = zero, zero
    for j in range(joints - 1, -1, -1):
        at, cosine, sine, axis = j * FIELDS, x[j], x[joints + j], _read(work, 9 * j)
        force = _turn(_add(force, _read(work, 9 * j + 3), 1.0), axis, cosine, sine)
        couple = _turn(_add(couple, _read(work, 9 * j + 6), 1.0), axis, cosine, sine)
        out[j] = _dot(axis, couple) + chain[at + ROTOR] * accelerations[j]
        out[j] += chain[at + VISCOUS] * x[2 * joints + j]
        couple = _add_cross(couple, _read(chain, at + POSITION), force)


@jit(fastmath=FAST_MATH)
def chain_torques(chains: Array, inputs: Array, accelerations: Array) -> Array:
    """The torques that each of several flattened chains needs, (chains, rows, joints)."""
    rows, joints = accelerations.shape
    torques, work = np.empty((len(chains), rows, joints)), np.empty(9 * joints)
    for row in range(rows):
        for k in range(len(chains)):
            _torques(chains[k], inputs[row], accelerations[row], work, torques[k, row])
        for j in range(joints):
            slip = np.tanh(inputs[row, 2 * joints + j] / SLIP_SPEED)
            for k in range(len(chains)):
                torques[k, row, j] += chains[k, j * FIELDS + DRY] * slip
    return torques


@jit(fastmath=FAST_MATH)
def chain_kernel(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """The accelerations. The parameters are the chain, the least inertia, and the driven joints."""
    joints = len(value)
    last, work = joints * FIELDS, np.empty(9 * joints)
    # The inertia matrix, a column for each unit acceleration, and then the net torque.
    system = np.empty((joints + 1, joints))
    for i in range(joints + 1):
        for j in range(joints):
            value[j] = 1.0 if i == j else 0.0
        _torques(parameters, x, value, work, system[i])
    for j in range(joints):
        for i in range(joints):
            system[i, j] -= system[joints, j]
        slip = np.tanh(x[2 * joints + j] / SLIP_SPEED)
        value[j] = -system[joints, j] - parameters[j * FIELDS + DRY] * slip
    for c in range(len(x) - 3 * joints):
        value[int(parameters[last + 1 + c])] += x[3 * joints + c]
    for i in range(joints):  # Gaussian elimination, with a floor that keeps the inertia positive.
        system[i, i] = max(system[i, i], parameters[last])
        for r in range(i + 1, joints):
            share = system[r, i] / system[i, i]
            value[r] -= share * value[i]
            for j in range(i + 1, joints):
                system[r, j] -= share * system[i, j]
    for i in range(joints - 1, -1, -1):
        for j in range(i + 1, joints):
            value[i] -= system[i, j] * value[j]
        value[i] /= system[i, i]
