"""Scoring an agent on fixed starts, so that two agents' scores differ only by their skill."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from motorlearn.agents.base import Agent
from motorlearn.agents.encoding import (
    encoding_difference,
    statistics_held,
    warn_of_empty_statistics,
)
from motorlearn.agents.spaces import same_space
from motorlearn.agents.vectors import VectorEnv, native_vector
from motorlearn.agents.world import Env, World, layers_to_task, single_env
from motorlearn.arrays import Array, Data, Indices
from motorlearn.options import check_count

MAX_EPISODES = 10_000_000
_BATCHES = range(8, 1025)  # The numbers of episodes that are worth running side by side.


class Policy(Protocol):
    """Anything that acts as Stable-Baselines3's models do."""

    def predict(
        self,
        observation: Any,
        state: Any = ...,
        episode_start: Any = ...,
        deterministic: bool = ...,
    ) -> tuple[Any, Any]: ...


class Outcome(NamedTuple):
    """How an episode went. ``success`` is 1, 0, or NaN if the environment does not say."""

    total_reward: float
    length: int
    success: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each episode's outcome, in the order of their seeds."""

    returns: Array
    lengths: Indices
    successes: Array

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def std_return(self) -> float:
        return float(self.returns.std())

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that end with ``info["is_success"]``, if any reports it."""
        return None if np.isnan(self.successes).all() else float(np.mean(self.successes == 1))

    def __repr__(self) -> str:
        return (
            f"Evaluation(episodes={len(self.returns)}, mean_return={self.mean_return:.6g}, "
            f"std_return={self.std_return:.3g}, success_rate={self.success_rate})"
        )


def evaluate(
    agent: Policy,
    env: Env | str,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int = 100_000,
) -> Evaluation:
    """Run whole episodes without learning. Episode i starts from ``reset(seed=seed + i)``.

    The environment must have the agent's spaces. Its wrappers' running statistics stay as they are.

    Args:
        agent: Anything with Stable-Baselines3's ``predict``.
        env: One Gymnasium environment, or its id.
        episodes: How many. They run side by side wherever that gives the same episodes.
        seed: The first episode's seed.
        deterministic: Whether to take the best action, and not a sampled one.
        max_steps: An episode longer than this is taken to be endless, which is an error.
    """
    env = single_env(env)
    first = check_count("seed", seed)
    seeds = range(first, first + check_count("episodes", episodes, 1, MAX_EPISODES))
    max_steps = check_count("max_steps", max_steps, 1)
    encoding = check_suits(agent, env)
    outcomes: list[Outcome] = []
    for start in range(0, len(seeds), _BATCHES[-1]):
        batch = seeds[start : start + _BATCHES[-1]]
        # Only our own agents are known to take batches, with no state or with one for each row.
        together = len(batch) in _BATCHES and isinstance(agent, Agent)
        if together and (vector := native_vector(env, len(batch))) is not None:
            with closing(vector):
                outcomes += _side_by_side(agent, vector, batch, deterministic, max_steps)
        else:
            for each in batch:
                with statistics_held(env, encoding):
                    outcomes.append(_episode(agent, env, each, deterministic, max_steps))
    return Evaluation(*map(np.array, zip(*outcomes, strict=True)))


def check_suits(agent: Policy, env: Env) -> Data:
    """Refuse an environment whose numbers mean something else to the agent. Return its encoding."""
    own = agent.world if isinstance(agent, Agent) else agent
    actions, seen = (getattr(own, f"{name}_space", None) for name in ("action", "observation"))
    given = env.action_space
    # An environment that clips actions itself takes any.
    bounded = not isinstance(given, spaces.Box) or np.isfinite([given.low, given.high]).any()
    if isinstance(actions, spaces.Space) and not same_space(actions, given, bool(bounded)):
        raise ValueError(f"The agent acts in {actions}, but this environment takes {given}.")
    # Stable-Baselines3 keeps an image's space with its axes in another order.
    if isinstance(seen, spaces.Space) and (own is not agent or not _has_images(seen)):
        given = env.observation_space
        if not same_space(seen, given, bounds=not _units_are_known(agent, env)):
            raise ValueError(f"The agent observes {seen}, but this environment gives {given}.")
    if not isinstance(agent, Agent):
        warn_of_empty_statistics(env)
        return {}
    then, now = (getattr(each.task, "observation", None) for each in (agent.world, World.of(env)))
    if then and now and then != now:
        raise ValueError(f"The agent observes {then}, but this environment gives {now}.")
    if difference := encoding_difference(encoding := agent.encoding, env):
        raise ValueError(f"The agent was trained on another environment: its {difference}.")
    return encoding


def _units_are_known(agent: Policy, env: Env) -> bool:
    """A described task is observed in SI units, so other bounds there are no change of scale."""
    if env.observation_space != layers_to_task(env)[-1].observation_space:
        return False
    if not isinstance(agent, Agent):
        return World.of(env).task is not None
    practised = agent.world if agent.env is None else World.of(agent.env)
    return practised.task is not None


def _has_images(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return any(map(_has_images, space.values()))
    return len(space.shape or ()) == 3


def _episode(agent: Policy, env: Env, seed: int, deterministic: bool, max_steps: int) -> Outcome:
    observation, _ = env.reset(seed=seed)
    state, total = None, 0.0
    for step in _steps(max_steps):
        action, state = agent.predict(
            observation,
            state=state,
            episode_start=np.array([step == 1]),
            deterministic=deterministic,
        )
        observation, reward, terminated, truncated, info = env.step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return Outcome(total, step, float(info.get("is_success", np.nan)))


def _side_by_side(
    agent: Policy, vector: VectorEnv, seeds: range, deterministic: bool, max_steps: int
) -> Iterator[Outcome]:
    """One episode from each copy. Counting those that follow would favour short episodes."""
    observations, _ = vector.reset(seed=list(seeds))  # type: ignore[arg-type]
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), dtype=np.int64)
    successes = np.full(len(seeds), np.nan)
    state, running = None, np.arange(len(seeds))
    actions = np.zeros_like(vector.action_space.sample())
    for step in _steps(max_steps):
        starts = np.full(len(running), step == 1)
        actions[running], state = agent.predict(observations[running], state, starts, deterministic)
        observations, rewards, terminated, truncated, infos = vector.step(actions)
        returns[running] += rewards[running]
        if (ended := (terminated | truncated)[running]).any():
            last, running = running[ended], running[~ended]
            lengths[last], successes[last] = step, infos["final_info"]["is_success"][last]
            state = state and tuple(itertools.compress(state, ~ended))
        if not len(running):
            break
    return map(Outcome, returns.tolist(), lengths.tolist(), successes.tolist())


def _steps(max_steps: int) -> Iterator[int]:
    for step in itertools.count(1):
        if step > max_steps:
            raise ValueError(
                f"An episode has not ended after {max_steps:,} steps: give the environment a "
                "max_episode_steps, or raise max_steps."
            )
        yield step
