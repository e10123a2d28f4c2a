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
        self._action_taken: Any = None  # whose outcome is yet to come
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
                self._begin(self._flatten(env.reset(seed=seed)[0]))
                self._seeded = True
            self._take(*env.step(self._decide()))
            yield

    def act(self, observation: Any) -> Any:
        seen, self._left_as = self._flatten(observation), None
        if self._action_taken is not None:
            raise ValueError(
                "The last action has no outcome yet: call observe, or else abandon_episode."
            )
        if self._observation is not None and not np.array_equal(seen, self._observation):
            raise ValueError(
                "act needs the observation that observe was last given. To start a new episode, "
                "end this one with truncated=True, or call abandon_episode."
            )
        with one_thread():
            if self._observation is None:
                self._begin(seen)
            return self._decide()

    def observe(
        self,
        observation: Any,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        info: Data | None = None,
    ) -> None:
        if self._action_taken is None:
            raise ValueError("observe takes the outcome of an action, so call act first.")
        if reward is None and not self._knows_reward:
            raise ValueError(
                "This agent is told no objective, so observe needs each step's reward."
            )
        with one_thread():
            self._take(observation, reward, terminated, truncated, info or {})

    def abandon_episode(self) -> None:
        super().abandon_episode()
        self._observation = self._action_taken = None

    @property
    def _knows_reward(self) -> bool:
        """Whether it can work out a reward that it is not told."""
        return False

    def _begin(self, observation: Array) -> None:
        self.trials += 1
        self._begin_trial(observation)
        self._observation = observation

    def _decide(self) -> Any:
        assert self._observation is not None
        self._action_taken = self._legal(self._explore(self._observation))
        return copy.copy(self._action_taken)

    def _take(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Data
    ) -> None:
        """Learn from the outcome of the last action."""
        before, action = self._observation, self._action_taken
        assert before is not None
        self.num_timesteps += 1
        self._observation = self._action_taken = None  # A step that is refused ends the episode.
        if reward is not None and not np.isfinite(reward := float(reward)):
            raise ValueError(f"The environment gave the reward {reward}, which is not finite.")
        after, paid = self._flatten(observation), np.nan if reward is None else reward
        self._observation = None if terminated or truncated else after
        self._observe(
            Transition(before, action, paid, after, bool(terminated), bool(truncated), info)
        )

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
