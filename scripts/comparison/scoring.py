"""When and how a run is evaluated."""

import copy
import itertools
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from motorlearn.agents.encoding import statistics_held
from motorlearn.agents.evaluation import Policy, evaluate
from motorlearn.agents.recipe import time_limit, whole_recipe
from motorlearn.agents.world import Env, World
from motorlearn.scripts.comparison.job import Setting
from motorlearn.scripts.playback.episode import Recording, record
from motorlearn.task import Task

_DECADE = (10, 12, 16, 20, 25, 32, 40, 50, 64, 80)
# The racquet's returns have a standard deviation of 7.6.
_EPISODES = {"arm": 10, "shot": 100, "cycle": 1000, "general": 10}
_USUAL_TRIAL = 100  # steps, where an environment has no stated length


def evaluation_steps(budget: int, env: Env) -> list[int]:
    """After 1, 2, 3, 4, 5, 6, 8, 10, 12, 16... trials' worth of steps, and at the end.

    All agents share these points, however far their budgets take them.
    """
    task = getattr(env.unwrapped, "task", None)
    limit = time_limit(env)
    trial = limit or (getattr(task, "horizon", 1) if isinstance(task, Task) else _USUAL_TRIAL)
    later = (first * 10**power for power in itertools.count() for first in _DECADE)
    steps = (trial * count for count in itertools.chain((1, 2, 3, 4, 5, 6, 8), later))
    return [*itertools.takewhile(lambda each: each < budget, steps), budget]


class Scorer:
    """Scores agents on an environment of its own, always from the same starts."""

    def __init__(self, env: Env, setting: Setting) -> None:
        self.env, self.seed = env, setting.evaluation_seed
        kind = World.of(env).kind
        # Under a wrapper, the court's own formula would score another task.
        self._exact = hasattr(env.unwrapped, "hit_probability") and whole_recipe(env) is not None
        self.episodes = setting.episodes or (
            1 if kind == "arm" and _is_deterministic(env) else _EPISODES[kind]
        )

    def __call__(self, agent: Policy) -> tuple[float, float | None, Recording]:
        """The mean return, the success rate and the first episode."""
        first = record(agent, self.env, self.seed)
        if self._exact:
            chance = self._hit_probability(agent)
            return chance, chance, first
        if self.episodes == 1:
            return (
                first.total_reward,
                None if first.success is None else float(first.success),
                first,
            )
        result = evaluate(agent, self.env, self.episodes, self.seed)
        return result.mean_return, result.success_rate, first

    def _hit_probability(self, agent: Policy) -> float:
        starts = [self.env.reset(seed=self.seed + i)[0] for i in range(self.episodes)]
        hoops, counts = np.unique(starts, axis=0, return_counts=True)
        actions = [agent.predict(hoop, None, np.array([True]), True)[0] for hoop in hoops]
        court: Any = self.env.unwrapped
        return float(np.average(court.hit_probability(actions, hoops[:, 0]), weights=counts))


def are_independent(env: Env, test: Env) -> bool:
    """Whether ``test`` repeats a few steps exactly, although ``env`` is reset among them.

    Two that drive one robot do not, nor do two whose noise hides the answer.
    """
    episodes = []
    for disturbed in (False, True):
        actions = copy.deepcopy(test.action_space)
        actions.seed(0)
        with statistics_held(env, {}), statistics_held(test, {}):
            seen = [copy.deepcopy(test.reset(seed=0)[0])]
            for _ in range(3):
                observation, _reward, terminated, truncated, _info = test.step(actions.sample())
                seen.append(copy.deepcopy(observation))
                if terminated or truncated:
                    break
                if disturbed and len(seen) == 2:
                    env.reset()
        episodes.append(seen)
    return bool(data_equivalence(episodes[0], episodes[1], exact=True))


def _is_deterministic(env: Env) -> bool:
    """Whether the same actions give the same episode from several seeds."""
    episodes = []
    task: Any = World.of(env).task
    for seed in range(4):
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        seen = [env.reset(seed=seed)[0].tobytes()]
        for _ in range(task.horizon):
            observation, reward, terminated, truncated, _info = env.step(actions.sample())
            seen += [observation.tobytes(), reward]
            if terminated or truncated:
                break
        episodes.append(seen)
    return all(episode == episodes[0] for episode in episodes)
