"""End stops and rails, which smooth dynamics should not be fitted to and plans should avoid.

A model too stiff to learn a stop shows one as large residuals that all push one way, and only
beyond one place. The real model, fitted to the other steps, then has to confirm it.
"""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.outliers import FAR
from motorlearn.agents.dynamics.rows import linear_residuals
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.cost import TURN
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array, Mask

_EDGE = 0.15  # of a position's range, within which a stop is looked for


class Stop(NamedTuple):
    """A suspected stop on the upper ``side`` (1) or the lower (0) of an entry.

    Attributes:
        touched: The steps that went there.
        depths: How far each step got in its direction, in the entry's own turn.
    """

    entry: int
    side: int
    touched: Mask
    depths: Array

    def place(self, errors: Array, uncertainties: Array) -> float | None:
        """Where it is, given a model's errors in the joint's speed, if they are of a stop."""
        sign = 2 * self.side - 1
        pushes, depths = sign * errors[self.touched], self.depths[self.touched]
        usual = np.quantile(np.abs(errors[~self.touched]), 0.85)
        pushed = pushes > FAR * np.maximum(usual, uncertainties[self.touched] / 2)
        if not pushed.any():
            return None
        place = np.quantile(depths[pushed & (pushes > 0.03 * pushes[pushed].max())], 0.2)
        return float(sign * place) if pushed[depths >= place].mean() > 0.5 else None


def suspected_stops(
    space: StateSpace, states: Array, controls: Array, after: Array, usable: Mask
) -> list[Stop]:
    """The stops that the ``usable`` steps suggest."""
    changes, speeds = (after - states)[:, space.speeds], states[:, space.speeds]
    inputs = np.hstack([encode(states, space.angles), controls])
    waves, gates = inputs[:, : 2 * space.angles], np.hstack([controls, speeds**2])
    if usable.sum() > 4 * (inputs.shape[1] + waves.shape[1] * gates.shape[1]):
        inputs = np.hstack([inputs, (waves[:, :, None] * gates[:, None]).reshape(len(states), -1)])
    stops, usable = [], usable.copy()
    for k, entry in enumerate(range(space.positions.start, space.positions.stop)):
        # Within a step it may have gone further than at either end, and bounced back.
        path = np.array(
            [states[:, entry], after[:, entry], states[:, entry] + space.dt * speeds[:, k]]
        )
        if entry < space.angles and space.wraps[entry]:
            ordered = np.sort(path[0] % TURN)
            gaps = np.diff(ordered, append=ordered[0] + TURN)
            centre = ordered[gaps.argmax()] + gaps.max() / 2 - np.pi
            path -= TURN * np.round((path[0] - centre) / TURN)
            if np.ptp(path[:2]) > 0.97 * TURN:
                continue
        for side, sign in enumerate((-1, 1)):
            reached = (sign * path).max(axis=0)
            if usable.sum() >= 4 * inputs.shape[1]:
                touched = reached >= _onset(
                    inputs[usable], sign * changes[usable, k], reached[usable]
                )
                stops += [Stop(entry, side, touched, (sign * path[:2]).max(axis=0))] * bool(
                    touched.any()
                )
                usable &= ~touched
    return stops


def _onset(inputs: Array, changes: Array, reached: Array) -> float:
    """Where the edge of the range begins, if the speed's ``changes`` are pushed back there."""
    inside = reached < reached.max() - _EDGE * np.ptp(reached)
    if inside.sum() < max(2 * inputs.shape[1], len(inside) / 5):
        return np.inf
    weights = inside + 1e-4
    for _ in range(4):
        residuals = linear_residuals(inputs, changes[:, None], weights)[:, 0]
        usual = np.quantile(np.abs(residuals[inside]), 0.7) + 1e-3 * np.abs(changes).mean() + 1e-30
        weights = np.where(inside, 1.0, 0.1) / (1 + (residuals / (2 * usual)) ** 2) ** 2
    edge, elsewhere = residuals[~inside], np.quantile(np.abs(residuals[inside]), 0.95)
    sudden = -edge.min() > max(FAR * usual, 2 * elsewhere, np.median(np.abs(changes)))
    one_way = edge.max() < -0.5 * edge.min()
    # Light contact looks like free motion to this model, so the whole edge is left out.
    return float(reached[~inside].min()) if sudden and one_way else np.inf
