"""The actor: a Gaussian policy squashed by tanh, whose entropy is held to a target, as in SAC."""

import math
from typing import NamedTuple

import numpy as np

from motorlearn.agents.models.perceptron import Adam, Perceptron, Tape, sigmoid
from motorlearn.arrays import Data, Singles

HIDDEN = (128, 128)
RATE, DECAY = 1e-3, 0.01
_LEAST_LOG_SIGMA, _LOG_SIGMA_RANGE = -4.0, 5.0
_TEMPERATURE_RATE = 0.01
_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


class Choice(NamedTuple):
    """actions = tanh(drive), drive = μ + σ·noise. ``opening`` is log σ's place in its range."""

    actions: Singles
    drive: Singles
    sigma: Singles
    noise: Singles
    opening: Singles
    tape: Tape


class StochasticPolicy:
    """It acts on standardised states. ``log_temperature`` is that of the entropy's weight α."""

    def __init__(self, observed: int, actions: int, rng: np.random.Generator) -> None:
        self.size = actions
        self._optimiser = Adam(Perceptron.random([observed, *HIDDEN, 2 * actions], rng))
        self.log_temperature = math.log(0.1)

    def choose(self, states: Singles, noise: Singles) -> Choice:
        outputs, tape = self._optimiser.network.forward(states)
        opening = sigmoid(outputs[:, self.size :] + 1)  # σ starts at about 0.7.
        sigma = np.exp(_LEAST_LOG_SIGMA + _LOG_SIGMA_RANGE * opening)
        drive = outputs[:, : self.size] + sigma * noise
        return Choice(np.tanh(drive), drive, sigma, noise, opening, tape)

    def backward(self, choice: Choice, slope: Singles, weights: Singles) -> Singles:
        """Add up the gradient of a gain, whose ``slope`` by the actions is given, plus the entropy.

        Each row's entropy, α·(log σ + log(1 − a²)), counts by its weight. The gain's gradient by
        the states is returned.
        """
        actions, opening = choice.actions, choice.opening
        alpha = math.exp(self.log_temperature) * weights[:, None]
        by_drive = slope * (1 - actions * actions) - 2 * alpha * actions
        by_log_sigma = by_drive * choice.sigma * choice.noise + alpha
        by_logit = by_log_sigma * _LOG_SIGMA_RANGE * opening * (1 - opening)
        loss = -np.concatenate([by_drive, by_logit], axis=1)
        return -self._optimiser.network.backward(choice.tape, loss)

    def step(self, choice: Choice, entropy: float) -> None:
        """Climb that gradient, and move α so that each entry's entropy nears ``entropy``."""
        self._optimiser.step(RATE, DECAY)
        widths = choice.sigma * (1 - choice.actions**2 + 1e-6)
        shortfall = entropy - float(np.log(widths).mean()) - _NORMAL_ENTROPY
        self.log_temperature += _TEMPERATURE_RATE * min(max(shortfall, -1.0), 1.0)
        self.log_temperature = min(max(self.log_temperature, -10.0), 3.0)

    def mean_network(self) -> Perceptron:
        """A copy that gives only μ."""
        return self._optimiser.network.with_outputs(self.size)

    def to_data(self) -> Data:
        return {"optimiser": self._optimiser.to_data(), "log_temperature": self.log_temperature}

    def restore(self, data: Data) -> None:
        self._optimiser = Adam.from_data(data["optimiser"])
        self.log_temperature = data["log_temperature"]
