"""What a method of minimising must do, and the evaluations that it works from."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial.distance import cdist

from motorlearn.arrays import Array, Data


class History(NamedTuple):
    """All evaluations in order. The box is scaled to the unit cube, without its fixed inputs."""

    points: Array  # (evaluations, inputs)
    values: Array  # (evaluations,), infinite where the function failed
    noisy: bool | None  # None until the user says, or a repeated point gives a different value


class Suggestion(NamedTuple):
    point: Array
    kind: str  # "explore", "optimise" or "repeat"


class Strategy(Protocol):
    """Chooses points. Its state is plain data, so a search can be saved at any moment."""

    def suggest(self, history: History, rng: np.random.Generator) -> Suggestion:
        """The next point to evaluate."""

    def observe(self, history: History) -> None:
        """Take note of the last evaluation, which need not be at the suggested point."""

    def recommend(self, history: History) -> tuple[int, float]:
        """The best evaluation by fitted value, and that value. Changes nothing."""

    def to_data(self) -> Data:
        """The keyword arguments that rebuild this strategy."""


def spread_out(points: Array, rng: np.random.Generator, span: float = 1.0) -> Array:
    """The farthest from ``points`` of some random points in the middle ``span`` of the cube."""
    candidates: Array = 0.5 + span * rng.uniform(-0.5, 0.5, (30, points.shape[1]))
    room = cdist(candidates, points).min(1, initial=np.inf)
    return np.array(candidates[room.argmax()])
