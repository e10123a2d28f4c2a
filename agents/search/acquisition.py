"""Choosing the step that a surrogate expects to gain the most from."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from motorlearn.agents.search.surrogate import Surrogate
from motorlearn.arrays import Array

CANDIDATES = 200


def best_step(
    model: Surrogate,
    low: Array,
    high: Array,
    failures: Array,
    curiosity: float,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """The step between ``low`` and ``high`` with the most expected improvement, and that amount.

    The model's uncertainty is multiplied by ``curiosity``. A step is ruled out if it ends nearer to
    one of the ``failures`` than to any fitted point.
    """
    lowest, hessian = _lowest_mean(model, low, high)
    # Most candidates follow the model's contours, since few round ones would land in a valley.
    bends, axes = np.linalg.eigh(hessian)
    bends = np.abs(bends) + 1e-6 * np.abs(bends).max() + 1e-200
    along = rng.normal(size=(CANDIDATES, len(low))) * np.sqrt(bends.min() / bends) @ axes.T
    around = rng.normal(size=(CANDIDATES // 2, len(low))) / math.sqrt(len(low))
    moves = np.vstack([np.zeros(len(low)), along, around])
    moves *= np.maximum(high, -low).max() * np.exp(rng.uniform(-5, 0, (len(moves), 1)))
    steps = np.clip(lowest + moves, low, high)
    if len(failures):
        steps = np.vstack([steps, np.clip(moves[1:], low, high)])

    mean, deviation = model.predict(steps)
    deviation *= curiosity
    score = np.clip(-mean / deviation, -30, 1e8)
    gains = deviation * (score * ndtr(score) + np.exp(-score * score / 2) / math.sqrt(2 * math.pi))
    if len(failures):
        gains[cdist(steps, failures).min(1) < cdist(steps, model.offsets).min(1)] = -1
    best = gains.argmax()
    return steps[best], float(gains[best])


def _lowest_mean(model: Surrogate, low: Array, high: Array) -> tuple[Array, Array]:
    """A minimum of the model's mean by projected Newton steps from the centre, and its Hessian.

    Valleys are too ill-conditioned for a few quasi-Newton steps, and the Hessian is cheap.
    """
    point, reach = np.zeros(len(low)), (high - low).max() / 2
    value, gradient, hessian = model.expand(point)
    first = value
    for _ in range(12):
        free = ~(((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0)))
        bends, axes = np.linalg.eigh(hessian[free][:, free])
        slopes, step = gradient[free] @ axes, np.zeros(len(low))
        step[free] = -axes @ (slopes / np.maximum(np.abs(bends), np.abs(slopes) / reach + 1e-200))
        for _ in range(5):
            trial = np.clip(point + step, low, high)
            expansion = model.expand(trial)
            if expansion[0] < value:
                break
            step *= 0.3
            reach = 2 * np.abs(step).max()
        else:
            break
        gain, point, (value, gradient, hessian) = value - expansion[0], trial, expansion
        if gain < 1e-3 * (first - value):
            break
    return point, hessian
