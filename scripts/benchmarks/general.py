"""Steps to learn Gymnasium's own tasks, and our arms with no description, beside SAC."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RescaleAction, TransformObservation

from motorlearn.agents.base import Agent
from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.world import Env, RewardFunction
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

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
    needs: str = "gymnasium"  # the module that the environment imports


def _case(name: str, *fields: Any, **more: Any) -> Case:
    return Case(name, partial(gym.make, name), *fields, **more)


_HEAVY = partial(gym.make, "Pendulum-v1", g=12.0)
PENDULUM_GIVEN = _case("Pendulum-v1", 15, 20, pendulum_reward, peer="")
PENDULUM_LEARNED = _case("Pendulum-v1", 400, 20)
GYMNASIUM = (
    _case("MountainCarContinuous-v0", 500, 10, car_reward),
    _case("Reacher-v5", 250, 20, reacher_reward, needs="mujoco"),
    _case("InvertedPendulum-v5", 500, 2, needs="mujoco"),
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
    job = f"{case.title}, {name}, reward {'given' if case.reward else 'learned'}"
    if not find_spec(case.needs):
        yield Row(f"{job}: skipped, as {case.needs} is not installed", math.nan, "")
        return
    agents = [make_agent(name, case.make(), seed, case.reward, describe=False) for seed in seeds]
    scores, seconds, latencies = np.transpose([_trial(agent, case) for agent in agents])
    yield _median(f"{job}: after {case.steps:,} steps", scores, "return")
    peer, theirs = case.peer and (_absent_peer() or case.peer), [None, None, None]
    if case.peer and peer == case.peer:
        runs = [_trial(make_agent(peer, case.make(), seed), case) for seed in seeds[:FEW]]
        theirs = np.median(runs, axis=0).tolist()
        # A ratio of returns means nothing, so the peer's has a row of its own.
        title = f"{case.title}, {peer}: after {case.steps:,} steps"
        yield _median(title, [score for score, *_ in runs], "return")
    # Tracing is slow, so it covers only a further fifth of the steps, which hold the largest fit.
    learning = peak_mb(lambda: agents[0].learn(case.steps // 5))
    acting = peak_mb(lambda: agents[0].predict(case.make().reset(seed=0)[0]))
    yield Row(f"{job}: learning", float(np.median(seconds)), "s", peer, theirs[1], learning)
    yield Row(f"{job}: mean action", float(np.median(latencies)), "ms", peer, theirs[2], acting)


def _trial(agent: Agent, case: Case) -> tuple[float, float, float]:
    """The mean return after practice, the seconds of practice, and the milliseconds an action."""
    seconds, start = _learn(agent, case.steps), time.process_time()
    result = evaluate(agent, case.make(), case.episodes)
    return result.mean_return, seconds, 1e3 * (time.process_time() - start) / result.lengths.sum()


def _absent_peer() -> str:
    return "" if find_spec("sb3_contrib") else "skipped: the baselines extra is not installed"


def unbroken(name: str, seeds: range) -> Iterator[Row]:
    """The step from which the pendulum stays up, in the first episode of all."""
    steps, latencies = [], []
    for seed in seeds:
        agent = make_agent(name, "Pendulum-v1", seed, pendulum_reward)
        latencies.append(1e3 * _learn(agent, 200) / 200)
        down = agent.rows.after[:, 0] < math.cos(UPRIGHT)  # type: ignore[attr-defined]
        steps.append(int(np.flatnonzero(down).max(initial=-1)) + 2)
    yield _median(f"Pendulum-v1, {name}, first episode: upright for good", steps, "step")
    row = _median(f"Pendulum-v1, {name}, first episode: mean action with fits", latencies, "ms")
    agent = make_agent(name, "Pendulum-v1", seeds[0], pendulum_reward)
    yield replace(row, peak_mb=peak_mb(lambda: agent.learn(200)))


def steps_to_swing_up(seeds: range) -> Iterator[Row]:
    """Steps and CPU time until the mean return first passes −200, with the reward learned."""

    def medians(name: str, every: int, most: int) -> list[Any]:
        runs = []
        for seed in seeds:
            agent, seconds, steps = make_agent(name, "Pendulum-v1", seed), 0.0, math.inf
            while agent.num_timesteps < min(most, steps):
                seconds += _learn(agent, every)
                if evaluate(agent, "Pendulum-v1", 20).mean_return > -200:
                    steps = agent.num_timesteps
            runs.append((steps, seconds))
        return list(np.median(runs, axis=0))

    job, peer = "Pendulum-v1, hyperbf, reward learned: to pass −200", _absent_peer() or "sac"
    steps, seconds = medians("hyperbf", 50, 1000)
    theirs = medians("sac", 500, 10_000) if peer == "sac" else [None, None]
    memory = peak_mb(lambda: make_agent("hyperbf", "Pendulum-v1", 0).learn(int(min(steps, 1000))))
    yield Row(job, steps, "steps", peer, theirs[0])
    yield Row(job, seconds, "s", peer, theirs[1], memory)


def _learn(agent: Agent, steps: int) -> float:
    return cpu_seconds(lambda: agent.learn(steps), repeats=1)


def _median(job: str, values: Sequence[float] | Array, unit: str) -> Row:
    return Row(f"{job} ({min(values):.4g} to {max(values):.4g})", float(np.median(values)), unit)
