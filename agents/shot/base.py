"""What the agents for tasks of one action share: the box of actions, scaled to [−1, 1]."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from motorlearn.agents.batch import BatchAgent
from motorlearn.agents.models.features import chunks
from motorlearn.agents.search.outcome import MOST_INPUTS
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array
from motorlearn.task import ShotTask


class BoxAgent(BatchAgent):
    """An agent that thinks of its actions as points of [−1, 1]ⁿ, where n is its ``size``."""

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        assert isinstance(world.task, ShotTask)
        self._binary = world.task.binary
        self.size, self._context_size = flatdim(self._bounds), flatdim(world.observation_space)
        if self.size + self._context_size > MOST_INPUTS:
            raise ValueError(
                f"The {name} agent takes at most {MOST_INPUTS} numbers in an action and an "
                f"observation together, not {self.size + self._context_size:,}."
            )
        low, high = np.array([self._bounds.low.ravel(), self._bounds.high.ravel()], float) / 2
        self._centre, self._half = high + low, high - low

    @property
    def told(self) -> str:
        return "That an episode is one action, and whether its reward is only hit or miss."

    @abstractmethod
    def _best_points(self, contexts: Array) -> Array:
        """The best point for each context."""

    def _best_actions(self, observations: Array) -> Array:
        if len(observations) == 1:
            return self._to_action(self._best_points(observations))
        contexts, which = np.unique(observations, axis=0, return_inverse=True)
        parts = [self._best_points(contexts[rows]) for rows in chunks(len(contexts))]
        return self._to_action(np.vstack(parts))[which.ravel()]

    def _to_action(self, points: Array) -> Array:
        actions: Array = self._centre + self._half * points
        return actions

    def _to_point(self, action: Array) -> Array:
        point: Array = (np.ravel(action) - self._centre) / np.where(self._half > 0, self._half, 1.0)
        return point
