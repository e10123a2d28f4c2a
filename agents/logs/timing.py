"""How a log's torques stand in time to those that moved the joints."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.actuator import Actuator, find_actuator
from motorlearn.agents.logs.cleaning import Motion
from motorlearn.agents.logs.linearised import Linearised
from motorlearn.arrays import Array, Indices

MOST_LATE, SEARCH_STEP = 0.03, 0.01  # seconds
MEMORY = 0.4  # seconds of commands that can still matter
NEGLIGIBLE = 3e-4  # seconds
# Other faults of a model can pass for a little delay, so one must lower χ² by this much, and to
# this share.
EVIDENT, MATERIAL = 12.0, 0.85
NOISY = 0.6  # the share of χ² that is taken to be noise in the logged torques


class Timing(NamedTuple):
    """Commands are logged before they act. Measured torques may be logged ``late``, in seconds."""

    actuator: Actuator = Actuator()
    late: float = 0.0

    @property
    def total(self) -> float:
        return self.actuator.total - self.late

    def is_near(self, other: "Timing") -> bool:
        lags = self.actuator.lag - other.actuator.lag
        return abs(self.total - other.total) < 1e-4 and abs(lags) < 1e-3

    def applied(self, motions: list[Motion], dt: float) -> list[Motion]:
        """The motions, with the torques as they reached the joints."""
        if self == Timing():
            return motions
        ahead, margin, moved = _ahead(dt), _margin(dt), []
        later = Actuator(self.actuator.delay + ahead * dt - self.late, self.actuator.lag)
        for motion in motions:
            commands = _continued(motion.torques, margin)
            torques = later.delivered(commands, dt, commands[0])[margin + ahead :]
            moved.append(motion._replace(torques=torques[: len(motion.torques)]))
        return moved


def find_timing(
    fit: Linearised, motions: list[Motion], places: Indices, now: Timing, dt: float, cutoff: float
) -> Timing:
    """The timing under which a refit has the least error, if that is clearly less than with none.

    ``fit`` is to the steps at ``places`` among all of the ``motions``', as timed ``now``.
    They were smoothed at ``cutoff`` Hz.
    """
    ahead, margin = _ahead(dt), _margin(dt)
    commands = np.concatenate([_continued(motion.torques, margin) for motion in motions])
    owners = np.searchsorted(np.cumsum([len(m.torques) for m in motions]), places, side="right")
    newest = places + margin * (2 * owners + 1) + ahead
    recent = commands[newest[:, None] - np.arange(margin)].transpose(0, 2, 1).copy()
    flat, covariance = fit.flat, fit.covariance()

    hertz = (np.arange(24) + 0.5) / 24 * min(1.5 * cutoff, 0.5 / dt)
    noise = (1 + (hertz / cutoff) ** 8) ** -2.0  # the spectrum of white noise, once smoothed
    waves = np.exp(2j * np.pi * dt * np.outer(hertz, np.arange(margin)))

    def shares(timing: Timing) -> Array:
        delay, lag = timing.actuator
        return np.asarray(Actuator(delay + ahead * dt - timing.late, lag).weights(dt, margin)[0])

    def misfit(timing: Timing) -> float:
        """χ², once the parameters have made up for what they can."""
        changes = np.einsum("rjm,rm->rj", fit.by_torque, recent @ shares(timing) - fitted)
        errors = (fit.errors + changes).ravel()
        downhill = errors @ flat - fit.scores
        return float(errors @ errors - downhill @ covariance @ downhill)

    def loss(timing: Timing) -> float:
        """A lag smooths a torque's noise away, which must not count in its favour."""
        passed = noise @ np.abs(waves @ shares(timing)) ** 2 / noise.sum()
        return misfit(timing) / float(1 - NOISY + NOISY * passed)

    def best_of(kind: Callable[[Actuator], Timing], step: float) -> Timing:
        return kind(find_actuator(lambda actuator: loss(kind(actuator)), step))

    fitted, step = recent @ shares(now), max(dt, SEARCH_STEP)
    delayed = best_of(lambda actuator: Timing(Actuator(delay=actuator.total)), step)
    late = best_of(lambda actuator: Timing(late=min(actuator.total, MOST_LATE)), MOST_LATE / 10)
    best, ideal = min(delayed, late, key=loss), loss(Timing())
    if abs(best.total) < NEGLIGIBLE or loss(best) > min(ideal - EVIDENT, MATERIAL * ideal):
        return Timing()
    return min(best, best_of(Timing, step), key=loss)


def _ahead(dt: float) -> int:
    return math.ceil(MOST_LATE / dt)


def _margin(dt: float) -> int:
    return math.ceil(MEMORY / dt) + _ahead(dt) + 2


def _continued(torques: Array, steps: int) -> Array:
    """Smoothed torques, carried on at their slope beyond both ends."""
    return np.pad(torques, ((steps, steps), (0, 0)), "reflect", reflect_type="odd")
