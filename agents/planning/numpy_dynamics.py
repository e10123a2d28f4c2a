"""Dynamics from a user's NumPy function."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.planning.dynamics import Feedback
from motorlearn.arrays import Array


@dataclass(frozen=True)
class NumpyDynamics:
    """``step(state, control) -> next_state``, differentiated by forward differences.

    It gets copies, which it may change, and never a number that is not finite.

    Attributes:
        vectorized: Whether it takes and gives batches, one row each. That linearises faster.
        upper: The controls' upper limits. Differences go backwards there, where ``step`` may end.
    """

    step: Callable[[Array, Array], ArrayLike]
    vectorized: bool = False
    upper: Array | float = math.inf

    def simulate(self, starts: Array, controls: Array) -> Array:
        plans, steps, _ = controls.shape
        states = np.empty((plans, steps + 1, starts.shape[-1]))
        states[:, 0] = starts
        for k in range(steps):
            states[:, k + 1] = self._rows(states[:, k], controls[:, k])
        return states

    def rollout(self, start: Array, controls: Array, feedback: Feedback) -> tuple[Array, Array]:
        reference, gains, lower, upper = feedback
        states, applied = np.full((len(controls) + 1, len(start)), np.nan), controls.astype(float)
        states[0] = start
        with np.errstate(all="ignore"):
            for k, control in enumerate(applied):
                if gains.size:
                    control += gains[k] @ (states[k] - reference[k])
                np.minimum(np.maximum(control, lower), upper, out=control)
                if not math.isfinite(states[k] @ states[k] + control @ control):
                    break
                states[k + 1] = self._one(states[k].copy(), control.copy())
        return states, applied

    def linearise(self, states: Array, controls: Array) -> Array:
        points, n = np.hstack([states[: len(controls)], controls]), states.shape[1]
        rows, width = points.shape
        with np.errstate(all="ignore"):
            sizes = 3e-8 * (1 + np.abs(points))
            sizes[:, n:] *= np.where(controls + sizes[:, n:] > self.upper, -1, 1)
            sizes = (points + sizes) - points
            nudged = points[:, None] + sizes[:, None] * np.eye(width + 1, width)
            flat = nudged.reshape(-1, width)
            values = self._rows(flat[:, :n], flat[:, n:]).reshape(rows, width + 1, n)
            slopes = (values[:, :-1] - values[:, -1:]) / sizes[..., None]
        return np.ascontiguousarray(slopes.transpose(0, 2, 1))

    def _rows(self, states: Array, controls: Array) -> Array:
        after = np.full(states.shape, np.nan)
        finite = np.isfinite(states).all(axis=1) & np.isfinite(controls).all(axis=1)
        states, controls = states[finite], controls[finite]
        if len(states):
            with np.errstate(all="ignore"):
                each = map(self._call, states, controls)
                after[finite] = self._call(states, controls) if self.vectorized else list(each)
        return after

    def _one(self, state: Array, control: Array) -> Array:
        return (
            self._call(state[None], control[None])[0]
            if self.vectorized
            else self._call(state, control)
        )

    def _call(self, states: Array, controls: Array) -> Array:
        try:
            after = np.asarray(self.step(states, controls), dtype=float)
        except OverflowError:  # The math module's way to diverge.
            return np.full(states.shape, np.nan)
        if after.shape != states.shape:
            raise ValueError(
                f"dynamics must return a next state of shape {states.shape}, not {after.shape}."
            )
        return after
