"""Late actions in a minute of learning at 50 Hz, by the wall clock. It needs two idle cores."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.hardware import BALANCE, HARDWARE, Watched
from motorlearn.scripts.benchmarks.measure import Row
from motorlearn.scripts.benchmarks.six_joint_arm import ARMS, SixJointArm

PERIOD = 0.02  # seconds


def run(quick: bool) -> Iterator[Row]:
    for name in ("lagrangian", "hyperbf")[: 1 if quick else None]:
        yield from timed(
            "Two joints on hardware", Watched(BALANCE, HARDWARE), name, 5 if quick else 60
        )
        if not quick:
            yield from timed("Six joints", SixJointArm(ARMS["Skew axes"]), name, 60)


def timed(
    title: str, env: gym.Env[Any, Any], name: str, seconds: float, seed: int = 0
) -> Iterator[Row]:
    agent = motorlearn.make_agent(name, env, seed, realtime=True)
    times, successes = on_the_clock(agent, env, round(seconds / PERIOD))
    job, outcomes = f"{title}, {name}", "".join("-+"[each] for each in successes)
    yield Row(
        f"{job}: late, of {len(times)} (trials: {outcomes})", int(np.sum(times > PERIOD)), "actions"
    )
    yield Row(f"{job}: the slowest (median {1e3 * np.median(times):.1f})", 1e3 * times.max(), "ms")


def on_the_clock(agent: Agent, env: gym.Env[Any, Any], steps: int) -> tuple[Array, list[bool]]:
    """The seconds from each reading to its action, and each trial's success.

    Trials follow each other with no pause, so the agent never has time to itself.
    """
    times, successes, outcome = [], [], None
    observation, start = env.reset(seed=0)[0], time.perf_counter()
    for step in range(steps):
        time.sleep(max(start + step * PERIOD - time.perf_counter(), 0))
        read = time.perf_counter()
        if outcome:
            observation, reward, terminated, truncated, info = outcome
            agent.observe(observation, float(reward), terminated, truncated)
            if terminated or truncated:
                successes.append(bool(info["is_success"]))
                observation = env.reset()[0]
        action = agent.act(observation)
        times.append(time.perf_counter() - read)
        outcome = env.step(action)
    return np.array(times), successes
