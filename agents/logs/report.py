"""How well a fitted model predicts measured motion."""

from dataclasses import dataclass, field

import numpy as np

from motorlearn.agents.logs.cleaning import Motion, Windows
from motorlearn.arrays import Array
from motorlearn.files import PathLike, atomic_path

PLOTTED = 4  # stretches
PLOTTED_WINDOWS = 50  # lengths of a window, in each


@dataclass(frozen=True)
class Report:
    """Open-loop predictions from many starts, beside the smoothed measurements."""

    angles: tuple[str, ...]
    dt: float
    motions: list[Motion] = field(repr=False)
    measured: Windows = field(repr=False)
    predicted: Array = field(repr=False)  # (windows, steps + 1, states)

    @property
    def times(self) -> Array:
        """Seconds from a start."""
        return np.arange(self.predicted.shape[1], dtype=float) * self.dt

    @property
    def errors(self) -> Array:
        """The RMS error of each angle at each of ``times``, (steps + 1, joints)."""
        return self._errors(self.predicted[..., : len(self.angles)])

    @property
    def error(self) -> float:
        """The RMS angle error at the horizon, pooled over the joints."""
        return float(np.sqrt(np.mean(self.errors[-1] ** 2)))

    @property
    def constant_speed_errors(self) -> Array:
        """``errors`` for a prediction that needs no model."""
        angles, speeds = np.split(self.measured.states[:, :1], 2, axis=2)
        return self._errors(angles + speeds * self.times[:, None])

    def plot(self, path: PathLike) -> None:
        """Draw the predictions over the measured angles, for the longest stretches."""
        from matplotlib.figure import Figure

        data, joints = self.measured, len(self.angles)
        shown = sorted(sorted(set(data.motion), key=lambda m: -len(self.motions[m].time))[:PLOTTED])
        figure = Figure(figsize=(11, 0.6 + 1.9 * joints * len(shown)), layout="constrained")
        grid = figure.subplots(len(shown) * joints, squeeze=False).reshape(-1, joints)
        for index, axes in zip(shown, grid, strict=True):
            motion, own = self.motions[index], np.flatnonzero(data.motion == index)
            first = data.start[own[0]]
            span = slice(first, first + PLOTTED_WINDOWS * len(self.times))
            own = own[data.start[own] + len(self.times) <= span.stop]
            times = motion.time[data.start[own]] + self.times[:, None]
            for joint, axis in enumerate(axes):
                measured = axis.plot(motion.time[span], motion.states[span, joint], "0.7", lw=3)
                predicted = axis.plot(times, self.predicted[own, :, joint].T, "C3", lw=1)
                axis.set_ylabel(f"{self.angles[joint]} (rad)", parse_math=False)
            axes[0].set_title(motion.name, parse_math=False, fontsize="medium")
        grid[-1, -1].set_xlabel("Time (s)")
        labels = ["Measured", f"Predicted for {self.times[-1]:g} s from each start"]
        figure.legend([*measured, predicted[0]], labels, loc="outside upper center", ncols=2)
        with atomic_path(path) as scratch:
            figure.savefig(scratch, dpi=120)

    def _errors(self, angles: Array) -> Array:
        misses = angles - self.measured.states[..., : len(self.angles)]
        errors: Array = np.sqrt(np.mean(misses**2, axis=0))
        return errors
