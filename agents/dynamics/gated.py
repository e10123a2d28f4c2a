"""A HyperBF network for the rates of a state, with Gaussians over its positions alone.

    q̈ = Σ w·(cos q, sin q, u) + Σ w·φ(q) + Σ (w·u + w·q̇ + w·q̇q̇)·ψ(q)  [+ Σ w·χ(q, q̇, u)]

Accelerations are linear in torque and quadratic in speed, so only the positions need covering with
data. Entries that are no joint's count as positions, and the layer χ is for systems that are not
so simple. Each layer has its own metric and centres. Seen as a Gaussian process, the network has a
marginal likelihood, which chooses the metrics, the size of each kind of gate and the noise.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from motorlearn.agents.dynamics.gated_kernel import LANES, gated_kernel
from motorlearn.agents.dynamics.rows import spread
from motorlearn.agents.models.features import choose_centres
from motorlearn.arrays import Array, Data, Indices
from motorlearn.kernel import Kernel

EVIDENCE_ROWS = 220
CANDIDATE_ROWS = 400  # that centres are chosen from
MAX_CENTRES = (96, 32, 1, 96)  # in each layer
MOST_FEATURES = 1400  # of the gated layer
MOST_COUPLED = 7  # joints, beyond which the speeds' products are too many


class Inputs(NamedTuple):
    """How many columns of each kind follow the angles' cosines and sines, in order."""

    angles: int
    sliders: int
    speeds: int
    others: int
    controls: int


class Layer(NamedTuple):
    columns: Indices  # the inputs that its Gaussians read
    metric: Array  # (columns,)
    centres: Array  # (centres, columns)
    whitener: Array  # makes the bases' weights independent under the prior
    factors: Indices  # (gates, 2), into the inputs, with -1 for none
    sizes: Array  # (gates,), the prior standard deviation of each gate's coefficient

    def features(self, X: Array) -> tuple[Array, Array]:
        """The design matrix, and each row's prior variance that the centres cannot express."""
        bases = _gaussians(X[:, self.columns], self.centres, self.metric) @ self.whitener
        gates = _gates(X, self.factors) * self.sizes
        missed = np.maximum(1 - (bases**2).sum(axis=1), 0) * (gates**2).sum(axis=1)
        return (gates[:, :, None] * bases[:, None, :]).reshape(len(X), -1), missed

    def pack(self, weights: Array) -> list[Array]:
        """This layer as the kernel reads it, given its features' weights (features, outputs)."""
        blocks = weights.T.reshape(weights.shape[1], len(self.sizes), -1)
        # Padding spares the kernel's vectorised loops a scalar remainder.
        spare = -len(self.centres) % LANES * (len(self.centres) > 1)
        return [
            np.array([len(self.centres) + spare, len(self.sizes), len(self.columns)]),
            self.factors.ravel().astype(float),
            np.column_stack([self.columns, self.metric]).ravel(),
            np.pad(self.centres.T, ((0, 0), (0, spare))).ravel(),
            np.pad(
                blocks @ self.whitener.T * self.sizes[:, None], ((0, 0), (0, 0), (0, spare))
            ).ravel(),
        ]


class Gate(NamedTuple):
    """A kind of gate. They share one variance, whose root is expected to be ``size``."""

    layer: int
    factors: Indices
    units: Array
    size: float


class GatedHyperBF:
    """Regresses the rates of a state on its encoded entries and the controls.

    Args:
        nonlinear: Whether it has the layer χ.
    """

    least_noise = 1e-4  # relative to the rates

    def __init__(self, inputs: Inputs, nonlinear: bool = False) -> None:
        self.inputs = inputs
        ends = np.cumsum([2 * inputs.angles, *inputs[1:]])
        _, sliders, self._speeds, others, self._controls = np.split(np.arange(ends[-1]), ends[:-1])
        self._plain = np.append(sliders, others)
        # The columns of each coordinate that a layer's Gaussians read. An angle has two.
        positions = [[k, inputs.angles + k] for k in range(inputs.angles)]
        positions += self._plain[:, None].tolist()
        everything = positions + np.append(self._speeds, self._controls)[:, None].tolist()
        self._coordinates = [positions, positions, [], everything][: 3 + nonlinear]
        # Logarithms of the metrics, then of the variance of each kind of gate and of the noise.
        self._hyper: Array | None = None

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        """Fit to rows of these precisions. Without ``tune``, keep the metrics and sizes."""
        sizes = np.sqrt(weights @ Y**2 / weights.sum())
        if self.inputs.speeds == Y.shape[1]:  # A joint that has hardly moved yet is like the rest.
            sizes = np.maximum(sizes, 0.1 * sizes.max())
        sizes += 1e-9 * sizes.max() + 1e-30
        self._scale = sizes / sizes.mean()  # The outputs share everything but their scale.
        Y, gates = Y / self._scale, self._gate_kinds(X, float(sizes.mean()))
        if tune or self._hyper is None:
            self._hyper = self._tuned(X, Y, weights, gates, float(sizes.mean()))
        *metrics, variances = self._split(self._hyper)
        *deviations, self._noise = np.sqrt(variances)
        self._layers = []
        for number, (coordinates, metric) in enumerate(
            zip(self._coordinates, metrics, strict=True)
        ):
            own = [
                (g, size) for g, size in zip(gates, deviations, strict=True) if g.layer == number
            ]
            if not own:
                continue
            factors = np.concatenate([gate.factors for gate, _ in own])
            columns = np.array([i for each in coordinates for i in each], dtype=np.int64)
            metric = np.repeat(metric, [len(each) for each in coordinates])
            most = min(MAX_CENTRES[number], MOST_FEATURES // len(factors))
            centres = _centres(X[:, columns], metric, most)
            each = np.concatenate([gate.units * size for gate, size in own])
            self._layers.append(Layer(columns, metric, *centres, factors, each))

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
        return Kernel(gated_kernel, self.packed(np.eye(len(self._scale))))

    def packed(self, placing: Array) -> Array:
        """The parameters of a kernel whose values are this network's outputs @ ``placing``."""
        counts = [len(layer.centres) * len(layer.sizes) for layer in self._layers]
        parts = np.split(self._weights @ placing, np.cumsum(counts)[:-1])
        packed = [a for pair in zip(self._layers, parts, strict=True) for a in Layer.pack(*pair)]
        return np.concatenate(packed)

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
        self._hyper, self._scale = data["hyperparameters"], data["scale"]
        self._layers, self._noise = [Layer(**layer) for layer in data["layers"]], data["noise"]
        self._weights, self._factor = data["weights"], data["precision_factor"]

    def _features(self, X: Array) -> tuple[Array, Array]:
        designs, missed = zip(*(layer.features(X) for layer in self._layers), strict=True)
        return np.concatenate(designs, axis=1), np.sum(missed, axis=0)

    def _gate_kinds(self, X: Array, size: float) -> list[Gate]:
        def gate(layer: int, factors: list[tuple[int, ...]], size: float) -> Gate:
            return Gate(layer, np.array(factors).reshape(-1, 2), np.ones(len(factors)), size)

        control = np.sqrt(np.mean(X[:, self._controls] ** 2)) or 1.0
        coupled = self._speeds.tolist() * (len(self._speeds) <= MOST_COUPLED)
        waves = 2 * self.inputs.angles
        linear = gate(2, [(i, -1) for i in (*range(waves), *self._plain)], size)
        gates = [
            gate(0, [(-1, -1)], size),
            gate(1, [(i, -1) for i in self._controls], size / control),
            gate(1, [(i, -1) for i in self._speeds], 0.1),
            # The coefficients of the speeds' products have no units, so are of order 1 for any arm.
            gate(1, list(combinations_with_replacement(coupled, 2)), 0.5),
            linear._replace(units=np.append(np.ones(waves), 0.3 / spread(X[:, self._plain]))),
            gate(2, [(i, -1) for i in self._controls], size / control),
            gate(3, [(-1, -1)] * (len(self._coordinates) > 3), 0.3 * size),
        ]
        return [each for each in gates if len(each.factors)]

    def _split(self, hyper: Array) -> list[Array]:
        """Each layer's metric, and then the variances."""
        return np.split(np.exp(hyper), np.cumsum([len(each) for each in self._coordinates]))

    def _tuned(self, X: Array, Y: Array, weights: Array, gates: list[Gate], size: float) -> Array:
        """The hyperparameters of greatest marginal likelihood, under a broad prior."""
        widths = spread(X)
        usual = [
            0.2 if len(each) == 2 else 0.1 / (len(layer) * widths[each[0]] ** 2)
            for layer in self._coordinates
            for each in layer
        ]
        typical = np.log([*usual, *(gate.size**2 for gate in gates), (0.01 * size) ** 2])
        lower, upper = typical - 16, typical + np.repeat([4, 10], [len(usual), len(gates) + 1])
        lower[-1] = 2 * np.log(self.least_noise * size)

        rows = np.unique(np.linspace(0, len(X) - 1, EVIDENCE_ROWS).astype(int))
        X, Y, weights = X[rows], Y[rows][:, Y.any(axis=0) | ~Y.any()], weights[rows]
        longest = [
            cdist(X[:, each], X[:, each], "sqeuclidean") for each in max(self._coordinates, key=len)
        ]
        distances = np.reshape(longest, (-1, len(X) ** 2))
        values = (_gates(X, gate.factors) * gate.units for gate in gates)
        grams = np.array([(each @ each.T).ravel() for each in values])
        owners = np.arange(len(self._coordinates))[:, None] == [gate.layer for gate in gates]

        def objective(hyper: Array) -> tuple[float, Array]:
            value, gradient = _evidence(self._split(hyper), distances, grams, owners, Y, weights)
            # The prior has heavy tails, so that an irrelevant input can drop out altogether.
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


def _gaussians(points: Array, centres: Array, metric: Array) -> Array:
    if not len(metric):
        return np.ones((len(points), len(centres)))
    values: Array = np.exp(
        -cdist(points * np.sqrt(metric), centres * np.sqrt(metric), "sqeuclidean")
    )
    return values


def _gates(X: Array, factors: Indices) -> Array:
    padded = np.column_stack([X, np.ones(len(X))])
    gates: Array = padded[:, factors[:, 0]] * padded[:, factors[:, 1]]
    return gates


def _centres(points: Array, metric: Array, most: int) -> tuple[Array, Array]:
    """Some of the points, and the inverse of their Gram matrix's Cholesky factor."""
    points = points[np.unique(np.linspace(0, len(points) - 1, CANDIDATE_ROWS).astype(int))]
    chosen, factor = choose_centres(_gaussians(points, points, metric), most, 1e-10)
    return points[chosen], linalg.solve_triangular(factor.T, np.eye(len(chosen)))


def _evidence(
    hyper: list[Array], distances: Array, grams: Array, owners: Array, Y: Array, weights: Array
) -> tuple[float, Array]:
    """Minus the log marginal likelihood, and its gradient (Rasmussen and Williams, eq. 5.9).

    Matrices over rows are flattened. ``owners`` says which layer each kind of gate is in.
    """
    (rows, outputs), (*metrics, variances) = Y.shape, hyper
    bases = np.exp([-metric @ distances[: len(metric)] for metric in metrics])
    layers = bases * ((owners * variances[:-1]) @ grams)
    covariance = layers.sum(axis=0).reshape(rows, rows)
    covariance[np.diag_indices(rows)] += variances[-1] / weights + 1e-13 * covariance.diagonal()
    factor, failed = linalg.lapack.dpotrf(covariance, lower=True, overwrite_a=True)
    if failed:
        return 1e10, np.zeros(sum(map(len, hyper)))
    solved = linalg.cho_solve((factor, True), Y, check_finite=False)
    value = 0.5 * np.vdot(Y, solved) + outputs * np.log(factor.diagonal()).sum()
    # Only one triangle of the inverse comes back, which against symmetric matrices counts twice.
    inverse = linalg.lapack.dpotri(factor, lower=True)[0]
    inverse[np.diag_indices(rows)] /= 2
    slope = outputs * inverse.T - 0.5 * solved @ solved.T
    flat = slope.ravel()
    by_metric = [
        -m * (distances[: len(m)] @ each) for m, each in zip(metrics, layers * flat, strict=True)
    ]
    by_gate = variances[:-1] * (owners * ((bases * flat) @ grams.T)).sum(axis=0)
    by_noise = variances[-1] * (slope.diagonal() / weights).sum()
    return value, np.concatenate([*by_metric, by_gate, [by_noise]])
