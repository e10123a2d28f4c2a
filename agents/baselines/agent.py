"""SAC, TD3, PPO, TQC and CrossQ as agents."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch.distributions import Distribution

from motorlearn.agents.base import Agent
from motorlearn.agents.baselines.learners import Batch, make_learner
from motorlearn.agents.baselines.scaling import Scaler
from motorlearn.agents.baselines.settings import BaselineSettings, resolve
from motorlearn.agents.baselines.vec_env import VecEnvAdapter
from motorlearn.agents.spaces import finite, observation_rows
from motorlearn.agents.vectors import native_vector
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Data


class _Flat(gym.ObservationWrapper[Any, Any, Any]):
    """Each observation as a new array, since an environment may write the next over the last."""

    def __init__(self, env: Env, space: gym.Space[Any]) -> None:
        super().__init__(env)
        self._space, self.observation_space = space, spaces.flatten_space(space)

    def observation(self, observation: Any) -> Any:
        return np.array(spaces.flatten(self._space, observation))


class _Stream:
    """Copies of an environment in mid-episode."""

    def __init__(self, copies: VecEnv, rng: np.random.Generator) -> None:
        self.copies = copies
        # Training starts are seeded apart from evaluation's small seeds.
        copies.seed(int(rng.integers(2**31, 2**32 - copies.num_envs)))
        self.observations = _rows(copies.reset())
        self.discounted_returns = np.zeros(copies.num_envs)


class BaselineAgent(Agent):
    """A Stable-Baselines3 algorithm, with scaled observations, actions and rewards.

    It practises on ``n_envs`` copies of a plain motorlearn environment, and takes in ``env`` itself
    the steps that do not fill them all. Any other environment serves alone.
    """

    Settings = BaselineSettings
    changeable = (
        "learning_rate",
        "batch_size",
        "train_freq",
        "gradient_steps",
        "n_epochs",
        "action_noise",
    )

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        super().__init__(name, world, resolve(name, world.kind, settings), seed, env)
        seen, moves = world.observation_space, world.action_space
        if not seen.is_np_flattenable:
            raise ValueError(f"The {name} agent needs observations of a fixed size, not {seen}.")
        if isinstance(moves, spaces.Box):
            if not moves.is_bounded():
                raise ValueError(f"The {name} agent needs bounded actions, not {moves}.")
            moves = spaces.Box(-1, 1, (math.prod(moves.shape),), np.float32)
        elif isinstance(moves, spaces.Discrete):
            # The others need continuous actions, so they score each choice, and the best is taken.
            scores = spaces.Box(-1, 1, (int(moves.n),), np.float32)
            moves = spaces.Discrete(moves.n) if name == "ppo" else scores
        elif isinstance(moves, spaces.MultiDiscrete):
            moves = spaces.MultiDiscrete(moves.nvec.ravel())
        self._rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        self._scaler = Scaler(spaces.flatdim(seen), moves, self.settings)
        with _isolated(self._rng):
            self._learner = make_learner(name, self._scaler, self.settings)
        self._streams: dict[int, _Stream | None] = {}  # by number of copies

    @property
    def told(self) -> str:
        return "Nothing: it learns from the rewards that it earns."

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        rows, batched = observation_rows(self.world.observation_space, observation)
        with _isolated(None if deterministic else self._predict_rng):
            actions = self._applied(self._learner.act(rows, deterministic))
        return actions if batched else actions[0], None

    def _practise(self, env: Env, steps: int, resume: bool) -> Iterator[None]:
        if not resume:
            for copies in self._streams:
                self._learner.interrupt(copies)
            self._streams = {}
        end, many = self.num_timesteps + steps, self.settings.n_envs
        while left := end - self.num_timesteps:
            stream = (self._stream(env, many) if left >= many else None) or self._stream(env, 1)
            assert stream is not None
            with _isolated(self._rng):
                self._step(stream)
            yield

    def _stream(self, env: Env, copies: int) -> _Stream | None:
        if copies not in self._streams:
            self._streams[copies] = None
            if copies == 1:
                flat = _Flat(env, self.world.observation_space)
                self._streams[1] = _Stream(DummyVecEnv([lambda: flat]), self._rng)
            elif (vector := native_vector(env, copies)) is not None:
                self._streams[copies] = _Stream(VecEnvAdapter(vector), self._rng)
        return self._streams[copies]

    def _step(self, stream: _Stream) -> None:
        before = stream.observations
        actions = self._learner.explore(before, self.num_timesteps)
        observations, rewards, ended, infos = stream.copies.step(self._applied(actions))
        self.num_timesteps += len(before)
        if not np.isfinite(rewards).all():
            raise ValueError(f"The environment gave the rewards {rewards}, which are not finite.")
        stream.observations = _rows(observations)
        after, terminated = stream.observations.copy(), ended.copy()
        for i in np.flatnonzero(ended).tolist():
            after[i] = np.ravel(infos[i]["terminal_observation"])
            terminated[i] = not infos[i]["TimeLimit.truncated"]
        rewards = self._scaler.squash(rewards)
        returns = self.settings.gamma * stream.discounted_returns + rewards
        stream.discounted_returns = returns * ~ended
        self._scaler.observe(before, returns)
        batch = Batch(before, actions, rewards, _rows(after), terminated, ended)
        self._learner.observe(batch, self.num_timesteps)

    def _applied(self, actions: Any) -> Any:
        """The network's actions in the environment's own units."""
        space: Any = self.world.action_space
        if isinstance(space, spaces.Discrete) and self.name != "ppo":
            actions = actions.argmax(axis=1)
        actions = actions.reshape(len(actions), *space.shape)
        if not isinstance(space, spaces.Box):
            return (actions + space.start).astype(space.dtype)
        scaled = (space.high + space.low) / 2 + (space.high - space.low) / 2 * actions
        return np.clip(scaled, space.low, space.high).astype(space.dtype)

    def to_data(self) -> Data:
        with _isolated(None):
            learned = self._learner.to_data()
        scales = self._scaler.to_data()
        return learned | {"scales": scales, "rng": self._rng, "predict_rng": self._predict_rng}

    def restore(self, data: Data) -> None:
        self._learner.restore(data)
        self._scaler.restore(data["scales"])
        self._rng, self._predict_rng = data["rng"], data["predict_rng"]


def _rows(observations: Any) -> Any:
    return finite(np.array(observations, dtype=np.float64).reshape(len(observations), -1))


@contextmanager
def _isolated(rng: np.random.Generator | None) -> Iterator[None]:
    """Set torch's global switches for a while, and seed the global generators from ``rng``.

    Stable-Baselines3 draws from torch's and NumPy's. The user's own draws must neither change a
    run nor be changed by it. On small networks, more threads only spin and change the rounding.
    """
    threads, validate = torch.get_num_threads(), Distribution._validate_args
    if threads > 1:
        torch.set_num_threads(1)
    Distribution.set_default_validate_args(False)
    if rng is not None:
        torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()  # noqa: NPY002
        torch_seed, numpy_seed = rng.integers(2**32, size=2).tolist()
        torch.default_generator.manual_seed(torch_seed)
        np.random.seed(numpy_seed)  # noqa: NPY002
    try:
        yield
    finally:
        if rng is not None:
            torch.set_rng_state(torch_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
        Distribution.set_default_validate_args(validate)
        if threads > 1:
            torch.set_num_threads(threads)
