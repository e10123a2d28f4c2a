"""Making a job's environment and agent, whether ours or the user's own."""

import dataclasses
import inspect
import json
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from motorlearn.agents.base import Agent
from motorlearn.agents.catalogue import load_agent, make_agent
from motorlearn.agents.world import Env
from motorlearn.arrays import Data
from motorlearn.scripts.comparison.job import Job


class _Counter(gym.Wrapper[Any, Any, Any, Any]):
    steps = 0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Data]:
        self.steps += 1
        return self.env.step(action)


class OwnAgent:
    """What ``factory(env, seed=seed, **options)`` returns, with its steps counted for it."""

    def __init__(self, factory: Callable[..., Any], env: Env, seed: int, options: Data) -> None:
        self._env = _Counter(env)
        self._agent = factory(self._env, seed=seed, **options)
        if not all(hasattr(self._agent, method) for method in ("learn", "predict")):
            raise ValueError(
                f"A factory must return an agent, with learn and predict: {self._agent!r}."
            )
        self.predict = self._agent.predict
        self.told = str(getattr(self._agent, "told", "Not stated."))
        self.settings = options

    @property
    def num_timesteps(self) -> int:
        """Its own count is higher if it practises on copies of the environment as well."""
        return max(self._env.steps, int(getattr(self._agent, "num_timesteps", 0)))

    def learn(self, total_timesteps: int, callback: object = None) -> None:
        # Stable-Baselines3's own models start their count and their warm-up again unless told.
        restarts = "reset_num_timesteps" in inspect.signature(self._agent.learn).parameters
        self._agent.learn(total_timesteps, **({"reset_num_timesteps": False} if restarts else {}))


def make_env(job: Job) -> Env:
    try:
        return gym.make(job.setting.id, **job.setting.options | job.entrant.env_options)
    except (TypeError, gym.error.Error) as error:
        cause = str(error).partition(" was raised from")[0]
        raise ValueError(f"{job.setting.id} cannot be made: {cause}") from error


def make_entrant(job: Job, env: Env) -> Agent | OwnAgent:
    name, options = job.entrant.agent, dict(job.entrant.options)
    if "reward" in options:
        options["reward"] = import_function(options["reward"])
    if reserved := options.keys() & {"name", "env", "seed"}:
        raise ValueError(f"{min(reserved)} is set by the run, and is not an option of {job.agent}.")
    if ":" in name:
        return OwnAgent(import_function(name), env, job.seed, options)
    return make_agent(name, env, seed=job.seed, **options)


def load_entrant(job: Job, env: Env, path: Path) -> Agent | OwnAgent:
    if ":" in job.entrant.agent:
        raise ValueError(f"{job.agent} is your own agent, which is not saved, so it cannot resume.")
    reward = job.entrant.options.get("reward")
    return load_agent(path, env, None if reward is None else import_function(reward))


def settings_of(job: Job, agent: Agent | OwnAgent) -> Data:
    """The agent's settings with its defaults, as JSON holds them."""
    settings = dataclasses.asdict(agent.settings) if isinstance(agent, Agent) else {}
    text = json.dumps(settings | job.entrant.options, default=_describe)
    return dict(json.loads(text))


def import_function(place: object) -> Callable[..., Any]:
    if not isinstance(place, str) or ":" not in place:
        raise ValueError(f"A function must be given as module:function, not {place!r}.")
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(place.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{place} cannot be imported: {error}.") from error
    if not callable(function):
        raise ValueError(f"{place} is not a function.")
    return function


def _describe(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__name__
