"""A Gymnasium vector environment in the form that Stable-Baselines3 expects."""

import copy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from motorlearn.agents.vectors import VectorEnv


class VecEnvAdapter(VecEnv):
    """Makes a Gymnasium ``VectorEnv`` of any autoreset mode into a ``VecEnv``.

    A copy is reset in the step that ends its episode. Its info then holds that episode's last
    observation as "terminal_observation", and "TimeLimit.truncated" says whether it was cut off.
    """

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        mode = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_itself = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        super().__init__(
            vector.num_envs, vector.single_observation_space, vector.single_action_space
        )

    def reset(self) -> Any:
        # Both libraries give copy i the first seed plus i.
        observations, infos = self.vector.reset(
            seed=self._seeds[0], options=self._options[0] or None
        )
        self.reset_infos = self._split(infos)
        self._reset_seeds()
        self._reset_options()
        return copy.deepcopy(observations)

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, batched = self.vector.step(self._actions)
        ended = terminated | truncated
        infos = self._split(batched)
        if ended.any() and not self._resets_itself:
            for info, last in zip(infos, self._rows(observations), strict=True):
                info["final_obs"] = last
            observations = self._reset_ended(ended, infos)
        for i, info in enumerate(infos):
            last = info.pop("final_obs", None)
            if ended[i]:
                infos[i] = info = info.get("final_info", {}) if self._resets_itself else info
                info["terminal_observation"] = last
            info["TimeLimit.truncated"] = bool(truncated[i] and not terminated[i])
        # The library keeps observations across a step, which may write over the same array.
        return copy.deepcopy(observations), np.array(rewards, dtype=np.float32), ended, infos

    def _reset_ended(self, ended: Any, infos: list[dict[str, Any]]) -> Any:
        observations, _ = self.vector.reset(options={"reset_mask": ended.copy()})
        for done, info, now in zip(ended, infos, self._rows(observations), strict=True):
            if not done and not data_equivalence(info["final_obs"], now, exact=True):
                raise ValueError(
                    "This vector environment ignores reset_mask: make it with the autoreset mode "
                    'SAME_STEP, or with vectorization_mode="sync".'
                )
        return observations

    def _rows(self, observations: Any) -> list[Any]:
        return copy.deepcopy(list(iterate(self.vector.observation_space, observations)))

    def _split(self, infos: dict[str, Any]) -> list[dict[str, Any]]:
        """One info for each copy, from Gymnasium's arrays and their "_name" masks."""
        parts: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for name, values in infos.items():
            if not (name.startswith("_") and name[1:] in infos):
                values = self._split(values) if isinstance(values, dict) else values
                for i in np.flatnonzero(infos.get(f"_{name}", np.ones(self.num_envs))).tolist():
                    parts[i][name] = values[i]
        return parts

    def close(self) -> None:
        self.vector.close()

    def get_images(self) -> list[Any]:
        return list(self.vector.render() or ())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The vector environment's own attribute, once for each copy."""
        return [getattr(self.vector, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("The copies share their attributes: set them on .vector.")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("The copies share their methods: call them on .vector.")

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
