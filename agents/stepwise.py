"""The learning loop of our own agents: act, observe, learn, repeat."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from motorlearn.agents.base import Agent
from motorlearn.agents.spaces import flat_observation, observation_rows
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array, Data
from motorlearn.kernel import one_thread


class Transition(NamedTuple):
    """One step. Observations are flattened, and the action is as the environment received it."""

    observation: Array
    action: Any
    reward: float
    next_observation: Array
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class StepwiseAgent(Agent):
    """An agent that sees one flat observation at a time.

    Subclasses choose actions in the action space's own units. They are clipped and cast here.

    Attributes:
        trials: How many episodes it has begun.
        rng: The source of all randomness in practice. ``predict`` leaves it alone.
    """

    needs_fixed_scales = True

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, settings, seed, env)
        self.trials = 0
        self.rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        self._observation: Array | None = None
        self._seeded = False

    def _begin_trial(self, observation: Array) -> None:
        """Prepare for an episode of practice. The last one may have been left unfinished."""

    @abstractmethod
    def _explore(self, observation: Array) -> Any:
        """The next action in practice."""

    @abstractmethod
    def _observe(self, transition: Transition) -> None:
        """Learn from a step of practice."""

    def _act(
        self, observation: Array, memory: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        """The best action, or a varied one if given ``rng``, and the memory for the next step.

        ``memory`` is None at the start of an episode, and whenever the caller keeps no state.
        Neither it nor the agent may change.
        """
        raise NotImplementedError

    def _act_on_rows(
        self, rows: Array, state: Any, episode_start: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        """``_act`` for each row. An agent that takes a batch at once overrides this instead."""
        memories = (None,) * len(rows) if state is None else state
        if len(memories) != len(rows):
            raise ValueError(f"state is for {len(memories)} observations, not {len(rows)}.")
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        results = [
            self._act(row, None if start else memory, rng)
            for row, memory, start in zip(rows, memories, starts, strict=True)
        ]
        return [action for action, _ in results], tuple(memory for _, memory in results)

    def _practise(self, env: Env, steps: int, resume: bool) -> Iterator[None]:
        if not resume:  # Whoever else used the environment may have seeded it too.
            self._observation, self._seeded = None, False
        for _ in range(steps):
            if self._observation is None:
                # Training starts are seeded apart from evaluation's small seeds.
                seed = None if self._seeded else int(self.rng.integers(2**31, 2**32))
                self._observation = self._flatten(env.reset(seed=seed)[0])
                self._seeded = True
                self.trials += 1
                self._begin_trial(self._observation)
            before = self._observation
            action = self._legal(self._explore(before))
            observation, reward, terminated, truncated, info = env.step(copy.copy(action))
            self.num_timesteps += 1
            if not np.isfinite(reward := float(reward)):
                raise ValueError(f"The environment gave the reward {reward}, which is not finite.")
            after = self._flatten(observation)
            self._observation = None if terminated or truncated else after
            self._observe(
                Transition(before, action, reward, after, bool(terminated), bool(truncated), info)
            )
            yield

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        rows, batched = observation_rows(self.world.observation_space, observation)
        actions: Any = []
        if len(rows):
            rng = None if deterministic else self._predict_rng
            with one_thread():
                actions, state = self._act_on_rows(rows, state, episode_start, rng)
        legal = self._legal(actions, len(rows))
        return legal if batched else legal[0], state

    def to_data(self) -> Data:
        return {"trials": self.trials, "rng": self.rng, "predict_rng": self._predict_rng}

    def restore(self, data: Data) -> None:
        self.trials, self.rng, self._predict_rng = data["trials"], data["rng"], data["predict_rng"]

    def _legal(self, actions: Any, *count: int) -> Any:
        """One action, or ``count`` of them, as the action space takes them."""
        space = self.world.action_space
        if not isinstance(space, spaces.Box):
            return np.array(actions) if count else actions
        actions = np.asarray(actions).reshape((*count, *space.shape))
        actions = np.where(np.isnan(actions), 0, actions)
        if actions.dtype.kind == "f" != space.dtype.kind:
            actions = actions.round()
        return np.minimum(np.maximum(actions, space.low), space.high).astype(space.dtype)

    def _flatten(self, observation: Any) -> Array:
        return flat_observation(self.world.observation_space, observation)
