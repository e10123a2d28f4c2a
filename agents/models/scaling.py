"""Standardised columns, on which every regressor works."""

from typing import NamedTuple

import numpy as np

from motorlearn.arrays import Array

# A column whose range is below this share of its size varies only by rounding.
ROUNDING = 64 * np.finfo(float).eps
# Scaled queries are held within this, so that their squares and cubes stay finite.
FARTHEST = 1e50


class Scaling(NamedTuple):
    """The map of each column to mean 0 and variance 1, and of a constant column to 0."""

    mean: Array
    scale: Array  # the standard deviation; for a constant column its size, or 1 if that is 0
    gain: Array  # 1 / scale, or 0 for a constant column

    @classmethod
    def of(cls, columns: Array) -> "Scaling":
        """The scaling of an array of (rows, columns)."""
        size = np.abs(columns).max(axis=0)
        size[size < 1e-290] = 1.0
        offsets = columns / size - columns[0] / size  # Squares of these cannot overflow.
        varies = np.ptp(offsets, axis=0) > ROUNDING
        mean = columns[0] + np.where(varies, offsets.mean(axis=0), 0.0) * size
        scale = np.where(varies, offsets.std(axis=0), 1.0) * size
        return cls(mean, scale, varies / scale)

    def apply(self, columns: Array) -> Array:
        """From the user's units to scaled ones."""
        with np.errstate(over="ignore"):
            return ((columns - self.mean) * self.gain).clip(-FARTHEST, FARTHEST)

    def undo(self, scaled: Array) -> Array:
        """From scaled units to the user's."""
        return scaled * self.scale + self.mean

    def wakes(self, columns: Array) -> bool:
        """Whether these rows vary a column that was constant, which this scaling would erase."""
        moved = np.abs(columns - self.mean) > ROUNDING * np.abs(self.mean)
        return bool((moved & (self.gain == 0)).any())
