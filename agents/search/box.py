"""Cheap searches of the box [−1, 1]ⁿ: points that fill it, and a model's peak for each context."""

from collections.abc import Callable
from functools import cache

import numpy as np

from motorlearn.arrays import Array

_RADII = (0.2, 0.08, 0.03, 0.03, 0.01, 0.01, 0.004)


@cache
def _strides(size: int) -> Array:
    root = 2.0
    for _ in range(60):
        root = (1 + root) ** (1 / (size + 1))
    return root ** -np.arange(1.0, size + 1)


def even_points(indices: Array | int, size: int, shift: Array | float = 0.5) -> Array:
    """Points of a sequence that fills [−1, 1]ⁿ evenly at every length (an additive recurrence)."""
    points: Array = 2 * ((shift + np.multiply.outer(indices, _strides(size))) % 1) - 1
    return points


def with_contexts(points: Array, contexts: Array) -> Array:
    """Rows of a point, then its context, from (contexts, points, size) and (contexts, entries)."""
    repeated = np.repeat(contexts, points.shape[1], axis=0)
    return np.hstack([points.reshape(len(repeated), -1), repeated])


def maximise(score: Callable[[Array], Array], starts: Array, contexts: Array) -> Array:
    """For each context, the point of highest ``score``, by a shrinking search."""
    count, size = len(contexts), starts.shape[1]

    def best(points: Array) -> Array:
        scores = score(with_contexts(points, contexts)).reshape(count, -1)
        chosen: Array = points[np.arange(count), scores.argmax(axis=1)]
        return chosen

    found = best(np.broadcast_to(starts, (count, *starts.shape)))
    for turn, radius in enumerate(_RADII):
        steps = even_points(1.0 + np.arange(4 * size) + 4 * size * turn, size) * radius
        # Squashed steps can follow a narrow ridge.
        steps *= np.where(np.arange(4 * size)[:, None] % (2 * size) == np.arange(size), 0.1, 1.0)
        steps = np.vstack([np.zeros(size), steps, -steps])
        found = best((found[:, None] + steps).clip(-1, 1))
    return found
