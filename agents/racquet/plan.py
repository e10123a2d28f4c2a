"""Planning the racquet's motion on a learned ``Bounce``: blind, and seeing the ball.

The loops share a file because numba's cache does not notice edits to a callee in another.
"""

import math
from typing import NamedTuple

import numpy as np

from motorlearn.agents.racquet.model import Bounce
from motorlearn.agents.search.box import even_points
from motorlearn.arrays import Array
from motorlearn.kernel import jit
from motorlearn.task import CycleTask

_FALLS, _POPULATION, _GENERATIONS, _DEGREE = 500, 40, 20, 7
_EARLY = 0.25  # A ball that is due before this phase may be met in the cycle before.


class Racquet(NamedTuple):
    """The task's numbers, as compiled loops take them."""

    dt: float
    steps: int  # a cycle
    cycles: int  # an episode
    home: float  # the height at the start of each cycle
    middle: float  # that of the middle of the stroke
    limit: float

    @classmethod
    def of(cls, task: CycleTask, home: float) -> "Racquet":
        cycles, middle = max(task.horizon // task.cycle_steps, 2), home + task.stroke / 2
        return cls(float(task.dt), task.cycle_steps, cycles, home, middle, float(task.speed_limit))


def best_profile(bounce: Bounce, racquet: Racquet, drops: Array, rng: np.random.Generator) -> Array:
    """The velocity in each step that covers the stroke and earns most in the model.

    It is planned for a ball that falls at any phase, from any height in the range ``drops``. The
    search is the cross-entropy method, on polynomials of zero mean.
    """
    period = racquet.dt * racquet.steps
    steady = np.clip(2 * (racquet.middle - racquet.home) / period, -racquet.limit, racquet.limit)
    phases = np.linspace(-1, 1, racquet.steps)
    shapes = np.polynomial.legendre.legvander(phases, _DEGREE)[:, 1:].T
    shapes -= shapes.mean(axis=1, keepdims=True)
    low, high = np.maximum(drops, racquet.home)
    falls = (even_points(np.arange(float(_FALLS)), 2) + 1) / 2 * [1, high - low] + [0, low]

    def profiles(coefficients: Array) -> Array:
        """Each is shrunk towards the steady speed until it is within the limit."""
        changes = coefficients @ shapes
        room = racquet.limit - np.sign(changes) * steady
        shrink = (room / np.maximum(np.abs(changes), room + 1e-12)).min(axis=1, keepdims=True)
        velocities: Array = steady + changes * shrink
        return velocities

    # The first spread is the change of velocity that moves the next hit by a fifth of a cycle.
    scale = -0.2 * bounce.curvature * period / bounce.by_racquet
    mean, spread = np.zeros(_DEGREE), scale / np.arange(1.0, _DEGREE + 1)
    for _ in range(_GENERATIONS):
        tried = rng.normal(mean, spread, (_POPULATION, _DEGREE))
        returns = [mean_return(bounce, racquet, each, falls) for each in profiles(tried)]
        elite = tried[np.argsort(returns)[-_POPULATION // 5 :]]
        spread = np.sqrt(0.5 * spread**2 + 0.5 * ((elite - mean) ** 2).mean(axis=0))
        mean = elite.mean(axis=0)
    profile: Array = profiles(mean[None])[0]
    return profile


@jit()
def _meeting(gap: float, velocity: float, curvature: float) -> float:
    """When gap + velocity·t + curvature·t² falls through zero; 0 if it never gets above it."""
    squared = velocity * velocity - 4 * curvature * gap
    return max((velocity + math.sqrt(squared)) / (-2 * curvature), 0.0) if squared > 0 else 0.0


@jit()
def _rebound(bounce: Bounce, ball: float, racquet: float) -> float:
    return bounce.offset + bounce.by_ball * ball + bounce.by_racquet * racquet


@jit()
def mean_return(bounce: Bounce, racquet: Racquet, profile: Array, falls: Array) -> float:
    """The model's mean pay for a profile, over balls that fall from these (phase, height)."""
    dt, steps, curvature, total = racquet.dt, racquet.steps, bounce.curvature, 0.0
    heights = np.empty(steps + 1)
    heights[0] = racquet.home
    for k in range(steps):
        heights[k + 1] = heights[k] + profile[k] * dt
    for row in range(len(falls)):
        first, ball, rising = int(falls[row, 0] * steps), falls[row, 1], 0.0
        playing, begun = ball >= heights[first], False
        for cycle in range(racquet.cycles):
            hit = False
            for k in range(0 if cycle else first, steps):
                left = dt
                while playing and ball + (rising + curvature * left) * left < heights[k + 1]:
                    playing, hit, begun = not hit, True, True
                    t = min(_meeting(ball - heights[k], rising - profile[k], curvature), dt)
                    late = (k + t / dt) / steps - 0.5
                    total += playing * (1 - 4 * late * late)
                    ball, left = heights[k] + profile[k] * t, dt - t
                    rising = _rebound(bounce, rising + 2 * curvature * t, profile[k])
                ball += (rising + curvature * left) * left
                rising += 2 * curvature * left
            if not playing or ball < racquet.home or (begun and not hit):
                break
    return total / len(falls)


@jit()
def strike(bounce: Bounce, racquet: Racquet, states: Array, velocities: Array) -> None:
    """Fill in the racquet's velocity for each (phase, its height, ball's height, ball's velocity).

    Of the steps in which the racquet could meet the ball, it takes the one that puts this hit and
    the next nearest mid-cycle. It moves there at a steady speed, so it cannot touch the ball early.
    """
    dt, steps, curvature, limit = racquet.dt, racquet.steps, bounce.curvature, racquet.limit
    period = dt * steps
    for row in range(len(states)):
        now = int(states[row, 0] * steps + 0.5) % steps
        here, ball, rising = states[row, 1], states[row, 2], states[row, 3]
        due = now / steps + _meeting(ball - racquet.home, rising, curvature) / period
        waiting = (min(here, racquet.home) - here) / ((steps - now) * dt)
        least, choice = np.inf, waiting if due > 1 else -limit
        # A ball at rest may still be held, and a stroke would pass it by.
        first = steps if due > 1 + _EARLY else now + (rising == 0)
        for step in range(first, 2 * steps if due > 1 else steps):
            later = step >= steps
            if later and due > 1 + _EARLY:
                choice = waiting
                break
            t = (step - now) * dt
            origin, reach = (racquet.home, step - steps) if later else (here, step - now)
            height, falling = ball + (rising + curvature * t) * t, rising + 2 * curvature * t
            lowest, highest = origin - reach * dt * limit, origin + reach * dt * limit
            if height < lowest:
                continue
            begun, into = (step % steps) * dt, 0.5 * dt
            start = velocity = leaving = met = 0.0
            for _ in range(3):  # The time of the hit and the best velocity depend on each other.
                met, before = (
                    height + (falling + curvature * into) * into,
                    falling + 2 * curvature * into,
                )
                flight = 1.5 * period - begun - into
                wanted = (racquet.middle - met) / flight - curvature * flight
                velocity = (wanted - _rebound(bounce, before, 0.0)) / bounce.by_racquet
                velocity = min(max(velocity, -limit), limit)
                leaving = _rebound(bounce, before, velocity)
                start = min(max(min(met - velocity * into, height), lowest), highest)
                into = min(_meeting(height - start, falling - velocity, curvature), dt)
            if into < dt:
                following = begun + into + _meeting(met - racquet.middle, leaving, curvature)
                late, next_late = (begun + into) / period - 0.5, following / period - 1.5
                loss = late * late + next_late * next_late
                if loss < least:
                    least = loss
                    choice = waiting if later else velocity if step == now else (start - here) / t
        velocities[row] = min(max(choice, -limit), limit)
