"""The transitions that an agent keeps, within a fixed capacity."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from motorlearn.agents.dynamics.rows import Rows, spread

_STRETCH = 25  # steps


class Experience:
    """When it is full, the most crowded rows go first. The newest stay, as unbroken motion."""

    def __init__(self, observed: int, actions: int, capacity: int) -> None:
        self.capacity = capacity
        vectors = (np.empty((0, width)) for width in (observed, actions, observed))
        numbers = (np.empty(0, kind) for kind in (np.float64, np.bool_, np.int64, np.int64))
        self._rows = Rows._make([*vectors, *numbers])
        self._room = self._rows  # It begins with the rows, and new ones are written after them.

    def __len__(self) -> int:
        return self._rows.size

    @property
    def rows(self) -> Rows:
        return self._rows

    def add(self, *row: Any) -> None:
        """Keep one transition, given as the fields of ``Rows``."""
        size = len(self)
        if size == self._room.size:
            self._hold(self._rows)
        for column, value in zip(self._room, row, strict=True):
            column[size] = value
        self._rows = self._room.take(slice(size + 1))

    def extend(self, rows: Rows) -> None:
        self._hold(self.rows, rows)

    def prepend(self, rows: Rows) -> None:
        """Keep earlier data, whose episodes are negative, before all that is here."""
        own = self.rows
        self._hold(rows._replace(episode=rows.episode + min(own.episode.min(initial=0), 0)), own)

    def replace(self, rows: Rows) -> None:
        self._hold(rows)

    def forget_earlier_rewards(self) -> None:
        """Keep only the motion of the rows from before the agent's own practice."""
        rows = self.rows
        earlier = rows.episode < 0
        rewards = np.where(earlier, np.nan, rows.rewards)
        self._hold(rows._replace(rewards=rewards, terminated=rows.terminated & ~earlier))

    def keep_latest(self) -> None:
        """Drop the oldest rows until the rest fit, which takes no time."""
        kept = slice(max(len(self) - self.capacity, 0), None)
        self._rows, self._room = self._rows.take(kept), self._room.take(kept)

    def thin(self, stretches: bool = False) -> None:
        """Drop the older of the nearest pairs of rows until the rest fit.

        With ``stretches`` whole runs of steps go instead, those that would have lost the most rows.
        Late motors and differenced speeds can be learned only from unbroken runs.
        """
        if len(self) <= self.capacity:
            return
        rows, newest = self.rows, self.capacity // 8
        # With the reward and the ending beside the state, rare ones count as uncrowded.
        points = np.column_stack(
            [rows.before, rows.actions, np.nan_to_num(rows.rewards), rows.terminated]
        )
        points = (points / spread(points))[:-newest]
        # Exact repeats would all have the same neighbour, and so go one at a time.
        points += np.random.default_rng(0).normal(0, 1e-9, points.shape)
        kept = np.arange(len(points))
        while (excess := len(kept) + newest - self.capacity) > 0:
            distances, nearest = KDTree(points[kept]).query(points[kept], k=2, eps=0.5)
            own = np.arange(len(kept))
            other = np.where(nearest[:, 1] == own, nearest[:, 0], nearest[:, 1])
            kept = np.delete(
                kept, np.minimum(own, other)[np.argsort(distances[:, 1], kind="stable")[:excess]]
            )
        if stretches:
            names = rows.names[: len(points)] // [1, _STRETCH]
            runs = np.unique(names, axis=0, return_inverse=True)[1]
            sizes = np.bincount(runs)
            best = np.argsort(np.bincount(runs[kept], minlength=len(sizes)) / sizes, kind="stable")[
                ::-1
            ]
            kept = np.flatnonzero(np.isin(runs, best[sizes[best].cumsum() <= len(kept)]))
        self._hold(rows.take(np.append(kept, np.arange(len(points), rows.size))))

    def _hold(self, *parts: Rows) -> None:
        """Keep just these rows, with spare ones after them that take no memory until written."""
        size = sum(part.size for part in parts)
        room = Rows._make(
            np.empty((size + self.capacity, *x.shape[1:]), x.dtype) for x in self._rows
        )
        for column, *pieces in zip(room, *parts, strict=True):
            np.concatenate(pieces, out=column[:size], casting="unsafe")
        self._room, self._rows = room, room.take(slice(size))
