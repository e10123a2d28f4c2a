"""How well a fitted model predicts measured motion."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from motorlearn.agents.logs.cleaning import Motion, Windows
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.samples import Samples
from motorlearn.arrays import Array
from motorlearn.files import PathLike, atomic_path

PLOTTED = 8  # rows of panels, or as many as one stretch needs
PLOTTED_WINDOWS = 50  # lengths of a window, in each


@dataclass(frozen=True)
class Report:
    """Open-loop predictions from many starts, and predicted torques, beside smoothed measurements.

    Attributes:
        outside: The share of the starts that are far from the logs of a ``hyperbf`` or ``lwr``.
    """

    columns: Columns = field(repr=False)
    dt: float
    motions: list[Motion] = field(repr=False)
    measured: Windows = field(repr=False)
    predicted: Array = field(repr=False)  # (windows, steps + 1, states)
    samples: Samples = field(repr=False)
    torques: Array = field(repr=False)  # predicted for the samples
    outside: float

    @property
    def angles(self) -> tuple[str, ...]:
        return self.columns.joints

    @property
    def torque_errors(self) -> Array:
        """Each torque's RMS error."""
        return np.asarray(np.sqrt(np.mean((self.torques - self.samples.torques) ** 2, axis=0)))

    @property
    def torque_sizes(self) -> Array:
        """Each measured torque's RMS."""
        return np.asarray(np.sqrt(np.mean(self.samples.torques**2, axis=0)))

    @property
    def torque_error(self) -> float:
        """‖predicted − measured‖ / ‖measured‖, over all the torques."""
        return float(np.linalg.norm(self.torque_errors) / np.linalg.norm(self.torque_sizes))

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
        """Draw predicted over measured angles and torques, for the longest stretches."""
        from matplotlib.figure import Figure

        joints = len(self.angles)
        longest = sorted(set(self.measured.motion), key=lambda m: -len(self.motions[m].time))
        shown = sorted(longest[: min(max(PLOTTED // joints, 1), 4)])
        figure = Figure(figsize=(14, 0.8 + 1.7 * joints * len(shown)), layout="constrained")
        grid = figure.subplots(len(shown) * joints, 2, squeeze=False).reshape(-1, joints, 2)
        for index, axes in zip(shown, grid, strict=True):
            span = self._draw_angles(index, axes[:, 0])
            self._draw_torques(index, span, axes[:, 1])
            axes[0, 0].set_title(self.motions[index].name, parse_math=False, fontsize="medium")
        for axis in grid[-1, -1]:
            axis.set_xlabel("Time (s)")
        lines = [*grid[0, 0, 0].lines[:2], grid[0, self.columns.driven[0], 1].lines[1]]
        ahead = f"Predicted for {self.times[-1]:g} s from each start"
        labels = ["Measured", ahead, "Torque predicted from the measured motion"]
        figure.legend(lines, labels, loc="outside upper center", ncols=3)
        with atomic_path(path) as scratch:
            figure.savefig(scratch, dpi=110, bbox_inches="tight")

    def _draw_angles(self, index: int, axes: Any) -> slice:
        """Returns the steps of this motion that are drawn."""
        data, motion = self.measured, self.motions[index]
        own = np.flatnonzero(data.motion == index)
        # A long run is shown from where it starts to move.
        speeds = np.abs(data.states[own, 0, len(axes) :]).sum(axis=1)
        length = PLOTTED_WINDOWS * len(self.times)
        first = data.start[own[np.argmax(speeds >= 0.2 * speeds.max())]]
        first = min(first, max(len(motion.time) - length, 0))
        own = own[
            (data.start[own] >= first) & (data.start[own] + len(self.times) <= first + length)
        ]
        span, times = (
            slice(first, first + length),
            motion.time[data.start[own]] + self.times[:, None],
        )
        for joint, axis in enumerate(axes):
            axis.plot(motion.time[span], motion.states[span, joint], "0.7", lw=3)
            axis.plot(times, self.predicted[own, :, joint].T, "C3", lw=1)
            unit = "m" if self.columns.kept[joint] in self.columns.sliding else "rad"
            axis.set_ylabel(_label(f"{self.angles[joint]} ({unit})"), parse_math=False)
        return span

    def _draw_torques(self, index: int, span: slice, axes: Any) -> None:
        motion, driven = self.motions[index], self.columns.driven
        steps = self.samples.place - sum(len(x.torques) for x in self.motions[:index])
        rows = (steps >= span.start) & (steps < min(span.stop, len(motion.torques)))
        times = motion.time[steps[rows]] + self.dt / 2
        for joint, axis in enumerate(axes):
            if joint not in driven:
                axis.set_axis_off()
                continue
            motor = driven.index(joint)
            axis.plot(times, self.samples.torques[rows, motor], "0.7", lw=3)
            axis.plot(times, self.torques[rows, motor], "C0", lw=1)
            axis.set_ylabel(_label(self.columns.motors[motor]), parse_math=False)

    def _errors(self, angles: Array) -> Array:
        misses = angles - self.measured.states[..., : len(self.angles)]
        errors: Array = np.sqrt(np.mean(misses**2, axis=0))
        return errors


def _label(text: str) -> str:
    return textwrap.fill(text.strip("- "), 20)
