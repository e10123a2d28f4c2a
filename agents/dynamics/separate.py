"""A HyperBF network for each output, where the outputs have little in common."""

from typing import Self

import numpy as np

from motorlearn.agents.dynamics.gated import Gate, GatedHyperBF, Inputs
from motorlearn.agents.dynamics.gated_kernel import gated_kernel
from motorlearn.arrays import Array, Data
from motorlearn.kernel import Kernel

_LINEAR, _CURVED = 5.0, 0.3  # times the usual prior sizes of the linear part, and of the Gaussians
_LINEAR_LAYER = 2


class NearlyLinear(GatedHyperBF):
    """A network that expects a steep plane with slight bends, as a map near its fixed point is."""

    least_noise = 1e-2  # With less, the metric shrinks to tell rows apart that nearly repeat.

    def _gate_kinds(self, X: Array, size: float) -> list[Gate]:
        gates = [
            gate._replace(size=gate.size * (_LINEAR if gate.layer == _LINEAR_LAYER else _CURVED))
            for gate in super()._gate_kinds(X, size)
        ]
        intercept = Gate(_LINEAR_LAYER, np.array([[-1, -1]]), np.ones(1), _LINEAR * size)
        return [*gates, intercept]


class SeparateHyperBF:
    """Each output has its own metrics and noise, so a rough one does not blur the others."""

    def __init__(self, inputs: Inputs, outputs: int, nonlinear: bool) -> None:
        self.networks = [NearlyLinear(inputs, nonlinear) for _ in range(outputs)]

    def fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> Self:
        for network, column in zip(self.networks, Y.T, strict=True):
            network.fit(X, column[:, None], weights, tune)
        return self

    def uncertainty(self, X: Array) -> Array:
        return np.hstack([network.uncertainty(X) for network in self.networks])

    def kernel(self) -> Kernel:
        """All their layers in one network, in which each has no weight on the other outputs."""
        placings = np.eye(len(self.networks))[:, None]
        packed = [each.packed(row) for each, row in zip(self.networks, placings, strict=True)]
        return Kernel(gated_kernel, np.concatenate(packed))

    def to_data(self) -> Data:
        return {"networks": [network.to_data() for network in self.networks]}

    def restore(self, data: Data) -> None:
        for network, own in zip(self.networks, data["networks"], strict=True):
            network.restore(own)
