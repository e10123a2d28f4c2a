"""The compiled side of ``Arm``: its torques, its mass matrix and its motion.

Rows list the joints from the base out. ``chain`` is a packed chain of the rigid links alone. Each
row of ``rotors`` is a shaft's inertia, viscous friction, dry friction and slip speed, and then its
turn for a unit turn of each joint; the first shafts are the joints' own. Each row of ``drives`` is
a joint's gain, offset and loss. Each row of ``units`` is a Gaussian of one joint's position and
speed: that joint, its weight, its centre and the inverse of its widths. If its last number k
is not 0, it is multiplied by tanh(k·q̈).
"""

import numpy as np

from motorlearn.agents.dynamics import newton_euler as ne
from motorlearn.agents.dynamics import rigid_algebra as sv
from motorlearn.agents.dynamics.newton_euler import HEADER, NET, RECORD, RECORDS, ROW
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS, SCRATCH, jit_rigid
from motorlearn.arrays import Array

INERTIA, VISCOUS, DRY, SLIP, TURNS = range(5)  # of a rotor
GAIN, OFFSET, LOSS = range(3)  # of a drive
OWNER, WEIGHT, CENTRE, SHARPNESS, REVERSAL, UNIT = 0, 1, 2, 4, 6, 7  # of a unit
_ROOM = SCRATCH + 3 * MAX_JOINTS  # The chain's inputs follow its working memory.
_shared = jit_rigid(ne.__file__, _nrt=False, forceinline=False, no_cfunc_wrapper=True)


@_shared
def _links(chain: Array, q: Array, v: Array, a: Array, work: Array) -> None:
    """Leave the links' torques at ``NET``, and the lower triangle of their M at the start."""
    joints, angles, x = len(q), int(chain[0]), work[SCRATCH:]
    for i in range(joints):
        entry = int(chain[HEADER + i * ROW + ne.JOINT])
        if entry < angles:
            x[entry], x[angles + entry] = np.cos(q[i]), np.sin(q[i])
        else:
            x[angles + entry] = q[i]
        x[angles + joints + entry] = v[i]
        work[NET + i] = a[i]
    ne.place_links(chain, joints, x, work)
    ne.find_forces(chain, joints, work)
    for i in range(joints):
        at = RECORDS + i * RECORD
        work[NET + i] = sv.work_rate(
            sv.spatial(work, at + ne.SCREW), sv.spatial(work, at + ne.FORCE)
        )


@_shared
def _shaft(rotors: Array, k: int, values: Array) -> float:
    """A shaft's speed or acceleration, from the joints'."""
    total = 0.0
    for i in range(len(values)):
        total += rotors[k, TURNS + i] * values[i]
    return total


@_shared
def _add_units(units: Array, q: Array, v: Array, a: Array, sign: float, out: Array) -> None:
    for k in range(len(units)):
        i = int(units[k, OWNER])
        along = (q[i] - units[k, CENTRE]) * units[k, SHARPNESS]
        across = (v[i] - units[k, CENTRE + 1]) * units[k, SHARPNESS + 1]
        height = np.exp(-0.5 * (along * along + across * across))
        if units[k, REVERSAL]:
            height *= np.tanh(units[k, REVERSAL] * a[i])
        out[i] += sign * units[k, WEIGHT] * height


@jit_rigid(ne.__file__, forceinline=False)
def inverse_dynamics(
    chain: Array, rotors: Array, drives: Array, units: Array, motion: Array, out: Array
) -> None:
    """Fill ``out`` (rows, joints) for ``motion``: angles, speeds and accelerations, stacked."""
    work, joints = np.empty(_ROOM), len(drives)
    for row in range(len(out)):
        q, v, a = motion[0, row], motion[1, row], motion[2, row]
        _links(chain, q, v, a, work)
        for k in range(len(rotors)):
            speed = _shaft(rotors, k, v)
            torque = rotors[k, INERTIA] * _shaft(rotors, k, a) + rotors[k, VISCOUS] * speed
            torque += rotors[k, DRY] * np.tanh(speed / rotors[k, SLIP])
            for i in range(joints):
                work[NET + i] += rotors[k, TURNS + i] * torque
        for i in range(joints):
            needed = work[NET + i]
            lost = drives[i, LOSS] * np.tanh(v[i] / rotors[i, SLIP])
            efficiency = 1 - lost if needed > 0 else 1 + lost
            out[row, i] = needed / efficiency / drives[i, GAIN] + drives[i, OFFSET]
        _add_units(units, q, v, a, 1.0, out[row])


@jit_rigid(ne.__file__, forceinline=False)
def advance(
    chain: Array,
    rotors: Array,
    drives: Array,
    units: Array,
    torques: Array,
    dt: float,
    substeps: int,
    states: Array,
) -> None:
    """Fill ``states`` (runs, steps + 1, states) from their first rows, by the midpoint rule.

    Friction on a light wrist is stiff, so it is implicit: (M + θ·h·D)·q̈ = τ − c − D·q̇, where D is
    friction over speed. θ is ½, for accuracy, and rises to 1 where friction would overshoot.
    """
    work, joints, h = np.empty(_ROOM), len(drives), dt / substeps
    rows = np.empty((5, joints))
    middle, speed, a, motor, still = rows[0], rows[1], rows[2], rows[3], rows[4]
    for run in range(len(states)):
        for i in range(joints):
            a[i] = still[i] = 0.0
        for step in range(torques.shape[1]):
            state = states[run, step + 1]
            for i in range(2 * joints):
                state[i] = states[run, step, i]
            v = state[joints:]
            for _ in range(substeps):
                for i in range(joints):
                    middle[i], speed[i] = state[i] + h / 2 * v[i], v[i] + h / 2 * a[i]
                    motor[i] = torques[run, step, i] - drives[i, OFFSET]
                _add_units(units, middle, speed, still, -1.0, motor)
                _links(chain, middle, speed, still, work)
                for i in range(joints):
                    motor[i] *= drives[i, GAIN]
                    work[NET + i] = motor[i] - work[NET + i]
                for k in range(len(rotors)):
                    dry, inertia = rotors[k, DRY], rotors[k, INERTIA]
                    if k < joints:
                        dry += drives[k, LOSS] * abs(motor[k])
                    rate = abs(_shaft(rotors, k, speed)) + 1e-12
                    damping = rotors[k, VISCOUS] + dry * np.tanh(rate / rotors[k, SLIP]) / rate
                    moved = inertia + (work[k * joints + k] if k < joints else 0.0)
                    inertia += max(h * damping / 2, h * damping - moved)
                    friction = damping * _shaft(rotors, k, v)
                    for i in range(joints):
                        turn = rotors[k, TURNS + i]
                        work[NET + i] -= turn * friction
                        for j in range(i + 1):
                            work[i * joints + j] += inertia * turn * rotors[k, TURNS + j]
                sv.factorise(work, joints, chain[1])
                sv.solve(work, joints, NET)
                for i in range(joints):
                    a[i] = work[NET + i]
                    state[i] += h * (v[i] + h / 2 * a[i])
                    v[i] += h * a[i]
