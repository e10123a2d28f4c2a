"""The dynamics of a chain of revolute and sliding joints, and their exact derivatives.

    M(q)·q̈ + c(q, q̇) + b·q̇ + f·tanh(q̇ / slip) = B·u

These are the recursive Newton–Euler and composite-body algorithms in the base's frame, where the
derivatives are short.

A packed chain is the number of angles, the least inertia, and the upward acceleration that stands
for gravity; a row of ``ROW`` numbers for each link from the base out; and then each link's row of
the gains B. A link's vectors are in axes that all coincide where every joint is at its zero.
"""

import numba
import numpy as np

from motorlearn.agents.dynamics import rigid_algebra as sv
from motorlearn.agents.dynamics.rigid_algebra import (
    MAX_JOINTS,
    SCRATCH,
    STILL,
    ZERO,
    Spatial,
    inline,
    jit_rigid,
    stack,
)
from motorlearn.arrays import Array

UP, HEADER = 2, 5
# A link's fields. A slider moves by its AXIS for each unit of its position, whatever that unit is.
# POSITION is from the joint before. MOMENTS are the lower triangle, by rows, of ∫(r, 1)(r, 1)ᵀ dm
# about the link's own joint. Torque is linear in all from there to FIELDS.
AXIS, POSITION, MOMENTS, ROTOR, VISCOUS, DRY, FIELDS = 0, 3, 6, 16, 17, 18, 19
# What is not fitted: the joint's place in the inputs, its slip speed, and its zero. An angle's
# zero is a cosine and a sine.
JOINT, SLIP, ORIGIN, ROW = 19, 20, 21, 23

# The working memory is M, two vectors over the links, and then a record of each link: its joint's
# motion S and coordinates, its frame, velocity, acceleration and inertia; and, summed from it to
# the tip, the inertia I, its rate İ, the momentum h and the force F; then I·S and İ·S − S ×* h.
NET, COLUMN, RECORDS = MAX_JOINTS * MAX_JOINTS, MAX_JOINTS * (MAX_JOINTS + 1), MAX_JOINTS * 9
SCREW, PLACE, SPEED, FRAME, VELOCITY, ACCELERATION, OWN = 0, 6, 7, 8, 20, 26, 32
_TOTAL, _RATE, _MOMENTUM, FORCE, _BY_ALPHA, _BY_BETA, RECORD = 45, 58, 71, 77, 83, 89, 95
assert COLUMN + MAX_JOINTS <= RECORDS <= SCRATCH - MAX_JOINTS * RECORD


@jit_rigid(_nrt=False)
def place_links(chain: Array, joints: int, x: Array, work: Array) -> None:
    """Record each link's place, velocity and inertia at the inputs ``x``, and find M."""
    angles, velocity = int(chain[0]), STILL
    ex, ey, ez, origin = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), ZERO
    for i in range(joints):
        row, at = HEADER + i * ROW, RECORDS + i * RECORD
        joint, axis = int(chain[row + JOINT]), sv.combine(ex, ey, ez, sv.vector(chain, row + AXIS))
        origin = sv.add(origin, sv.combine(ex, ey, ez, sv.vector(chain, row + POSITION)), 1.0)
        if joint < angles:
            cosine = x[joint] * chain[row + ORIGIN] + x[angles + joint] * chain[row + ORIGIN + 1]
            sine = x[angles + joint] * chain[row + ORIGIN] - x[joint] * chain[row + ORIGIN + 1]
            ex, ey = sv.turn(ex, axis, cosine, sine), sv.turn(ey, axis, cosine, sine)
            ez, screw = sv.cross(ex, ey), (axis, sv.cross(origin, axis))
        else:
            work[at + PLACE] = x[angles + joint] - chain[row + ORIGIN]
            origin, screw = sv.add(origin, axis, work[at + PLACE]), (ZERO, axis)
        work[at + SPEED] = x[angles + joints + joint]
        velocity = sv.plus(velocity, screw, work[at + SPEED])
        sv.put(work, at + SCREW, screw)
        sv.put(work, at + FRAME, (ex, ey))
        sv.put(work, at + FRAME + 6, (ez, origin))
        sv.put(work, at + VELOCITY, velocity)

        (xx, xy, yy), (xz, yz, zz) = sv.spatial(chain, row + MOMENTS)
        mass = chain[row + MOMENTS + 9]
        moment = sv.combine(ex, ey, ez, sv.vector(chain, row + MOMENTS + 6))
        # R·Σ·Rᵀ from the triangle of Σ that is half of it, then moved to the base's origin.
        a = sv.combine(ex, ey, ez, (xx / 2, xy, xz))
        b, c = sv.add(sv.scale(ey, yy / 2), ez, yz), sv.scale(ez, zz / 2)
        first, second, third = sv.symmetric(
            sv.combine(a, b, c, (ex[0], ey[0], ez[0])),
            sv.combine(a, b, c, (ex[1], ey[1], ez[1])),
            sv.combine(a, b, c, (ex[2], ey[2], ez[2])),
            origin,
            sv.add(moment, origin, mass / 2),
        )
        sv.put_inertia(work, at + OWN, (mass, sv.add(moment, origin, mass), first, second, third))
    total = (0.0, ZERO, ZERO, ZERO, ZERO)
    for i in range(joints - 1, -1, -1):
        at = RECORDS + i * RECORD
        total = sv.joined(total, sv.inertia_at(work, at + OWN))
        force = sv.momentum(total, sv.spatial(work, at + SCREW))
        sv.put_inertia(work, at + _TOTAL, total)
        sv.put(work, at + _BY_ALPHA, force)
        for j in range(i + 1):
            work[i * joints + j] = sv.work_rate(
                sv.spatial(work, RECORDS + j * RECORD + SCREW), force
            )
        work[i * joints + i] += chain[HEADER + i * ROW + ROTOR]


@jit_rigid(_nrt=False)
def find_forces(chain: Array, joints: int, work: Array) -> None:
    """Record the links' accelerations and forces, for the joints' accelerations at ``NET``."""
    acceleration = ZERO, sv.vector(chain, UP)
    for i in range(joints):
        at = RECORDS + i * RECORD
        screw, velocity = sv.spatial(work, at + SCREW), sv.spatial(work, at + VELOCITY)
        acceleration = sv.plus(acceleration, sv.cross_motion(velocity, screw), work[at + SPEED])
        acceleration = sv.plus(acceleration, screw, work[NET + i])
        sv.put(work, at + ACCELERATION, acceleration)
    force = STILL
    for i in range(joints - 1, -1, -1):
        at = RECORDS + i * RECORD
        own, velocity = sv.inertia_at(work, at + OWN), sv.spatial(work, at + VELOCITY)
        force = sv.plus(force, sv.momentum(own, sv.spatial(work, at + ACCELERATION)), 1.0)
        force = sv.plus(force, sv.cross_force(velocity, sv.momentum(own, velocity)), 1.0)
        sv.put(work, at + FORCE, force)


@inline
def slipping(chain: Array, link: int, work: Array) -> float:
    """tanh(q̇ / slip), which is ±1 to the last bit beyond 19."""
    ratio = work[RECORDS + link * RECORD + SPEED] / chain[HEADER + link * ROW + SLIP]
    return np.sign(ratio) if abs(ratio) > 19 else 1 - 2 / (1 + np.exp(2 * ratio))  # type: ignore[no-any-return]


@jit_rigid(_nrt=False)
def accelerate(chain: Array, joints: int, x: Array, work: Array) -> None:
    """Leave the joints' accelerations at ``NET``, and M's factor in place of M."""
    first = int(chain[0]) + 2 * joints
    controls = len(x) - first
    place_links(chain, joints, x, work)
    for i in range(joints):
        work[NET + i] = 0.0
    find_forces(chain, joints, work)
    for i in range(joints):
        row, at = HEADER + i * ROW, RECORDS + i * RECORD
        net = -sv.work_rate(sv.spatial(work, at + SCREW), sv.spatial(work, at + FORCE))
        net -= chain[row + VISCOUS] * work[at + SPEED]
        if chain[row + DRY]:
            net -= chain[row + DRY] * slipping(chain, i, work)
        for c in range(controls):
            net += chain[HEADER + joints * ROW + i * controls + c] * x[first + c]
        work[NET + i] = net
    sv.factorise(work, joints, chain[1])
    sv.solve(work, joints, NET)


@jit_rigid(_nrt=False)
def prepare_variations(chain: Array, joints: int, work: Array) -> None:
    """Record all that ``vary`` needs, for the joints' accelerations at ``NET``."""
    find_forces(chain, joints, work)
    rate, momentum = (0.0, ZERO, ZERO, ZERO, ZERO), STILL
    for i in range(joints - 1, -1, -1):
        at = RECORDS + i * RECORD
        own, velocity = sv.inertia_at(work, at + OWN), sv.spatial(work, at + VELOCITY)
        rate = sv.joined(rate, sv.inertia_rate(own, velocity))
        momentum = sv.plus(momentum, sv.momentum(own, velocity), 1.0)
        sv.put_inertia(work, at + _RATE, rate)
        sv.put(work, at + _MOMENTUM, momentum)
        screw = sv.spatial(work, at + SCREW)
        by_beta = sv.plus(sv.momentum(rate, screw), sv.cross_force(screw, momentum), -1.0)
        sv.put(work, at + _BY_BETA, by_beta)


@jit_rigid(_nrt=False)
def vary(
    chain: Array, joints: int, work: Array, link: int, base: int, screw: Spatial, by: sv.Vector
) -> None:
    """Add to ``COLUMN`` the change of the torques when the links from ``link`` on are moved.

    They move along ``screw``, which is fixed in the link ``base`` (−1 for the ground), and ``by``
    is the change of position, speed and acceleration along it. Seen from those links, that adds
    β to their velocity and α to their acceleration, so their force gains I·α + İ·β + β ×* h.
    """
    velocity, acceleration = STILL, (ZERO, sv.vector(chain, UP))
    if base >= 0:
        velocity = sv.spatial(work, RECORDS + base * RECORD + VELOCITY)
        acceleration = sv.spatial(work, RECORDS + base * RECORD + ACCELERATION)
    drift = sv.cross_motion(velocity, screw)
    bend = sv.plus(sv.cross_motion(acceleration, screw), sv.cross_motion(velocity, drift), 1.0)
    beta = sv.plus(sv.plus(STILL, drift, by[0]), screw, by[1])
    alpha = sv.plus(sv.plus(sv.plus(STILL, bend, by[0]), drift, 2 * by[1]), screw, by[2])
    for i in range(base + 1, joints):  # These joints move too, so turning the force is no change.
        at = RECORDS + i * RECORD
        work[COLUMN + i] += sv.work_rate(alpha, sv.spatial(work, at + _BY_ALPHA))
        work[COLUMN + i] += sv.work_rate(beta, sv.spatial(work, at + _BY_BETA))
    if base >= 0:
        at = RECORDS + link * RECORD
        force = sv.momentum(sv.inertia_at(work, at + _TOTAL), alpha)
        force = sv.plus(force, sv.momentum(sv.inertia_at(work, at + _RATE), beta), 1.0)
        force = sv.plus(force, sv.cross_force(beta, sv.spatial(work, at + _MOMENTUM)), 1.0)
        force = sv.plus(force, sv.cross_force(screw, sv.spatial(work, at + FORCE)), by[0])
        for i in range(base + 1):
            work[COLUMN + i] += sv.work_rate(sv.spatial(work, RECORDS + i * RECORD + SCREW), force)


@jit_rigid()
def add_chain(chain: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Add a packed chain's accelerations to ``value``, and their derivatives to ``jacobian``."""
    joints, angles, work = len(value), int(chain[0]), numba.carray(stack(), SCRATCH)
    accelerate(chain, joints, x, work)
    for i in range(joints):
        value[int(chain[HEADER + i * ROW + JOINT])] += work[NET + i]
    if not jacobian.size:
        return

    prepare_variations(chain, joints, work)
    controls = len(x) - angles - 2 * joints
    for d in range(2 * joints + controls):  # ∂q̈ = M⁻¹·∂(B·u − τ), by q, q̇ and u in turn.
        for i in range(joints):
            gain = HEADER + joints * ROW + i * controls + d - 2 * joints
            work[COLUMN + i] = chain[gain] if d >= 2 * joints else 0.0
        entry = d
        if d < 2 * joints:
            link, by = (d, (-1.0, 0.0, 0.0)) if d < joints else (d - joints, (0.0, -1.0, 0.0))
            row, screw = HEADER + link * ROW, sv.spatial(work, RECORDS + link * RECORD + SCREW)
            entry = d - link + int(chain[row + JOINT])
            vary(chain, joints, work, link, link - 1, screw, by)
            if d >= joints:
                slip = slipping(chain, link, work) if chain[row + DRY] else 0.0
                work[COLUMN + link] -= chain[row + VISCOUS]
                work[COLUMN + link] -= chain[row + DRY] * (1 - slip * slip) / chain[row + SLIP]
        sv.solve(work, joints, COLUMN)
        for i in range(joints):
            out, slope = int(chain[HEADER + i * ROW + JOINT]), work[COLUMN + i]
            if entry < angles:  # Along the circle, where the inputs lie.
                jacobian[out, entry] -= x[angles + entry] * slope
                jacobian[out, angles + entry] += x[entry] * slope
            else:
                jacobian[out, angles + entry] += slope
