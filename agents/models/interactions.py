"""Inputs that matter only together with others, found in a fit's residuals.

The likelihood has no slope towards x₂x₃ while both inputs are switched off, so no descent finds it.
A score test does: it correlates the residuals with products of two or three inputs' cosines.
"""

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from motorlearn.arrays import Array, Indices, Mask

_WAVES = 4  # cosines of each input
_MOST_IN_TRIPLES = 64  # inputs
_CHANCE = 0.002  # of finding an interaction in pure noise


def strongest_interaction(Z: Array, residuals: Array, idle: Mask) -> Indices:
    """The inputs of the most significant product with an ``idle`` input in it; none if none is."""
    rows, size = Z.shape
    shares = (rankdata(Z, axis=0) - 0.5) / rows
    waves = np.cos(np.pi * shares[:, :, None] * np.arange(1, _WAVES + 1))
    waves = (waves - waves.mean(axis=0)).astype(np.float32)
    flat = waves.reshape(rows, -1)
    weighted = flat * (residuals / np.linalg.norm(residuals)).astype(np.float32)[:, None]

    def scores(others: Array) -> Array:
        """Squared z-scores of each input times each column, summed over the input's cosines."""
        squares = (weighted.T @ others) ** 2 / (np.square(weighted).T @ np.square(others) + 1e-20)
        summed: Array = squares.reshape(size, _WAVES, -1).sum(axis=1)
        return summed

    first, second = np.nonzero(np.triu(idle[:, None] | idle, 1))
    pairs = np.column_stack([first, second])
    tests = [(scores(flat).reshape(size, size, _WAVES).sum(axis=2)[first, second], _WAVES**2)]
    if size <= _MOST_IN_TRIPLES:  # Any input may modulate the plain product of a pair.
        tests.append((scores(waves[:, first, 0] * waves[:, second, 0]), _WAVES))
    best, inputs = _CHANCE / len(tests), np.empty(0, dtype=np.int64)
    for statistics, freedom in tests:
        if (chance := statistics.size * chdtrc(freedom, float(statistics.max()))) < best:
            *modulator, pair = np.unravel_index(statistics.argmax(), statistics.shape)
            best, inputs = chance, np.union1d(np.array(modulator, dtype=np.int64), pairs[pair])
    return inputs
