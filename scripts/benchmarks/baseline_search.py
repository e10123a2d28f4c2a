"""The search that chose the baselines' settings (about 12 minutes)."""

from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.arrays import Data
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts.benchmarks.measure import Row

SEED = 100  # Comparisons count their seeds from 0.
EVALUATION_SEED = 10**6
CHECKPOINTS = 10


class Search(NamedTuple):
    """Each change is tried in turn on the best settings so far, and kept if it lowers the gap."""

    agent: str
    envs: tuple[str, ...]
    steps: int
    episodes: int
    changes: tuple[Data, ...]


_ARMS = ("OneLinkArm-v0", "TwoLinkCircle-v0")
_SHOT, _CYCLE = ("Basketball-v0",), ("RacquetBounce-v0",)
_RATE, _SQUASH = {"control": "torque_rate"}, {"squash_rewards": True}
_SHARED = {"learning_rate": 1e-3, "gamma": 0.99, "batch_size": 256, "net_arch": (64, 64)}
STARTS = {
    "sac": _SHARED
    | {"squash_rewards": False, "normalize_rewards": False, "tau": 0.02, "ent_coef": 0.1}
    | {"n_envs": 4, "train_freq": 8, "gradient_steps": 4, "learning_starts": 500},
    "ppo": _SHARED
    | {"squash_rewards": False, "normalize_rewards": True, "log_std_init": -1.0}
    | {"n_envs": 32, "rollout_steps": 2048, "n_epochs": 10, "gae_lambda": 0.95},
}
SEARCHES = (
    Search(
        "ppo",
        (*_ARMS, "SwingUp-v0"),
        120_000,
        1,
        (
            _RATE,
            _SQUASH,
            {"gamma": 1.0},
            {"log_std_init": -2.0},
            {"log_std_init": 0.0},
            {"learning_rate": 3e-4},
            {"rollout_steps": 1024},
        ),
    ),
    Search(
        "sac",
        _ARMS,
        10_000,
        1,
        (
            _RATE,
            _SQUASH,
            {"normalize_rewards": True},
            {"learning_rate": 3e-3},
            {"tau": 0.1},
            {"net_arch": (128, 128)},
            {"gradient_steps": 8},
        ),
    ),
    Search("ppo", _SHOT, 20_000, 5000, ({"log_std_init": -0.5}, {"rollout_steps": 256})),
    Search("sac", _SHOT, 4000, 5000, ({"learning_rate": 3e-3}, {"gradient_steps": 1})),
    Search("ppo", _CYCLE, 100_000, 200, ({"log_std_init": -2.0}, {"gamma": 0.97})),
    Search("sac", _CYCLE, 8000, 200, ({"learning_rate": 3e-3}, {"gradient_steps": 2})),
)


def run(quick: bool) -> Iterator[Row]:
    for search in SEARCHES:
        yield from _search(search._replace(steps=search.steps // 20) if quick else search)


def _search(search: Search) -> Iterator[Row]:
    best, best_gap = STARTS[search.agent], np.inf
    scores: dict[str, float] = {}
    for change in ({}, *search.changes):
        returns = []
        for name in search.envs:
            settings = best | change
            control = settings.pop("control", None)
            options = {"control": control} if control and name.endswith("Arm-v0") else {}
            if (key := repr((name, options, settings))) not in scores:
                scores[key] = _score(search, name, options, settings)
            returns.append(scores[key])
        gaps = np.array([ENVIRONMENTS[name].best_return for name in search.envs]) - returns
        gap = float(np.exp(np.log(np.maximum(gaps, 1e-3)).mean()))  # The tasks' scales differ.
        verdict = "kept" if gap < best_gap else "dropped"
        if gap < best_gap:
            best, best_gap = best | change, gap
        tried = ", ".join(f"{key}={value}" for key, value in change.items()) or "the start"
        found = ", ".join(f"{env} {x:.3g}" for env, x in zip(search.envs, returns, strict=True))
        yield Row(f"{search.agent}, {tried}: {verdict} ({found})", gap, "gap to the best return")


def _score(search: Search, name: str, options: Data, settings: Data) -> float:
    """The median return over the second half of a run, which one lucky policy cannot lift."""
    env, test = (gym.make(f"motorlearn/{name}", **options) for _ in range(2))
    agent = make_agent(search.agent, env, seed=SEED, **settings)
    agent.learn(search.steps // 2)
    returns = []
    for _ in range(CHECKPOINTS):
        agent.learn(search.steps // 2 // CHECKPOINTS)
        returns.append(evaluate(agent, test, search.episodes, EVALUATION_SEED).mean_return)
    return float(np.median(returns))
