"""The thesis's ways to find a metric (2.2.4): the derivative rule, and Levenberg–Marquardt."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import least_squares, minimize_scalar

from motorlearn.agents.models.features import Features, cover, monomial_factors, monomials, sample
from motorlearn.agents.models.network import GAUSSIAN, evaluate, pack, responses
from motorlearn.agents.models.posterior import Posterior, smooth
from motorlearn.agents.models.scaling import Scaling
from motorlearn.arrays import Array, Indices

_RIDGE = 1e-7  # keeps the coefficients of nearly equal Gaussians finite
_MOVING_STEPS = 30


class Settings(NamedTuple):
    """``HyperBF``'s settings, checked and with their defaults filled in."""

    method: str
    full: bool
    degree: int
    centres: Array | None  # scaled
    most: int  # centres
    move: bool
    k: float | None  # of eq. 2.12
    steps: int
    search_rows: int
    inputs: Scaling


def fit_by_rule(
    Z: Array, target: Array, weights: Array, metric: Array | None, settings: Settings
) -> tuple[Posterior, int]:
    """One scaled output's fit by any method but the likelihood, and the steps that it took."""
    rows = sample(len(Z), settings.search_rows)
    some = Z[rows], target[rows], weights[rows]
    centres, inputs, size = settings.centres, settings.inputs, Z.shape[1]

    def fit(metric: Array, Z: Array, target: Array, weights: Array) -> tuple[Posterior, float]:
        features = partial(Features.gaussian, metric, degree=settings.degree, most=settings.most)
        chosen = cover(features, Z, settings.most) if centres is None else features(centres)
        fits, score = smooth(chosen, Z, target[:, None], weights)
        return fits[0], score

    def best_k(shape: Array) -> float:
        return settings.k or best_multiple(lambda k: fit(k * shape, *some)[1])

    k, steps = settings.k, 0
    if metric is None or not metric.any():
        shape = np.diag(inputs.gain > 0) / np.sqrt(2 * max(int(np.count_nonzero(inputs.gain)), 1))
        k = best_k(shape)
        metric = k * shape
    if settings.method.startswith("derivative") and settings.steps:
        rule = partial(derivative_metric, root=settings.method.endswith("root"), full=settings.full)
        k = k or float(np.sqrt(2) * np.linalg.norm(metric))
        steps = settings.steps
        for _ in range(steps):
            network = pack([fit(metric, *some)[0].network()]).parameters
            slopes = evaluate(network, some[0], 1, derivatives=True)[:, 0] * inputs.gain
            shape = rule(slopes, inputs.scale) * inputs.scale
            metric = k * shape
        metric = best_k(shape) * shape
    learns = settings.method == "levenberg_marquardt"
    if learns or settings.move:
        entries = np.triu(np.ones((size, size))) if settings.full else np.eye(size)
        metric, centres, steps = levenberg_marquardt(
            *some,
            metric,
            fit(metric, *some)[0].features.centres if centres is None else centres,
            degree=settings.degree,
            entries=np.nonzero(entries * learns),
            move=settings.move,
            steps=settings.steps if learns else _MOVING_STEPS,
        )
    return fit(metric, Z, target, weights)[0], steps


def derivative_metric(
    gradients: Array, deviations: Array, *, root: bool = False, full: bool = False, k: float = 1.0
) -> Array:
    """W by eq. 2.11 and 2.12, from a function's gradients (rows, inputs) at sample points.

    ``deviations`` are the inputs' standard deviations. W follows the mean squared derivatives, or
    with ``root`` their square roots. A ``full`` metric takes the gradients' mean outer product.
    """
    gradients = gradients / (np.abs(gradients).max() or 1.0)
    moments = gradients.T @ gradients if gradients.any() else np.eye(len(deviations))
    power = 0.5 if root else 1.0
    if full:
        spectrum, directions = np.linalg.eigh(moments)
        shape = directions * np.maximum(spectrum, 0.0) ** power @ directions.T
        # The directions are estimates, and a metric that is blind across them cannot mend that.
        shape += 0.02 * np.diag(shape.diagonal())
    else:
        shape = np.diag(moments.diagonal() ** power)
    # Centres are spread like the rows, so E{(x − t)²} is twice the variance.
    metric: Array = k * shape / np.linalg.norm(shape) / (np.sqrt(2) * deviations)
    return metric


def best_multiple(score: Callable[[float], float]) -> float:
    """The factor on a metric of norm about 1 that has the least score."""
    grid = np.log(2.0) * np.arange(-3.0, 6.0)
    best = grid[np.argmin([score(np.exp(point)) for point in grid])]
    found = minimize_scalar(
        lambda point: score(np.exp(point)), bounds=(best - 0.7, best + 0.7), options={"xatol": 0.1}
    )
    return float(np.exp(found.x))


def levenberg_marquardt(
    Z: Array,
    target: Array,
    weights: Array,
    metric: Array,
    centres: Array,
    *,
    degree: int,
    entries: tuple[Indices, ...],
    move: bool,
    steps: int,
) -> tuple[Array, Array, int]:
    """The metric and centres of least squared error, from the given ones, and the steps taken.

    The metric's ``entries`` (rows, columns) may change, and the centres if they ``move``. The
    coefficients are solved for at every step (variable projection, with Kaufman's Jacobian).
    """
    gains = np.sqrt(weights)[:, None]
    tail = monomials(Z, monomial_factors(Z.shape[1], degree))
    count, changing = len(centres), len(entries[0])
    ridge = _RIDGE * np.eye(count + tail.shape[1])
    padded = np.append(gains[:, 0] * target, np.zeros(len(ridge)))
    solved: dict[bytes, tuple[Array, Array]] = {}

    def unpack(vector: Array) -> tuple[Array, Array]:
        W = metric.copy()
        W[entries] = vector[:changing]
        return W, vector[changing:].reshape(centres.shape) if move else centres

    def solve(vector: Array) -> tuple[Array, Array]:
        """An orthonormal basis of what the network can fit, and each centre's part in each row."""
        if vector.tobytes() not in solved:
            W, points = unpack(vector)
            design = gains * np.hstack([responses(GAUSSIAN, W, Z, points), tail])
            span, triangle = qr(np.vstack([design, ridge]), mode="economic", check_finite=False)
            coefficients = solve_triangular(triangle, padded @ span, check_finite=False)
            solved.clear()
            solved[vector.tobytes()] = span, design[:, :count] * coefficients[:count]
        return solved[vector.tobytes()]

    def residuals(vector: Array) -> Array:
        span = solve(vector)[0]
        return span @ (padded @ span) - padded

    def jacobian(vector: Array) -> Array:
        (W, points), (span, parts) = unpack(vector), solve(vector)
        offsets = Z[:, None] - points
        pulls = 2 * parts[:, :, None] * (offsets @ W.T)
        moves = np.zeros((len(padded), len(vector)))
        moves[: len(Z), :changing] = -(pulls.transpose(0, 2, 1) @ offsets)[
            :, entries[0], entries[1]
        ]
        if move:
            moves[: len(Z), changing:] = (pulls @ W).reshape(len(Z), -1)
        return moves - span @ (span.T @ moves)

    start = np.append(metric[entries], centres if move else [])
    if steps == 0 or np.abs(residuals(start)).max() < 1e-12:
        return metric, centres, 0
    # With no bounds, "trf" is Moré's trust-region form of Levenberg–Marquardt.
    found = least_squares(residuals, start, jacobian, ftol=1e-4, gtol=1e-15, max_nfev=steps + 1)
    return *unpack(found.x), found.nfev - 1
