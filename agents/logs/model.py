"""A model that was fitted to a robot's logs: simulating, testing, saving and loading it."""

import dataclasses
import math
import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.dynamics.actuator import Actuator
from motorlearn.agents.dynamics.catalogue import RUNAWAY, make_arm_model
from motorlearn.agents.logs.arm import Arm
from motorlearn.agents.logs.cleaning import smooth_all, split, windows
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.coverage import Coverage, OutsideLogsWarning
from motorlearn.agents.logs.drive import Drive
from motorlearn.agents.logs.environment import FittedEnv
from motorlearn.agents.logs.geometry import read_geometry
from motorlearn.agents.logs.plants import GearedPlant, LearnedPlant, Plant
from motorlearn.agents.logs.reading import Sources, read_logs
from motorlearn.agents.logs.report import Report
from motorlearn.agents.logs.samples import middles
from motorlearn.agents.logs.timing import MEMORY, Timing
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.arrays import Array, Data
from motorlearn.files import PathLike, atomic_path
from motorlearn.options import check_number

FAR = 0.2  # of the states asked about. Fewer may be outside by chance.
TEST_STEPS = 20_000  # whose torques are predicted
TEST_WINDOWS = 2000


class FittedModel:
    """An arm's dynamics, from ``fit_model`` or ``load_model``. A state is angles, then speeds.

    Attributes:
        name: The kind of model.
        dt: Seconds a step.
        joints: How many there are.
        driven: The joint that each torque drives.
        gains: The torque at each of those joints for a unit in its log.
        delay, lag: The motors' dead time and time constant, in seconds.
        late: How long after they acted the torques were logged, if they were.
        losses: The share of each torque that its gears lose to friction.
        columns: Where its logs keep what.
        cutoff: The frequency in Hz at which they were smoothed.
        transitions: Some of the undisturbed (states, torques, next states) that it was fitted to.
        torque_limits: The largest smoothed torques in the logs.
        summary: The ``logs``, their unbroken ``stretches`` and ``seconds``, the ``disturbed`` share
            of their motion, the ``offsets`` that were added to each one's angles, and the ``doubt``
            of each torque: the standard error of its effect, as a share of it. On held-out parts of
            them, the RMS ``torque_errors``, and the ``motion_errors`` as shares of constant
            speed's. The joints that were ``left_out``, with why, and those that are ``reversed``
            from the geometry's. Whether the masses are ``in_si``.
    """

    def __init__(
        self,
        name: str,
        plant: Plant,
        timing: Timing,
        columns: Columns,
        cutoff: float,
        transitions: tuple[Array, Array, Array],
        torque_limits: Array,
        summary: Data,
        geometry: Data | None,
    ) -> None:
        self.name, self.dt, self.joints = name, plant.dt, len(columns.kept)
        self.driven, self.gains, self.losses = columns.driven, plant.gains, plant.losses
        (self.delay, self.lag), self.late = timing
        self.columns, self.cutoff, self.summary = columns, cutoff, summary
        self.transitions, self.torque_limits = transitions, torque_limits
        self._plant, self._timing, self._geometry = plant, timing, geometry

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_data, (self.to_data(),)

    def torque(self, angles: ArrayLike, speeds: ArrayLike, accelerations: ArrayLike) -> Array:
        """The torques that give these accelerations, in the logs' units and with their signs.

        Each argument is a row of the joints' values, or a batch of rows, and so is the result.
        """
        motion = self._rows("angles, speeds and accelerations", angles, speeds, accelerations)
        rows = motion.reshape(3, -1, self.joints)
        if self.name != "lagrangian":
            self._warn_outside(np.hstack([rows[0], rows[1]]))
        torques = self._plant.torques(rows)
        return torques if motion.ndim == 3 else torques[0]

    def mass_matrix(self, angles: ArrayLike) -> Array:
        """M(q), with the rotors' inertia, at one row of angles or at each of a batch."""
        rows = self._rows("angles", angles)[0]
        masses = self._plant.mass_matrices(rows.reshape(-1, self.joints))
        return masses if rows.ndim == 2 else masses[0]

    def _rows(self, names: str, *values: ArrayLike) -> Array:
        """The values stacked, once they are known to be alike and finite."""
        try:
            stacked = np.array(values, dtype=float, order="C")
        except (ValueError, TypeError):
            stacked = np.empty((0, 0))
        if self.joints == 1 and stacked.ndim == 1:
            stacked = stacked[:, None]
        if stacked.ndim not in (2, 3) or stacked.shape[-1] != self.joints:
            raise ValueError(
                f"The {names} must be numbers of the shape ({self.joints},), or all of one shape "
                f"(rows, {self.joints})."
            )
        if not math.isfinite(stacked.sum()):
            raise ValueError(f"The {names} must be finite.")
        return stacked

    def simulate(
        self, state: ArrayLike, torques: ArrayLike, earlier: ArrayLike | None = None
    ) -> Array:
        """The states (steps + 1, states) under ``torques`` (steps, driven), each held ``dt``.

        These are the torques as they reach the joints. Given the ``earlier`` commands (steps,
        driven), of which the first had long been held, they are commands too, and come through the
        ``delay`` and ``lag``. With a leading axis on each argument, it simulates a batch.
        Diverging is an error.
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
        if earlier is not None:
            torques = self._delivered(np.asarray(earlier, dtype=float), torques)
        batch = state.ndim == 2
        states = self._run(state, torques) if batch else self._run(state[None], torques[None])[0]
        if np.isinf(states).any():
            step = np.nonzero(np.isinf(states))[-2].min()
            raise ValueError(f"The model diverges at step {step}, too far from what its logs show.")
        if self.name != "lagrangian":
            self._warn_outside(states)
        return states

    def _delivered(self, earlier: Array, commands: Array) -> Array:
        if earlier.ndim < commands.ndim:
            earlier = earlier[..., None]
        alike = earlier.shape[:-2] + earlier.shape[-1:] == commands.shape[:-2] + commands.shape[-1:]
        if not (alike and earlier.ndim > 1 and earlier.size and np.isfinite(earlier).all()):
            raise ValueError("earlier must be finite, like torques, and of at least one step.")
        recent = earlier[..., -math.ceil(MEMORY / self.dt) :, :]
        # The actuator takes steps first, and treats each other entry as a motor.
        steps = np.moveaxis(np.concatenate([recent, commands], axis=-2), -2, 0)
        columns = steps.reshape(len(steps), -1)
        delivered = self._timing.actuator.delivered(columns, self.dt, columns[0])
        return np.moveaxis(delivered.reshape(steps.shape)[recent.shape[-2] :], 0, -2)

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.transitions[0])

    def _warn_outside(self, states: Array) -> None:
        if self._coverage.outside(states).mean() > FAR:
            warnings.warn(
                f"This {self.name} model is asked about states far from its logs, where it may be "
                "worse than no model. A lagrangian model holds there.",
                OutsideLogsWarning,
                stacklevel=3,
            )

    def _run(self, starts: Array, torques: Array) -> Array:
        """The states, which are infinite once a speed runs away."""
        with np.errstate(over="ignore", invalid="ignore"):
            states = self._plant.simulate(starts, torques)
        lost = ~(np.abs(states[..., self.joints :]) < RUNAWAY).all(axis=2)
        states[np.logical_or.accumulate(lost, axis=1)] = np.inf
        return states

    def test(
        self, logs: Sources, horizon: float = 0.2, torque_logs: Sources | None = None
    ) -> Report:
        """Predict these logs' torques, and ``horizon`` seconds of motion from every half of that.

        They have the fitted logs' layout. If those were arrays, that is a dict of them by name.
        """
        steps = round(check_number("horizon", horizon, self.dt, 10_000 * self.dt) / self.dt)
        read = read_logs(logs, self.columns, torque_logs)
        stretches = [part for log in read for part in split(log, self.dt)]
        motions = self._timing.applied(smooth_all(stretches, self.dt, self.cutoff), self.dt)
        if not any(len(motion.torques) >= steps for motion in motions):
            raise ValueError(
                f"No unbroken stretch of these logs is long enough to test {horizon} s."
            )
        data = windows(motions, steps, max(steps // 2, 1), min(TEST_WINDOWS, 100_000 // steps))
        predicted = self._run(data.states[:, 0], data.torques)
        samples = middles(motions, self.dt)
        samples = samples.take(np.arange(0, len(samples.log), len(samples.log) // TEST_STEPS + 1))
        outside = 0.0
        if self.name != "lagrangian":
            outside = float(self._coverage.outside(data.states[:, 0]).mean())
        with np.errstate(over="ignore", invalid="ignore"):
            torques = self._plant.torques(samples.motion)
        return Report(self.columns, self.dt, motions, data, predicted, samples, torques, outside)

    def make_env(self, **options: Any) -> FittedEnv:
        """This model as a Gymnasium environment. See ``FittedEnv`` for the options."""
        return FittedEnv(self, **options)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. ``load_model`` reads it."""
        write_archive(path, "model", self.to_data())

    def save_urdf(self, path: PathLike) -> None:
        """Write the URDF that was given as its geometry, with the fitted inertias and friction."""
        if self._geometry is None or not isinstance(self._plant, GearedPlant):
            raise ValueError(
                "Only a model that was fitted with a geometry can be written as a URDF."
            )
        if not self.summary["in_si"]:
            raise ValueError(
                "The torques' scales had to be fitted, so the masses are not in kg. To write a "
                "URDF, give what turns each column into N·m (--torque-constants)."
            )
        arm, text = self._plant.arm, self._geometry["text"].tobytes()
        geometry = read_geometry(text, self._geometry["names"], self._geometry["held"])
        with atomic_path(path) as scratch:
            scratch.write_bytes(geometry.written(arm.moments, arm.joint_rotors))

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
            "timing": (self.delay, self.lag, self.late),
            "geometry": self._geometry,
        } | self._plant.to_data()

    @classmethod
    def from_data(cls, data: Data) -> Self:
        columns = Columns(**data["columns"])
        plant: Plant
        if data["arm"] is None:
            learned = make_arm_model(data["name"], len(columns.kept), data["driven"], data["dt"])
            learned.restore(data["learned"])
            plant = LearnedPlant(learned, Drive(data["driven"], data["losses"]))
        else:
            plant = GearedPlant(Arm(**data["arm"]).checked(len(columns.kept)), data["dt"])
        delay, lag, late = data["timing"]
        keys = "cutoff", "transitions", "torque_limits", "summary", "geometry"
        timing = Timing(Actuator(delay, lag), late)
        return cls(data["name"], plant, timing, columns, *(data[key] for key in keys))


def load_model(path: PathLike) -> FittedModel:
    """Load a model that ``motorlearn fit`` or ``FittedModel.save`` wrote."""
    return FittedModel.from_data(read_archive(path, "model"))
