"""The sequential optimisation algorithm of thesis section 3.4."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from motorlearn.agents.search.strategy import History, Suggestion, spread_out
from motorlearn.arrays import Array, Data

if TYPE_CHECKING:
    from motorlearn.agents.models.hyperbf import HyperBF

MEMORY, GAIN, FLOOR = 0.9, 0.1, 0.1  # a, b and c of eq. 3.4; c serves eq. 3.2 as well
WIDTH = 1.5  # 1/k of eq. 2.12, which the thesis leaves open
MAX_CENTRES = 200
CANDIDATES = 200


@dataclass
class Sequential:
    """Either explore or go to a network's minimum, the more often as its predictions improve."""

    value_based: bool
    errors: list[float] = field(default_factory=lambda: [1.0])  # Eₚ of eq. 3.4, from k = 0
    expected: tuple[Array, float] | None = None  # the suggested point and the prediction there

    def suggest(self, history: History, rng: np.random.Generator) -> Suggestion:
        network = _fit_network(history, rng)
        point, kind = None, "optimise"
        if network is not None and rng.uniform() < 1 - self.errors[-1]:  # eq. 3.5
            point = _lowest(network, history, rng)
        # A network that points to a failure or a known value would do so for ever.
        if point is None or not _is_new(point, history.points):
            values = history.values if self.value_based else None
            point, kind = explore(history.points, rng, values), "explore"
        if network is not None:
            self.expected = point, float(network.predict(point[None])[0])
        return Suggestion(point, kind)

    def observe(self, history: History) -> None:
        error, value = self.errors[-1], float(history.values[-1])
        if self.expected and np.allclose(self.expected[0], history.points[-1], atol=1e-2):
            miss = abs(value - self.expected[1]) / (abs(value) + FLOOR) if value < np.inf else 1.0
            error = MEMORY * error + GAIN * min(miss, 1.0)  # eq. 3.4, which prints max for min
        self.errors.append(error)
        self.expected = None

    def recommend(self, history: History) -> tuple[int, float]:
        network = _fit_network(history, np.random.default_rng(0))
        fitted = history.values if network is None else network.predict(history.points)
        best = int(np.where(np.isfinite(history.values), fitted, np.inf).argmin())
        return best, float(fitted[best])

    def to_data(self) -> Data:
        return {"errors": self.errors, "expected": self.expected}


def explore(points: Array, rng: np.random.Generator, values: Array | None = None) -> Array:
    """The point of the unit cube that is least crowded by ``points`` and the walls (eq. 3.3).

    With ``values``, each point repels in proportion to its value, so low ground is tried more.
    """
    count, inputs = points.shape
    width = (count + 1) ** (-1 / inputs) / 3  # σ: a third of the spacing of an even grid
    heights = np.ones(count)
    if values is not None and (finite := values[np.isfinite(values)]).size and np.ptp(finite):
        heights = values.clip(max=finite.max()) - min(finite.min(), 0)
        # A point that did not repel at all would be chosen again and again.
        heights = (heights / np.median(heights[heights > 0])).clip(0.02, 50)

    def crowding(places: Array) -> Array:
        walls = np.exp(-((places / width) ** 2)) + np.exp(-(((1 - places) / width) ** 2))
        nearness = np.exp(-cdist(places, points, "sqeuclidean") / width**2)
        total: Array = nearness @ heights + walls.sum(1)
        return total

    point = _polish(crowding, rng.uniform(size=(CANDIDATES, inputs)))
    return point if _is_new(point, points) else spread_out(points, rng)


def _is_new(point: Array, points: Array) -> bool:
    return bool(cdist([point], points).min(initial=np.inf) > 1e-6)


def _fit_network(history: History, rng: np.random.Generator) -> "HyperBF | None":
    """J₁ of eq. 3.1: half as many random centres as points, fitted with the weights of eq. 3.2."""
    from motorlearn.agents.models.hyperbf import HyperBF  # The default method needs no sklearn.

    finite = np.isfinite(history.values)
    points, values = history.points[finite], history.values[finite]
    if len(values) < 4:
        return None
    centres = rng.uniform(size=(min(len(values) // 2, MAX_CENTRES), points.shape[1]))
    # The thesis takes the minimum to be small and positive, so negative values are raised.
    weights = 1 / ((values - min(values.min(), 0)) ** 2 + FLOOR**2)
    network = HyperBF(centres, method="derivative", width=WIDTH, degree=0, max_iter=2)
    return network.fit(points, values, weights)


def _lowest(network: "HyperBF", history: History, rng: np.random.Generator) -> Array:
    scattered = rng.uniform(size=(CANDIDATES, history.points.shape[1]))
    return _polish(network.predict, np.vstack([history.points, scattered]))


def _polish(cost: Callable[[Array], Array], candidates: Array) -> Array:
    """Descend within the unit cube from the best candidate. ``cost`` takes rows."""
    inputs = candidates.shape[1]
    nudges = 1e-5 * np.vstack([np.zeros(inputs), np.eye(inputs), -np.eye(inputs)])

    def with_gradient(point: Array) -> tuple[float, Array]:
        costs = cost(point + nudges)
        return costs[0], (costs[1 : inputs + 1] - costs[inputs + 1 :]) / 2e-5

    start = candidates[cost(candidates).argmin()]
    found = minimize(
        with_gradient, start, jac=True, bounds=[(0, 1)] * inputs, options={"maxiter": 30}
    )
    point: Array = found.x if np.isfinite(found.x).all() else start
    return point
