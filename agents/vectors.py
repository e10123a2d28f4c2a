"""Many copies of an environment at once."""

from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from motorlearn.agents.recipe import has_native_vector, whole_recipe
from motorlearn.agents.world import Env

VectorEnv: TypeAlias = gym.vector.VectorEnv[Any, Any, Any]


def native_vector(env: Env, copies: int) -> VectorEnv | None:
    """Copies of ``env`` in its native vector form, which resets in the step that ends an episode.

    There is none unless the copies are sure to behave as ``env`` does, and nobody is watching it.
    """
    if not has_native_vector(env) or env.render_mode == "human":
        return None
    if (recipe := whole_recipe(env)) is None:
        return None
    return gym.make_vec(
        recipe["id"],
        copies,
        vectorization_mode="vector_entry_point",
        autoreset_mode=AutoresetMode.SAME_STEP,
        max_episode_steps=recipe["max_episode_steps"],
        **recipe["options"],
    )
