"""A multilayer perceptron in single precision, with its gradients and Adam.

BLAS does the products, and one compiled pass does all else that a layer needs.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from motorlearn.arrays import Data, Singles
from motorlearn.kernel import FAST_MATH, jit

# Python's floats would turn the kernels' arithmetic into double precision, at half the speed.
_ZERO, _HALF, _ONE, _SIXTH = (np.float32(x) for x in (0, 0.5, 1, 1 / 6))
VARIANCE_FLOOR = np.float32(1e-5)  # of layer normalisation
_MOMENTUM, _MEMORY = 0.9, 0.99  # Adam's β₁ and β₂
_TINY = np.float32(1e-12)  # keeps Adam's averages from denormal numbers, which are slow

# glibc returns freed blocks to the system unless it has once freed a larger one (mallopt(3),
# M_MMAP_THRESHOLD). Faulting a batch's arrays in afresh would take 40% of the training time.
np.empty(2**24, np.uint8)


class Tape(NamedTuple):
    """What a forward pass leaves for the backward one: a list with an item for each layer."""

    inputs: list[Singles]
    slopes: list[Singles]  # of the activation
    normalised: list[Singles]
    gains: list[Singles]  # of the normalisation, one for each row


class Perceptron:
    """Hidden layers h = hardswish(norm(x·W + b)), then a linear one.

    hardswish(z) = z·clip(z/6 + ½, 0, 1) is nearly SiLU, and needs no exponential. ``norm`` brings
    each row to mean 0 and variance 1 (Ba et al. 2016), which bounds the output far from the data.

    Attributes:
        sizes: The numbers of inputs, of each hidden layer's units, and of outputs.
        parameters: Every weight and bias. ``layers`` are views of them, as (W, b).
        gradient: What ``backward`` has added up since the last step of an optimiser.
    """

    def __init__(self, sizes: Sequence[int], parameters: Singles) -> None:
        self.sizes, self.parameters = tuple(sizes), parameters
        self.gradient = np.zeros_like(parameters)
        self.layers, self._gradients = self._views(parameters), self._views(self.gradient)

    @classmethod
    def random(cls, sizes: Sequence[int], rng: np.random.Generator) -> Self:
        """A network whose outputs start near 0."""
        count = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes))
        network = cls(sizes, np.zeros(count, np.float32))
        for weights, bias in network.layers[:-1]:
            weights[:] = rng.normal(0, len(weights) ** -0.5, weights.shape)
            bias[:] = rng.normal(0, 0.3, bias.shape)
        last = network.layers[-1][0]
        last[:] = rng.normal(0, 0.01 * len(last) ** -0.5, last.shape)
        return network

    def __call__(self, x: Singles) -> Singles:
        """The outputs for some rows of inputs."""
        return self.forward(x)[0]

    def forward(self, x: Singles) -> tuple[Singles, Tape]:
        tape = Tape([x], [], [], [])
        for weights, bias in self.layers[:-1]:
            sums = x @ weights
            x, slopes, gains = _activate(sums, bias)
            for items, item in zip(tape, (x, slopes, sums, gains), strict=True):
                items.append(item)
        weights, bias = self.layers[-1]
        return x @ weights + bias, tape

    def backward(self, tape: Tape, slope: Singles, learn: bool = True) -> Singles:
        """A loss's gradient by the inputs, given its ``slope`` by the outputs.

        With ``learn``, its gradient by the parameters is added to ``gradient``.
        """
        for k in reversed(range(len(self.layers))):
            if learn:
                by_weights, by_bias = self._gradients[k]
                by_weights += tape.inputs[k].T @ slope
                _add_rows(by_bias, slope)
            slope = slope @ self.layers[k][0].T
            if k:
                _deactivate(slope, tape.slopes[k - 1], tape.normalised[k - 1], tape.gains[k - 1])
        return slope

    def copy(self) -> Self:
        return type(self)(self.sizes, self.parameters.copy())

    def with_outputs(self, count: int) -> Self:
        """A copy that has only the first ``count`` outputs."""
        kept = [*self.layers[:-1], (self.layers[-1][0][:, :count], self.layers[-1][1][:count])]
        parameters = np.concatenate([part.ravel() for layer in kept for part in layer])
        return type(self)([*self.sizes[:-1], count], parameters)

    def follow(self, other: "Perceptron", share: float) -> None:
        """Move this share of the way to another network of the same sizes."""
        self.parameters += share * (other.parameters - self.parameters)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.sizes, self.parameters)  # Copied one by one, views would part.

    def to_data(self) -> Data:
        return {"sizes": list(self.sizes), "parameters": self.parameters}

    def _views(self, flat: Singles) -> list[tuple[Singles, Singles]]:
        views = []
        for inputs, outputs in itertools.pairwise(self.sizes):
            layer, flat = np.split(flat, [(inputs + 1) * outputs])
            layer = layer.reshape(inputs + 1, outputs)
            views.append((layer[:-1], layer[-1]))
        return views


class Adam:
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    def __init__(self, network: Perceptron) -> None:
        self.network = network
        self.moments = np.zeros((2, len(network.parameters)), np.float32)
        self.steps = 0

    def step(self, rate: float, decay: float = 0.0) -> None:
        """Descend the network's ``gradient``, and clear it."""
        self.steps += 1
        unbiased = rate * (1 - _MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        network, kept = self.network, np.float32(1 - rate * decay)
        mean, square = self.moments
        _adam(network.parameters, network.gradient, mean, square, np.float32(unbiased), kept)

    def to_data(self) -> Data:
        return {"network": self.network.to_data(), "moments": self.moments, "steps": self.steps}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        optimiser = cls(Perceptron(**data["network"]))
        optimiser.moments, optimiser.steps = data["moments"], data["steps"]
        return optimiser


def sigmoid(x: Singles) -> Singles:
    """The logistic function, kept 6e-6 from 0 and 1 so that no product of them is denormal."""
    shares: Singles = 1 / (1 + np.exp(-np.minimum(np.maximum(x, -12), 12)))
    return shares


@jit(fastmath=FAST_MATH)
def _activate(sums: Singles, bias: Singles) -> tuple[Singles, Singles, Singles]:
    """Normalise ``sums + bias`` in place. Return the activations, their slopes and the gains."""
    rows, units = sums.shape
    out, slopes, gains = np.empty_like(sums), np.empty_like(sums), np.empty(rows, np.float32)
    share = np.float32(1 / units)
    for i in range(rows):
        mean, square = _ZERO, _ZERO
        for j in range(units):
            sums[i, j] += bias[j]
            mean += sums[i, j]
        mean *= share
        for j in range(units):
            square += (sums[i, j] - mean) * (sums[i, j] - mean)
        gain = gains[i] = _ONE / np.sqrt(square * share + VARIANCE_FLOOR)
        for j in range(units):
            z = sums[i, j] = (sums[i, j] - mean) * gain
            ramp = z * _SIXTH + _HALF
            gate = min(max(ramp, _ZERO), _ONE)
            out[i, j] = z * gate
            slopes[i, j] = gate + (z * _SIXTH if ramp == gate else _ZERO)
    return out, slopes, gains


@jit(fastmath=FAST_MATH)
def _deactivate(slope: Singles, slopes: Singles, normalised: Singles, gains: Singles) -> None:
    """Carry a gradient back through ``_activate``, in place."""
    rows, units = slope.shape
    share = np.float32(1 / units)
    for i in range(rows):
        mean, along = _ZERO, _ZERO
        for j in range(units):
            slope[i, j] *= slopes[i, j]
            mean += slope[i, j]
            along += slope[i, j] * normalised[i, j]
        mean, along, gain = mean * share, along * share, gains[i]
        for j in range(units):
            slope[i, j] = gain * (slope[i, j] - mean - along * normalised[i, j])


@jit(fastmath=FAST_MATH)
def _add_rows(total: Singles, rows: Singles) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            total[j] += rows[i, j]


@jit(fastmath=FAST_MATH)
def _adam(
    parameters: Singles,
    gradient: Singles,
    mean: Singles,
    square: Singles,
    rate: np.float32,
    kept: np.float32,
) -> None:
    for i in range(len(parameters)):
        slope = gradient[i] + _TINY
        mean[i] += np.float32(1 - _MOMENTUM) * (slope - mean[i])
        square[i] += np.float32(1 - _MEMORY) * (slope * slope - square[i])
        step = mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))
        parameters[i] = kept * parameters[i] - rate * step
        gradient[i] = _ZERO
