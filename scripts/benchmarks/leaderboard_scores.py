"""The performance and robustness scores of RealAIGym's simulation leaderboard, version 2.

``make_controller()`` gives a fresh controller for each run of 10 s. That is called every 2 ms with
the measured state, and returns the torque in N·m on the driven joint.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.leaderboard_plant import (
    DT,
    GOAL_HEIGHT,
    TORQUE_LIMIT,
    Plant,
    driven_joint,
    step,
    tip_height,
)

Controller: TypeAlias = Callable[[Array], Any]

SECONDS = 10.0
STEPS = round(SECONDS / DT)
# What each term of the performance is divided by.
SCALES = {"time": 20.0, "energy": 60.0, "torque": 20.0, "smoothness": 0.1, "speed": 400.0}
_LEVELS = 21  # Of each sweep
_REPEATS = 10  # Of each level of noise, which passes if most of them do
_PUSHED_RUNS = 50
_RUNAWAY = 1000.0  # rad/s. Negative friction can get there, and steps of DT then mean nothing.


class Score(NamedTuple):
    """A score from 0 to 1, and the figures that it is made of."""

    overall: float
    parts: dict[str, float]


class Conditions(NamedTuple):
    """How a run differs from the nominal one."""

    plant: Plant = Plant()
    speed_noise: float = 0.0  # Standard deviations, drawn afresh at every step
    torque_noise: float = 0.0
    responsiveness: float = 1.0  # The share of the way to its command that the motor goes in a step
    delay: float = 0.0  # Of the measured angles and speeds
    pushed: bool = False


def simulate(
    controller: Controller, variant: str, conditions: Conditions, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A run's true states, and the torque applied after each. It stops if the plant runs away."""
    joint, constants = driven_joint(variant), conditions.plant.constants()
    late = int(conditions.delay / DT)  # Rounded down, as on the leaderboard
    misreadings = np.zeros((STEPS, 4))
    misreadings[:, 2:] = rng.normal(0, conditions.speed_noise, (STEPS, 2))
    noises = rng.normal(0, conditions.torque_noise, STEPS).tolist()
    pushes = draw_pushes(rng).tolist() if conditions.pushed else [0.0] * STEPS
    states, torques, motor = np.zeros((STEPS + 1, 4)), np.zeros(STEPS), 0.0
    for row in range(STEPS):
        command = np.asarray(controller(states[max(row - late, 0)] + misreadings[row])).item()
        if not math.isfinite(command):
            raise ValueError(f"The controller's torque at {row * DT:g} s is {command}.")
        motor += conditions.responsiveness * (command - motor) + noises[row]
        motor = min(max(motor, -TORQUE_LIMIT), TORQUE_LIMIT)
        torques[row] = torque = motor + pushes[row]
        if not step(constants, states, row, joint, torque) < _RUNAWAY:
            return states[: row + 2], torques[: row + 1]
    return states, torques


def draw_pushes(rng: np.random.Generator) -> Array:
    """The extra torque on the driven joint at each step: three Gaussian bumps, beyond its limit.

    The leaderboard draws six, at least a second apart, and deals three to each joint. Its plant
    ignores every torque on the passive joint, and so those three.
    """
    times = np.cumsum(1.0 + rng.uniform(0, (SECONDS - 7) / 6, 6))
    centres = rng.choice(times, 3, replace=False)
    widths = rng.uniform(0.05, 0.1, 3)
    heights = rng.uniform(0.5, 5.0, 3) * rng.choice([-1, 1], 3)
    offsets = (DT * np.arange(STEPS)[:, None] - centres) / widths
    return np.asarray(np.exp(-0.5 * offsets**2) @ heights)


def performance(make_controller: Callable[[], Controller], variant: str) -> Score:
    """The score of one nominal run. Its parts are the terms in their own units, before scaling."""
    states, torques = simulate(make_controller(), variant, Conditions(), np.random.default_rng(0))
    return score_run(states, torques, variant)


def score_run(states: Array, torques: Array, variant: str) -> Score:
    """The performance of a run that starts below the goal: 0 unless it ends above it."""
    arrival = np.flatnonzero(~(tip_height(states) > GOAL_HEIGHT))[-1] + 1
    parts = {
        "time": float(arrival * DT if arrival < len(states) else SECONDS),
        "energy": float(np.abs(torques * np.diff(states[:, driven_joint(variant)])).sum()),
        "torque": float(DT * torques @ torques),
        "smoothness": float(np.diff(torques).std()),
        "speed": float(DT * np.square(states[:-1, 2:]).sum()),
    }
    penalty = np.mean([np.tanh(np.pi * parts[name] / scale) for name, scale in SCALES.items()])
    return Score(float(1 - penalty) if parts["time"] < SECONDS else 0.0, parts)


def is_upright(state: Array) -> bool:
    """The test that a run's last state must pass, for robustness."""
    errors = np.remainder(state[:2] - [np.pi, 0] + np.pi, 2 * np.pi) - np.pi
    return bool((abs(errors) < 0.35).all() and (abs(state[2:]) < 1.0).all())


def wrong_plants() -> Iterator[Plant]:
    """Each parameter in turn, over its sweep."""
    nominal = Plant()
    for name in ("moment1", "mass2", "centre2", "inertia1", "inertia2"):
        for factor in _sweep(0.75, 1.25):
            yield nominal._replace(**{name: factor * getattr(nominal, name)})
    ranges = {"rotor_inertia": (0.0, 1e-4), "viscous1": (-0.1, 0.1), "viscous2": (-0.1, 0.1)}
    ranges |= {"dry1": (-0.2, 0.2), "dry2": (-0.2, 0.2)}
    for name, (low, high) in ranges.items():
        for value in _sweep(low, high):
            yield nominal._replace(**{name: value})


def sweeps() -> dict[str, list[Conditions]]:
    """The conditions behind each of the six pass rates."""
    return {
        "model": [Conditions(plant) for plant in wrong_plants()],
        "speed noise": [Conditions(speed_noise=size) for size in _sweep(0, 0.5)],
        "torque noise": [Conditions(torque_noise=size) for size in _sweep(0, 1.1)],
        "responsiveness": [Conditions(responsiveness=share) for share in _sweep(0.1, 2)],
        "delay": [Conditions(delay=seconds) for seconds in _sweep(0, 0.04)],
        "pushes": [Conditions(pushed=True)] * _PUSHED_RUNS,
    }


def pass_rate(
    make_controller: Callable[[], Controller], variant: str, sweep: list[Conditions], seed: int = 0
) -> float:
    """The share of the conditions that are passed. Each has a stream of noise of its own."""
    streams = np.random.default_rng(seed).spawn(len(sweep))
    passed = [
        _passes(make_controller, variant, conditions, rng)
        for conditions, rng in zip(sweep, streams, strict=True)
    ]
    return float(np.mean(passed))


def robustness(make_controller: Callable[[], Controller], variant: str, seed: int = 0) -> Score:
    """The mean of six pass rates, which are its parts. It takes 504 to 704 runs."""
    rates = {
        name: pass_rate(make_controller, variant, sweep, seed) for name, sweep in sweeps().items()
    }
    return Score(float(np.mean(list(rates.values()))), rates)


def _passes(
    make_controller: Callable[[], Controller],
    variant: str,
    conditions: Conditions,
    rng: np.random.Generator,
) -> bool:
    """Whether over half of the repeats end upright. Those that could not change it are not run."""
    repeats = _REPEATS if conditions.speed_noise or conditions.torque_noise else 1
    passes = failures = 0
    while passes <= repeats / 2 and failures < repeats / 2:
        states, _ = simulate(make_controller(), variant, conditions, rng)
        if is_upright(states[-1]):
            passes += 1
        else:
            failures += 1
    return passes > repeats / 2


def _sweep(low: float, high: float) -> list[float]:
    return list(np.linspace(low, high, _LEVELS).tolist())
