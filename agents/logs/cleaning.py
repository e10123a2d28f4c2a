"""From a log's raw rows to smooth, evenly spaced states, in stretches that hold no gap."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from scipy.interpolate import CubicSpline

from motorlearn.agents.logs.reading import Log
from motorlearn.arrays import Array, Indices, Mask

LONGEST_STEP = 0.25  # seconds between rows
LONGEST = 20_000_000  # steps of dt, in all
FASTEST = 100.0  # rad/s
LONGEST_SPIKE = 6  # rows
LEAST_CUTOFF = 4.0  # Hz
LEAST_ROWS = 16  # in a stretch
_UNIT = "If its times are not in seconds, give their unit (--time-unit)."


class Stretch(NamedTuple):
    """An unbroken part of one log."""

    log: int
    name: str
    time: Array  # (rows,)
    angles: Array  # (rows, joints)
    torques: Array  # (rows, driven joints)


class Motion(NamedTuple):
    """A stretch at the model's time step."""

    log: int
    name: str
    time: Array  # (steps + 1,)
    states: Array  # (steps + 1, angles then speeds)
    torques: Array  # (steps, driven joints), each the mean over its step


def split(log: Log, dt: float) -> list[Stretch]:
    """Unwrap the angles, drop their spikes, and cut the log wherever time or an angle jumps."""
    time, first, counts = np.unique(log.time, return_index=True, return_counts=True)
    # Rows that share a time are averaged.
    angles, torques = (
        np.add.reduceat(values, first) / counts[:, None]
        for values in (_unwrapped(log.angles, log.sliding), log.torques)
    )
    if len(time) < LEAST_ROWS:
        raise ValueError(
            f"{log.name} has {len(time)} different times, and needs {LEAST_ROWS}. {_UNIT}"
        )
    steps = np.diff(time)
    if (typical := np.median(steps)) > LONGEST_STEP:
        raise ValueError(
            f"{log.name} has {typical:.3g} s between rows, over the {LONGEST_STEP} allowed. {_UNIT}"
        )
    gap = 1.001 * max(2.5 * np.quantile(steps, 0.9), min(dt, 0.02))
    gap = min(gap, max(10 * typical, 0.02))
    span = min(math.ceil(0.02 / typical), len(time) // 2)
    turned = np.abs(angles[span:] - angles[:-span]).max(axis=1)
    if np.quantile(turned / (time[span:] - time[:-span]), 0.9) > min(FASTEST, 1.5 / typical):
        raise ValueError(
            f"{log.name} turns too fast to follow. If its values are not in radians and seconds, "
            "give their units (--angle-unit, --time-unit); if they are the motors', --gear-ratios."
        )

    piece = np.cumsum(np.append(0, _jumps(time, angles, least=0.003)))
    kept = np.bincount(piece)[piece] > LONGEST_SPIKE
    time, angles, torques = time[kept], _unwrapped(angles[kept], log.sliding), torques[kept]
    if len(time) < LEAST_ROWS:
        return []
    cuts = 1 + np.flatnonzero((np.diff(time) > gap) | _jumps(time, angles, least=0.05))
    parts = zip(*(np.split(x, cuts) for x in (time, angles, _despiked(torques))), strict=True)
    return [Stretch(log.log, log.name, *part) for part in parts if len(part[0]) >= LEAST_ROWS]


def _unwrapped(angles: Array, sliding: Mask) -> Array:
    return np.where(sliding, angles, np.unwrap(angles, axis=0))


def _jumps(time: Array, angles: Array, least: float) -> Mask:
    """Which steps between rows are far from what the speeds around them predict."""
    steps, found = np.diff(time), np.zeros(len(time) - 1, dtype=bool)
    for column in angles.T:
        speeds = np.diff(column) / steps
        low, middle, high = (ndimage.rank_filter(speeds, r, 11, mode="mirror") for r in (2, 5, 8))
        surprise = np.abs(speeds - middle) * steps
        usual = (high - low) * np.maximum(steps, np.median(steps))
        found |= surprise > least + 2 * usual + 4 * np.quantile(surprise, 0.75)
    return found


def _despiked(torques: Array) -> Array:
    """Replace lone readings far outside the torques' range. Smaller ones may be real."""
    middle = np.column_stack([ndimage.median_filter(x, 5, mode="mirror") for x in torques.T])
    wild = np.abs(torques - middle) > 2 * np.ptp(middle, axis=0)
    return np.where(wild & (np.ptp(middle, axis=0) > 0), middle, torques)


def choose_cutoff(stretches: list[Stretch], dt: float) -> float:
    """The least frequency in Hz whose top two octaves hold under 1% of the speeds' power below it.

    What lies further up is left out, since it is vibration, or noise that is not white.
    """
    cutoffs, sizes = [], []
    for stretch in sorted(stretches, key=lambda s: -len(s.time))[:50]:
        time = stretch.time - stretch.time[0]
        step = max(time[-1] / (len(time) - 1), 1e-3)
        turns = np.diff(_interpolate(time, stretch.angles, np.arange(0, time[-1], step)), axis=0)
        if len(turns) < 8:
            continue
        length = min(len(turns), round(4 / step))
        hertz, power = signal.welch(turns, 1 / step, nperseg=length, detrend=False, axis=0)
        # White noise in the angles has this shape once they are differenced.
        shape, high = np.sin(np.pi * hertz * step)[:, None] ** 2, hertz * step > 0.15
        noise = shape * np.median(power[high] / shape[high], axis=0)
        motion = np.where(power > 8 * noise, power, 0).sum(axis=1).cumsum()
        tried = np.flatnonzero(4 * hertz <= max(0.5 / dt, 4 * hertz[1]))[1:]
        below = np.interp(np.maximum(4 * hertz[tried], LEAST_CUTOFF), hertz, motion) + 1e-300
        shares = 1 - motion[tried] / below
        best = np.argmax(shares <= max(0.01, shares.min()))
        cutoffs.append(4 * hertz[tried[best]])
        sizes.append(below[best] * time[-1] / step**2 / length + 1e-300)
    if not cutoffs:
        return LEAST_CUTOFF
    cutoff = np.quantile(cutoffs, 0.75, weights=sizes, method="inverted_cdf")
    return max(round(float(cutoff), 1), LEAST_CUTOFF)


def smooth_all(stretches: list[Stretch], dt: float, cutoff: float) -> list[Motion]:
    """The motion of each stretch that is long enough to filter."""
    if (steps := sum(s.time[-1] - s.time[0] for s in stretches) / dt) > LONGEST:
        raise ValueError(f"The logs last {steps:,.0f} steps of dt, and the limit is {LONGEST:,}.")
    return [motion for stretch in stretches if (motion := _resample(stretch, dt, cutoff))]


def _resample(stretch: Stretch, dt: float, cutoff: float) -> Motion | None:
    """Smooth angles and torques alike, with no lag, and take states every ``dt``.

    Each torque holds until the next row. A stretch that is too short for the filter gives None.
    """
    time = stretch.time - stretch.time[0]
    typical = time[-1] / (len(time) - 1)
    each = max(math.ceil(dt / typical - 0.01), 1)  # grid points in a step
    cutoff = min(cutoff, 0.35 / max(typical, dt / each))
    trim = math.ceil(1 / cutoff / dt)  # The filter guesses at the ends.
    steps = int(time[-1] / dt + 1e-6)
    if steps <= 2 * trim or steps * each < 4:
        return None
    grid = np.linspace(0, steps * dt, steps * each + 1)
    held = np.cumsum(stretch.torques[:-1] * np.diff(time)[:, None], axis=0)
    impulses = np.column_stack([np.interp(grid, time, np.append(0, x)) for x in held.T])
    low_pass = signal.butter(4, cutoff, fs=each / dt, output="sos")

    def smooth(values: Array, ends: str) -> Array:
        padding = min(len(values) - 1, 4 * trim * each)
        smoothed: Array = signal.sosfiltfilt(low_pass, values, 0, ends, padding)
        return smoothed

    angles = CubicSpline(grid, smooth(_interpolate(time, stretch.angles, grid), "odd"))
    torques = smooth(np.diff(impulses, axis=0), "even").reshape(steps, each, -1).sum(axis=1) / dt
    at = grid[::each][trim:-trim]
    states = np.hstack([angles(at), angles(at, 1)])
    return Motion(stretch.log, stretch.name, stretch.time[0] + at, states, torques[trim:-trim])


def _interpolate(time: Array, angles: Array, grid: Array) -> Array:
    """Cubic if the rows are evenly spaced; where some are close, a cubic would amplify noise."""
    steps = np.diff(time)
    if steps.min() > 0.5 * np.median(steps):
        return np.asarray(CubicSpline(time, angles)(grid))
    return np.column_stack([np.interp(grid, time, column) for column in angles.T])


class Windows(NamedTuple):
    """Equally long pieces of motions, to be predicted from their first states."""

    states: Array  # (windows, steps + 1, states)
    torques: Array  # (windows, steps, driven joints)
    motion: Indices  # which motion each is from
    start: Indices  # and from which step


def windows(motions: list[Motion], steps: int, stride: int, most: int) -> Windows:
    """A window every ``stride`` steps, or ``most`` of them spread over all the motions."""
    starts = [np.arange(0, len(motion.torques) - steps + 1, stride) for motion in motions]
    owner = np.repeat(np.arange(len(motions)), [len(x) for x in starts])
    chosen = np.sort(np.random.default_rng(0).permutation(len(owner))[:most])
    places = list(zip(owner[chosen], np.concatenate(starts)[chosen], strict=True))
    return Windows(
        np.array([motions[m].states[k : k + steps + 1] for m, k in places]),
        np.array([motions[m].torques[k : k + steps] for m, k in places]),
        *np.array(places, dtype=np.int64).reshape(-1, 2).T,
    )


def coasting_errors(data: Windows, dt: float) -> Array:
    """How far each window's last angles are from where constant speed would take them."""
    angles, speeds = np.split(data.states, 2, axis=2)
    errors: Array = angles[:, -1] - angles[:, 0] - speeds[:, 0] * dt * data.torques.shape[1]
    return errors
