"""Transitions, as every model is fitted to them."""

from typing import Any, NamedTuple

import numpy as np

from motorlearn.arrays import Array, Indices, Mask


class Rows(NamedTuple):
    """Transitions with flat observations, oldest first. Some of an episode's may be missing.

    Attributes:
        actions: Scaled to ±1, or one-hot if they are discrete.
        rewards: NaN where it is not known what this task would have paid.
        episode: Negative for data from before the agent's own practice.
        step: Counted from 0 at the start of the episode.
    """

    before: Array
    actions: Array
    after: Array
    rewards: Array
    terminated: Mask
    episode: Indices
    step: Indices

    @property
    def size(self) -> int:
        return len(self.step)

    @property
    def names(self) -> Indices:
        """The episode and step of each row, (rows, 2)."""
        return np.column_stack([self.episode, self.step])

    @property
    def follows(self) -> Mask:
        """Whether each row but the first carries on from the one before it."""
        follows: Mask = (np.diff(self.episode) == 0) & (np.diff(self.step) == 1)
        return follows

    def take(self, which: Any) -> "Rows":
        """The rows that a mask, a slice or indices select."""
        return Rows._make(column[which] for column in self)

    def windows(self, length: int) -> Indices:
        """The rows of every unbroken run of this many steps, (runs, length)."""
        breaks = np.concatenate([[0], np.cumsum(~self.follows)])
        firsts = np.arange(max(self.size - length + 1, 0))
        return firsts[breaks[firsts] == breaks[firsts + length - 1], None] + np.arange(length)


def spread(columns: Array) -> Array:
    """Each column's standard deviation, or its size if it is constant."""
    deviation, size = columns.std(axis=0), np.abs(columns).max(axis=0)
    return np.where(deviation > 1e-9 * size, deviation, np.where(size > 0, size, 1.0))


def linear_residuals(inputs: Array, targets: Array, weights: Array | None = None) -> Array:
    """What a weighted least-squares fit of a linear function leaves of ``targets``."""
    inputs = np.column_stack([(inputs - inputs.mean(0)) / spread(inputs), np.ones(len(inputs))])
    gains = 1.0 if weights is None else np.sqrt(weights)[:, None]
    residuals: Array = targets - inputs @ np.linalg.lstsq(inputs * gains, targets * gains, 1e-6)[0]
    return residuals
