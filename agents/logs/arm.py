"""An arm as industry builds it: rigid links, geared motors, and a small network for the rest.

    τ − loss·|τ|·tanh(q̇ / slip) = M(q)·q̈ + c(q, q̇) + Cᵀ·(J·θ̈ + b·θ̇ + f·tanh(θ̇ / slip))
    logged torque = τ / gain + offset + network(q, q̇)

θ = C·q are the shafts that carry rotor inertia and friction: each joint's own, and any motor that
turns with two joints, as in a coupled wrist.
"""

import math
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.newton_euler import (
    FIELDS,
    HEADER,
    JOINT,
    MOMENTS,
    ORIGIN,
    POSITION,
    ROTOR,
    ROW,
    SLIP,
    UP,
)
from motorlearn.agents.dynamics.rigid_algebra import MAX_JOINTS, SLIP_SPEED
from motorlearn.agents.dynamics.rigid_chain import chain_data
from motorlearn.agents.logs.arm_kernels import (
    DRY,
    GAIN,
    OWNER,
    TURNS,
    UNIT,
    advance,
    inverse_dynamics,
)
from motorlearn.arrays import Array, Data, Indices, Mask

SUBSTEP = 0.001  # seconds, at most
GRAVITY = 9.81


class Arm(NamedTuple):
    """The arrays that ``arm_kernels`` describes."""

    chain: Array
    rotors: Array
    drives: Array
    units: Array

    @property
    def links(self) -> Array:
        """A view of each link's row of the packed chain."""
        return self.chain[HEADER : HEADER + len(self.drives) * ROW].reshape(-1, ROW)

    @property
    def entries(self) -> Indices:
        """Each joint's place in the chain's inputs, which list angles before sliders."""
        return self.links[:, JOINT].astype(np.int64)

    def torques(self, motion: Array) -> Array:
        """The torques (rows, joints) for angles, speeds and accelerations, (3, rows, joints)."""
        torques = np.empty(motion.shape[1:])
        inverse_dynamics(*self, motion, torques)
        return torques

    def simulate(self, starts: Array, torques: Array, dt: float) -> Array:
        """The states (runs, steps + 1, states) under torques that are each held for ``dt``."""
        states = np.empty((len(starts), torques.shape[1] + 1, starts.shape[1]))
        states[:, 0] = starts
        substeps = math.ceil(dt / SUBSTEP - 1e-9)
        advance(*self, np.array(torques, dtype=float, order="C"), dt, substeps, states)
        return states

    @property
    def moments(self) -> Array:
        """Each link's ∫(r, 1)(r, 1)ᵀ dm, (joints, 4, 4)."""
        moments, (rows, columns) = np.zeros((len(self.drives), 4, 4)), np.tril_indices(4)
        moments[:, rows, columns] = moments[:, columns, rows] = self.links[:, MOMENTS:ROTOR]
        return moments

    @property
    def joint_rotors(self) -> Array:
        """Each joint's rotor inertia and two frictions while it alone moves, (joints, 3)."""
        turns = np.abs(self.rotors[:, TURNS:].T)
        return np.column_stack([turns**2 @ self.rotors[:, :DRY], turns @ self.rotors[:, DRY]])

    def checked(self, joints: int) -> "Arm":
        """Itself, if its arrays suit this many joints. Compiled code checks no index."""
        shapes = (
            self.chain.shape,
            self.rotors[:joints].shape,
            self.drives.shape,
            self.units.shape[1:],
        )
        wanted = (HEADER + joints * ROW,), (joints, TURNS + joints), (joints, 3), (UNIT,)
        if not (
            shapes == wanted
            and 0 <= self.chain[0] <= joints <= MAX_JOINTS
            and sorted(self.entries) == list(range(joints))
            and np.isin(self.units[:, OWNER], range(joints)).all()
        ):
            raise ValueError(f"The saved arm is not one of {joints} joints.")
        return self

    def without_drives(self) -> "Arm":
        """The arm whose torques are those at its joints."""
        return self._replace(drives=_ideal_drives(len(self.drives)), units=self.units[:0])

    @classmethod
    def of_chain(cls, chain: Array, joints: int) -> "Arm":
        """A packed chain of revolute joints, in their order, with its own rotors and friction."""
        links = chain[HEADER : HEADER + joints * ROW].reshape(-1, ROW)
        rotors = np.column_stack([links[:, ROTOR:FIELDS], links[:, SLIP], np.eye(joints)])
        return cls(chain, rotors, _ideal_drives(joints), np.empty((0, UNIT)))

    def as_chain(self) -> Data:
        """The saved ``Chain`` that is nearest this arm of revolute joints, for an agent to refine.

        It has no offsets, losses or network, and each motor turns with one joint.
        """
        joints, links = len(self.drives), self.links[:, :FIELDS].copy()
        links[:, ROTOR:] = self.joint_rotors
        # An agent measures lengths in links. With masses to match, that changes no torque.
        length = np.linalg.norm(links[:, POSITION:MOMENTS], axis=1).mean() or 1.0
        scale = np.array([1, 1, 1, length])
        moments = self.moments * np.outer(scale, scale)
        lower = (slice(None), *np.tril_indices(4))
        links[:, POSITION:MOMENTS] /= length
        links[:, MOMENTS:ROTOR] = moments[lower]
        roots = links.copy()
        roots[:, MOMENTS:ROTOR] = np.linalg.cholesky(moments)[lower]
        roots[:, ROTOR:] **= 0.5
        up, gains = self.chain[UP:HEADER] / length, np.diag(self.drives[:, GAIN]).ravel()
        fixed = self.links[:, JOINT:].copy()
        fixed[:, 1] = np.maximum(self.rotors[:joints, TURNS - 1], SLIP_SPEED)
        numbers, square_roots = (np.concatenate([up, x.ravel(), gains]) for x in (links, roots))
        return chain_data(numbers, fixed, self.chain[1], square_roots)


def _ideal_drives(joints: int) -> Array:
    return np.tile([1.0, 0.0, 0.0], (joints, 1))


def pack_chain(sliding: Mask, up: Array, fields: Array) -> Array:
    """The packed chain of links that have these leading ``fields``, from the base out."""
    rows = np.zeros((len(sliding), ROW))
    rows[:, : fields.shape[1]] = fields
    rows[np.argsort(sliding, kind="stable"), JOINT] = np.arange(len(sliding))
    rows[:, SLIP], rows[:, ORIGIN] = 1.0, ~sliding  # Any slip speed, and zeros at 0.
    header = np.zeros(HEADER)
    header[0], header[1], header[UP:] = np.sum(~sliding), 1e-30, up
    return np.concatenate([header, rows.ravel()])
