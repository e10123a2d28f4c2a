"""The agent that acts at random: the floor in any comparison."""

import copy
from typing import Any

import numpy as np

from motorlearn.agents.stepwise import StepwiseAgent, Transition
from motorlearn.arrays import Array


class RandomAgent(StepwiseAgent):
    """Samples the action space. A deterministic action is a seeded function of the history."""

    needs_fixed_scales = False

    @property
    def told(self) -> str:
        return "Nothing."

    def _explore(self, observation: Array) -> Any:
        return self._sample(self.rng)

    def _observe(self, transition: Transition) -> None:
        """It learns nothing."""

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        step = memory or 0
        rng = rng or np.random.default_rng([self.seed, step, *observation.view(np.uint32)])
        return self._sample(rng), step + 1

    def _sample(self, rng: np.random.Generator) -> Any:
        space = copy.copy(self.world.action_space)  # The environment's own generator is not ours.
        space.seed(int(rng.integers(2**31)))
        return space.sample()
