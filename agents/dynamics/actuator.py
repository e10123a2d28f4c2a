"""A motor that gets each command late, and follows it with a first-order lag.

    lag·dτ/dt = u(t − delay) − τ

Commands u are held for a step, so the torque within any step is a weighted sum of them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from motorlearn.arrays import Array

MOST_STEPS = 10.0  # of delay and lag together, that are looked for
HISTORY = 32  # commands, of which the last stands for all before it
_TOTALS = (0.0, 0.2, 0.5, 0.8, 1.1, 1.5, 2.0, 2.5, 3.0, 3.7, 4.5, 5.5, 6.5, 8.0, MOST_STEPS)


class Actuator(NamedTuple):
    """The dead time and the time constant, in the units of ``dt``. By default it is ideal."""

    delay: float = 0.0
    lag: float = 0.0

    @property
    def total(self) -> float:
        """How late a slowly changing torque is."""
        return self.delay + self.lag

    def weights(self, dt: float, count: int = HISTORY) -> Array:
        """The shares of the latest ``count`` commands, newest first, in a step's torque.

        Row 0 gives the mean torque, which sets the change of speed. Row 1 gives the constant
        torque that would move a mass as far, to which the start of the step matters more.
        """
        lag = max(self.lag / dt, 1e-9)
        elapsed = np.maximum(np.arange(count) - self.delay / dt, 0)
        # The response to a unit step in the command, integrated once and twice.
        once = elapsed + lag * np.expm1(-elapsed / lag)
        twice = elapsed**2 / 2 - lag * once
        responses = np.array([np.diff(once), 2 * (np.diff(twice) - once[:-1])])
        return np.asarray(np.diff(responses, prepend=0, append=1))

    def delivered(self, commands: Array, dt: float, initial: Array | float = 0.0) -> Array:
        """The mean torque in each step, (steps, motors), after long holding ``initial``."""
        count = math.ceil((self.delay + 12 * self.lag) / dt) + 2
        weights, changes = self.weights(dt, count)[0], (commands - initial).T
        return initial + np.array([np.convolve(x, weights)[: len(x)] for x in changes]).T

    def drive(self, dt: float, held: int) -> Array:
        """One step of a motor, as a matrix from (memory, command) to (memory, mean torque).

        The memory is the last ``held`` commands, which must span the delay, and then an average
        of those before. Their weights fall by a fixed ratio, so that one number is enough.
        """
        fading = math.exp(-dt / self.lag) if self.lag else 0.0
        matrix = np.eye(held + 2, k=-1)
        matrix[0, -1] = 1.0
        matrix[held, held - 1 : held + 1] = 1 - fading, fading
        matrix[-1] = np.roll(self.weights(dt, held + 2)[0], -1)
        return matrix


def find_actuator(
    loss: Callable[[Actuator], float], dt: float, start: Actuator | None = None
) -> Actuator:
    """The actuator of least ``loss``: near ``start``, or else the best of a grid, refined."""

    def actuator(point: Array) -> Actuator:
        total, share = point.tolist()
        return Actuator(total * (1 - share) * dt, total * share * dt)

    # Data fix the sum far better than the lag's share of it, so those are the coordinates.
    if start is None:
        grid = np.array([(total, share) for total in _TOTALS for share in (0.1, 0.7)])
        first = min(grid, key=lambda point: loss(actuator(point)))
    else:
        first = np.array([start.total / dt, start.lag / start.total if start.total else 0.5])
    bounds = optimize.Bounds([0, 0], [MOST_STEPS, 1])
    first = first.clip(bounds.lb, bounds.ub)
    moves = np.where(first > bounds.ub / 2, -1, 1) * np.diag([0.15, 0.25])
    found = optimize.minimize(
        lambda point: loss(actuator(point)),
        first,
        method="Nelder-Mead",
        bounds=bounds,
        options={"initial_simplex": [first, *(first + moves)], "xatol": 0.01, "fatol": np.inf},
    )
    return actuator(found.x)
