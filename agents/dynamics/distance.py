"""A reward that is minus the distance from a linkage's point to a goal, less a cost of control.

    r = −√s − Σ cᵢuᵢ²      so      r² = s − 2 Σ cᵢ·r·uᵢ² − Σ cᵢcⱼ·uᵢ²uⱼ²

The squared distance s is a formula where the distance is not, and the second form is linear in it.
"""

import numpy as np

from motorlearn.agents.dynamics.dictionary import Basis, Dictionary
from motorlearn.agents.dynamics.pursuit import Pursuit
from motorlearn.agents.dynamics.terms import SQUARE, Terms, padded
from motorlearn.arrays import Array, Indices


def fit_distance(
    dictionary: Dictionary, basis: Basis, Z: Array, y: Array, controls: Indices
) -> Terms | None:
    """The reward ``y`` in this form, with s in the span of ``basis``, if there are rows enough."""
    squares, ones, count = Z[:, controls] ** 2, np.ones(len(y)), len(controls)
    left, right = np.triu_indices(count)
    fixed = np.column_stack([y[:, None] * squares, squares[:, left] * squares[:, right], ones])
    if y.max() > 0 or len(y) < 1.5 * (len(basis) + fixed.shape[1]):
        return None
    first = Pursuit(dictionary, Z, y**2, ones, fixed)
    first.span(basis)
    efforts = np.maximum(-first.weights[:count] / 2, 0)
    second = Pursuit(dictionary, Z, (y + squares @ efforts) ** 2, ones)
    second.span(basis)
    second.prune(1.2 * second.error)
    inner = second.result()

    known, used = len(inner.directions), len(inner.factors)
    factors = [(known + k, SQUARE, 0, 1) for k in range(count)]
    return Terms(
        np.vstack([inner.directions, np.eye(Z.shape[1])[controls]]),
        np.vstack([inner.factors, factors]),
        np.vstack([inner.products, padded([(used + k,) for k in range(count)])]),
        np.append(0 * inner.weights, -efforts),
        rooted=np.append(inner.weights, 0 * efforts),
    )
