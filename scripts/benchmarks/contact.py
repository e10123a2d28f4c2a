"""``hyperbf`` told nothing on tasks with contact, beside SAC and PPO for as many steps."""

import math
import resource
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.learner.contact_agent import ContactLearner
from motorlearn.agents.world import Env
from motorlearn.registration import full_id
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds
from motorlearn.scripts.benchmarks.untold import ACTIONS, control_env

# Each task's actions of practice, and the episodes that it is scored on. An action of dm_control's
# is two simulator steps. Every episode of a running machine starts alike.
TASKS = {
    "ball_in_cup-catch": (4000, 10),
    "cheetah-run": (10_000, 10),
    "finger-spin": (10_000, 10),
    "walker-stand": (6000, 10),
    "walker-walk": (10_000, 10),
    "RunningMachineTorque-v0": (10_000, 1),
    "RacquetBounce-v0": (3000, 100),
}
BESIDE = {"RunningMachine-v0": (120, 1)} | {t: each for t, each in TASKS.items() if "-v0" in t}
SEEDS = range(3)  # Defaults were chosen on seeds from 100.


class Run(NamedTuple):
    """The returns of the planner and the fast policy, and the CPU seconds of each 500 actions."""

    planned: float
    fast: float
    seconds: list[float]


def run(quick: bool) -> Iterator[Row]:
    # Compiling is timed elsewhere.
    make_agent("hyperbf", "Pendulum-v1", 0, contact=True).learn(255)
    yield from time_budget(steps=100 if quick else 1000)
    if quick:
        return
    for task in TASKS:
        if "-v0" in task or (find_spec("dm_control") and find_spec("shimmy")):
            yield from _rows(task, [practise(task, seed) for seed in SEEDS])
        else:
            yield Row(f"{task}: skipped, as dm_control or shimmy is not installed", math.nan, "")
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield Row("The whole process, at its largest", most, "MB")
    for task in BESIDE if find_spec("stable_baselines3") else ():
        for name in ("sac", "ppo"):
            yield _median(f"{task}: {name}", [baseline(name, task, seed) for seed in SEEDS])


def practise(task: str, seed: int) -> Run:
    actions, episodes = TASKS[task]
    agent = make_agent("hyperbf", _env(task), seed, describe=False)
    assert isinstance(agent, ContactLearner)
    seconds = [cpu_seconds(lambda: agent.learn(ACTIONS), 1) for _ in range(actions // ACTIONS)]
    planned = evaluate(agent, _env(task), episodes, seed=episodes * seed).mean_return
    agent.settings = type(agent.settings)(feedback="policy")
    fast = evaluate(agent, _env(task), episodes, seed=episodes * seed).mean_return
    return Run(planned, fast, seconds)


def baseline(name: str, task: str, seed: int) -> float:
    actions, episodes = BESIDE[task]
    agent = make_agent(name, _env(task), seed).learn(actions)
    return evaluate(agent, _env(task), episodes, seed=episodes * seed).mean_return


def time_budget(steps: int, budget: float = 0.01) -> Iterator[Row]:
    """The time to act and to learn from a step, at the largest size and with a full store."""
    rng, count = np.random.default_rng(0), 50_000
    path = rng.normal(size=(count + 1, 64)).cumsum(axis=0)
    earlier = {
        "observations": path,
        "actions": rng.uniform(-1, 1, (count, 20)),
        "rewards": path[1:, 0],
    }
    spaces = {
        "observation_space": gym.spaces.Box(-np.inf, np.inf, (64,), np.float64),
        "action_space": gym.spaces.Box(-1, 1, (20,)),
    }
    for limit in (None, budget):
        options = {"model": [earlier], "contact": True, "time_budget": limit}
        agent, seen, times = make_agent("hyperbf", seed=0, **spaces, **options), np.zeros(64), []  # type: ignore[arg-type]
        for _ in range(steps):
            after, began = seen + rng.normal(size=64), time.perf_counter()
            agent.act(seen)
            agent.observe(after, float(after[0]))
            times.append(1000 * (time.perf_counter() - began))
            seen = after
        job = f"64 observations, 20 actions, 50,000 steps, time_budget={limit}"
        yield Row(f"{job}: median step (slowest {max(times):.1f})", float(np.median(times)), "ms")


def _rows(task: str, runs: list[Run]) -> Iterator[Row]:
    yield _median(f"{task}: planner", [each.planned for each in runs])
    yield _median(f"{task}: fast policy", [each.fast for each in runs])
    seconds = np.concatenate([each.seconds for each in runs])
    yield Row(f"{task}: 500 actions (slowest {seconds.max():.1f})", float(seconds.mean()), "s")


def _median(job: str, returns: list[float]) -> Row:
    return Row(f"{job} (worst seed {min(returns):.4g})", float(np.median(returns)), "return")


def _env(task: str) -> Env:
    return gym.make(full_id(task)) if "-v0" in task else control_env(task)
