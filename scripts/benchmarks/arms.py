"""Trials, CPU time and latency of the arm agents, under other masses, goals and noise too."""

import math
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.benchmarks.measure import Row, peak_mb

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


def run(quick: bool) -> Iterator[Row]:
    seeds = range(FIRST_SEED, FIRST_SEED + (2 if quick else 10))
    for name in ("hyperbf", "lagrangian"):  # Compiling is timed elsewhere.
        motorlearn.make_agent(name, _make("OneLinkArm", {}), seed=0).learn(50)
    for task, (other, budgets) in list(TASKS.items())[: 3 if quick else None]:
        for condition, options in (("default", {}), ("other", other), ("noisy", NOISE)):
            agents = {n: most for n, most in budgets.items() if n != "lwr" or condition != "noisy"}
            yield from trials_needed(task, condition, options, agents, seeds)
    yield from new_goals(seeds)
    yield from long_practice(20 if quick else 200)


def trials_needed(
    task: str, condition: str, options: dict[str, Any], agents: dict[str, int], seeds: range
) -> Iterator[Row]:
    """Trials to come within 5% of the best return (with noise, 10%), or else to balance."""
    env, noisy = _make(task, options), options == NOISE
    steps, episodes = ENVIRONMENTS[f"{task}-v0"].steps, 5 if noisy else 1
    oracle = motorlearn.make_agent("oracle", _make(task, options), seed=0).learn(steps)
    best, success = _play(oracle, env, episodes, [])
    if options:
        yield Row(f"{task}, {condition}: oracle's cost (success {success:.0%})", -best, "cost")
    else:
        known = ENVIRONMENTS[f"{task}-v0"].best_return
        yield Row(f"{task}: oracle's cost", -best, "cost", "best known", -known)
        best = known

    for name, most in agents.items():
        needed, seconds, latencies = [], [], list[float]()
        for seed in seeds:
            agent, spent, count = (
                motorlearn.make_agent(name, _make(task, options), seed),
                0.0,
                math.inf,
            )
            for trial in range(1, most + 1):
                start = time.process_time()
                agent.learn(steps)
                spent += time.process_time() - start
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
        yield Row(f"{job}: learning", float(np.median(seconds)), "s")
        yield Row(f"{job}: 99% of actions", 1e3 * float(np.percentile(latencies, 99)), "ms")


def new_goals(seeds: range) -> Iterator[Row]:
    """The cost of ten new goals after five trials on others."""
    env = _make("TwoLinkArm", {"goal": "random"})
    best = -_play(motorlearn.make_agent("oracle", env, seed=0), env, 10, [])[0]
    for name in ("hyperbf", "lagrangian"):
        agents = (motorlearn.make_agent(name, env, seed).learn(250) for seed in seeds)
        latencies: list[float] = []
        cost = -float(np.median([_play(agent, env, 10, latencies)[0] for agent in agents]))
        yield Row(f"New goals, {name}", cost, "cost", "oracle", best)
        yield Row(
            f"New goals, {name}: 99% of actions", 1e3 * float(np.percentile(latencies, 99)), "ms"
        )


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
