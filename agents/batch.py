"""Agents whose policy needs no memory, so that ``predict`` answers a whole batch at once."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array

_VARIETY = 0.01  # the standard deviation of a varied action, as a share of its range


class BatchAgent(StepwiseAgent):
    """An agent on a bounded box of actions, whose choice depends on the observation alone."""

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        space = world.action_space
        if not (isinstance(space, spaces.Box) and space.is_bounded()):
            raise ValueError(f"The {name} agent needs a bounded Box of actions, not {space}.")
        self._bounds = space

    @abstractmethod
    def _best_actions(self, observations: Array) -> Array:
        """A flat action for each flat observation."""

    def _act_on_rows(
        self, rows: Array, state: Any, episode_start: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        actions, box = self._best_actions(rows), self._bounds
        if rng is not None:
            spread = _VARIETY * box.high - _VARIETY * box.low
            actions = rng.normal(actions.reshape(-1, *box.shape), spread)
        return actions, None
