"""Costs as planners need them: a value for each step, and a quadratic expansion."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from motorlearn.arrays import Array
from motorlearn.kernel import jit
from motorlearn.objective import Objective, Steps, step_costs


class Cost(Protocol):
    """A cost on z = (state, control, next state)."""

    def values(self, steps: Steps) -> Array:
        """The cost of each row."""

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        """Each row's gradient (rows, z) and positive semi-definite Hessian (rows, z, z)."""


@dataclass(frozen=True)
class LeastSquares:
    """An objective's sum of squares, with the Gauss–Newton Hessian of forward differences."""

    objective: Objective

    def values(self, steps: Steps) -> Array:
        return step_costs(self.objective, steps)

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        *nudged, sizes = _nudge(steps.state, steps.control, steps.next_state)
        rows, width = sizes.shape
        residuals = self.objective(
            Steps(nudged[0], nudged[1], nudged[2], steps.step.repeat(width + 1), steps.context)
        )
        blocks = np.ascontiguousarray(residuals, dtype=float).reshape(rows, width + 1, -1)
        return _gauss_newton(blocks, sizes)


@jit()
def _nudge(state: Array, control: Array, after: Array) -> tuple[Array, Array, Array, Array]:
    """Each row once with every entry of z moved in turn and once as it is, and the moves."""
    rows, n, m = len(state), state.shape[1], control.shape[1]
    width = 2 * n + m
    sizes = np.empty((rows, width))
    copies = rows * (width + 1)
    parts = (np.empty((copies, n)), np.empty((copies, m)), np.empty((copies, n)))
    for part, source, offset in (
        (parts[0], state, 0),
        (parts[1], control, n),
        (parts[2], after, n + m),
    ):
        for row in range(rows):
            first = row * (width + 1)
            for j in range(source.shape[1]):
                value = source[row, j]
                for copy in range(width + 1):
                    part[first + copy, j] = value
                moved = value + 3e-8 * (1 + abs(value))
                part[first + offset + j, j] = moved
                sizes[row, offset + j] = moved - value
    return parts[0], parts[1], parts[2], sizes


@jit()
def _gauss_newton(residuals: Array, sizes: Array) -> tuple[Array, Array]:
    rows, width = sizes.shape
    gradients, hessians = np.zeros((rows, width)), np.zeros((rows, width, width))
    slope = np.empty(width)
    for row in range(rows):
        for term in range(residuals.shape[2]):
            residual = residuals[row, width, term]
            for i in range(width):
                slope[i] = (residuals[row, i, term] - residual) / sizes[row, i]
            for i in range(width):
                if slope[i] != 0:
                    gradients[row, i] += 2 * residual * slope[i]
                    for j in range(width):
                        hessians[row, i, j] += 2 * slope[i] * slope[j]
    return gradients, hessians


@dataclass(frozen=True)
class Settling:
    """A cost whose step ``last`` counts ``weight`` times, as if the system then stayed there."""

    cost: Cost
    last: int
    weight: float

    def values(self, steps: Steps) -> Array:
        return self.cost.values(steps) * np.where(steps.step == self.last, self.weight, 1.0)

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        gradients, hessians = self.cost.expand(steps)
        rows = steps.step == self.last
        gradients[rows] *= self.weight
        hessians[rows] *= self.weight
        return gradients, hessians
