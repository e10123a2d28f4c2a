"""Costs as planners need them: a value for each step, and a quadratic expansion."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from motorlearn.arrays import Array, Mask
from motorlearn.kernel import jit
from motorlearn.objective import Objective, Steps, step_costs

TURN = 2 * np.pi


def whole_turns(differences: Array, wraps: Mask) -> Array:
    """The multiples of 2π in differences of states, for each leading entry that ``wraps``."""
    turns, angles = np.zeros(differences.shape), len(wraps)
    turns[..., :angles] = TURN * wraps * np.round(differences[..., :angles] / TURN)
    return turns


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
class Sum:
    """The sum of some costs."""

    parts: tuple[Cost, ...]

    def values(self, steps: Steps) -> Array:
        return sum((part.values(steps) for part in self.parts[1:]), self.parts[0].values(steps))

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        gradients, hessians = self.parts[0].expand(steps)
        for part in self.parts[1:]:
            gradient, hessian = part.expand(steps)
            gradients, hessians = gradients + gradient, hessians + hessian
        return gradients, hessians


@dataclass(frozen=True, eq=False)
class Limits:
    """Σ weight·excess², where the excess is how far an entry of z lies outside its limits.

    The arrays cover the control and the next state. Limits of 0 charge for an entry's size.
    """

    lower: Array
    upper: Array
    weights: Array

    def values(self, steps: Steps) -> Array:
        return self._excess(steps) ** 2 @ self.weights

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        excess, n = self._excess(steps), steps.state.shape[1]
        entries = n + np.arange(len(self.weights))
        gradients = np.zeros((len(excess), n + len(entries)))
        hessians = np.zeros((*gradients.shape, gradients.shape[1]))
        gradients[:, n:] = 2 * self.weights * excess
        hessians[:, entries, entries] = (
            2 * self.weights * ((excess != 0) | (self.lower == self.upper))
        )
        return gradients, hessians

    def _excess(self, steps: Steps) -> Array:
        z = np.concatenate([steps.control, steps.next_state], axis=1)
        excess: Array = z - np.minimum(np.maximum(z, self.lower), self.upper)
        return excess


@jit(fastmath={"contract"})
def convex(hessians: Array) -> Array:
    """Symmetric matrices with each eigenvalue replaced by its size, by Jacobi's rotations.

    Where a cost bends down, the size of the bend still says how far its slope holds.
    """
    rows, n, _ = hessians.shape
    result, a, axes = np.zeros(hessians.shape), np.empty((n, n)), np.empty((n, n))
    for row in range(rows):
        for i in range(n):
            for j in range(n):
                a[i, j], axes[i, j] = hessians[row, i, j], i == j
        for _ in range(8):
            turned = False
            for i in range(n):
                for j in range(i):
                    if not a[i, j] * a[i, j] > 1e-10 * abs(a[i, i] * a[j, j]):
                        continue
                    turned, ratio = True, (a[j, j] - a[i, i]) / (2 * a[i, j])
                    tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
                    c = 1 / np.sqrt(1 + tangent * tangent)
                    s = tangent * c
                    for k in range(n):
                        a[k, i], a[k, j] = c * a[k, i] - s * a[k, j], s * a[k, i] + c * a[k, j]
                        p, q = axes[k, i], axes[k, j]
                        axes[k, i], axes[k, j] = c * p - s * q, s * p + c * q
                    for k in range(n):
                        a[i, k], a[j, k] = c * a[i, k] - s * a[j, k], s * a[i, k] + c * a[j, k]
                    a[i, j] = a[j, i] = 0.0
            if not turned:
                break
        for k in range(n):
            for i in range(n if a[k, k] != 0 else 0):
                for j in range(n):
                    result[row, i, j] += abs(a[k, k]) * axes[i, k] * axes[j, k]
    return result
