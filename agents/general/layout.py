"""What the entries of an observation turn out to be, and the state that we plan in."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import binary_propagation, median_filter

from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array, Indices, Mask

TURN = 2 * np.pi
_EXACT = 1e-5  # a relative error that single precision can explain


class Rows(NamedTuple):
    """Transitions, with flat observations."""

    before: Array
    controls: Array
    after: Array
    rewards: Array
    terminated: Mask


@dataclass(frozen=True, eq=False)
class Layout:
    """Reads a state from an observation, and back. A state is its angles, then the other entries.

    Attributes:
        pairs: The entries that are the cosine and sine of one angle, (angles, 2).
        wrapped: The entries that are angles within one turn.
        plain: The other entries of the state.
        middle: With ``reach``, maps a pair to the unit circle and a wrapped entry to ±1.
        derived: The entries that follow from the state, as a hand's position does from the angles.
            Working them out is exact, where adding up their predicted changes would drift.
        kinematics: Their coefficients on ``_terms``, (terms, derived).
    """

    pairs: Indices
    wrapped: Indices
    plain: Indices
    middle: Array
    reach: Array
    derived: Indices
    kinematics: Array

    @classmethod
    def find(cls, rows: Rows, low: Array, high: Array) -> Self:
        """The layout that these transitions show, given the bounds of the observation space."""
        seen, size = np.vstack([rows.before, rows.after]), len(low)
        bounded = (np.maximum(-low, high) < 1e30) & (low < high)
        low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        middle, reach, free = np.zeros(size), np.ones(size), np.ones(size, dtype=bool)
        pairs = []
        for centre, radius in ((middle.copy(), reach.copy()), ((high + low) / 2, (high - low) / 2)):
            for pair in _circles((seen - centre) / radius):
                if free[pair].all():
                    pairs.append(pair)
                    free[pair], middle[pair], reach[pair] = False, centre[pair], radius[pair]
        wrapped = []
        for i in np.flatnonzero(free).tolist():
            # A turn is 2π, or else the entry's whole range, as for degrees.
            turns = [(np.pi if seen[:, i].min() >= 0 else 0.0, np.pi)]
            turns += [((high[i] + low[i]) / 2, (high[i] - low[i]) / 2)] * bool(bounded[i])
            for at, half in reversed(turns):
                if np.abs(seen[:, i] - at).max() <= half * (1 + _EXACT) and _wraps(rows, i, half):
                    wrapped.append(i)
                    free[i], middle[i], reach[i] = False, at, half
                    break
        found = np.array(sorted(pairs), dtype=int).reshape(-1, 2), np.array(wrapped, dtype=int)
        layout = cls(*found, np.flatnonzero(free), middle, reach, np.empty(0, int), np.empty(0))
        for entry in layout.plain[::-1]:
            layout = layout._deriving(entry, rows) or layout
        return layout

    def _deriving(self, entry: int, rows: Rows) -> Self | None:
        """The layout in which ``entry`` is derived as well, if it follows from the rest."""
        change = np.std(rows.after[:, entry] - rows.before[:, entry])
        derived = np.append(self.derived, entry)
        new = replace(self, plain=self.plain[self.plain != entry], derived=derived)
        terms, targets = new._terms(new.states(rows.after)), rows.after[:, derived]
        if len(terms) < 3 * terms.shape[1] or change <= _EXACT * spread(targets)[-1]:
            return None
        sizes = np.abs(terms).max(axis=0) + 1e-300
        new = replace(
            new, kinematics=np.linalg.lstsq(terms / sizes, targets, 1e-7)[0] / sizes[:, None]
        )
        # A short path fits almost anything, but the starts of episodes lie off it.
        seen = np.vstack([rows.before, rows.after])
        misses = np.abs(new.observations(new.states(seen))[:, entry] - seen[:, entry]) / change
        return new if np.quantile(misses, 0.9) < 0.03 and misses.max() < 1 else None

    def _terms(self, states: Array) -> Array:
        """1, the plain entries, and the products of cosines and sines that a linkage gives."""
        angles = states[:, : self.angles].T
        waves = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        terms = [np.ones((1, len(states))), states[:, self.angles :].T, *waves]
        for first, second in combinations(waves, 2):
            terms += [first[0] * second, first[1] * second]
        return np.vstack(terms).T

    def features(self, states: Array) -> Array:
        """What rewards and endings may depend on: cosines, sines and all other entries."""
        features = encode(states, self.angles)
        if not len(self.derived):
            return features
        return np.hstack([features, self._terms(states) @ self.kinematics])

    @property
    def angles(self) -> int:
        return len(self.pairs) + len(self.wrapped)

    def same(self, other: "Layout") -> bool:
        """Whether a state means the same in both."""
        names = ("pairs", "wrapped", "plain", "middle", "reach")
        return self is other or all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in names
        )

    def states(self, observations: Array, near: Array | None = None) -> Array:
        """The state of each row. Angles take the turn that is nearest to the states ``near``."""
        unit = (observations - self.middle) / self.reach
        paired = np.arctan2(unit[:, self.pairs[:, 1]], unit[:, self.pairs[:, 0]])
        states = np.hstack([paired, np.pi * unit[:, self.wrapped], observations[:, self.plain]])
        if near is not None:
            angles = states[:, : self.angles]
            angles += TURN * np.round((near[..., : self.angles] - angles) / TURN)
        return states

    def mean(self, observations: Array) -> Array:
        """The mean state of some observations, whose angles may lie either side of ±π."""
        mean: Array = self.states(observations, self.states(observations[:1])).mean(axis=0)
        return mean

    def observations(self, states: Array) -> Array:
        """The inverse of ``states``."""
        result = np.empty((len(states), len(self.middle)))
        result[:, self.plain] = states[:, self.angles :]
        for angle, (cosine, sine) in zip(states.T, self.pairs, strict=False):
            result[:, cosine] = self.middle[cosine] + self.reach[cosine] * np.cos(angle)
            result[:, sine] = self.middle[sine] + self.reach[sine] * np.sin(angle)
        for angle, i in zip(states.T[len(self.pairs) :], self.wrapped, strict=False):
            result[:, i] = self.middle[i] + self.reach[i] * ((angle / np.pi + 1) % 2 - 1)
        if len(self.derived):
            result[:, self.derived] = self._terms(states) @ self.kinematics
        return result

    def changes(self, rows: Rows) -> Array:
        """Each transition's change of state."""
        before = self.states(rows.before)
        changes = self.states(rows.after, before) - before
        # A step of over half a turn looks like a shorter one backwards, until speeds are heeded.
        turning = changes[:, : self.angles]
        if (np.abs(turning) > TURN / 4).any():
            slow = np.abs(turning).max(axis=1) < TURN / 4
            misses = linear_misses(rows, turning, slow)
            if slow.sum() > 4 * rows.before.shape[1] and np.median(np.abs(misses)) < 0.1:
                turning -= TURN * np.round(misses / TURN)
        return changes


def linear_misses(rows: Rows, targets: Array, weights: Array | Mask | None = None) -> Array:
    """What a linear function of the observation and control leaves of ``targets``."""
    inputs = np.column_stack([rows.before, rows.controls])
    inputs = np.column_stack([(inputs - inputs.mean(0)) / spread(inputs), np.ones(len(inputs))])
    gains = 1.0 if weights is None else np.sqrt(weights, dtype=float)[:, None]
    misses: Array = targets - inputs @ np.linalg.lstsq(inputs * gains, targets * gains, 1e-6)[0]
    return misses


def spread(columns: Array) -> Array:
    """Each column's standard deviation, or its size if it is constant."""
    deviation, size = columns.std(axis=0), np.abs(columns).max(axis=0)
    return np.where(deviation > 1e-9 * size, deviation, np.where(size > 0, size, 1.0))


def unclipped(rows: Rows, layout: Layout, low: Array, high: Array) -> Mask:
    """The transitions that did not run into a bound, where smooth dynamics would not hold."""
    after = rows.after[:, layout.plain]
    stopped = (after == low[layout.plain]) | (after == high[layout.plain])
    if stopped.any():
        # Flags live on their bounds, and a clock or a copy of the action just happens to get there.
        exact = np.abs(linear_misses(rows, after)).max(axis=0) <= _EXACT * spread(after)
        stopped &= ~exact & (stopped.mean(axis=0) < 0.5)
    clear: Mask = ~stopped.any(axis=1)
    return clear if clear.sum() >= max(len(clear) / 4, 3) else np.ones_like(clear)


def unjolted(rows: Rows, changes: Array) -> Mask:
    """The transitions without an impact, such as on a joint's stop, which would spoil a smooth fit.

    An impact departs from linear dynamics far more than most steps do, and than those around it.
    The contact that follows lasts for as long as the steps stay far off.
    """
    calm = np.ones(len(changes), dtype=bool)
    if len(changes) < 4 * (rows.before.shape[1] + rows.controls.shape[1]):
        return calm
    for change in (changes / spread(changes)).T[:, :, None]:
        weights = None
        for _ in range(8):
            misses = np.abs(linear_misses(rows, change, weights))[:, 0] + 1e-3
            weights = 1 / np.maximum(misses, np.median(misses)) ** 2
        far = misses > 15 * np.quantile(misses, 0.8)
        sudden = far & (misses > 15 * median_filter(misses, 15, mode="mirror"))
        calm &= ~binary_propagation(sudden, mask=far)
    return calm


def _circles(unit: Array) -> list[list[int]]:
    """The pairs of columns whose squares sum to 1, the most exact first."""
    squares = unit**2
    moving = [i for i, column in enumerate(unit.T) if len(np.unique(column)) > 2]
    errors = [
        (error, [i, j])
        for i in moving
        for j in moving
        if i < j
        and (error := np.abs(squares[:, i] + squares[:, j] - 1).max())
        < min(_EXACT, 0.1 * np.ptp(squares[:, i]))
    ]
    return [pair for _, pair in sorted(errors)]


def _wraps(rows: Rows, entry: int, half: float) -> bool:
    """Whether an entry jumps by a turn, and its changes are far more regular without the jumps."""
    raw = rows.after[:, entry] - rows.before[:, entry]
    short = raw - 2 * half * np.round(raw / (2 * half))
    if np.array_equal(raw, short) or len(np.unique(rows.after[:, entry])) < 3:
        return False
    with_jumps, without = np.abs(linear_misses(rows, np.column_stack([raw, short]))).max(axis=0)
    return bool(with_jumps > max(3 * without, 0.01 * half))
