"""The learner on the running machine, told nothing: returns after 60 and 120 hops."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from motorlearn.agents.base import Agent
from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.arrays import Data
from motorlearn.scripts.benchmarks.measure import Row

NAME = "motorlearn/RunningMachine-v0"
HOPS = (60, 120)  # of practice, falls and noise included
MACHINES: dict[str, Data] = {
    "default": {},
    "body_mass=13": {"body_mass": 13},
    "stiffness=800": {"stiffness": 800},
    "speeds=random": {"speeds": "random"},
    "stiffness=700": {"stiffness": 700},
}


def run(quick: bool) -> Iterator[Row]:
    seeds = range(1 if quick else 10)  # Defaults were chosen on seeds from 100.
    for machine in [*MACHINES][: 1 if quick else None]:
        yield from returns(machine, seeds)


def returns(machine: str, seeds: range) -> Iterator[Row]:
    """The oracle's return on one of the machines, and each learner's median over the seeds."""
    options = MACHINES[machine]
    oracle = make_agent("oracle", gym.make(NAME, **options), seed=0)
    yield Row(f"{machine}, oracle", _score(oracle, options), "return", higher_is_better=True)
    for name in ("hyperbf", "lwr"):
        agents = [make_agent(name, gym.make(NAME, **options), seed) for seed in seeds]
        for hops in HOPS:
            scores = [_score(each.learn(hops - each.num_timesteps), options) for each in agents]
            job = f"{machine}, {name}, after {hops} hops: median (worst seed {min(scores):.1f})"
            yield Row(job, float(np.median(scores)), "return", higher_is_better=True)


def _score(agent: Agent, options: Data) -> float:
    """The return of one episode. Only random speeds differ from one episode to the next."""
    return evaluate(agent, gym.make(NAME, **options), episodes=1, seed=10_000).mean_return
