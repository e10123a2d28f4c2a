"""Motion with contact: a network that predicts each entry's change, and how far off it may be.

    x′ = x + m + s·(μ(x, u) + σ(x, u)·ε),    ε ~ N(0, 1)

x is the standardised observation, and m and s are the mean and spread of its changes.
"""

import numpy as np

from motorlearn.agents.dynamics.replay import Batch, Moments
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.models.perceptron import Adam, Perceptron, Tape, sigmoid
from motorlearn.arrays import Array, Data, Singles

HIDDEN = (128, 128, 128)
BATCH, RATE = 128, 2e-3
WILD = 3.0  # spreads, beyond which an error counts no more
_ABSURD = 20.0  # spreads from the mean, beyond which a lone reading is a glitch
_LEAST_SIGMA, _SIGMA_RANGE = 0.02, 2.0
_AVERAGED = 100  # updates, over which the weights that predict are averaged
_REMEMBERED = 500  # steps, over which held-out errors are averaged
GAUSSIAN = 1.25  # A normal distribution's σ over its mean absolute deviation.


class NetworkMotion:
    """Each new step tests the network before it is trained on that step.

    Attributes:
        mean, scale: Of observations.
        overconfidence: Its errors on new steps over those that it expects from its training.
        drift: The root mean square error of one new step, in spreads of the observation, averaged
            over the entries. A rare impact that it mistimes counts for much.
    """

    def __init__(self, observed: int, actions: int, rng: np.random.Generator) -> None:
        self.size = observed
        self._optimiser = Adam(Perceptron.random([observed + actions, *HIDDEN, 2 * observed], rng))
        self._network = self._optimiser.network.copy()
        self._states, self._changes = Moments(observed), Moments(observed)
        # Each entry's mean error on new steps, mean σ, and mean square error in its own spreads.
        # They start as a poor model's.
        self._held_out = np.tile([[0.5], [0.3], [0.1]], observed)
        self._summarise()
        self._tests = 0

    def standardised(self, observations: Array) -> Singles:
        shares = (observations - self.mean) / self.scale
        return np.minimum(np.maximum(shares, -_ABSURD), _ABSURD).astype(np.float32)

    def see(self, rows: Rows) -> None:
        """Take in the scales of some new rows. A reading far out counts only if it lasts."""
        if self._states.count:
            centre, spread = self.mean, self._states.spread(10)
        else:
            low, centre, high = np.quantile(rows.after, [0.05, 0.5, 0.95], axis=0)
            spread = high - low
        far = (np.abs(np.stack([rows.before, rows.after]) - centre) > _ABSURD * spread) & (
            spread > 0
        )
        steady = (far[0] == far[1]).all(axis=1)
        rows = rows.take(steady | (not self._states.count and not steady.any()))
        self._states.add(np.vstack([rows.before[rows.step == 0], rows.after]))
        self._changes.add(rows.after - rows.before)
        self._rescale()

    def test(self, rows: Rows) -> None:
        """Measure its error on a step that it has yet to be trained on."""
        before, after = self.standardised(rows.before), self.standardised(rows.after)
        errors, sigma, _ = self._errors(self._network, before, rows.actions, after)
        errors = np.abs(errors)
        sizes = np.minimum(errors, WILD), sigma, np.minimum(errors * self._step, WILD) ** 2
        self._tests += 1
        share = 1 / min(self._tests + 20, _REMEMBERED)
        self._held_out = self._held_out + share * (np.mean(sizes, axis=1) - self._held_out)
        self._summarise()

    def update(self, batch: Batch) -> None:
        """One step down the negative log-likelihood, log σ + huber(error/σ).

        Each term is weighted by √σ, so that impacts are not given up as noise (Seitzer et al.
        2022). The weights decay the faster, the more it overfits.
        """
        network = self._optimiser.network
        errors, sigma, tape = self._errors(network, batch.before, batch.actions, batch.after)
        z = errors / sigma
        pull = z / np.sqrt(1 + z * z / 4)  # the slope of a smooth Huber loss
        weight = 1 / (np.sqrt(sigma) * len(z))
        opening = (sigma - _LEAST_SIGMA) * (1 - (sigma - _LEAST_SIGMA) / _SIGMA_RANGE)  # dσ/dlogit
        network.backward(tape, np.hstack([weight * pull, weight * (1 - pull * z) * opening]))
        self._optimiser.step(RATE, decay=min(max(1.5 * (self.overconfidence - 1), 0.05), 1.0))
        self._network.follow(network, max(1 / _AVERAGED, 10 / (10 + self._optimiser.steps)))

    def step(
        self, states: Singles, actions: Singles, rng: np.random.Generator | None = None
    ) -> tuple[Singles, Tape]:
        """The next standardised states. With ``rng`` they scatter as its held-out errors do."""
        outputs, tape = self._network.forward(np.concatenate([states, actions], axis=1))
        changes = outputs[:, : self.size]
        if rng is not None:
            noise = rng.standard_normal(changes.shape, np.float32)
            changes = changes + self.overconfidence * _sigma(outputs[:, self.size :]) * noise
        after = states + self._shift + self._step * changes
        return np.minimum(np.maximum(after, self._low), self._high), tape

    def backward(self, tape: Tape, slope: Singles) -> Singles:
        """Given a gradient by the states after a ``step``, that by its states and actions."""
        by_outputs = np.concatenate([slope * self._step, np.zeros_like(slope)], axis=1)
        by_inputs = self._network.backward(tape, by_outputs, learn=False)
        by_inputs[:, : self.size] += slope
        return by_inputs

    def predict(self, observations: Array, actions: Array) -> Array:
        """The next observations, in their own units."""
        after, _ = self.step(self.standardised(observations), actions.astype(np.float32))
        return np.asarray(self.mean + self.scale * after)

    def to_data(self) -> Data:
        return {
            "network": self._network.to_data(),
            "optimiser": self._optimiser.to_data(),
            "states": self._states.to_data(),
            "changes": self._changes.to_data(),
            "held_out": self._held_out,
            "tests": self._tests,
        }

    def restore(self, data: Data) -> None:
        self._network = Perceptron(**data["network"])
        self._optimiser = Adam.from_data(data["optimiser"])
        self._states.restore(data["states"])
        self._changes.restore(data["changes"])
        self._held_out, self._tests = data["held_out"], data["tests"]
        self._summarise()
        self._rescale()

    def _summarise(self) -> None:
        errors, sigma, squares = self._held_out
        self.overconfidence = float(GAUSSIAN * errors.mean() / sigma.mean())
        self.drift = float(np.sqrt(squares).mean())

    def _rescale(self) -> None:
        states, spread = self._states, self._states.spread(10)
        self.mean, self.scale = states.mean, np.where(spread > 0, spread, 1.0)
        self._shift = (self._changes.mean / self.scale).astype(np.float32)
        self._step = np.maximum(self._changes.spread(20) / self.scale, 1e-6).astype(np.float32)
        # Imagined states stay within a spread of those seen.
        self._low, self._high = (
            self.standardised(states.low) - 1,
            self.standardised(states.high) + 1,
        )

    def _errors(
        self, network: Perceptron, before: Singles, actions: Array | Singles, after: Singles
    ) -> tuple[Singles, Singles, Tape]:
        """The errors of the predicted changes and their predicted σ, in spreads of a change."""
        outputs, tape = network.forward(np.concatenate([before, actions], axis=1, dtype=np.float32))
        changes = (after - before - self._shift) / self._step
        return outputs[:, : self.size] - changes, _sigma(outputs[:, self.size :]), tape


def _sigma(logits: Singles) -> Singles:
    return _LEAST_SIGMA + _SIGMA_RANGE * sigmoid(logits)
