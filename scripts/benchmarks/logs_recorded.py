"""``fit`` on the published logs of real robots, beside least squares. See docs/robot-logs.md."""

import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from motorlearn.agents.dynamics.newton_euler import FIELDS, MOMENTS, ROTOR
from motorlearn.agents.dynamics.rigid_design import torque_design
from motorlearn.agents.logs.arm import GRAVITY, pack_chain
from motorlearn.agents.logs.fitting import fit_model
from motorlearn.agents.logs.geometry import read_geometry
from motorlearn.agents.logs.model import FittedModel
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

STEP = 0.002  # to which a test is resampled
# The datasheets' modified Denavit–Hartenberg tables: a and d in metres, and α in degrees.
PANDA = (
    (0, 0, 0, 0.0825, -0.0825, 0, 0.088),
    (0.333, 0, 0.316, 0, 0.384, 0, 0),
    (0, -90, 90, 90, -90, 90, 90),
)
KUKA = ((0,) * 7, (0, 0, 0.4, 0, 0.39, 0, 0), (0, 90, -90, -90, 90, 90, -90))


class Recording(NamedTuple):
    time: Array
    angles: Array
    torques: Array

    def parts(self) -> tuple["Recording", "Recording"]:
        """The first 70%, and the rest."""
        cut = int(0.7 * len(self.time))
        return Recording(*(x[:cut] for x in self)), Recording(*(x[cut:] for x in self))

    def smoothed(self, hertz: float, trim: int) -> tuple[Array, Array]:
        """Angles, speeds and accelerations, (3, rows, joints), and torques."""
        grid = np.arange(self.time[0], self.time[-1], STEP)
        low_pass = signal.butter(3, hertz, fs=1 / STEP, output="sos")
        angles, torques = (
            signal.sosfiltfilt(low_pass, [np.interp(grid, self.time, x) for x in values.T]).T
            for values in self[1:]
        )
        speeds = np.gradient(angles, STEP, axis=0)
        motion = np.stack([angles, speeds, np.gradient(speeds, STEP, axis=0)])
        inner = slice(trim, len(grid) - trim)
        return motion[:, inner], torques[inner]

    def fit(self, **options: Any) -> FittedModel:
        return fit_model(time=self.time, angles=self.angles, torques=self.torques, **options)


def torque_error(predicted: Array, measured: Array) -> float:
    return float(100 * np.linalg.norm(predicted - measured) / np.linalg.norm(measured))


def motion_errors(model: FittedModel, test: Recording) -> tuple[Array, Array]:
    """Each joint's RMS error after 0.2 s from a start every 0.1 s, and constant speed's."""
    (angles, speeds, _), torques = test.smoothed(8, 0)
    starts, n = np.arange(0, len(angles) - 100, 50), model.joints
    steps = starts[:, None] + 5 * np.arange(20)
    held = (torques[steps + 2] + torques[steps + 3]) / 2
    ends = model.simulate(np.hstack([angles, speeds])[starts], held)[:, -1, :n]
    ours, coasting = (
        np.sqrt(np.mean((x - angles[starts + 100]) ** 2, axis=0))
        for x in (ends, angles[starts] + 0.2 * speeds[starts])
    )
    return ours, coasting


def urdf_of(table: tuple[tuple[float, ...], ...]) -> str:
    parts = ['<link name="link0"/>']
    for joint, (a, d, degrees) in enumerate(zip(*table, strict=True), 1):
        twist = np.radians(degrees)
        parts.append(
            f'<link name="link{joint}"/><joint name="joint{joint}" type="continuous">'
            f'<origin xyz="{a} {-d * np.sin(twist)} {d * np.cos(twist)}" rpy="{twist} 0 0"/>'
            f'<parent link="link{joint - 1}"/><child link="link{joint}"/>'
            '<axis xyz="0 0 1"/></joint>'
        )
    return f'<robot name="arm">{"".join(parts)}</robot>'


def least_squares(urdf: str, training: Recording, motion: Array) -> Array:
    """The usual regression, on the links' moments, rotor inertia, two frictions and an offset."""
    joints = motion.shape[2]
    known = read_geometry(urdf.encode(), tuple(f"joint{j + 1}" for j in range(joints)), {})
    up = np.array([0, 0, GRAVITY])
    chain = pack_chain(known.sliding, up, np.hstack([known.axes, known.positions]))

    def regressors(motion: Array) -> Array:
        inputs = np.ascontiguousarray(encode(np.hstack([motion[0], motion[1]]), joints))
        links = torque_design(chain, inputs, np.ascontiguousarray(motion[2]))[..., 3:]
        moments = links.reshape(-1, joints, FIELDS)[..., MOMENTS:ROTOR].reshape(-1, 10 * joints)
        own = motion[2], motion[1], np.sign(motion[1]), np.ones_like(motion[1])
        return np.hstack(
            [moments, *((x[..., None] * np.eye(joints)).reshape(-1, joints) for x in own)]
        )

    seen, torques = training.smoothed(4, 200)
    weights = np.linalg.lstsq(regressors(seen[:, ::5]), torques[::5].ravel(), rcond=1e-10)[0]
    return np.asarray(regressors(motion) @ weights).reshape(-1, joints)


def recorded_rows(folder: Path) -> Iterator[Row]:
    arms = folder / "arms"
    time, *rest = (np.loadtxt(arms / f"panda/{x}.txt") for x in ("time", "positions", "torques"))
    panda = Recording(time, *(values.reshape(-1, 7) for values in rest))
    yield from _torque_rows("Panda", *panda.parts(), PANDA)
    runs = (np.load(arms / f"kuka_lwr/measurements_{run}.npz") for run in (1, 3))
    first, third = (Recording(x["times"], x["positions"], x["torques"]) for x in runs)
    yield from _torque_rows("KUKA", first, third, KUKA)

    gears = np.diag([32.0, 32, 45, -48, 45, 32])
    gears[5, 4] = 32
    angles, torques = (
        pd.read_csv(arms / f"tx40/{x}_data.csv").values for x in ("pos_read", "curr")
    )
    motors = Recording(np.arange(len(angles)) / 5000, angles, torques)
    model = motors.parts()[0].fit(gear_ratios=gears)
    test = Recording(motors.time, angles @ np.linalg.inv(gears).T, torques @ gears).parts()[1]
    yield _torque_row("TX40", model, test)
    for joint, (ours, peer) in enumerate(zip(*motion_errors(model, test), strict=True), 1):
        yield Row(f"TX40, joint {joint}: error after 0.2 s", ours, "rad", "constant speed", peer)

    angles, torques = (pd.read_csv(arms / f"tiago/{x}.csv").values for x in ("position", "effort"))
    training, test = Recording(angles[:, 0], angles[:, 1:], torques[:, 1:]).parts()
    model = training.fit(sliding=1)
    kept = model.columns.kept
    test = Recording(test.time, test.angles[:, kept], test.torques[:, kept])
    yield _torque_row(f"TIAGo, {model.joints} joints", model, test)
    yield _motion_row("TIAGo", model, test)

    files = [folder / f"double_pendulum/sysid_{run}.csv" for run in ("02", "12", "13", "01")]
    names = ["pos_meas1", "pos_meas2"], ["tau_meas1", "tau_meas2"]
    table, model = pd.read_csv(files[3]), fit_model(files[:3], angles=names[0], torques=names[1])
    test = Recording(table["time"].values, *(table[columns].values for columns in names))
    yield _motion_row("Double pendulum", model, test)


def _torque_row(name: str, model: FittedModel, test: Recording, peer: float | None = None) -> Row:
    motion, measured = test.smoothed(4, 200)
    ours, label = torque_error(model.torque(*motion), measured), "least squares, with geometry"
    return Row(f"{name}: torque error", ours, "%", label * (peer is not None), peer)


def _motion_row(name: str, model: FittedModel, test: Recording) -> Row:
    ours, peer = (float(np.sqrt(np.mean(x**2))) for x in motion_errors(model, test))
    return Row(f"{name}: error after 0.2 s", ours, "rad", "constant speed", peer)


def _torque_rows(name: str, training: Recording, test: Recording, table: Any) -> Iterator[Row]:
    motion, measured = test.smoothed(4, 200)
    peer = torque_error(least_squares(urdf_of(table), training, motion), measured)
    model = training.fit()
    yield _torque_row(name, model, test, peer)
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "arm.urdf")).write_text(urdf_of(table))
        yield _torque_row(f"{name}, with geometry", training.fit(geometry=path), test, peer)
    yield _motion_row(name, model, test)
    yield Row(f"{name}: fit", cpu_seconds(training.fit, 1), "s", peak_mb=peak_mb(training.fit))
    one_row = partial(model.torque, *motion[:, 0])
    yield Row(f"{name}: torque of one row", 1e3 * min(timeit.repeat(one_row, number=1000)), "µs")
