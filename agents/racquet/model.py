"""How the ball flies and rebounds, learned from the times and heights of hits alone."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.models.regressor import make_regressor
from motorlearn.arrays import Array, Indices, Mask

FEWEST_FLIGHTS = 8
_MOST_FLIGHTS = 100


class Hits(NamedTuple):
    """The hits of practice, in order."""

    trial: Array
    time: Array  # in cycles from the start of the trial
    height: Array
    velocity: Array  # the racquet's
    lost: Array  # 1 if play was lost before the next cycle's hit, and otherwise 0

    @property
    def continued(self) -> Mask:
        """For each hit but the last, whether the next is of the same trial."""
        same: Mask = self.trial[1:] == self.trial[:-1]
        return same

    @property
    def linked(self) -> Mask:
        """For each hit but the first and last, whether a whole flight lies either side."""
        return self.continued[1:] & self.continued[:-1]


class Bounce(NamedTuple):
    """The learned model, linearised about the typical hit.

    A ball that leaves at u rises by u·t + curvature·t². After a hit,
    u = offset + by_ball·(its velocity before) + by_racquet·(the racquet's velocity).
    """

    curvature: float
    offset: float
    by_ball: float
    by_racquet: float


class _Flights(NamedTuple):
    durations: Array
    mean_velocities: Array

    @classmethod
    def after(cls, hits: Hits, rows: Indices, period: float) -> "_Flights":
        durations = np.maximum(np.diff(hits.time)[rows] * period, 1e-9)
        return cls(durations, np.diff(hits.height)[rows] / durations)

    def first_velocities(self, curvature: float) -> Array:
        return self.mean_velocities - curvature * self.durations

    def last_velocities(self, curvature: float) -> Array:
        return self.mean_velocities + curvature * self.durations


def fit_bounce(hits: Hits, period: float, regressor: str, earlier: Bounce | None) -> Bounce | None:
    """The better of a new model and an earlier one, once the hits show a ball that rebounds.

    A flight's duration and mean velocity are known without seeing the ball. The first regression
    finds how the mean velocity changes with the duration. That gives the velocities at each end of
    every flight, from which the second finds the rebound.
    """
    rows = np.flatnonzero(hits.linked) + 1
    if len(rows) < FEWEST_FLIGHTS:
        return earlier
    # Steady play repeats one hit, so beyond a point only the least typical ones are of use.
    rows = rows[np.argsort(np.abs(hits.time[rows - 1] % 1 - 0.5), kind="stable")[-_MOST_FLIGHTS:]]
    before, after = _Flights.after(hits, rows - 1, period), _Flights.after(hits, rows, period)
    X = np.column_stack([after.durations, *before, hits.velocity[rows]])
    flight = make_regressor(regressor).fit(X, after.mean_velocities)
    curvature = float(np.median(flight.jacobian(X)[:, 0]))

    def impacts(curvature: float) -> tuple[Array, Array]:
        X = np.column_stack([before.last_velocities(curvature), hits.velocity[rows]])
        return X, after.first_velocities(curvature)

    def misfit(bounce: Bounce) -> float:
        X, leaving = impacts(bounce.curvature)
        errors = bounce.offset + X @ [bounce.by_ball, bounce.by_racquet] - leaving
        return float(np.abs(errors).mean() / -bounce.curvature)

    X, leaving = impacts(curvature)
    rebound = make_regressor(regressor).fit(X, leaving)
    slopes = np.median(rebound.jacobian(X), axis=0)
    offset = float(np.median(rebound.predict(X) - X @ slopes))
    bounce = Bounce(curvature, offset, float(slopes[0]), float(slopes[1]))
    if not bounce.curvature < 0 < bounce.by_racquet:
        return earlier
    return min(bounce, earlier or bounce, key=misfit)


def drop_range(hits: Hits, period: float, bounce: Bounce) -> Array:
    """The least and greatest heights that trials are likely to begin from.

    The flight after a trial's first hit shows how far the ball fell. The range also holds the
    height of a steady bounce, and is the wider the fewer falls are known.
    """
    rows = np.flatnonzero(hits.continued & np.append(True, ~hits.continued)[:-1])
    steady = -bounce.curvature * period**2 / 4
    drops = np.array([hits.height.mean() + steady])
    if abs(bounce.by_ball) > 0.05:  # A dead ball keeps no trace of its fall.
        leaving = _Flights.after(hits, rows, period).first_velocities(bounce.curvature)
        falling = (
            leaving - bounce.offset - bounce.by_racquet * hits.velocity[rows]
        ) / bounce.by_ball
        drops = np.append(drops, hits.height[rows] - falling**2 / (4 * bounce.curvature))
    margin = (np.ptp(drops) + steady) / len(drops)
    return np.array([drops.min() - margin, drops.max() + margin])
