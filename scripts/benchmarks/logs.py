"""Fitting models to robot logs: faults, delay, industrial arms, and a million rows.

The logs are simulated. If MOTORLEARN_LOGS names a folder of published ones, those are fitted too.
"""

import math
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from motorlearn.agents.dynamics.catalogue import MODELS
from motorlearn.agents.logs.columns import Columns
from motorlearn.agents.logs.fitting import fit_model
from motorlearn.agents.logs.model import FittedModel
from motorlearn.agents.logs.reading import read_logs
from motorlearn.arrays import Array
from motorlearn.kernel import jit
from motorlearn.scripts.benchmarks.logs_arms import build_rows
from motorlearn.scripts.benchmarks.logs_recorded import recorded_rows
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

STEP = 0.002
fit = partial(fit_model, angles="q1,q2", torques="u1,u2")


@jit()
def _swing(state: Array, torques: Array) -> Array:
    """A small hanging double pendulum with viscous and dry friction, by the midpoint rule."""
    states, x, at = np.empty((len(torques), 4)), state.copy(), state.copy()
    for k in range(len(torques)):
        for stage in range(2):
            q1, q2, v1, v2 = at[0], at[1], at[2], at[3]
            c, s, outer = 0.04 * np.cos(q2), 0.04 * np.sin(q2), 1.5 * np.sin(q1 + q2)
            a = torques[k, 0] - 2.5 * np.sin(q1) - outer + s * v2 * (2 * v1 + v2)
            b = torques[k, 1] - outer - s * v1 * v1
            a -= 0.05 * v1 + 0.08 * np.tanh(v1 / 0.05)
            b -= 0.03 * v2 + 0.05 * np.tanh(v2 / 0.05)
            m11, m12, m22 = 0.16 + 2 * c, 0.05 + c, 0.06
            det = m11 * m22 - m12 * m12
            rates = v1, v2, (m22 * a - m12 * b) / det, (m11 * b - m12 * a) / det
            for i in range(4):
                at[i] = x[i] + STEP * (0.5 + 0.5 * stage) * rates[i]
        for i in range(4):
            states[k, i] = x[i]
            x[i] = at[i]
    return states


def _torques(rng: np.random.Generator, rows: int) -> Array:
    waves = np.arange(rows)[:, None] * STEP
    hertz, phases = rng.uniform(0.1, 2.5, (2, 8, 2))
    return np.asarray(
        sum(0.25 * np.sin(2 * np.pi * (f * waves + p)) for f, p in zip(hertz, phases, strict=True))
    )


def make_log(seed: int, rows: int, faults: bool) -> pd.DataFrame:
    """A log from 14-bit encoders. Faults are pushes, spikes, lost rows, a gap and wrapping."""
    rng = np.random.default_rng(seed)
    torques, pushes = _torques(rng, rows), np.zeros((rows, 2))
    for start in rng.integers(rows, size=rows // 2000 * faults):
        pushes[start : start + 150] = rng.normal(0, 1.5, 2)
    tick = 2 * np.pi / 2**14
    angles = np.round(_swing(np.zeros(4), torques + pushes)[:, :2] / tick) * tick
    table = np.column_stack(
        [np.arange(rows) * STEP, angles, torques + rng.normal(0, 0.03, (rows, 2))]
    )
    if faults:
        spiked = rng.integers(rows, size=rows // 200)
        table[spiked, rng.integers(1, 5, len(spiked))] += rng.normal(0, 20, len(spiked))
        table[:, 1:3] %= 2 * np.pi
        kept = rng.random(rows) > 0.2
        kept[rows // 2 : rows // 2 + 200] = False
        table = table[kept]
    return pd.DataFrame(table, columns=["time", "q1", "q2", "u1", "u2"])


def true_errors(model: FittedModel) -> tuple[float, float]:
    """``_errors`` on an unseen exact run of the double pendulum."""
    held = _torques(np.random.default_rng(999), 10_005)[::5]
    return _errors(model, _swing(np.zeros(4), np.repeat(held, 5, axis=0))[::5], held)


def _errors(model: FittedModel, states: Array, torques: Array) -> tuple[float, float]:
    """The RMS angle error after 0.2 s, and that of constant speed."""
    n = model.joints
    starts, ends = states[:-20:20], states[20::20, :n]
    predicted = model.simulate(starts, torques[: 20 * len(starts)].reshape(-1, 20, n))[:, -1, :n]
    ours, coasting = (
        float(np.sqrt(np.mean((angles - ends) ** 2)))
        for angles in (predicted, starts[:, :n] + 0.2 * starts[:, n:])
    )
    return ours, coasting


def spatial_run(joints: int, seed: int, seconds: int) -> tuple[Array, Array, Array]:
    """Times, states and mid-step torques of a geared arm like an industrial one, from MuJoCo."""
    import mujoco

    rng, bodies, end = np.random.default_rng(joints), "", "0 0 0"
    for joint in range(joints):
        start, end = end, f"{rng.uniform(-0.04, 0.04)} 0 {rng.uniform(0.1, 0.25)}"
        bodies += (
            f'<body pos="{start}"><joint axis="0 {joint % 2} {1 - joint % 2}" damping="0.5" '
            f'armature="{0.3 - 0.04 * joint}"/><geom type="capsule" fromto="0 0 0 {end}" '
            f'size="0.04" mass="{4 - 0.4 * joint}" contype="0"/>'
        )
    world = f"<mujoco><worldbody>{bodies}{'</body>' * joints}</worldbody></mujoco>"
    arm = mujoco.MjModel.from_xml_string(world)
    rates, phases = np.random.default_rng(seed).uniform(0.3, 5, (2, 6, 1, joints))
    time, data, torques = np.arange(200 * seconds, dtype=float) * 0.005, mujoco.MjData(arm), []
    waves = 0.4 * np.minimum(1, 2 / rates) * np.exp(1j * (rates * time[:, None] + 4 * phases))
    motion = np.stack([((1j * rates) ** order * waves).imag.sum(axis=0) for order in range(3)], 1)
    for data.qpos, data.qvel, data.qacc in motion[1::2]:
        mujoco.mj_inverse(arm, data)
        torques.append(data.qfrc_inverse + 0.3 * np.tanh(data.qvel / 0.05))
    return time[::2], motion[::2, :2].reshape(-1, 2 * joints), np.array(torques)


def _spatial_rows(joints: int, seconds: int) -> Iterator[Row]:
    time, states, torques = spatial_run(joints, 31, seconds)
    tick, noise = 2 * np.pi / 2**15, np.random.default_rng(0).normal(0, 0.02, torques.shape)
    angles, motors = ([f"{letter}{joint}" for joint in range(joints)] for letter in "qu")
    parts = time, np.round(states[:, :joints] / tick) * tick, torques + noise * torques.std(axis=0)
    log = pd.DataFrame(np.column_stack(parts), columns=["time", *angles, *motors])
    once = partial(fit_model, log, angles=angles, torques=motors)
    ours, peer = _errors(once(), *spatial_run(joints, 999, 10)[1:])
    yield Row(
        f"{joints} joints, {seconds} s: error after 0.2 s", ours, "rad", "constant speed", peer
    )
    yield Row(f"Fit {joints} joints", cpu_seconds(once, 1), "s", peak_mb=peak_mb(once))


def delayed(log: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """The same motion, with each torque logged this long before it acts."""
    torques = log[["u1", "u2"]].shift(-round(seconds / STEP))
    return log.assign(**torques).dropna()


def _delay_rows(quick: bool) -> Iterator[Row]:
    logs = [make_log(seed, 10_000, False) for seed in range(11, 12 if quick else 16)]
    usual = np.array([true_errors(fit(log))[0] for log in logs])
    for milliseconds in (20,) if quick else (-10, 4, 10, 14, 20):
        errors = np.array([true_errors(fit(delayed(log, milliseconds / 1000)))[0] for log in logs])
        job = f"{milliseconds} ms of delay: error after 0.2 s"
        yield Row(job, float(np.median(errors)), "rad", "no delay", float(np.median(usual)))
        yield Row("  worst seed", float((errors / usual).max()), "× its error with none")


def run(quick: bool) -> Iterator[Row]:
    if folder := os.environ.get("MOTORLEARN_LOGS"):
        yield from recorded_rows(Path(folder))
    else:
        yield Row("Real robots: skipped, as MOTORLEARN_LOGS names no folder", math.nan, "")
    yield from _delay_rows(quick)
    for name in MODELS[-1:] if quick else MODELS:
        for faults in (False, True):
            logs = [make_log(seed, 10_000, faults) for seed in range(11, 12 if quick else 16)]
            ours, peer = np.median([true_errors(fit(log, model=name)) for log in logs], axis=0)
            job = f"{name}, 20 s {'with faults' if faults else 'clean'}: error after 0.2 s"
            yield Row(job, ours, "rad", "constant speed", peer)
    if find_spec("mujoco") is None:
        yield Row("Long chains: skipped, as MuJoCo is not installed", math.nan, "")
    else:
        for joints in (4,) if quick else (4, 7):
            yield from _spatial_rows(joints, 10 if quick else 30)
        yield from build_rows(quick)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for rows in (20_000,) if quick else (100_000, 1_000_000):
            make_log(21, rows * 5 // 4 + 2000, True)[:rows].to_csv(path, index=False)
            once = partial(fit, path)
            yield Row(f"Fit {rows:,} rows of CSV", cpu_seconds(once, 1), "s", peak_mb=peak_mb(once))
            read = partial(_read, path)
            peer = "pandas.read_csv", cpu_seconds(partial(pd.read_csv, path))
            yield Row("Reading alone", cpu_seconds(read, 2), "s", *peer, peak_mb(read))


def _read(path: Path) -> object:
    return list(read_logs(path, Columns("time", ("q1", "q2"), ("u1", "u2"))))
