"""The rows that smooth dynamics should not be fitted to: glitches and clipped steps."""

import numpy as np

from motorlearn.agents.dynamics.rows import Rows, linear_residuals, spread
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.planning.cost import TURN
from motorlearn.arrays import Array, Mask

FAR = 15.0  # times a usual residual


def glitches(rows: Rows, low: Array, high: Array) -> Mask:
    """The rows with a reading that leaps out and straight back, or lies absurdly far out."""
    changes, follows = np.abs(rows.after - rows.before), rows.follows[:, None]
    found = np.zeros(rows.size, dtype=bool)
    if rows.size >= 5:
        usual = np.sort(changes, axis=0)[-max(3, rows.size // 20)]
        leaps = (changes > FAR * usual) & (usual > 0)
        leaps &= np.abs(changes - TURN) > 0.1 * TURN  # An angle may wrap there and back.
        net = np.abs(rows.after[1:] - rows.before[:-1])
        spikes = (leaps[1:] & leaps[:-1] & follows & (5 * net < changes[1:])).any(axis=1)
        found[1:] |= spikes
        found[:-1] |= spikes
        # At either end of an episode there is no way back to see.
        found |= (leaps & (changes > 1e3 * usual) & (changes > 2 * TURN)).any(axis=1)
    width = np.minimum(high, 1e30) - np.maximum(low, -1e30)
    for seen in (rows.before, rows.after):
        outside = (seen < low - width) | (seen > high + width)
        found |= (outside & (outside.mean(axis=0) < 0.2) & (changes > width)).any(axis=1)
    return found


def stated_bounds(space: StateSpace, low: Array, high: Array) -> Array:
    """The observation space's bounds on each moving entry, (2, entries)."""
    entries = space.entries[: space.moving]
    return _on_states(space, np.array([low[entries], high[entries]]), np.True_)


def _on_states(space: StateSpace, readings: Array, holds: Mask | np.bool_) -> Array:
    """From bounds on the moving entries' readings, where they hold, to those on the entries."""
    n = space.moving
    holds = holds & (np.abs(readings) < 1e30) & space.observed[:n]
    holds[:, : space.angles] &= ~space.wraps
    readings = np.where(holds, readings, [[-np.inf], [np.inf]])
    return np.sort((readings - space.offset[:n]) * space.mixing.diagonal()[:n], axis=0)


def state_bounds(space: StateSpace, rows: Rows, low: Array, high: Array) -> Array:
    """The observation space's bounds on each moving entry that has kept to them, (2, entries)."""
    entries = space.entries[: space.moving]
    stated, seen = np.array([low[entries], high[entries]]), rows.after[:, entries]
    holds = ((stated[0] <= seen) & (seen <= stated[1])).all(axis=0)
    # A speed that stays at the very same extreme from one step to the next is clipped there too.
    extremes = np.array([seen.min(axis=0), seen.max(axis=0)])
    stays = ((seen == extremes[:, None]) & (seen == rows.before[:, entries])).any(axis=1)
    stays[:, : space.speeds.start] = stays[:, space.speeds.stop :] = False
    stays &= np.abs(extremes) >= 0.99 * np.abs(seen).max(axis=0)
    stays &= space.hardware.senses_speeds  # Differences of rounded angles often repeat.
    return _on_states(space, np.where(stays, extremes, stated), holds | stays)


def clipped(states: Array, controls: Array, after: Array, bounds: Array) -> Mask:
    """The steps that ran into a bound."""
    stopped = (after <= bounds[0]) | (after >= bounds[1])
    if stopped.any():  # Flags live on their bounds, and a copy of the action just gets there.
        residuals = linear_residuals(np.hstack([states, controls]), after)
        stopped &= (np.abs(residuals).max(axis=0) > 1e-5 * spread(after)) & (stopped.mean(0) < 0.5)
    found: Mask = stopped.any(axis=1)
    return found if (~found).sum() >= max(len(found) / 4, 3) else np.zeros_like(found)


def suspects(inputs: Array, changes: Array) -> Mask:
    """The few rows, if any, that break a linear law which all the others follow closely.

    A flexible model would bend to fit them, so it is first fitted without them.
    """
    if len(inputs) < 6 * inputs.shape[1]:
        return np.zeros(len(inputs), dtype=bool)
    weights = None
    for _ in range(6):
        sizes = np.abs(linear_residuals(inputs, changes, weights) / spread(changes)).max(axis=1)
        weights = 1 / np.maximum(sizes, np.median(sizes) + 1e-9) ** 2
    found: Mask = sizes > max(10 * FAR * np.quantile(sizes, 0.85), 0.5)
    found &= found.mean() <= 0.1
    return found


def outlying(errors: Array, changes: Array, precisions: Array) -> Mask:
    """The rows that a fit misses by far more than nearly all others, and by enough to matter."""
    sizes = np.abs(errors) * np.sqrt(precisions)[:, None]
    least = np.maximum(0.05 * np.abs(changes), 0.02 * spread(changes))
    far: Mask = (sizes > np.maximum(FAR * np.quantile(sizes, 0.85, axis=0), least)).any(axis=1)
    return far
