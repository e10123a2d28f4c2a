"""Damped Newton steps on a few log-scale hyperparameters, for maximising a likelihood."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import lapack

from motorlearn.arrays import Array

# The gradient, and a positive definite stand-in for the Hessian, computed only if needed.
Slopes = Callable[[], tuple[Array, Array]]


def descend(
    objective: Callable[[Array], tuple[float, Slopes | None]],
    starts: Sequence[Array],
    steps: int,
    tolerance: float = 0.03,
) -> tuple[Array, float]:
    """Take damped Newton steps from the best start while they promise to gain ``tolerance``.

    Returns the last point and its value.
    """
    value, slopes, point = min(((*objective(start), start) for start in starts), key=lambda t: t[0])
    reach = 2.0  # No coordinate moves much further than its share of this in one step.
    share, previous = np.ones(len(point)), np.zeros(len(point))
    for _ in range(steps):
        if slopes is None:
            break
        gradient, curvature = slopes()
        # A slope that changes sign shows that the curvature is underestimated along it.
        share = np.where(gradient * previous < 0, share / 2, np.minimum(1.3 * share, 1.0))
        previous = gradient
        for _ in range(4):
            damped = curvature + np.diag(np.abs(gradient) / (reach * share))
            step = -lapack.dposv(damped, gradient)[1]
            step *= min(1.0, 2 * reach / (np.abs(step).max() + 1e-300))
            hoped = -(gradient @ step + 0.5 * step @ curvature @ step)
            if not hoped > tolerance:
                return point, value
            trial = np.clip(point + step, -60.0, 30.0)
            new_value, slopes = objective(trial)
            if (gain := value - new_value) > 0:
                reach = min(reach * 2, 8.0) if gain > 0.6 * hoped else reach
                point, value = trial, new_value
                break
            reach = min(reach, np.abs(step).max()) / 3
        else:
            break
    return point, value
