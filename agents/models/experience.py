"""The transitions that a model is fitted to, within a fixed capacity."""

import numpy as np
from scipy.spatial import KDTree

from motorlearn.arrays import Array


class Experience:
    """Rows of (state, control, next state). When it is full, the most crowded rows go first."""

    def __init__(self, states: int, controls: int, capacity: int) -> None:
        self.capacity = capacity
        self._splits = [states, states + controls]
        self._rows = np.empty((0, 2 * states + controls))
        self._new: list[Array] = []

    def __len__(self) -> int:
        return len(self._rows) + len(self._new)

    def add(self, state: Array, control: Array, next_state: Array) -> None:
        self._new.append(np.concatenate([state, control, next_state]))

    def extend(self, states: Array, controls: Array, next_states: Array) -> None:
        self._new.extend(np.column_stack([states, controls, next_states]))

    def transitions(self) -> tuple[Array, Array, Array]:
        """The states, controls and next states, oldest first."""
        self._rows, self._new = np.vstack([self._rows, *self._new]), []
        states, controls, next_states = np.split(self._rows, self._splits, axis=1)
        return states, controls, next_states

    def thin(self) -> None:
        """Drop the older of the nearest pairs of rows until the rest fit."""
        if len(self) <= self.capacity:
            return
        points = np.column_stack(self.transitions()[:2])
        points = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-12)
        # Exact repeats would all have the same neighbour, and so go one at a time.
        points += np.random.default_rng(0).normal(0, 1e-12, points.shape)
        while (excess := len(points) - self.capacity) > 0:
            distances, nearest = KDTree(points).query(points, k=2)
            rows = np.arange(len(points))
            other = np.where(nearest[:, 1] == rows, nearest[:, 0], nearest[:, 1])
            older = np.minimum(rows, other)[np.argsort(distances[:, 1], kind="stable")[:excess]]
            points, self._rows = np.delete(points, older, 0), np.delete(self._rows, older, 0)
