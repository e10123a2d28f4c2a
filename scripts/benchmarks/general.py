"""Steps to learn Gymnasium's own tasks, and our arms with no description, beside SAC."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RescaleAction, TransformObservation

from motorlearn.agents.base import Agent
from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.world import Env, RewardFunction
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.measure import Row

UPRIGHT = 0.3  # radians
FEW = 3  # seeds for the peers, and for the rows that take longest


def pendulum_reward(obs: Array, action: Array, _: Array) -> Array:
    angle = np.arctan2(obs[:, 1], obs[:, 0])
    costs: Array = angle**2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2
    return -costs


def car_reward(_: Array, action: Array, after: Array) -> Array:
    return 100.0 * (after[:, 0] >= 0.45) - 0.1 * action[:, 0] ** 2


def reacher_reward(_: Array, action: Array, after: Array) -> Array:
    rewards: Array = -np.hypot(after[:, 8], after[:, 9]) - (action**2).sum(axis=1)
    return rewards


def disguised_pendulum() -> Env:
    """Observations in reverse order, and actions from 2 to 10."""
    env = gym.make("Pendulum-v1")
    high = np.array([8, 1, 1], dtype=np.float32)
    env = TransformObservation(env, lambda obs: obs[::-1], gym.spaces.Box(-high, high))
    return RescaleAction(env, np.float32(2), np.float32(10))


def disguised_reward(obs: Array, action: Array, after: Array) -> Array:
    return pendulum_reward(obs[:, ::-1], (action - 6) / 2, after)


class Case(NamedTuple):
    """An environment, the steps of practice, and the episodes that score it."""

    title: str
    make: Callable[[], Env]
    steps: int
    episodes: int
    reward: RewardFunction | None = None
    peer: str = "sac"


def _case(
    name: str, steps: int, episodes: int, reward: RewardFunction | None = None, peer: str = "sac"
) -> Case:
    return Case(name, partial(gym.make, name), steps, episodes, reward, peer)


_HEAVY = partial(gym.make, "Pendulum-v1", g=12.0)
PENDULUM_GIVEN = _case("Pendulum-v1", 15, 20, pendulum_reward, peer="")
PENDULUM_LEARNED = _case("Pendulum-v1", 400, 20)
GYMNASIUM = (
    _case("MountainCarContinuous-v0", 500, 10, car_reward),
    _case("Reacher-v5", 250, 20, reacher_reward),
    _case("InvertedPendulum-v5", 500, 2),
    _case("Acrobot-v1", 2000, 10, peer="ppo"),
)
VARIANTS = (
    Case("Pendulum-v1 disguised", disguised_pendulum, 15, 20, disguised_reward, ""),
    Case("Pendulum-v1 at g = 12", _HEAVY, 15, 20, pendulum_reward, ""),
)
FURTHER = (
    _case("motorlearn/OneLinkArm-v0", 1000, 1),
    _case("CartPole-v1", 1000, 3, peer="ppo"),
    _case("motorlearn/TwoLinkArm-v0", 2000, 1),
)


def run(quick: bool) -> Iterator[Row]:
    seeds = range(1 if quick else 10)  # Defaults were chosen on seeds from 100, starts included.
    for name in ("hyperbf", "lwr"):  # Compiling is timed elsewhere.
        make_agent(name, "Pendulum-v1", seed=0).learn(20)
    yield from unbroken("hyperbf", seeds)
    yield from unbroken("lwr", seeds)
    for case in (PENDULUM_GIVEN, PENDULUM_LEARNED, *(() if quick else GYMNASIUM)):
        yield from returns("hyperbf", case, seeds)
    if not quick:
        yield from steps_to_swing_up(seeds[:FEW])
        for case in VARIANTS + FURTHER:
            yield from returns("hyperbf", case, seeds[:FEW])
        for case in (PENDULUM_GIVEN, *GYMNASIUM[:3]):
            yield from returns("lwr", case._replace(peer=""), seeds[:FEW])


def returns(name: str, case: Case, seeds: range) -> Iterator[Row]:
    """The median over seeds of the mean return, beside the peer's after as many steps."""
    scores, seconds, latencies, peers = [], [], [], []
    for seed in seeds:
        agent = make_agent(name, case.make(), seed, case.reward, describe=False)
        seconds.append(_learn(agent, case.steps))
        start = time.process_time()
        result = evaluate(agent, case.make(), case.episodes)
        latencies.append(1e3 * (time.process_time() - start) / result.lengths.sum())
        scores.append(result.mean_return)
        if case.peer and seed < FEW:
            peer = make_agent(case.peer, case.make(), seed).learn(case.steps)
            peers.append(evaluate(peer, case.make(), case.episodes).mean_return)
    job = f"{case.title}, {name}, reward {'given' if case.reward else 'learned'}"
    # A ratio of returns means nothing, so the peer's has a row of its own.
    yield _median(f"{job}: after {case.steps:,} steps", scores, "return")
    if peers:
        yield _median(f"{case.title}, {case.peer}: after {case.steps:,} steps", peers, "return")
    yield Row(f"{job}: learning", float(np.median(seconds)), "s")
    yield Row(f"{job}: mean action", float(np.median(latencies)), "ms")


def unbroken(name: str, seeds: range) -> Iterator[Row]:
    """The step from which the pendulum stays up, in the first episode of all."""
    steps, latencies = [], []
    for seed in seeds:
        agent = make_agent(name, "Pendulum-v1", seed, pendulum_reward)
        latencies.append(1e3 * _learn(agent, 200) / 200)
        down = agent.rows.after[:, 0] < math.cos(UPRIGHT)  # type: ignore[attr-defined]
        steps.append(int(np.flatnonzero(down).max(initial=-1)) + 2)
    yield _median(f"Pendulum-v1, {name}, first episode: upright for good", steps, "step")
    yield _median(f"Pendulum-v1, {name}, first episode: mean action with fits", latencies, "ms")


def steps_to_swing_up(seeds: range) -> Iterator[Row]:
    """Steps and CPU time until the mean return first passes −200, with the reward learned."""
    results = []
    for name, every, most in (("hyperbf", 50, 1000), ("sac", 500, 10_000)):
        runs = []
        for seed in seeds:
            agent, seconds, steps = make_agent(name, "Pendulum-v1", seed), 0.0, math.inf
            while agent.num_timesteps < min(most, steps):
                seconds += _learn(agent, every)
                if evaluate(agent, "Pendulum-v1", 20).mean_return > -200:
                    steps = agent.num_timesteps
            runs.append((steps, seconds))
        results.append(np.median(runs, axis=0))
    for ours, theirs, unit in zip(*results, ("steps", "s"), strict=True):
        yield Row("Pendulum-v1, hyperbf, reward learned: to pass −200", ours, unit, "sac", theirs)


def _learn(agent: Agent, steps: int) -> float:
    start = time.process_time()
    agent.learn(steps)
    return time.process_time() - start


def _median(job: str, values: Sequence[float], unit: str) -> Row:
    return Row(f"{job} ({min(values):.4g} to {max(values):.4g})", float(np.median(values)), unit)
