"""A HyperBF network for joint accelerations, with Gaussians over the angles alone.

    q̈ = Σ w·φ(q) + Σ (w·τ + w·q̇ + w·q̇q̇)·ψ(q)

Accelerations are linear in torque and quadratic in speed, so only the angles need covering with
data. The two layers φ and ψ each have their own metric and centres. Seen as a Gaussian process,
the network has a marginal likelihood, which chooses the metrics, the size of each kind of gate
and the noise.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize

from motorlearn.agents.models.arm_kernels import LANES, gated_kernel
from motorlearn.arrays import Array, Data, Indices
from motorlearn.kernel import Kernel

EVIDENCE_ROWS = 220
MAX_CENTRES = (96, 32)  # in each layer
LAYER_KINDS = ((0,), (1, 2, 3))  # of gate: none; torque, speed and product of speeds
LEAST_NOISE = 1e-4  # relative to the accelerations


class Layer(NamedTuple):
    metric: Array  # (joints,)
    centres: Array  # (centres, 2·joints)
    whitener: Array  # makes the bases' weights independent under the prior
    factors: Indices  # (gates, 2), into the inputs, with -1 for none
    sizes: Array  # (gates,), the prior standard deviation of each gate's coefficient

    def features(self, X: Array) -> tuple[Array, Array]:
        """The design matrix, and each row's prior variance that the centres cannot express."""
        bases = _gaussians(X, self.centres, self.metric) @ self.whitener
        gates = _gates(X, self.factors) * self.sizes
        missed = np.maximum(1 - (bases**2).sum(axis=1), 0) * (gates**2).sum(axis=1)
        return (gates[:, :, None] * bases[:, None, :]).reshape(len(X), -1), missed

    def pack(self, weights: Array) -> list[Array]:
        """This layer as the kernel reads it, given its features' weights (features, joints)."""
        blocks = weights.T.reshape(len(self.metric), len(self.sizes), -1)
        # Padding spares the kernel's vectorised loops a scalar remainder.
        spare = -len(self.centres) % LANES
        return [
            np.array([len(self.centres) + spare, len(self.sizes), -2 * self.metric.sum()]),
            self.factors.ravel().astype(float),
            np.pad((2 * np.tile(self.metric, 2) * self.centres).T, ((0, 0), (0, spare))).ravel(),
            np.pad(
                blocks @ self.whitener.T * self.sizes[:, None], ((0, 0), (0, 0), (0, spare))
            ).ravel(),
        ]


class GatedHyperBF:
    """Regresses accelerations on (cos q, sin q, q̇, τ)."""

    def __init__(self, joints: int, controls: int) -> None:
        self.joints = joints
        speeds = range(2 * joints, 3 * joints)
        self._factors = [
            np.array([(-1, -1)]),
            np.array([(3 * joints + c, -1) for c in range(controls)]),
            np.array([(s, -1) for s in speeds]),
            np.array(list(combinations_with_replacement(speeds, 2))),
        ]
        # Logarithms of both metrics, then of the variance of each kind of gate and of the noise.
        self._hyper: Array | None = None

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Without ``tune``, keep the metrics and sizes."""
        joints = self.joints
        spread = np.sqrt(weights @ Y**2 / weights.sum())
        spread = np.maximum(spread, 0.1 * spread.max() + 1e-9)
        self._scale = spread / spread.mean()  # The outputs share everything but their scale.
        Y = Y / self._scale
        if tune or self._hyper is None:
            self._hyper = self._tuned(X, Y, weights, float(spread.mean()))
        metrics = np.exp(self._hyper[: 2 * joints]).reshape(2, joints)
        *sizes, self._noise = np.exp(self._hyper[2 * joints :] / 2)
        self._layers = []
        for metric, kinds, most in zip(metrics, LAYER_KINDS, MAX_CENTRES, strict=True):
            factors = np.concatenate([self._factors[kind] for kind in kinds])
            each = np.concatenate([np.full(len(self._factors[k]), sizes[k]) for k in kinds])
            self._layers.append(Layer(metric, *_centres(X, metric, most), factors, each))

        design, missed = self._features(X)
        root = (self._noise**2 / weights + missed)[:, None] ** -0.5
        design *= root
        precision = design.T @ design
        precision[np.diag_indices_from(precision)] += 1 + 1e-14 * precision.diagonal().max()
        self._factor = linalg.cholesky(precision, lower=True, check_finite=False)
        self._weights = linalg.cho_solve((self._factor, True), design.T @ (Y * root)) * self._scale
        return self

    def predict(self, X: Array) -> Array:
        predictions: Array = self._features(X)[0] @ self._weights
        return predictions

    def uncertainty(self, X: Array) -> Array:
        design, missed = self._features(X)
        whitened = linalg.solve_triangular(self._factor, design.T, lower=True, check_finite=False)
        deviations: Array = np.sqrt((whitened**2).sum(axis=0) + missed)[:, None] * self._scale
        return deviations

    @property
    def noise(self) -> Array:
        """The standard deviation of each output that the network leaves unexplained."""
        noise: Array = self._noise * self._scale
        return noise

    def kernel(self) -> Kernel:
        first = self._layers[0]
        parts = np.split(self._weights, [len(first.centres)])
        packed = [
            array for pair in zip(self._layers, parts, strict=True) for array in Layer.pack(*pair)
        ]
        return Kernel(gated_kernel, np.concatenate(packed))

    def to_data(self) -> Data:
        return {
            "hyperparameters": self._hyper,
            "layers": [layer._asdict() for layer in self._layers],
            "weights": self._weights,
            "precision_factor": self._factor,
            "scale": self._scale,
            "noise": self._noise,
        }

    def restore(self, data: Data) -> None:
        self._hyper, self._scale, self._noise = (
            data["hyperparameters"],
            data["scale"],
            data["noise"],
        )
        self._layers = [Layer(**layer) for layer in data["layers"]]
        self._weights, self._factor = data["weights"], data["precision_factor"]

    def _features(self, X: Array) -> tuple[Array, Array]:
        designs, missed = zip(*(layer.features(X) for layer in self._layers), strict=True)
        return np.concatenate(designs, axis=1), missed[0] + missed[1]

    def _tuned(self, X: Array, Y: Array, weights: Array, spread: float) -> Array:
        """The hyperparameters of greatest marginal likelihood, under a broad prior."""
        joints = self.joints
        torque = np.sqrt(np.mean(X[:, 3 * joints :] ** 2)) + 1e-9
        # The coefficients of the speeds' products have no units, so are of order 1 for any arm.
        sizes = np.array([spread, spread / torque, 0.1, 0.5, 0.01 * spread])
        typical = np.concatenate([np.full(2 * joints, np.log(0.2)), 2 * np.log(sizes)])
        lower = (
            typical - np.r_[np.full(2 * joints, 16), 16, 16, 16, 16, 2 * np.log(0.01 / LEAST_NOISE)]
        )
        upper = typical + np.r_[np.full(2 * joints, 4), 6, 6, 8, 6, 10]

        rows = np.unique(np.linspace(0, len(X) - 1, EVIDENCE_ROWS).astype(int))
        X = X[rows]
        angles = np.stack([X[:, :joints].T, X[:, joints : 2 * joints].T], axis=2)
        distances = (2 - 2 * angles @ angles.transpose(0, 2, 1)).reshape(joints, -1)
        grams = np.array([(g @ g.T).ravel() for g in (_gates(X, f) for f in self._factors)])

        def objective(hyper: Array) -> tuple[float, Array]:
            value, gradient = _evidence(hyper, distances, grams, Y[rows], weights[rows])
            # The prior has heavy tails, so that an irrelevant angle can drop out altogether.
            gap = np.sqrt(4 + (hyper - typical) ** 2)
            return value + 0.5 * gap.sum(), gradient + 0.5 * (hyper - typical) / gap

        start = typical if self._hyper is None else self._hyper
        hyper: Array = optimize.minimize(
            objective,
            np.clip(start, lower, upper),
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(lower, upper),
            options={"maxfun": 60 if self._hyper is None else 25, "gtol": 0.3, "ftol": 1e-4},
        ).x
        return hyper


def _gaussians(X: Array, centres: Array, metric: Array) -> Array:
    scaled = 2 * np.tile(metric, 2) * centres
    values: Array = np.exp(X[:, : centres.shape[1]] @ scaled.T - 2 * metric.sum())
    return values


def _gates(X: Array, factors: Indices) -> Array:
    padded = np.column_stack([X, np.ones(len(X))])
    gates: Array = padded[:, factors[:, 0]] * padded[:, factors[:, 1]]
    return gates


def _centres(X: Array, metric: Array, most: int) -> tuple[Array, Array]:
    """Rows' angles chosen by pivoted Cholesky, and the inverse of their Gram matrix's factor."""
    angles = X[:, : 2 * len(metric)]
    factor, left = np.zeros((min(most, len(X)), len(X))), np.ones(len(X))
    chosen: list[int] = []
    while len(chosen) < len(factor) and left[pivot := int(left.argmax())] > 1e-10:
        k = len(chosen)
        column = _gaussians(angles, angles[[pivot]], metric)[:, 0] - factor[:k, pivot] @ factor[:k]
        factor[k] = column / np.sqrt(left[pivot])
        left -= factor[k] ** 2
        chosen.append(pivot)
    return angles[chosen], linalg.solve_triangular(
        factor[: len(chosen), chosen], np.eye(len(chosen))
    )


def _evidence(
    hyper: Array, distances: Array, grams: Array, Y: Array, weights: Array
) -> tuple[float, Array]:
    """Minus the log marginal likelihood, and its gradient. Matrices over rows are flattened."""
    rows, joints = Y.shape
    metrics, variances = np.exp(hyper[: 2 * joints]).reshape(2, joints), np.exp(hyper[2 * joints :])
    bases = np.exp(-metrics @ distances)
    layers = bases * np.array([variances[0] * grams[0], variances[1:4] @ grams[1:]])
    covariance = (layers[0] + layers[1]).reshape(rows, rows)
    covariance[np.diag_indices(rows)] += variances[4] / weights + 1e-13 * covariance.diagonal()
    factor, failed = linalg.lapack.dpotrf(covariance, lower=True, overwrite_a=True)
    if failed:
        return 1e10, np.zeros_like(hyper)
    solved = linalg.cho_solve((factor, True), Y, check_finite=False)
    value = 0.5 * np.vdot(Y, solved) + joints * np.log(factor.diagonal()).sum()
    # Only one triangle of the inverse comes back, which against symmetric matrices counts twice.
    inverse = linalg.lapack.dpotri(factor, lower=True)[0]
    inverse[np.diag_indices(rows)] /= 2
    slope = joints * inverse.T - 0.5 * solved @ solved.T
    flat = slope.ravel()
    return value, np.concatenate(
        [
            -(metrics * ((layers * flat) @ distances.T)).ravel(),
            [layers[0] @ flat],
            variances[1:4] * (grams[1:] @ (bases[1] * flat)),
            [variances[4] * (slope.diagonal() / weights).sum()],
        ]
    )
