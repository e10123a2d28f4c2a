"""Learning on arms with delay, lag and real sensors; within limits; and after a new payload."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import motorlearn
from motorlearn.agents.learner.agent import Learner
from motorlearn.arrays import Data
from motorlearn.scripts.benchmarks.arms import NOISE
from motorlearn.scripts.benchmarks.measure import Row

HARDWARE: Data = {"delay": 0.015, "motor_lag": 0.01, "dry_friction": 0.1}
HARDWARE |= {"encoder_step": 0.0004, "speed_sensor": "differenced"}
OTHER: Data = {"delay": 0.026, "motor_lag": 0.006, "dry_friction": 0.06, "encoder_step": 0.0006}
CONDITIONS = {
    "hardware": HARDWARE,
    "no speeds": HARDWARE | {"speed_sensor": "none"},
    "other hardware": HARDWARE | OTHER | {"masses": (0.8, 1.2)},
}
# The most trials that `lagrangian` is given. `hyperbf` has twice as many.
TRIALS = {"OneLinkArm": 3, "TwoLinkArm": 3, "SwingUpBalance": 4}
AGENTS = ("lagrangian", "hyperbf")
BALANCE, SPEED_LIMIT = "SwingUpBalance", 15.0  # rad/s


class Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Records the fastest true joint speed, and ends an episode that passes ``stop``."""

    def __init__(self, task: str, options: Data, stop: float = math.inf) -> None:
        if task == "OneLinkArm" and "masses" in options:
            options = options | {"masses": options["masses"][-1]}
        super().__init__(gym.make(f"motorlearn/{task}-v0", **options))
        self._stop, self.fastest, self.stops = stop, 0.0, 0
        self.over = False  # whether the last step ended an episode

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Data]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        speed = float(np.abs(np.split(self.get_wrapper_attr("state"), 2)[1]).max())
        self.fastest, self.stops = max(self.fastest, speed), self.stops + (speed > self._stop)
        terminated = terminated or speed > self._stop
        self.over = terminated or truncated
        return observation, reward, terminated, truncated, info


class Run(NamedTuple):
    """An agent, the trials until it first succeeded, and where it practised and was evaluated."""

    agent: Learner
    trials: float
    practice: Watched
    test: Watched


def run(quick: bool) -> Iterator[Row]:
    seeds = range(1 if quick else 10)
    for task in list(TRIALS)[: 2 if quick else None]:
        for condition in CONDITIONS:
            for name in AGENTS:
                yield from on_hardware(task, condition, name, seeds)
    for name in AGENTS:
        yield from new_payload(name, seeds)
        if not quick:
            yield from within_limits(name, "ideal", seeds)
            yield from with_a_stop(name, "ideal", seeds)
            yield from under_noise(name, seeds)
    if not quick:
        yield from within_limits("lagrangian", "other hardware", seeds)
        yield from with_a_stop("lagrangian", "other hardware", seeds)
        yield from under_noise("oracle", seeds[:1])


def on_hardware(task: str, condition: str, name: str, seeds: range) -> Iterator[Row]:
    options = CONDITIONS[condition]
    most = TRIALS[task] * (1 + (name == "hyperbf")) * (1 + (condition == "no speeds"))
    runs = [learn(task, options, name, seed, most) for seed in seeds]
    job, true = f"{task}, {condition}, {name}", options["delay"] + options["motor_lag"]
    yield _each(f"{job}, of {most} at most", [each.trials for each in runs], "trials")
    errors = [1e3 * abs(each.agent.space.hardware.actuator.total - true) for each in runs]
    yield _each(f"{job}: error in delay plus lag", errors, "ms")


def within_limits(name: str, condition: str, seeds: range) -> Iterator[Row]:
    high = np.array([np.inf] * 4 + [SPEED_LIMIT] * 2)
    options = CONDITIONS.get(condition, {})
    runs = [learn(BALANCE, options, name, seed, 6, limits=(-high, high)) for seed in seeds]
    job = f"Limits, {condition}, {name}"
    yield _each(job, [each.trials for each in runs], "trials")
    yield _each(f"{job}: fastest in practice", [each.practice.fastest for each in runs], "rad/s")
    yield _each(f"{job}: fastest in evaluation", [each.test.fastest for each in runs], "rad/s")


def with_a_stop(name: str, condition: str, seeds: range) -> Iterator[Row]:
    options = CONDITIONS.get(condition, {})
    runs = [learn(BALANCE, options, name, seed, 8, stop=SPEED_LIMIT) for seed in seeds]
    job = f"A stop, {condition}, {name}"
    yield _each(job, [each.trials for each in runs], "trials")
    yield _each(f"{job}: stopped", [each.practice.stops for each in runs], "trials")


def under_noise(name: str, seeds: range) -> Iterator[Row]:
    trials, rates = {"oracle": 1, "lagrangian": 2, "hyperbf": 4}[name], []
    for seed in seeds:
        agent = motorlearn.make_agent(name, Watched(BALANCE, NOISE), seed).learn(250 * trials)
        rates.append(
            10 * (motorlearn.evaluate(agent, Watched(BALANCE, NOISE), 10).success_rate or 0)
        )
    yield _each(f"Noise, {name}, after {trials} trials: balanced, of 10", rates, "episodes")


def new_payload(name: str, seeds: range) -> Iterator[Row]:
    """Five trials, then three more with a forearm of 1.5 times the mass."""
    for task in ("TwoLinkArm", "TwoLinkCircle"):
        heavier, gaps = {"masses": (1.0, 1.5)}, []
        oracle = motorlearn.make_agent("oracle", Watched(task, heavier), 0)
        best = motorlearn.evaluate(oracle, Watched(task, heavier), 1).mean_return
        for seed in seeds:
            agent = motorlearn.make_agent(name, Watched(task, {}), seed).learn(250)
            agent.env = Watched(task, heavier)
            earned = motorlearn.evaluate(agent.learn(150), Watched(task, heavier), 1).mean_return
            gaps.append(100 * (earned / best - 1))
        yield _each(f"New payload, {task}, {name}: cost over the oracle's", gaps, "%")


def learn(
    task: str,
    options: Data,
    name: str,
    seed: int,
    most: int,
    stop: float = math.inf,
    **settings: Any,
) -> Run:
    """Practise until an evaluation succeeds, for at most this many trials."""
    practice, test = Watched(task, options, stop), Watched(task, options, stop)
    agent = motorlearn.make_agent(name, practice, seed, **settings)
    assert isinstance(agent, Learner)
    while agent.trials < most:
        agent.learn(10**6, lambda _: not practice.over)
        if motorlearn.evaluate(agent, test, 1).success_rate:
            return Run(agent, agent.trials, practice, test)
    return Run(agent, math.inf, practice, test)


def _each(job: str, values: Sequence[float], unit: str) -> Row:
    listed = " ".join(f"{value:.3g}" for value in sorted(values))
    return Row(f"{job}: median of {listed}", float(np.median(values)), unit)
