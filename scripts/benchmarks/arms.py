"""Trials, CPU time and latency of the arm agents, under other masses, goals and noise too."""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

FIRST_SEED = 100  # Defaults were chosen on lower seeds.
NOISE = {"start_noise": 0.05, "torque_noise": 0.02, "sensor_noise": 0.002}
OTHER_LINKS = {"masses": (1.3, 0.8), "friction": 0.3}
# Each task's other options, and the most trials that each agent is given.
TASKS: dict[str, tuple[dict[str, Any], dict[str, int]]] = {
    "OneLinkArm": (
        {"masses": (1.6,), "friction": 0.3, "goal": 2.0},
        {"hyperbf": 4, "lagrangian": 4, "lwr": 12},
    ),
    "TwoLinkArm": (
        {**OTHER_LINKS, "start": (0.4, -0.6), "goal": (1.4, -0.6)},
        {"hyperbf": 6, "lagrangian": 4, "lwr": 12},
    ),
    "TwoLinkCircle": (
        {**OTHER_LINKS, "centre": (1.0, 0.3), "radius": 0.35},
        {"hyperbf": 6, "lagrangian": 4, "lwr": 12},
    ),
    "SwingUp": (OTHER_LINKS, {"hyperbf": 8, "lagrangian": 4}),
    "SwingUpBalance": (OTHER_LINKS, {"hyperbf": 12, "lagrangian": 4}),
}
# The task, the agent and its trials, for episodes of ten times the usual length.
LONGER = (
    ("TwoLinkCircle", "hyperbf", 1),
    ("TwoLinkCircle", "lagrangian", 1),
    ("TwoLinkCircle", "lwr", 2),
    ("TwoLinkArm", "hyperbf", 1),
    ("SwingUpBalance", "lagrangian", 1),
)


def run(quick: bool) -> Iterator[Row]:
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if quick else 10))
    for name in ("hyperbf", "lagrangian", "lwr"):  # Compiling is timed elsewhere.
        motorlearn.make_agent(name, _make("OneLinkArm", {}), seed=0).learn(50)
    for task, (other, budgets) in list(TASKS.items())[: 3 if quick else None]:
        for condition, options in (("default", {}), ("other", other), ("noisy", NOISE)):
            yield from trials_needed(task, condition, options, budgets, seeds)
    yield from new_goals(seeds)
    yield from long_practice(20 if quick else 200)
    for task, name, trials in LONGER[: 1 if quick else None]:
        yield from long_episodes(task, name, trials)


def trials_needed(
    task: str, condition: str, options: dict[str, Any], agents: dict[str, int], seeds: range
) -> Iterator[Row]:
    """Trials to come within 5% of the best return (with noise, 10%), or else to balance."""
    env, noisy = _make(task, options), options == NOISE
    steps, episodes = ENVIRONMENTS[f"{task}-v0"].steps, 5 if noisy else 1
    oracle = motorlearn.make_agent("oracle", _make(task, options), seed=0).learn(steps)
    ceiling: list[float] = []
    best, success = _play(oracle, env, episodes, ceiling)
    if options:
        yield Row(f"{task}, {condition}: oracle's cost (success {success:.0%})", -best, "cost")
    else:
        known = ENVIRONMENTS[f"{task}-v0"].best_return
        yield Row(f"{task}: oracle's cost", -best, "cost", "best known", -known)
        best = known

    for name, most in agents.items():
        needed, seconds, latencies = [], [], list[float]()
        for seed in seeds:
            agent = motorlearn.make_agent(name, _make(task, options), seed)
            spent, count = 0.0, math.inf
            for trial in range(1, most + 1):
                spent += cpu_seconds(partial(agent.learn, steps), 1)
                earned, success = _play(agent, env, episodes, latencies)
                balance = task == "SwingUpBalance" and not noisy
                if success if balance else earned >= best * (1.1 if noisy else 1.05):
                    count = trial
                    break
            needed.append(count)
            seconds.append(spent)
        job = f"{task}, {condition}, {name}"
        each = " ".join(f"{count:g}" for count in sorted(needed))
        yield Row(f"{job}: median of {each}", float(np.median(needed)), "trials")
        peak = peak_mb(partial(agent.learn, steps))  # of one more trial, since tracing is slow
        yield Row(f"{job}: learning", float(np.median(seconds)), "s", peak_mb=peak)
        yield _latency(job, agent, env, latencies, ceiling)


def new_goals(seeds: range) -> Iterator[Row]:
    """The cost of ten new goals after five trials on others."""
    env = _make("TwoLinkArm", {"goal": "random"})
    ceiling: list[float] = []
    best = -_play(motorlearn.make_agent("oracle", env, seed=0), env, 10, ceiling)[0]
    for name in ("hyperbf", "lagrangian"):
        agents = [motorlearn.make_agent(name, env, seed).learn(250) for seed in seeds]
        latencies: list[float] = []
        costs = [-_play(agent, env, 10, latencies)[0] for agent in agents]
        yield Row(f"New goals, {name}: median", float(np.median(costs)), "cost", "oracle", best)
        yield Row(f"New goals, {name}: worst", max(costs), "cost", "oracle", best)
        yield _latency(f"New goals, {name}", agents[-1], env, latencies, ceiling)


def long_practice(trials: int) -> Iterator[Row]:
    """Time and memory of a trial in each quarter of a long run."""
    agent = motorlearn.make_agent("hyperbf", _make("TwoLinkArm", NOISE), FIRST_SEED)
    for quarter in range(1, 5):
        start = time.process_time()
        agent.learn(50 * (trials // 4 - 1))
        each = (time.process_time() - start) / (trials // 4 - 1)
        peak = peak_mb(lambda: agent.learn(50))
        yield Row(
            f"A noisy trial, up to trial {quarter * trials // 4}", 1e3 * each, "ms", peak_mb=peak
        )


def long_episodes(task: str, name: str, trials: int) -> Iterator[Row]:
    """Learning from scratch at the usual horizon and at ten times it."""
    usual = ENVIRONMENTS[f"{task}-v0"].steps
    for steps in (usual, 10 * usual):
        kind = type(task, (type(_make(task, {}).unwrapped),), {"horizon": steps})
        env, job = gym.wrappers.TimeLimit(kind(), steps), f"{task}, {steps} steps, {name}"
        agent, twin = (motorlearn.make_agent(name, env, FIRST_SEED) for _ in range(2))
        seconds = cpu_seconds(partial(agent.learn, trials * steps), 1)
        peak = peak_mb(partial(twin.learn, steps))
        yield Row(f"{job}: a trial", seconds / trials, "s", peak_mb=peak)
        oracle = motorlearn.make_agent("oracle", env, seed=0, restarts=24).learn(1)
        latencies, ceiling = list[float](), list[float]()
        (earned, success), best = _play(agent, env, 1, latencies), _play(oracle, env, 1, ceiling)[0]
        yield Row(
            f"{job}: after {trials} (success {success:.0%})", -earned, "cost", "oracle", -best
        )
        yield _latency(job, agent, env, latencies, ceiling)


def _latency(
    job: str, agent: Agent, env: gym.Env[Any, Any], latencies: list[float], oracles: list[float]
) -> Row:
    """The oracle shows what planning costs on dynamics that need no model."""
    ours, theirs = (1e3 * float(np.percentile(each, 99)) for each in (latencies, oracles))
    peak = peak_mb(lambda: _play(agent, env, 1, []))
    return Row(f"{job}: 99% of actions", ours, "ms", "oracle", theirs, peak)


def _make(task: str, options: dict[str, Any]) -> gym.Env[Any, Any]:
    return gym.make(f"motorlearn/{task}-v0", **options)


def _play(
    agent: Agent, env: gym.Env[Any, Any], episodes: int, latencies: list[float]
) -> tuple[float, float]:
    """The mean return and success rate. Each action's CPU time is added to ``latencies``."""
    total = successes = 0.0
    for seed in range(episodes):
        (observation, info), state, done = env.reset(seed=seed), None, False
        while not done:
            start = time.process_time()
            action, state = agent.predict(observation, state)
            latencies.append(time.process_time() - start)
            observation, reward, terminated, truncated, info = env.step(action)
            total, done = total + float(reward), terminated or truncated
        successes += info["is_success"]
    return total / episodes, successes / episodes
