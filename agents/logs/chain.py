"""A long chain's rigid-body dynamics, with its geometry learned as well as its masses.

The Lagrangian model's Fourier series grows as 5ⁿ. Cut short, it cannot express a spatial arm, and
its inertia may be negative. Here there are 19 numbers a link. Torque is linear in all but the
geometry's 6, which variable projection finds from several starts.
"""

from typing import Self

import numpy as np
from scipy import linalg

from motorlearn.agents.logs.newton_euler import (
    AXIS,
    FIELDS,
    MASS,
    POSITION,
    VISCOUS,
    chain_kernel,
    chain_torques,
)
from motorlearn.agents.planning.dynamics import evaluate
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel

STARTS = 32  # For an arm with axes at right angles, about one in four finds the best geometry.
START_ROWS = 120
_NUDGE = 1e-6


class Chain:
    """Regresses accelerations on (cos q, sin q, q̇, τ), with ``Lagrangian``'s means of refining.

    Attributes:
        weights: Corrections to the fitted numbers, for a caller to find.
    """

    def __init__(self, joints: int, driven: tuple[int, ...]) -> None:
        self.joints, self.driven = joints, driven
        self.weights = np.zeros(joints * FIELDS)
        self.is_friction = np.zeros(joints * FIELDS, dtype=bool)  # A correction has either sign.
        self._links = np.zeros((joints, FIELDS))
        self._units = np.ones(
            (joints, FIELDS)
        )  # of the corrections, so that torque's has no effect

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Only the first fit searches widely."""
        torques = np.zeros_like(Y)
        torques[:, self.driven] = X[:, 3 * self.joints :]
        root = np.sqrt(weights / weights.mean())[:, None]
        if not self._links.any():
            rng = np.random.default_rng(0)
            few = rng.choice(len(X), min(START_ROWS, len(X)), replace=False)
            scale = root[few] / self._spread(torques - torques.mean(axis=0))
            starts = rng.normal(size=(STARTS, self.joints, MASS)) * np.repeat([1, 0.1], 3)
            fits = (_descend(start, X[few], Y[few], torques[few], scale) for start in starts)
            self._links = min(fits, key=lambda fit: fit[1])[0]
        errors = root * (chain_torques(self._links.reshape(1, -1), X, Y)[0] - torques)
        scale = root / self._spread(errors)
        self._links, self.weights = (
            _descend(self._links[:, :MASS], X, Y, torques, scale)[0],
            0 * self.weights,
        )
        self._units[:, MASS:] = torques.std()
        self._least_inertia = 1e-4 * float(torques.std() / Y.std())
        return self

    def design(self, X: Array, accelerations: Array) -> Array:
        """The torques' derivatives by the weights, (rows, joints, weights)."""
        chain = self._corrected().ravel()
        nudged = chain + _NUDGE * self._units.ravel() * np.eye(len(chain) + 1, len(chain))
        torques = chain_torques(nudged, X, accelerations)
        design: Array = (torques[:-1] - torques[-1]).transpose(1, 2, 0) / _NUDGE
        return design

    def slopes(self, X: Array) -> Array:
        """The accelerations' derivatives by the weights, (rows, joints, weights)."""
        chain, accelerations = (
            self._corrected().reshape(1, -1),
            evaluate(self.kernel(), X, self.joints),
        )
        nudges = np.eye(self.joints + 1, self.joints)
        torques = np.stack([chain_torques(chain, X, accelerations + e)[0] for e in nudges], axis=2)
        inertias = torques[..., :-1] - torques[..., -1:] + self._least_inertia * nudges[:-1]
        slopes: Array = -np.linalg.inv(inertias) @ self.design(X, accelerations)
        return slopes

    def kernel(self) -> Kernel:
        parameters = np.concatenate([self._corrected().ravel(), [self._least_inertia], self.driven])
        return Kernel(chain_kernel, parameters, differentiable=False)

    def to_data(self) -> Data:
        return {"links": self._corrected(), "least_inertia": self._least_inertia}

    def restore(self, data: Data) -> None:
        self._links, self._least_inertia = data["links"], data["least_inertia"]

    def _spread(self, errors: Array) -> Array:
        """Each joint's. A passive joint's is the widest, or massless links would fit it best."""
        spread: Array = np.full(self.joints, np.sqrt(np.mean(errors**2, axis=0)).max())
        spread[[*self.driven]] = np.sqrt(np.mean(errors[:, self.driven] ** 2, axis=0))
        return spread + float(0.1 * spread.mean() + 1e-100)

    def _corrected(self) -> Array:
        links = self._links + self._units * self.weights.reshape(self._links.shape)
        links[:, VISCOUS:] = np.maximum(links[:, VISCOUS:], 0)  # Friction never adds energy.
        return links


def _descend(
    geometry: Array, X: Array, Y: Array, torques: Array, scale: Array
) -> tuple[Array, float]:
    """Levenberg–Marquardt on the geometry, with Kaufman's Jacobian: the links, and their loss."""
    joints, targets = len(geometry), (torques * scale).ravel()
    units = np.eye(joints * FIELDS).reshape(joints, FIELDS, -1)
    shapes, masses = (np.concatenate(part) for part in np.split(units, [MASS], axis=1))

    def scaled(chains: Array) -> Array:
        values: Array = (chain_torques(chains, X, Y) * scale).reshape(len(chains), -1)
        return values

    def solve(geometry: Array) -> tuple[Array, Array, Array, Array]:
        """The best chain of this geometry, its errors, its design, and that one's Gram factor."""
        shape = geometry.reshape(joints, MASS).copy()
        for direction in (*shape[:, AXIS:POSITION], shape[0, POSITION:]):
            direction /= np.linalg.norm(direction)
        chain = shape.ravel() @ shapes
        design = scaled(chain + masses)
        gram = design @ design.T  # The motion shows only some combinations of the masses.
        factor = linalg.cho_factor(gram + 1e-9 * gram.diagonal().mean() * np.eye(len(gram)))
        weights = linalg.cho_solve(factor, design @ targets)
        return chain + weights @ masses, weights @ design - targets, design, factor

    (chain, errors, design, factor), damping = solve(geometry), 1.0
    for iteration in range(40):
        loss = errors @ errors
        slopes = (scaled(chain + _NUDGE * shapes) - errors - targets) / _NUDGE
        slopes -= linalg.cho_solve(factor, design @ slopes.T).T @ design
        curvature, gradient = slopes @ slopes.T, slopes @ errors
        for _ in range(8):
            step = np.linalg.solve(curvature + damping * loss * np.eye(len(shapes)), gradient)
            trial = solve(shapes @ chain - step)
            if trial[1] @ trial[1] < loss:
                (chain, errors, design, factor), damping = trial, damping / 4
                break
            damping *= 6
        if errors @ errors > (0.99 if iteration > 4 else 0.999) * loss:
            break
    return chain.reshape(joints, FIELDS), float(errors @ errors)
