"""Where the system must stay: the user's limits, a described arm's bounds, and learned stops."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.arrays import Array, Indices, Mask
from motorlearn.objective import Steps

# Plans keep this share of a limit's room clear. Speeds are the harder to predict.
SPEED_MARGIN, POSITION_MARGIN = 0.12, 0.03
_CORRECTED = 5  # steps
_NUDGE = 1e-6
_SIDES = np.array([[-1.0], [1.0]])


def checked_limits(limits: Any, size: int | None = None) -> Array:
    """The user's ``limits``, as (2, entries of a flat observation)."""
    entries = f"all {size} observation entries" if size else "every observation entry"
    wanted = f"limits must be (low, high), each with a number for {entries}"
    try:
        low, high = (
            [side * np.inf if x is None else float(x) for x in np.ravel(np.array(each, object))]
            for side, each in zip((-1, 1), limits, strict=True)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}, not {limits!r}.") from error
    if not len(low) == len(high) == (size or len(low)):
        raise ValueError(f"{wanted}, not {len(low)} and {len(high)}. Use inf where there is none.")
    if not (ordered := np.less(low, high)).all():
        entry = int(ordered.argmin())
        raise ValueError(
            f"limits must have low < high, and entry {entry} has {low[entry]} and {high[entry]}."
        )
    return np.array([low, high])


def check_start(observation: Array, limits: Array) -> None:
    if (outside := (observation < limits[0]) | (observation > limits[1])).any():
        entry = int(outside.argmax())
        raise ValueError(
            f"The episode starts outside the limits: observation entry {entry} is "
            f"{observation[entry]:.6g}, not from {limits[0, entry]:g} to {limits[1, entry]:g}."
        )


def unlimited(size: int) -> Array:
    return np.tile(np.inf * _SIDES, size)


def learned_stops(space: StateSpace, rows: Rows, stopped: Mask) -> Array | None:
    """Limits on a described arm's angles and speeds that explain every stop, if there are such.

    Most rigs stop at one speed for all joints, so that is tried first. Then the single limits that
    explain the most are added, each between the farthest safe value and the nearest that was not.
    """
    before, _, after = (x[:, : space.moving] for x in space.transitions(rows))
    safe, ends = np.vstack([before, after[~stopped]]), after[stopped]
    bounds, entries = unlimited(space.moving), np.arange(space.moving)
    speeds, angles = entries[space.speeds], entries[space.positions][~space.wraps]
    # A candidate is the entries that it limits, and the sides.
    candidates: list[tuple[Any, list[int]]] = [(speeds, [0, 1])]
    candidates += [([i], [0, 1]) for i in speeds]
    candidates += [([i], [side]) for i in angles for side in (0, 1)]

    def depths(states: Array, which: Any, sides: list[int]) -> Array:
        deepest: Array = (states[:, None, which] * _SIDES[sides]).max(axis=(1, 2))
        return deepest

    while len(ends):
        explained = [depths(ends, *each) > depths(safe, *each).max() for each in candidates]
        best = int(np.argmax(np.sum(explained, axis=1)))
        if not explained[best].any():
            return None
        which, sides = candidates[best]
        reached, fatal = depths(safe, which, sides).max(), depths(ends, which, sides)
        limit = reached + 0.25 * (fatal[explained[best]].min() - reached)
        bounds[np.ix_(sides, which)] = limit * _SIDES[sides]
        ends = ends[~explained[best]]
    return bounds


@dataclass(frozen=True, eq=False)
class Envelope:
    """Limits on some readings of a state, and the cost Σ weight·(excess / room)².

    Attributes:
        which: The readings, among a state's moving entries followed by its observation's entries.
        bounds: Their least and greatest values, (2, readings).
        room: Half of each one's range.
        margins: The share of the room that plans keep clear.
        home: Their values at the start of an episode.
    """

    space: StateSpace
    which: Indices
    bounds: Array
    room: Array
    margins: Array
    home: Array
    weight: float = 1.0

    @classmethod
    def of(cls, space: StateSpace, on_states: Array, on_seen: Array, start: Array) -> Self | None:
        """From limits on the moving entries and on the observation. None if all are infinite."""
        bounds = np.hstack([on_states, on_seen])
        if not len(which := np.flatnonzero(np.isfinite(bounds).any(axis=0))):
            return None
        home = np.append(space.states(start)[: space.moving], start)[which]
        speeds = np.arange(space.moving)[space.speeds]
        sensed = space.moving + space.entries[speeds][space.observed[speeds]]
        margins = np.where(np.isin(which, [*speeds, *sensed]), SPEED_MARGIN, POSITION_MARGIN)
        return cls(space, which, bounds[:, which], room_of(bounds[:, which], home), margins, home)

    def narrowed(self, margin: float = 1.0, share: float = 1.0, weight: float = 1.0) -> Self:
        """With this much of the margins taken off, and then this ``share`` of the way from home."""
        bounds = self.bounds - _SIDES * margin * self.margins * self.room
        # A start within the margin is no reason to flee.
        bounds = _SIDES * np.maximum(_SIDES * bounds, _SIDES * self.home.clip(*self.bounds))
        return replace(self, bounds=self.home + share * (bounds - self.home), weight=weight)

    def readings(self, states: Array, context: Array, step: Indices) -> Array:
        if self._of_states:
            return states[:, self.which]
        seen = self.space.observations(states, context, step + 1)
        return np.hstack([states[:, : self.space.moving], seen])[:, self.which]

    def effect(self, states: Array, errors: Array, context: Array) -> float:
        """The most that these errors of one step move a reading, as a share of its room."""
        space, moved = self.space, states.copy()
        moved[:, : space.moving] += errors
        # An error in a speed goes on moving its position until it is corrected.
        moved[:, space.positions] += _CORRECTED * space.dt * errors[:, space.speeds]
        steps = np.zeros(len(states), dtype=np.int64)
        changes = self.readings(moved, context, steps) - self.readings(states, context, steps)
        return float(np.abs(changes / self.room).max())

    def excess(self, steps: Steps) -> Array:
        """How far each reading ends up outside its bounds, as a share of its room."""
        readings = self.readings(steps.next_state, steps.context, steps.step)
        inside = np.minimum(np.maximum(readings, self.bounds[0]), self.bounds[1])
        excess: Array = (readings - inside) / self.room
        return excess

    def values(self, steps: Steps) -> Array:
        excess = self.excess(steps)
        values: Array = self.weight * (excess * excess).sum(axis=1)
        return values

    def expand(self, steps: Steps) -> tuple[Array, Array]:
        excess, (count, n) = self.excess(steps), steps.state.shape
        gradients = np.zeros((count, 2 * n + steps.control.shape[1]))
        hessians = np.zeros((*gradients.shape, gradients.shape[1]))
        if len(rows := np.flatnonzero(excess.any(axis=1))):
            nudged = steps.next_state[rows, None] + _NUDGE * np.eye(n + 1, n)
            readings = self.readings(
                nudged.reshape(-1, n), steps.context, steps.step[rows].repeat(n + 1)
            ).reshape(len(rows), n + 1, -1)
            slopes = (readings[:, :n] - readings[:, n:]) / (_NUDGE * self.room)
            slopes *= excess[rows, None] != 0
            gradients[rows, -n:] = 2 * self.weight * (slopes @ excess[rows, :, None])[..., 0]
            hessians[rows, -n:, -n:] = 2 * self.weight * slopes @ slopes.mT
        return gradients, hessians

    @cached_property
    def _of_states(self) -> bool:
        return bool(self.which.max() < self.space.moving)


def room_of(bounds: Array, home: Array) -> Array:
    """Half of each range. If one side is open, the way from ``home`` to the other, or else 1."""
    room = np.where(
        np.isfinite(bounds).all(axis=0), (bounds[1] - bounds[0]) / 2, np.abs(bounds - home).min(0)
    )
    return np.where(room > 0, room, 1.0)
