"""The two kinds of fitted dynamics, each of which runs forwards and backwards.

A ``motion`` is angles, speeds and accelerations, (3, rows, joints). Torques are as they are logged.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.dynamics.rigid_series import Series
from motorlearn.agents.logs.arm import Arm
from motorlearn.agents.logs.arm_kernels import GAIN, LOSS
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.planning.dynamics import encode, evaluate
from motorlearn.arrays import Array, Data

_ITERATIONS = 4  # to invert a network, whose accelerations are nearly linear in the torques


class Plant(Protocol):
    """``gains`` is the torque at each driven joint for a unit in its log."""

    dt: float
    gains: Array
    losses: Array

    def simulate(self, starts: Array, torques: Array) -> Array:
        """The states (runs, steps + 1, states)."""

    def torques(self, motion: Array) -> Array:
        """The driven joints' torques, (rows, driven)."""

    def mass_matrices(self, angles: Array) -> Array:
        """M at each row, (rows, joints, joints)."""

    def to_data(self) -> Data:
        """Its ``learned`` entry is what an agent's model of motion can restore."""


class GearedPlant:
    """An ``Arm``, which was fitted to torques."""

    def __init__(self, arm: Arm, dt: float) -> None:
        self.arm, self.dt = arm, dt
        self.gains, self.losses = arm.drives[:, GAIN].copy(), arm.drives[:, LOSS].copy()

    def simulate(self, starts: Array, torques: Array) -> Array:
        return self.arm.simulate(starts, torques, self.dt)

    def torques(self, motion: Array) -> Array:
        return self.arm.torques(motion)

    def mass_matrices(self, angles: Array) -> Array:
        return _mass_matrices(self.arm.without_drives().torques, angles)

    def to_data(self) -> Data:
        revolute = self.arm.chain[0] == len(self.gains)
        body = {"links": self.arm.as_chain(), "network": None} if revolute else None
        return {"arm": self.arm._asdict(), "learned": {"regressor": body}}


class LearnedPlant:
    """A model that was fitted to motion, behind its drive."""

    def __init__(self, model: MotionModel, drive: Drive) -> None:
        self.model, self.drive, self.dt = model, drive, model.form.dt
        self.gains, self.losses = np.ones(len(drive.driven)), drive.losses
        self._joints, self._driven = model.form.angles, np.array(drive.driven)
        self._dynamics, self._lossy = model.dynamics(), bool(drive.losses.any())

    def simulate(self, starts: Array, torques: Array) -> Array:
        return self.drive.simulate(self._dynamics, starts, torques)

    def torques(self, motion: Array) -> Array:
        body = self.model.regressor
        if isinstance(body, RigidBody):
            torques = self._links(motion).take(self._driven, axis=1)
            for _ in range(_ITERATIONS if body.network else 0):
                assert body.network is not None
                rest = motion.copy()
                rest[2] -= evaluate(body.network.kernel(), _inputs(motion, torques), self._joints)
                torques = self._links(rest)[:, self._driven]
        else:  # By Newton's method, in least squares if some joints are passive.
            torques = np.zeros((motion.shape[1], len(self._driven)))
            for _ in range(_ITERATIONS):
                accelerations, effects = self._response(motion, torques)
                torques += (np.linalg.pinv(effects) @ (motion[2] - accelerations)[..., None])[
                    ..., 0
                ]
        if not self._lossy:
            return torques
        return self.drive.demand(motion[1].take(self._driven, axis=1), torques)

    def mass_matrices(self, angles: Array) -> Array:
        if isinstance(self.model.regressor, RigidBody):
            return _mass_matrices(self._links, angles)
        if len(self._driven) < self._joints:
            raise ValueError("With passive joints, only a lagrangian model has a mass matrix.")
        at_rest = np.stack([angles, 0 * angles, 0 * angles])
        inverses = self._response(at_rest, self.torques(at_rest))[1]
        return np.asarray(np.linalg.pinv((inverses + inverses.transpose(0, 2, 1)) / 2))

    def to_data(self) -> Data:
        return {"arm": None, "learned": self.model.to_data()}

    @cached_property
    def _links(self) -> Callable[[Array], Array]:
        """The inverse dynamics of the rigid part."""
        body = self.model.regressor
        assert isinstance(body, RigidBody)
        if isinstance(body.links, Series):
            return body.links.inverse_dynamics()
        return Arm.of_chain(body.links.addend().parameters, self._joints).torques

    def _response(self, motion: Array, torques: Array) -> tuple[Array, Array]:
        """The accelerations, and their derivatives by the torques."""
        kernel, step = self.model.regressor.kernel(), 1e-3
        usual, *nudged = (
            evaluate(kernel, _inputs(motion, torques + step * nudge), self._joints)
            for nudge in np.eye(torques.shape[1] + 1)[:, 1:]
        )
        return usual, (np.stack(nudged, axis=2) - usual[..., None]) / step


def _inputs(motion: Array, torques: Array) -> Array:
    return encode(np.hstack([motion[0], motion[1], torques]), motion.shape[2])


def _mass_matrices(torques: Callable[[Array], Array], angles: Array) -> Array:
    """Column j is the torque that a unit acceleration of joint j adds, at rest."""
    rows, joints = angles.shape
    motion = np.zeros((3, rows, joints + 1, joints))
    motion[0], motion[2, :, 1:] = angles[:, None], np.eye(joints)
    needed = torques(motion.reshape(3, -1, joints)).reshape(motion.shape[1:])
    masses = needed[:, 1:] - needed[:, :1]
    return np.asarray((masses + masses.transpose(0, 2, 1)) / 2)
