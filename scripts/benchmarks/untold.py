"""``hyperbf`` told nothing, with the reward learned: our arms, dm_control and unlucky seeds."""

import math
import os
import resource
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.world import Env
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds

# Each task, and the most trials that it is given.
ARMS = {"OneLinkArm": 16, "TwoLinkArm": 30, "TwoLinkCircle": 20, "SwingUp": 20, "SwingUpBalance": 8}
# Each task's episodes of practice. An episode is 1,000 simulator steps, or 500 actions.
CONTROL_SUITE = {
    "cartpole-balance": 1,
    "cartpole-swingup": 2,
    "cartpole-swingup_sparse": 8,
    "pendulum-swingup": 3,
    "reacher-easy": 5,
    "reacher-hard": 10,
    "acrobot-swingup": 7,
}
ACTIONS = 500


class Run(NamedTuple):
    """The mean return after practice, and the CPU seconds of each episode of it."""

    score: float
    seconds: list[float]
    scoring_seconds: float


def run(quick: bool) -> Iterator[Row]:
    # Defaults were chosen on seeds from 100.
    make_agent("hyperbf", "Pendulum-v1", seed=0).learn(30)  # Compiling is timed elsewhere.
    for task in [*ARMS][: 1 if quick else None]:
        yield from trials_to_succeed(task, range(1 if quick else 10))
    yield from unlucky_seeds(range(1 if quick else 40))
    if not (find_spec("dm_control") and find_spec("shimmy")):
        yield Row("dm_control: skipped, as it or shimmy is not installed", math.nan, "")
    elif not quick:
        yield from double_pendulum(range(10))
        for task in CONTROL_SUITE:
            yield from control_suite(task, range(5))
        yield from long_practice("cartpole-swingup")


def trials_to_succeed(task: str, seeds: range) -> Iterator[Row]:
    """The trials after which an evaluation first succeeds."""
    steps, needed = ENVIRONMENTS[f"{task}-v0"].steps, []
    for seed in seeds:
        agent = make_agent("hyperbf", task, seed, describe=False)
        successes = (evaluate(agent.learn(steps), task, 1).success_rate for _ in range(ARMS[task]))
        needed.append(next((k + 1 for k, success in enumerate(successes) if success), math.inf))
    each = " ".join(f"{count:g}" for count in sorted(needed))
    yield Row(f"{task}: median of {each}", float(np.median(needed)), "trials")


def unlucky_seeds(seeds: range) -> Iterator[Row]:
    agents = (make_agent("hyperbf", "Pendulum-v1", seed).learn(100) for seed in seeds)
    scores = np.array([evaluate(agent, "Pendulum-v1", 20).mean_return for agent in agents])
    job = f"Pendulum-v1 after 100 steps: seeds over −200 (worst {scores.min():.4g})"
    yield Row(job, 100 * float(np.mean(scores > -200)), "%")


def double_pendulum(seeds: range) -> Iterator[Row]:
    name = "InvertedDoublePendulum-v5"
    scores = [
        evaluate(make_agent("hyperbf", name, s).learn(1000), name, 3).mean_return for s in seeds
    ]
    each = " ".join(f"{score:.0f}" for score in sorted(scores))
    yield Row(f"{name} after 1,000 steps: median of {each}", float(np.median(scores)), "return")


def control_suite(task: str, seeds: range) -> Iterator[Row]:
    runs = [_practise(task, seed, CONTROL_SUITE[task], scored=10) for seed in seeds]
    scores, job = [run.score for run in runs], f"{task} after {CONTROL_SUITE[task]:,},000 steps"
    yield Row(f"{job}: mean (worst seed {min(scores):.0f})", float(np.mean(scores)), "return")
    seconds = np.concatenate([run.seconds for run in runs])
    yield Row(f"{task}: practice episode (slowest {seconds.max():.1f})", float(seconds.mean()), "s")
    yield Row(f"{task}: scored episode", float(np.mean([run.scoring_seconds for run in runs])), "s")


def long_practice(task: str) -> Iterator[Row]:
    seconds = _practise(task, 0, 20, scored=1).seconds
    yield Row(f"{task}: an episode of the first 5", float(np.mean(seconds[:5])), "s")
    yield Row(f"{task}: an episode of the next 15", float(np.mean(seconds[5:])), "s")
    yield Row(
        "The whole process, at its largest",
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "MB",
    )


def _practise(task: str, seed: int, episodes: int, scored: int) -> Run:
    agent = make_agent("hyperbf", control_env(task), seed)
    seconds = [cpu_seconds(lambda: agent.learn(ACTIONS), repeats=1) for _ in range(episodes)]
    start = time.process_time()
    score = evaluate(agent, control_env(task), scored, seed=scored * seed).mean_return
    return Run(score, seconds, (time.process_time() - start) / scored)


def control_env(task: str) -> Env:
    """The task on its own observations, with each action repeated twice."""
    os.environ.setdefault("MUJOCO_GL", "disable")  # Nothing is drawn.
    repeat = getattr(gym.wrappers, "RepeatAction")  # noqa: B009  Older releases lack it.
    env: Env = repeat(gym.make(f"shimmy:dm_control/{task}-v0"), 2)
    return env
