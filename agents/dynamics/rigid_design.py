"""A packed chain over many rows, for fitting: its torques, and their derivatives by its numbers.

Joints are in the inputs' order throughout. The numbers are the upward acceleration, each joint's
``FIELDS``, and each joint's gains.
"""

import numpy as np

from motorlearn.agents.dynamics import newton_euler as ne
from motorlearn.agents.dynamics import rigid_algebra as sv
from motorlearn.agents.dynamics.newton_euler import (
    COLUMN,
    FIELDS,
    HEADER,
    NET,
    RECORD,
    RECORDS,
    ROW,
)
from motorlearn.agents.dynamics.rigid_algebra import SCRATCH, ZERO, inline, jit_rigid
from motorlearn.arrays import Array, Indices


@inline
def _find_order(chain: Array, order: Indices) -> None:
    for i in range(len(order)):
        order[i] = int(chain[HEADER + i * ROW + ne.JOINT])


@jit_rigid(ne.__file__)
def forward(chain: Array, X: Array, joints: int) -> tuple[Array, Array]:
    """The accelerations (rows, joints), and the inverse inertia matrices."""
    work, order = np.empty(SCRATCH), np.empty(joints, np.int64)
    accelerations, inverses = np.empty((len(X), joints)), np.empty((len(X), joints, joints))
    _find_order(chain, order)
    for r in range(len(X)):
        ne.accelerate(chain, joints, X[r], work)
        for i in range(joints):
            accelerations[r, order[i]] = work[NET + i]
            for j in range(joints):
                work[COLUMN + j] = i == j
            sv.solve(work, joints, COLUMN)
            for j in range(joints):
                inverses[r, order[i], order[j]] = work[COLUMN + j]
    return accelerations, inverses


@jit_rigid(ne.__file__)
def torque_design(chain: Array, X: Array, accelerations: Array) -> Array:
    """The derivatives of τ − B·u, where τ gives these accelerations, (rows, joints, numbers)."""
    rows, joints = accelerations.shape
    first = int(chain[0]) + 2 * joints
    controls, gains = X.shape[1] - first, 3 + joints * FIELDS
    design = np.zeros((rows, joints, gains + joints * controls))
    work, order, columns = np.empty(SCRATCH), np.empty(joints, np.int64), np.empty(24)
    _find_order(chain, order)
    for r in range(rows):
        out = design[r]
        ne.place_links(chain, joints, X[r], work)
        for i in range(joints):
            work[NET + i] = accelerations[r, order[i]]
        ne.prepare_variations(chain, joints, work)
        for i in range(joints):
            joint, start = order[i], 3 + order[i] * FIELDS
            _by_geometry(chain, work, order, i, out)
            _by_moments(work, order, i, columns, out)
            out[joint, start + ne.ROTOR] = work[NET + i]
            out[joint, start + ne.VISCOUS] = work[RECORDS + i * RECORD + ne.SPEED]
            out[joint, start + ne.DRY] = ne.slipping(chain, i, work)
            for c in range(controls):
                out[joint, gains + joint * controls + c] = -X[r, first + c]
    return design


@inline
def _by_geometry(chain: Array, work: Array, order: Indices, link: int, out: Array) -> None:
    """The columns of a link's axis and position. The first link has gravity's for a position."""
    joints, at, start = len(order), RECORDS + link * RECORD, 3 + order[link] * FIELDS
    axis, origin = sv.vector(work, at + ne.SCREW), sv.vector(work, at + ne.FRAME + 9)
    for field in range(6):
        k = field % 3
        along = (1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2))
        if link:
            along = sv.vector(work, at - RECORD + ne.FRAME + 3 * k)
        for i in range(joints):
            work[COLUMN + i] = 0.0
        column, screw, by = start + field, (ZERO, along), (1.0, 0.0, 0.0)
        if field >= ne.POSITION:
            if not link:
                column, by = k, (0.0, 0.0, 1.0)
        elif order[link] >= chain[0]:
            by = work[at + ne.PLACE], work[at + ne.SPEED], work[NET + link]
            work[COLUMN + link] = sv.work_rate(screw, sv.spatial(work, at + ne.FORCE))
        else:  # To tilt an axis, tilt all from the joint on, and tilt the links back beyond it.
            spin = sv.cross(axis, sv.vector(work, at + ne.FRAME + 3 * k))
            back = spin, sv.cross(origin, spin)
            ne.vary(chain, joints, work, link, link, back, (-1.0, 0.0, 0.0))
            spin = sv.cross(axis, along)
            screw = spin, sv.cross(origin, spin)
        ne.vary(chain, joints, work, link, link - 1, screw, by)
        for i in range(joints):
            out[order[i], column] = work[COLUMN + i]


@inline
def _by_moments(work: Array, order: Indices, link: int, columns: Array, out: Array) -> None:
    """The columns of a link's moments, by d'Alembert's principle.

    Its point r has the acceleration A·(r, 1), and the velocity V·(r, 1) for a unit speed of a
    joint. So that joint's torque is the sum over a and b of (Vᵀ·A)[a, b]·moments[a, b].
    """
    at = RECORDS + link * RECORD
    spin, flow = sv.spatial(work, at + ne.VELOCITY)
    spin_rate, flow_rate = sv.spatial(work, at + ne.ACCELERATION)
    for j in range(link + 1):
        axis, slide = sv.spatial(work, RECORDS + j * RECORD + ne.SCREW)
        entry = 3 + order[link] * FIELDS + ne.MOMENTS
        for a in range(4):
            r, origin = sv.vector(work, at + ne.FRAME + 3 * a), 1.0 * (a == 3)
            velocity = sv.add(sv.cross(axis, r), slide, origin)
            acceleration = sv.cross(spin, sv.add(sv.cross(spin, r), flow, origin))
            acceleration = sv.add(
                sv.add(acceleration, sv.cross(spin_rate, r), 1.0), flow_rate, origin
            )
            sv.put(columns, 6 * a, (velocity, acceleration))
            for b in range(a + 1):
                both = sv.work_rate((acceleration, velocity), sv.spatial(columns, 6 * b))
                out[order[j], entry] = both / 2 if a == b else both
                entry += 1
