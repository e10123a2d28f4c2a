"""All that an agent is told about its environment."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from motorlearn.agents.storage.archive import is_storable
from motorlearn.arrays import Array, Data
from motorlearn.registration import full_id
from motorlearn.task import ArmTask, Task

Env: TypeAlias = gym.Env[Any, Any]
RewardFunction: TypeAlias = Callable[[Array, Array, Array], Array]

# What `gymnasium.make` adds.
PLAIN_WRAPPERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)
# Wrappers under which a task's description no longer holds, even if the spaces look the same.
_TRANSFORMS = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.RewardWrapper,
    wrappers.NormalizeReward,
    wrappers.MaxAndSkipObservation,
)


@dataclass(frozen=True)
class World:
    """An environment's spaces, its description of its task if it has one, and a given reward."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    task: Task | None = None
    reward: RewardFunction | None = None  # reward(observations, actions, next_observations)

    @classmethod
    def of(cls, env: Env, reward: RewardFunction | None = None, describe: bool = True) -> Self:
        """Look at ``env``. A given reward, or a wrapper that changes the task, voids its task."""
        both = (env.observation_space, env.action_space)
        *outer, describer = layers_to_task(env)
        task = getattr(describer, "task", None)
        holds = (
            describe
            and isinstance(task, Task)
            and reward is None
            and both == (describer.observation_space, describer.action_space)
            and not any(isinstance(layer, _TRANSFORMS) for layer in outer)
        )
        return cls(*both, task if holds else None, reward)

    @classmethod
    def of_spaces(cls, seen: Any, actions: Any, task: Any, reward: RewardFunction | None) -> Self:
        """From a user's arguments, in place of an environment."""
        if not (isinstance(seen, gym.Space) and isinstance(actions, gym.Space)):
            raise ValueError(
                "An agent needs env, or else Gymnasium spaces as observation_space and "
                f"action_space, not {seen!r} and {actions!r}."
            )
        if not isinstance(task, Task | None):
            raise ValueError(f"task must be a description such as an ArmTask, not {task!r}.")
        if task and reward:
            raise ValueError("A task has its own objective, so give either task or reward.")
        return cls(seen, actions, task, reward)

    @property
    def kind(self) -> str:
        """The task's kind, or "general" if there is no description."""
        return self.task.kind if self.task else "general"

    def to_data(self) -> Data:
        """The user's own functions are left out, and must be given again."""
        task = None
        if self.task is not None:
            task = {f.name: getattr(self.task, f.name) for f in dataclasses.fields(self.task)}
            if isinstance(self.task, ArmTask) and not is_storable(self.task.objective):
                task["objective"] = None
        return {
            "observation_space": _space_to_data(self.observation_space),
            "action_space": _space_to_data(self.action_space),
            "kind": self.kind,
            "task": task,
            "reward_given": self.reward is not None,
        }

    @classmethod
    def from_data(cls, data: Data, reward: RewardFunction | None) -> Self:
        task = data["task"]
        if task is not None:
            if task.get("objective", True) is None:
                raise ValueError(
                    "This agent's objective is your own code: pass env= or task= to load it."
                )
            task = next(t for t in Task.__args__ if t.kind == data["kind"])(**task)
        return cls(*spaces_of(data), task, reward)


def single_env(env: Env | str) -> Env:
    """The environment that a user gave, or named."""
    if isinstance(env, str):
        return gym.make(full_id(env))
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be one Gymnasium environment, not a {type(env).__name__}.")
    return env


def layers(env: Env) -> list[Env]:
    """The wrappers from the outermost in, then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def layers_to_task(env: Env) -> list[Env]:
    """The layers from the outermost to the one that describes the task, or else to the last."""
    if isinstance(env, gym.Wrapper) and not isinstance(getattr(env, "task", None), Task):
        return [env, *layers_to_task(env.env)]
    return [env]


def spaces_of(data: Data) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation and action spaces in a world's data."""
    return _space_from_data(data["observation_space"]), _space_from_data(data["action_space"])


def _space_to_data(space: gym.Space[Any]) -> Data:
    match space:
        case spaces.Box():
            return {"space": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"space": "Discrete", "n": space.n, "start": space.start}
        case spaces.MultiDiscrete():
            return {"space": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"space": "MultiBinary", "n": space.n}
        case spaces.Dict():
            return {"space": "Dict", "parts": {k: _space_to_data(v) for k, v in space.items()}}
        case spaces.Tuple():
            return {"space": "Tuple", "parts": [_space_to_data(part) for part in space]}
    raise ValueError(f"Agents need spaces of a fixed number of numbers, not {space}.")


def _space_from_data(data: Data) -> gym.Space[Any]:
    match data["space"]:
        case "Box":
            return spaces.Box(data["low"], data["high"], dtype=data["low"].dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.asarray(data["nvec"]), start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Dict":
            return spaces.Dict([(k, _space_from_data(v)) for k, v in data["parts"].items()])
    return spaces.Tuple([_space_from_data(part) for part in data["parts"]])
