"""Rigid-body dynamics of a chain of revolute joints, learned as Fourier series in the angles.

    M(q)·q̈ + Ṁ·q̇ − ∂(½ q̇ᵀM q̇)/∂q + ∂V/∂q + b·q̇ + f·sign q̇ = τ

Whatever the links' masses and geometry, V holds at most the first harmonic of each angle, and Mᵢⱼ
at most the second harmonic of each angle beyond joints i and j's lower. The torque is linear in
the series' weights, which gives a first fit. The series grows as 5ⁿ, so serves short chains.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import linalg

from motorlearn.agents.dynamics import rigid_series_kernel as kernels
from motorlearn.arrays import Array, Data, Indices, Mask
from motorlearn.kernel import Kernel

LONGEST_SERIES = 3  # joints
NEGLIGIBLE = 2e-5  # of a typical inertia or torque
SECOND_HARMONIC = 4  # a group of terms, after the kernel's four kinds, with a prior of its own


class Series:
    """Rigid links as a series. The joints run from the base out, and the controls are torques.

    Attributes:
        weights: Of the series' terms. A caller that fits them in its own way may replace them.
        covariance: The weights'.
    """

    def __init__(self, joints: int, driven: tuple[int, ...]) -> None:
        self.joints, self.driven = joints, driven
        self._terms = _all_terms(joints) if joints <= LONGEST_SERIES else np.empty(0)
        self.weights = np.zeros(len(self._terms))
        self.covariance: Array | None = None

    @property
    def complexity(self) -> int:
        """How many numbers the data have determined."""
        return int(np.count_nonzero(self.weights))

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> None:
        """Fit to rows of these precisions. There is nothing to ``tune``."""
        torques = np.zeros_like(Y)
        torques[:, self.driven] = X[:, 3 * self.joints :]
        root = np.sqrt(weights / weights.mean())[:, None]
        torque, spread = (float(np.sqrt(np.mean((root * x) ** 2))) + 1e-9 for x in (torques, Y))
        inertia = torque / spread
        self._least_inertia = 1e-3 * inertia
        sizes = 3 * np.array([inertia, torque, 0.01 * torque, 0.01 * torque, 0.01 * inertia])

        # Noise in the accelerations biases least squares on torques, so that is only a start.
        kind, i, j = self._terms[:, :3].T
        second = np.abs(self._terms[:, kernels.TERM_HEADER :]).max(axis=1) == 2
        groups = np.where(second, SECOND_HARMONIC, kind).astype(int)
        design = self.design(X, Y) * root[:, :, None]
        regressed = _bayesian_fit(design, torques * root, groups, sizes, 1e-5 * torque)[0]
        constant = (kind == kernels.INERTIA) & (i == j) & ~self._terms[:, 4:].any(axis=1)
        starts = (regressed, self.weights, constant * inertia / 2)
        current = min(starts, key=lambda w: np.sum((root * (Y - self._rigid(X, w))) ** 2))
        predicted = self._rigid(X, current)

        for _ in range(12):  # Gauss–Newton on the accelerations' errors, whitened across joints.
            errors = root * (Y - predicted)
            covariance = errors.T @ errors / len(Y)
            covariance += np.eye(self.joints) * (0.02 * covariance.trace() + (1e-5 * spread) ** 2)
            whitener = np.linalg.inv(np.linalg.cholesky(covariance))
            design = whitener @ self._sensitivities(X, predicted, current) * root[:, :, None]
            errors = errors @ whitener.T
            target, self.covariance = _bayesian_fit(
                design, errors + design @ current, groups, sizes, 1e-2
            )
            loss = np.sum(errors**2)
            for size in (1, 0.3, 0.1):
                trial = current + size * (target - current)
                trial_predicted = self._rigid(X, trial)
                new_loss = np.sum((root * (Y - trial_predicted) @ whitener.T) ** 2)
                if new_loss < 1.1 * loss + 1e-3:  # The prior may cost a little of the fit.
                    current, predicted = trial, trial_predicted
                    break
            if not new_loss < 0.95 * loss:
                break
        # Most terms of an exact fit are rounding error, and would only slow the planner.
        self.weights = np.where(
            np.abs(current) > NEGLIGIBLE * np.where(kind == kernels.INERTIA, inertia, torque),
            current,
            0.0,
        )

    @property
    def is_friction(self) -> Mask:
        """Which of the weights are viscous or dry friction."""
        return np.isin(self._terms[:, 0], (kernels.VISCOUS, kernels.DRY))

    def slopes(self, X: Array) -> Array:
        """The rigid links' accelerations' derivatives by the weights, (rows, joints, terms)."""
        return self._sensitivities(X, self._rigid(X, self.weights), self.weights)

    def inverse_dynamics(self) -> Callable[[Array], Array]:
        """The torques (rows, joints) for angles, speeds and accelerations, (3, rows, joints)."""
        live = self.weights != 0
        return partial(kernels.series_torques, self._terms[live].ravel(), self.weights[live])

    def addend(self) -> Kernel:
        """A kernel that adds to its outputs."""
        return Kernel(kernels.add_series, self._pack(self.weights))

    def to_data(self) -> Data:
        return {
            "kind": "series",
            "terms": self._terms,
            "weights": self.weights,
            "covariance": self.covariance,
            "least_inertia": self._least_inertia,
        }

    def restore(self, data: Data) -> None:
        self._terms, self.weights = data["terms"], data["weights"]
        self.covariance, self._least_inertia = data["covariance"], data["least_inertia"]

    def _pack(self, weights: Array) -> Array:
        rows = np.column_stack([self._terms, weights])[weights != 0]
        return np.concatenate([[len(rows), self._least_inertia], self.driven, rows.ravel()])

    def _rigid(self, X: Array, weights: Array) -> Array:
        return kernels.series_accelerations(self._pack(weights), X, self.joints)

    def design(self, X: Array, accelerations: Array) -> Array:
        """The torque for a unit weight on each term, (rows, joints, terms)."""
        motions = np.column_stack([X[:, 2 * self.joints : 3 * self.joints], accelerations])
        design = kernels.series_design(self._terms.ravel(), X, motions)
        return design.reshape(len(X), -1, self.joints).transpose(0, 2, 1)

    def _sensitivities(self, X: Array, accelerations: Array, weights: Array) -> Array:
        """∂q̈/∂weights = −M⁻¹·∂τ/∂weights, (rows, joints, terms)."""
        design, joints = self.design(X, accelerations), self.joints
        columns = [(self.design(X, accelerations + e) - design) @ weights for e in np.eye(joints)]
        inertias = np.stack(columns, axis=2) + 1e-3 * self._least_inertia * np.eye(joints)
        slopes: Array = -np.linalg.inv(inertias) @ design
        return slopes


def _all_terms(joints: int) -> Array:
    """Every term of the series, as the kernel reads it."""

    def waves(first: int, highest: int) -> list[tuple[int, ...]]:
        """(sine, frequencies...) over the angles from ``first`` on, counting k and −k once."""
        harmonics = range(-highest, highest + 1)
        every = [(0,) * first + k for k in product(harmonics, repeat=joints - first)]
        kept = [k for k in every if k > (0,) * joints]
        return [(sine, *k) for k in kept for sine in (0, 1)]

    flat = (0,) * (1 + joints)
    terms = [(kernels.POTENTIAL, 0, 0, *wave) for wave in waves(0, 1)]
    terms += [(kind, j, j, *flat) for kind in (kernels.VISCOUS, kernels.DRY) for j in range(joints)]
    for i, j in combinations_with_replacement(range(joints), 2):
        terms += [(kernels.INERTIA, i, j, *wave) for wave in (flat, *waves(i + 1, 2))]
    return np.array(terms, dtype=float)


def _bayesian_fit(
    design: Array, targets: Array, groups: Indices, sizes: Array, least_noise: float
) -> tuple[Array, Array]:
    """The posterior mean and covariance of linear weights, with a prior size for each group.

    MacKay's updates fit the sizes and the noise. Groups that the data don't ask for get weight 0.
    """
    design, targets = design.reshape(targets.size, -1), targets.ravel()
    gram, moments = design.T @ design, design.T @ targets
    optional = np.arange(len(sizes)) >= kernels.VISCOUS
    variances, noise = sizes**2, 1e-4 * np.mean(targets**2) + least_noise**2
    for round_ in range(8):
        prior = np.sqrt(variances)[groups]
        precision = gram * np.outer(prior, prior) / noise
        precision[np.diag_indices_from(precision)] += 1 + 1e-14 * precision.diagonal().max()
        root = linalg.lapack.dtrtri(linalg.cholesky(precision), overwrite_c=True)[0]
        mean = prior * (root @ (prior * moments @ root)) / noise
        left = np.einsum("ij,ij->i", root, root)  # each weight's variance, over its prior's
        determined = np.bincount(groups, 1 - left, len(sizes)) * (variances > 0)
        squares = np.bincount(groups, mean**2, len(sizes))
        spare = max(len(targets) - determined.sum(), 1)
        noise = np.sum((targets - design @ mean) ** 2) / spare + least_noise**2
        # One imagined weight of each group's typical size, or of none if it is optional.
        variances = (squares + np.where(optional, 0, sizes**2)) / (np.maximum(determined, 0) + 1)
        if round_ >= 4:
            variances[optional & (determined < 0.3)] = 0
    root *= prior[:, None]
    return mean, root @ root.T
