"""A policy that acts without planning: one small network from observations to actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from motorlearn.agents.models.perceptron import Perceptron
from motorlearn.arrays import Array, Data, Singles


@dataclass(frozen=True, eq=False)
class NetworkPolicy:
    """action = tanh(network((observation − mean) / scale)), from flat observations to ±1.

    Of discrete actions, the one with the highest output is meant.
    """

    network: Perceptron
    mean: Array
    scale: Array

    def __call__(self, observations: Array) -> Singles:
        """The scaled actions for some rows."""
        return np.tanh(self.network(((observations - self.mean) / self.scale).astype(np.float32)))

    def to_data(self) -> Data:
        return {"network": self.network.to_data(), "mean": self.mean, "scale": self.scale}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        return cls(Perceptron(**data["network"]), data["mean"], data["scale"])
