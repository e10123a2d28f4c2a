"""HyperBF's accuracy and fitting time beside Gaussian processes (set MOTORLEARN_ROBOT_LOGS too)."""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import butter, filtfilt
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks import regression_problems as problems
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

PEER = "scikit-learn GP"
_STEP = 0.002  # s, to which logs are resampled


def exact_process(inputs: int) -> Any:
    """The best settings found for scikit-learn's Gaussian process on data without noise."""
    kernel = kernels.ConstantKernel(1.0, (1e-3, 1e6)) * kernels.RBF(np.ones(inputs), (0.05, 1e5))
    process = GaussianProcessRegressor(kernel, alpha=1e-6, normalize_y=True)
    return make_pipeline(MinMaxScaler((-1, 1)), process)


def noisy_process(inputs: int) -> Any:
    """An ARD Gaussian process with a noise term, started at a length that suits its inputs."""
    lengths = kernels.RBF(np.full(inputs, np.sqrt(inputs)), (0.05, 1e5))
    kernel = kernels.ConstantKernel() * lengths + kernels.WhiteKernel(0.1, (1e-8, 10.0))
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def run(quick: bool) -> Iterator[Row]:
    rows = 150 if quick else 1000
    HyperBF().fit(np.eye(3), np.arange(3.0)).predict(np.eye(3))  # Compile.
    yield from _thesis_tables(rows, sets=1 if quick else 5)
    rng = np.random.default_rng(0)
    for name, problem, noise, inputs in [
        ("Friedman", problems.friedman, 1.0, 8),
        ("five-link reach", problems.reach, 0.1, 16),
        ("Friedman", problems.friedman, 1.0, 32),
    ][: 1 if quick else None]:
        (X, y), (Q, truth) = problem(rng, rows, inputs), problem(rng, 2000, inputs)
        yield from _noisy(name, X, y + noise * rng.normal(size=rows), Q, truth)
    if folder := os.environ.get("MOTORLEARN_ROBOT_LOGS"):
        yield from _robot(Path(folder), rows)
    else:
        yield Row("Robot logs: skipped, as MOTORLEARN_ROBOT_LOGS is not set", np.nan, "")


def _contest(X: Array, Y: Array, Q: Array, truth: Array, peer: Any) -> list[tuple[float, float]]:
    """Our error and fitting time, then those of the peer, which fits each output by itself."""
    results = []
    for unfitted in (HyperBF(), peer(X.shape[1])):
        predicted, seconds = [], 0.0
        for y in Y.reshape(len(X), -1).T:
            model = clone(unfitted)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                seconds += cpu_seconds(partial(model.fit, X, y), repeats=1)
            predicted.append(model.predict(Q))
        error = problems.normalised_error(np.transpose(predicted).reshape(truth.shape), truth)
        results.append((error, seconds))
    return results


def _thesis_tables(rows: int, sets: int) -> Iterator[Row]:
    for name, problem, size, count, pooled in [
        ("Table 2.3", problems.inverse_dynamics, rows, sets, "worst"),
        ("Table 2.1", problems.rosenbrock, 40, 10, "mean"),
    ]:
        results = np.array(
            [
                _contest(*problem(rng, size), *problem(rng, size), exact_process)
                for rng in map(np.random.default_rng, range(count))
            ]
        )
        errors = results[:, :, 0]
        error, peer_error = errors.max(axis=0) if pooled == "worst" else errors.mean(axis=0)
        seconds, peer_seconds = results[:, :, 1].mean(axis=0)
        job = f"{name}, {size:,} rows"
        yield Row(f"{job}: {pooled} of {count} sets", error, "normalised error", PEER, peer_error)
        memory = peak_mb(partial(HyperBF().fit, *problem(np.random.default_rng(0), size)))
        yield Row(f"{job}: fit", seconds, "s", PEER, peer_seconds, memory)
    relevance = HyperBF().fit(*problems.inverse_dynamics(np.random.default_rng(0), rows)).relevance_
    yield Row("Table 2.3: relevance of the first angle", relevance[:, 0].max(), "RMS slope")


def _noisy(name: str, X: Array, y: Array, Q: Array, truth: Array) -> Iterator[Row]:
    mean = truth.mean()  # Without it, errors are shares of the standard deviation.
    ours, theirs = _contest(X, y - mean, Q, truth - mean, noisy_process)
    job = f"{name}, {len(X):,} rows of {X.shape[1]} inputs"
    yield Row(f"{job}: test", ours[0], "normalised error", PEER, theirs[0])
    yield Row(f"{job}: fit", ours[1], "s", PEER, theirs[1], peak_mb(partial(HyperBF().fit, X, y)))


def _robot(folder: Path, rows: int) -> Iterator[Row]:
    """Inverse dynamics of a real double pendulum, tested on stretches left out of the fit."""
    logs = [_read_log(path) for path in sorted(folder.glob("*.csv"))]
    if len(logs) < 2:
        raise ValueError(
            f"MOTORLEARN_ROBOT_LOGS must be a folder of two CSV logs or more: {folder}"
        )
    table, rng = np.vstack(logs), np.random.default_rng(0)
    index = np.arange(len(table))
    stretches, first_run = index // round(0.1 / _STEP) % 5 == 0, index < len(logs[0])
    for name, held_out, joint, idle in [
        ("every fifth 0.1 s", stretches, 0, 0),
        ("every fifth 0.1 s", stretches, 1, 0),
        ("every fifth 0.1 s", stretches, 0, 24),
        ("a whole run", first_run, 0, 0),
    ]:
        X = np.hstack([table[:, :-2], rng.normal(size=(len(table), idle))])
        y, train = table[:, joint - 2], rng.choice(index[~held_out], rows, replace=False)
        job = f"Robot torque {joint + 1}, {name} held out"
        yield from _noisy(job, X[train], y[train], X[held_out], y[held_out])


def _read_log(path: Path) -> Array:
    """Cosines, sines, speeds, accelerations and torques from a log in the DFKI lab's layout."""
    log = pd.read_csv(path)
    times = np.arange(log["time"].min(), log["time"].max(), _STEP)
    names = "pos_meas1", "pos_meas2", "tau_meas1", "tau_meas2"
    even = [np.interp(times, log["time"], log[name]) for name in names]
    angles, torques = np.split(filtfilt(*butter(3, 8, fs=1 / _STEP), even), 2)
    speeds = np.gradient(angles, _STEP, axis=1)
    accelerations = np.gradient(speeds, _STEP, axis=1)
    return np.vstack([np.cos(angles), np.sin(angles), speeds, accelerations, torques]).T
