"""What the agents of the running machines share: they read its description, and learn nothing."""

from typing import Any

import gymnasium as gym

from motorlearn.agents.stepwise import StepwiseAgent, Transition
from motorlearn.agents.world import Env, World, layers
from motorlearn.arrays import Array
from motorlearn.task import RunningTask

_TRANSFORMS = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)


class RunningAgent(StepwiseAgent):
    """Acts in practice as it does in ``predict``."""

    needs = "a running machine"

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        task = None if env is None else _description(env)
        if task is None or world.reward is not None:
            raise ValueError(
                f"The {name} agent needs {self.needs} as its env, and this is none (a wrapper "
                "that changes it, or a given reward, voids a description)."
            )
        self.task = task
        self._memory: Any = None

    def _begin_trial(self, observation: Array) -> None:
        self._memory = None

    def _explore(self, observation: Array) -> Any:
        action, self._memory = self._act(observation, self._memory, None)
        return action

    def _observe(self, transition: Transition) -> None:
        """It learns nothing."""


def _description(env: Env) -> RunningTask | None:
    base, task = env.unwrapped, getattr(env.unwrapped, "task", None)
    same = (env.observation_space, env.action_space) == (base.observation_space, base.action_space)
    changed = any(isinstance(layer, _TRANSFORMS) for layer in layers(env))
    return task if isinstance(task, RunningTask) and same and not changed else None
