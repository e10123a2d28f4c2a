"""A model that was fitted to a robot's logs: simulating, testing, saving and loading it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.dynamics.catalogue import RUNAWAY, make_arm_model
from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.logs.cleaning import smooth_all, split, windows
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.logs.environment import FittedEnv
from motorlearn.agents.logs.reading import Columns, Source, read_logs
from motorlearn.agents.logs.report import Report
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.arrays import Array, Data
from motorlearn.files import PathLike
from motorlearn.options import check_number

TEST_WINDOWS = 2000


class FittedModel:
    """An arm's dynamics, from ``fit_model`` or ``load_model``. A state is angles, then speeds.

    Attributes:
        name: The kind of model.
        dt: Seconds a step.
        joints: How many there are.
        driven: The joint that each torque drives.
        losses: The share of each torque that its gears lose to friction.
        columns: Where its logs keep what.
        cutoff: The frequency in Hz at which they were smoothed.
        transitions: Some of the undisturbed (states, torques, next states) that it was fitted to.
        torque_limits: The largest smoothed torques in the logs.
        summary: The ``logs``, their unbroken ``stretches`` and ``seconds``, the ``disturbed`` share
            of their motion, the ``offsets`` that were added to each one's angles, and the ``doubt``
            of each torque: the standard error of its effect, as a share of it.
    """

    def __init__(
        self,
        name: str,
        learned: MotionModel,
        drive: Drive,
        columns: Columns,
        cutoff: float,
        transitions: tuple[Array, Array, Array],
        torque_limits: Array,
        summary: Data,
    ) -> None:
        self.name, self.dt, self.joints = name, learned.form.dt, learned.form.angles
        self.driven, self.losses = drive
        self.columns, self.cutoff, self.summary = columns, cutoff, summary
        self.transitions, self.torque_limits = transitions, torque_limits
        self._learned, self._drive, self._dynamics = (
            learned,
            drive,
            learned.dynamics(),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_data, (self.to_data(),)

    def simulate(self, state: ArrayLike, torques: ArrayLike) -> Array:
        """The states (steps + 1, states) under ``torques`` (steps, driven), each held ``dt``.

        With a leading axis on both arguments, it simulates a batch. Diverging is an error.
        """
        state, torques = np.asarray(state, dtype=float), np.asarray(torques, dtype=float)
        size, motors = 2 * self.joints, len(self.driven)
        if state.ndim not in (1, 2) or state.shape[-1] != size:
            raise ValueError(f"A state is {size} numbers, angles then speeds, not {state.shape}.")
        if torques.ndim == state.ndim and (motors == 1 or not torques.size):
            torques = torques.reshape(*torques.shape, motors)
        if torques.shape[:-2] != state.shape[:-1] or torques.shape[state.ndim :] != (motors,):
            wanted = ", ".join(map(str, (*state.shape[:-1], "steps", motors)))
            raise ValueError(f"torques must have the shape ({wanted}), not {torques.shape}.")
        if not (np.isfinite(state).all() and np.isfinite(torques).all()):
            raise ValueError("The state and the torques must be finite.")
        batch = state.ndim == 2
        states = self._run(state, torques) if batch else self._run(state[None], torques[None])[0]
        if np.isinf(states).any():
            step = np.nonzero(np.isinf(states))[-2].min()
            raise ValueError(f"The model diverges at step {step}, too far from what its logs show.")
        return states

    def _run(self, starts: Array, torques: Array) -> Array:
        """The states, which are infinite once a speed runs away."""
        with np.errstate(over="ignore", invalid="ignore"):
            states = self._drive.simulate(self._dynamics, starts, torques)
        lost = ~(np.abs(states[..., self.joints :]) < RUNAWAY).all(axis=2)
        states[np.logical_or.accumulate(lost, axis=1)] = np.inf
        return states

    def test(self, logs: Source | Sequence[Source], horizon: float = 0.2) -> Report:
        """Predict ``horizon`` seconds of these logs' motion, from a start every half of that."""
        steps = round(check_number("horizon", horizon, self.dt, 10_000 * self.dt) / self.dt)
        stretches = [part for log in read_logs(logs, self.columns) for part in split(log, self.dt)]
        motions = smooth_all(stretches, self.dt, self.cutoff)
        if not any(len(motion.torques) >= steps for motion in motions):
            raise ValueError(
                f"No unbroken stretch of these logs is long enough to test {horizon} s."
            )
        data = windows(motions, steps, max(steps // 2, 1), min(TEST_WINDOWS, 100_000 // steps))
        predicted = self._run(data.states[:, 0], data.torques)
        return Report(self.columns.angles, self.dt, motions, data, predicted)

    def make_env(self, **options: Any) -> FittedEnv:
        """This model as a Gymnasium environment. See ``FittedEnv`` for the options."""
        return FittedEnv(self, **options)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. ``load_model`` reads it."""
        write_archive(path, "model", self.to_data())

    def to_data(self) -> Data:
        return {
            "name": self.name,
            "dt": self.dt,
            "driven": self.driven,
            "losses": self.losses,
            "columns": dataclasses.asdict(self.columns),
            "cutoff": self.cutoff,
            "transitions": self.transitions,
            "torque_limits": self.torque_limits,
            "summary": self.summary,
            "learned": self._learned.to_data(),
        }

    @classmethod
    def from_data(cls, data: Data) -> Self:
        columns = Columns(**data["columns"])
        learned = make_arm_model(data["name"], len(columns.angles), data["driven"], data["dt"])
        learned.restore(data["learned"])
        rest = (data[key] for key in ("cutoff", "transitions", "torque_limits", "summary"))
        return cls(data["name"], learned, Drive(data["driven"], data["losses"]), columns, *rest)


def load_model(path: PathLike) -> FittedModel:
    """Load a model that ``motorlearn fit`` or ``FittedModel.save`` wrote."""
    return FittedModel.from_data(read_archive(path, "model"))
