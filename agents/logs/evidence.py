"""The logs as a model is fitted to them and judged on them: single steps, and windows of 0.2 s."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.rigid_series import LONGEST_SERIES
from motorlearn.agents.logs.arm_prior import rms
from motorlearn.agents.logs.cleaning import Motion, Windows, coasting_errors, windows
from motorlearn.agents.logs.identification import moving
from motorlearn.agents.logs.plants import Plant
from motorlearn.agents.logs.samples import Samples, held_out, middles
from motorlearn.arrays import Array, Indices, Mask

WINDOW = 0.2  # seconds of prediction that a model is fitted to
MOST_WINDOWS = 500
MOST_STEPS = 4000  # that a model is fitted to
JUDGED_STEPS = 600


class Errors(NamedTuple):
    """A model's errors on some part of the logs.

    Attributes:
        whole: Each torque's RMS error.
        torque: The same, with pushes cut down to size.
        motion: Each angle's, at the end of a window, as a share of constant speed's.
        diverges: Whether each joint is half a turn out in over a tenth of the windows.
    """

    whole: Array
    torque: Array
    motion: Array
    diverges: Mask


class Evidence:
    """Samples of these motions."""

    def __init__(self, motions: list[Motion], dt: float) -> None:
        self.motions, self.dt, self.joints = motions, dt, motions[0].states.shape[1] // 2
        self.owners = np.unique([motion.log for motion in motions], return_inverse=True)[1]
        self._firsts = np.cumsum([0, *(len(motion.torques) for motion in motions)])
        self.seconds = float(self._firsts[-1] * dt)

    def shifted(self, offsets: Array) -> "Evidence":
        """With these offsets added to each log's angles."""
        shifts = np.hstack([offsets, 0 * offsets])[self.owners]
        pairs = zip(self.motions, shifts, strict=True)
        return Evidence([x._replace(states=x.states + shift) for x, shift in pairs], self.dt)

    @cached_property
    def places(self) -> Indices:
        """Which of all the steps are the ``steps``. Few of them are at rest."""
        states = np.concatenate([motion.states[:-1] for motion in self.motions])
        keys = np.random.default_rng(0).exponential(size=len(states)) / moving(states)
        return np.sort(np.argsort(keys)[: min(MOST_STEPS, 15_000 // self.joints)])

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        """States, torques and next states."""
        return (
            np.concatenate([motion.states[:-1] for motion in self.motions])[self.places],
            np.concatenate([motion.torques for motion in self.motions])[self.places],
            np.concatenate([motion.states[1:] for motion in self.motions])[self.places],
        )

    @property
    def seen(self) -> Mask:
        """Which of the ``steps`` a trial fit may use."""
        return ~held_out(self.places, self._firsts[-1])

    @cached_property
    def samples(self) -> Samples:
        return middles(self.motions, self.dt).thinned(3 * JUDGED_STEPS)

    @cached_property
    def windows(self) -> Windows:
        """Those that a model is judged on."""
        lengths = np.diff(self._firsts)
        typical = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
        length = max(min(round(WINDOW / self.dt), int(typical) // 2), 1)
        most = min(MOST_WINDOWS, 20_000 // length)
        return windows(self.motions, length, max(length // 4, 1), most)

    def fitting_windows(self) -> Windows:
        """A long chain's many numbers need many windows, which are short so as to cost no more."""
        if self.joints <= LONGEST_SERIES:
            return self.windows
        short = max(self.windows.torques.shape[1] // 6, 1)
        return windows(self.motions, short, short, min(3 * MOST_WINDOWS, 15_000 // short))

    @cached_property
    def unseen(self) -> Windows:
        """The ``windows`` that a trial fit has not seen, unless the logs are too short for any."""
        data, total = self.windows, self._firsts[-1]
        starts = self._firsts[data.motion] + data.start
        inside = held_out(starts, total) & held_out(starts + data.torques.shape[1] - 1, total)
        return Windows._make(part[inside] for part in data) if inside.any() else data

    def errors(self, plant: Plant, unseen: bool) -> Errors:
        """On all of the logs, or on what a trial fit has not seen."""
        samples, data = self.samples, self.unseen if unseen else self.windows
        if unseen and (rows := held_out(samples.place, self._firsts[-1])).any():
            samples = samples.take(np.flatnonzero(rows))
        misses = np.abs(np.nan_to_num(plant.torques(samples.motion) - samples.torques, nan=1e9))
        usual = np.minimum(misses, 4 * np.median(misses, axis=0))
        ends, sizes = (
            np.abs(end_errors(plant, data)),
            np.abs(coasting_errors(data, self.dt)) + 1e-12,
        )
        shares = np.quantile(ends / sizes, 0.5, axis=0, weights=sizes, method="inverted_cdf")
        return Errors(rms(misses), rms(usual), shares, np.mean(ends > np.pi, axis=0) > 0.1)


def end_errors(plant: Plant, data: Windows) -> Array:
    """The errors of angle at the windows' ends."""
    ends = plant.simulate(data.states[:, 0], data.torques)[:, -1]
    errors: Array = np.hsplit(np.nan_to_num(ends - data.states[:, -1], nan=1e3), 2)[0]
    return errors.clip(-1e3, 1e3)
