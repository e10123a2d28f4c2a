"""Agents whose policy needs no memory, so that ``predict`` answers a whole batch at once."""

from abc import abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from motorlearn.agents.stepwise import StepwiseAgent
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array
from motorlearn.kernel import one_thread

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

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        return self._actions(observation[None], rng)[0], None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        space, shape = self.world.observation_space, getattr(observation, "shape", ())
        batched = isinstance(space, spaces.Box) and len(shape) > 1 and shape[1:] == space.shape
        if batched and np.isfinite(observation).all():
            rows: Any = np.reshape(observation, (len(observation), spaces.flatdim(space)))
        else:
            rows, batched = self._rows(observation)
        with one_thread():
            actions = self._actions(
                np.array(rows, dtype=float), None if deterministic else self._predict_rng
            )
        return actions if batched else actions[0], None

    def _actions(self, observations: Array, rng: np.random.Generator | None) -> Any:
        box, count = self._bounds, len(observations)
        actions = self._best_actions(observations) if count else np.empty(0)
        actions = actions.reshape(count, *box.shape)
        if rng is not None:
            actions = rng.normal(actions, _VARIETY * box.high - _VARIETY * box.low)
        return np.clip(actions.astype(box.dtype), box.low, box.high)
