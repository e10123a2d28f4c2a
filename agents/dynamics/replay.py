"""Stored transitions as networks take them: standardised, and drawn by how rare they are."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.arrays import Array, Data, Indices, Mask, Singles

POOL = 1024  # rows, from which all of one step's batches are drawn
_RECENT, _LATEST = 0.25, 500  # this share of the pool comes from so many of the latest rows
_ANCHORS = 85  # rows, the nearest of which shows how crowded a state's surroundings are
_RAREST = 5.0  # times the mean rarity


class Moments:
    """The running mean, spread and range of some columns."""

    def __init__(self, columns: int) -> None:
        self.count = 0
        self.mean, self.squares = np.zeros(columns), np.zeros(columns)
        self.low, self.high = np.full(columns, np.inf), np.full(columns, -np.inf)

    def add(self, rows: Array) -> None:
        """Take in some more rows (Chan, Golub and LeVeque 1983)."""
        if not len(rows):
            return
        mean, count = rows.mean(axis=0), self.count + len(rows)
        shift = mean - self.mean
        between = shift * shift * self.count * len(rows) / count
        self.squares = self.squares + ((rows - mean) ** 2).sum(axis=0) + between
        self.mean, self.count = self.mean + shift * len(rows) / count, count
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))

    def spread(self, widest: float) -> Array:
        """The standard deviation, raised until the range is at most ``widest`` spreads.

        An entry that is nearly always at rest, such as a touch sensor's, needs that.
        """
        spread = np.maximum(np.sqrt(self.squares / self.count), (self.high - self.low) / widest)
        return np.where(spread > 1e-12 * np.abs(self.mean), spread, 0.0)

    def to_data(self) -> Data:
        return dict(vars(self))

    def restore(self, data: Data) -> None:
        vars(self).update({name: data[name] for name in vars(self)})


class Batch(NamedTuple):
    """Transitions whose observations are standardised.

    Attributes:
        rewards: As they were paid, or NaN.
        rarity: The distance from the state reached to its neighbours, as a share of the mean.
    """

    before: Singles
    actions: Singles
    after: Singles
    rewards: Array
    terminated: Mask
    rarity: Singles

    @property
    def steps(self) -> Singles:
        return np.hstack([self.before, self.actions, self.after])

    @classmethod
    def of(cls, rows: Rows, standardised: Callable[[Array], Singles]) -> Self:
        """These rows, all equally rare."""
        before, after = standardised(rows.before), standardised(rows.after)
        actions, rarity = rows.actions.astype(np.float32), np.ones(rows.size, np.float32)
        return cls(before, actions, after, rows.rewards, rows.terminated, rarity)

    def take(self, which: Indices) -> "Batch":
        return Batch._make(column[which] for column in self)


class Pool(NamedTuple):
    """A sample of the stored rows. Batches favour its rare states.

    Otherwise the long stretch after a success would drown the few steps that led to it.
    """

    rows: Batch
    chances: Array  # cumulative

    @classmethod
    def of(
        cls,
        rows: Rows,
        standardised: Callable[[Array], Singles],
        rng: np.random.Generator,
        label: Callable[[Rows], Rows] = lambda rows: rows,
    ) -> Self:
        """Its cost does not grow with the rows. ``label`` puts in any given reward."""
        recent = int(_RECENT * POOL)
        chosen = np.append(
            rng.integers(max(rows.size - _LATEST, 0), rows.size, recent),
            rng.integers(0, rows.size, POOL - recent),
        )
        anchors = standardised(rows.after[rng.integers(0, rows.size, _ANCHORS)])
        batch = Batch.of(label(rows.take(chosen)), standardised)
        after = batch.after
        # |a − x|² = |a|² − 2a·x + |x|²
        nearest = ((anchors * anchors).sum(axis=1)[:, None] - 2 * anchors @ after.T).min(axis=0)
        distances = np.sqrt(np.maximum(nearest + (after * after).sum(axis=1), 1e-6))
        rarity = np.minimum(distances / distances.mean(), _RAREST)
        return cls(batch._replace(rarity=rarity), np.cumsum(rarity, dtype=float))

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        return self.rows.take(np.searchsorted(self.chances, rng.random(count) * self.chances[-1]))
