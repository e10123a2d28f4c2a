"""The search that chose the baselines' settings (about 9 minutes)."""

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from motorlearn.agents.baselines.settings import SEARCH_STARTS, BaselineSettings, resolve
from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.arrays import Data
from motorlearn.scripts.benchmarks.measure import Row

SEED = 100  # Comparisons count their seeds from 0.
EVALUATION_SEED = 10**6
CHECKPOINTS = 10


class Search(NamedTuple):
    """Each change is tried in turn on the best settings so far, and kept if it scores higher."""

    agent: str
    env: str
    steps: int
    episodes: int
    start: Data  # on top of SEARCH_STARTS, with rewards squashed
    changes: tuple[Data, ...]


_RATE, _TORQUE = {"control": "torque_rate"}, {"control": "torque"}
_RAW, _FAST = {"squash_rewards": False}, {"learning_rate": 3e-3}
_SCALED = {"normalize_rewards": True, "ent_coef": 0.003}
_HALVING, _PATIENT = {"halving_steps": 100_000}, {"gamma": 0.999, "gae_lambda": 0.98}
SEARCHES = (
    Search("sac", "OneLinkArm-v0", 12_000, 1, _RATE | _FAST, (_SCALED, _TORQUE, {"n_steps": 1})),
    Search("sac", "TwoLinkCircle-v0", 12_000, 1, _FAST, (_SCALED, {"gamma": 0.9})),
    Search("ppo", "OneLinkArm-v0", 120_000, 1, _RATE, (_RAW, _TORQUE, _FAST, {"log_std_init": -1})),
    Search("ppo", "TwoLinkCircle-v0", 120_000, 1, {}, ({"gamma": 0.9}, {"log_std_init": -1})),
    Search("ppo", "SwingUp-v0", 120_000, 1, {}, (_PATIENT,)),
    Search("ppo", "TwoLinkArm-v0", 500_000, 1, _RATE | _FAST, (_HALVING,)),
    Search("ppo", "TwoLinkCircle-v0", 500_000, 1, {"gamma": 0.9}, (_HALVING | _FAST,)),
    Search("ppo", "SwingUp-v0", 500_000, 1, _PATIENT, (_HALVING | _FAST,)),
    Search(
        "sac",
        "Basketball-v0",
        4000,
        5000,
        _RAW | {"n_envs": 8, "n_steps": 1},
        (_FAST, {"gradient_steps": 1}),
    ),
    Search("ppo", "Basketball-v0", 10_000, 5000, _RAW, ({"rollout_steps": 256},)),
    Search("sac", "RacquetBounce-v0", 8000, 200, _RAW, (_FAST,)),
    Search("ppo", "RacquetBounce-v0", 80_000, 200, _RAW, ({"log_std_init": -1.5},)),
)


def run(quick: bool) -> Iterator[Row]:
    for search in SEARCHES:
        yield from _search(
            search._replace(steps=min(search.steps // 20, 6000)) if quick else search
        )


def _search(search: Search) -> Iterator[Row]:
    best, best_score = _start(search), -np.inf
    for change in ({}, *search.changes):
        score = _score(search, best | change)
        verdict = "kept" if score > best_score else "dropped"
        if score > best_score:
            best, best_score = best | change, score
        tried = ", ".join(f"{key}={value}" for key, value in change.items()) or "the start"
        job = f"{search.agent} on {search.env}, {tried}: {verdict}"
        yield Row(job, score, "return", higher_is_better=True)


def _start(search: Search) -> Data:
    """Every setting, so that the defaults which the search chose play no part in it."""
    usual = vars(resolve(search.agent, "general", BaselineSettings()))
    return usual | SEARCH_STARTS[search.agent] | {"squash_rewards": True} | search.start


def _score(search: Search, settings: Data) -> float:
    """The median return over the second half of a run, which one lucky policy cannot lift."""
    options = {"control": settings.pop("control")} if "control" in settings else {}
    env, test = (gym.make(f"motorlearn/{search.env}", **options) for _ in range(2))
    agent = make_agent(search.agent, env, seed=SEED, **settings)
    agent.learn(search.steps // 2)
    returns = []
    for _ in range(CHECKPOINTS):
        agent.learn(search.steps // 2 // CHECKPOINTS)
        returns.append(evaluate(agent, test, search.episodes, EVALUATION_SEED).mean_return)
    return float(np.median(returns))
