"""The scales on which networks see observations and rewards."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from motorlearn.arrays import Data


class _Spaces(gym.Env[Any, Any]):
    """All that Stable-Baselines3 needs of an environment to build its networks."""

    def __init__(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space


class Scaler(VecNormalize):
    """Running statistics, which are shown transitions and never step an environment themselves.

    A model that is built on this scales each batch from its replay buffer as the statistics stand.
    """

    def __init__(self, inputs: int, action_space: gym.Space[Any], settings: Any) -> None:
        observation_space = gym.spaces.Box(-np.inf, np.inf, (inputs,), np.float32)
        super().__init__(
            DummyVecEnv([lambda: _Spaces(observation_space, action_space)]),
            norm_reward=settings.normalize_rewards,
        )
        self.norm_obs = settings.normalize_observations
        self._squash = settings.squash_rewards

    def squash(self, rewards: Any) -> Any:
        """2 sign(r) (√(1 + |r|) − 1). A logarithm is too flat to lead an arm back from afar."""
        return 2 * rewards / (1 + np.sqrt(1 + np.abs(rewards))) if self._squash else rewards

    def observe(self, observations: Any, discounted_returns: Any) -> None:
        statistics = self._statistics()
        if self.norm_obs:
            statistics["observations"].update(observations)
        if self.norm_reward:
            statistics["returns"].update(discounted_returns)

    def to_data(self) -> Data:
        return {
            name: {"mean": each.mean, "variance": each.var, "count": each.count}
            for name, each in self._statistics().items()
        }

    def restore(self, data: Data) -> None:
        for name, each in self._statistics().items():
            each.mean, each.var, each.count = (data[name][k] for k in ("mean", "variance", "count"))

    def _statistics(self) -> Data:
        return {"observations": self.obs_rms, "returns": self.ret_rms}
