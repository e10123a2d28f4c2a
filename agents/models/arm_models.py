"""The adapter that makes a regressor of joint accelerations into an arm's dynamics."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol, Self

import numpy as np

from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.models.gated import GatedHyperBF
from motorlearn.agents.models.plugged import PluggedRegressor
from motorlearn.agents.models.regressor import Regressor
from motorlearn.agents.planning.dynamics import ACCELERATION, Form, KernelDynamics, encode, evaluate
from motorlearn.agents.storage.rigid_body_1 import upgrade_rigid_body
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel
from motorlearn.options import check_choice, check_count

MODELS = ("hyperbf", "lwr", "lagrangian")
MAX_JOINTS = 7
# A step that turns a joint by more than this, in rad, tells less about any one instant.
LONG_STEP = 0.15


class AccelerationModel(Protocol):
    """Regresses joint accelerations on (cos q, sin q, q̇, τ)."""

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Without ``tune`` it may keep its hyperparameters."""

    def uncertainty(self, X: Array) -> Array: ...

    def kernel(self) -> Kernel: ...

    def to_data(self) -> Data: ...

    def restore(self, data: Data) -> None: ...


class ArmModel:
    """Learns an arm's steps as accelerations, which it integrates as the arm does.

    A state is the angles and then the speeds. Angles must not wrap within a step.
    """

    def __init__(self, regressor: AccelerationModel, joints: int, dt: float) -> None:
        self.regressor, self.joints, self.dt = regressor, joints, dt
        self.fitted = False

    def fit(
        self,
        states: Array,
        torques: Array,
        next_states: Array,
        weights: Array | None = None,
        tune: bool = True,
    ) -> Self:
        """Fit to transitions of these precisions. ``tune=False`` is for a cheap update."""
        inputs, means = self._mid_step(states, torques, next_states)
        turn = np.abs(inputs[:, 2 * self.joints : 3 * self.joints]).max(axis=1) * self.dt
        weights = (1.0 if weights is None else weights) / (1 + (turn / LONG_STEP) ** 4) ** 2
        # A step's mean acceleration differs from that at mid-step by O(dt²). Defect correction:
        # the model's own steps show by how much, and the better the model, the better they do.
        if not self.fitted:
            self.regressor.fit(inputs, means, weights)
            self.fitted = True
        for tuning in (True, False) if tune else (False,):
            defects = self._defects(states, torques, means)
            self.regressor.fit(inputs, means - defects, weights, tuning)
        return self

    def dynamics(self, carries_control: bool = False, speed_limit: float = 1e3) -> KernelDynamics:
        """The present fit, for planners. See ``Form`` for the options."""
        form = Form(ACCELERATION, self.joints, carries_control, self.dt, speed_limit)
        return KernelDynamics(self.regressor.kernel(), form)

    def uncertainty(self, states: Array, torques: Array) -> Array:
        """The standard deviation of each joint's acceleration, (rows, joints)."""
        points = np.column_stack([states[:, : 2 * self.joints], torques])
        return self.regressor.uncertainty(encode(points, self.joints))

    def to_data(self) -> Data:
        return {"regressor": self.regressor.to_data() if self.fitted else None}

    def restore(self, data: Data) -> None:
        self.fitted = data["regressor"] is not None
        if self.fitted:
            saved = data["regressor"]
            if isinstance(self.regressor, RigidBody) and "network" not in saved:  # format 1
                saved = upgrade_rigid_body(saved, self.regressor.driven or ())
            self.regressor.restore(saved)

    def _mid_step(self, states: Array, torques: Array, next_states: Array) -> tuple[Array, Array]:
        """The regressor's inputs halfway through each step, and the mean accelerations."""
        joints = self.joints
        middle, change = (states + next_states) / 2, (next_states - states)[:, joints:]
        middle[:, :joints] -= self.dt / 8 * change
        return encode(np.column_stack([middle, torques]), joints), change / self.dt

    def _defects(self, states: Array, torques: Array, observed: Array) -> Array:
        simulated = self.dynamics().simulate(states, torques[:, None])[:, 1]
        inputs, means = self._mid_step(states, torques, simulated)
        defects = means - evaluate(self.regressor.kernel(), inputs, self.joints)
        # Where the model misses the step itself, its defect is no guide.
        size = np.linalg.norm(observed, axis=1, keepdims=True) + np.abs(observed).mean()
        missed = np.linalg.norm(means - observed, axis=1, keepdims=True)
        return np.where(missed < 0.5 * size, defects, 0.0)


def make_arm_model(
    name: str,
    joints: int,
    driven: Sequence[int],
    dt: float,
    regressor: str | Regressor | None = None,
) -> ArmModel:
    """An unfitted model of the kind ``name``, or one around any other ``regressor``."""
    check_choice("model", name, MODELS)
    check_count("The number of joints", joints, 1, MAX_JOINTS)
    inner: AccelerationModel
    if regressor is not None or name == "lwr":
        inner = PluggedRegressor(name if regressor is None else regressor)
    elif name == "hyperbf":
        inner = GatedHyperBF(joints, len(driven))
    else:
        network = partial(GatedHyperBF, joints, len(driven))
        inner = RigidBody(joints, 0, len(driven), tuple(driven), network)
    return ArmModel(inner, joints, dt)
