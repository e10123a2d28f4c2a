"""Writing down how to make an environment again."""

import numpy as np

from motorlearn.agents.world import PLAIN_WRAPPERS, Env, layers
from motorlearn.arrays import Data


def base_recipe(env: Env) -> Data | None:
    """The id and options of the environment inside any wrappers, if a file can hold them."""
    if (spec := env.unwrapped.spec) is None:
        return None
    options = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return {"id": spec.id, "options": options} if is_plain(options) else None


def whole_recipe(env: Env) -> Data | None:
    """The same with the time limit, if ``gymnasium.make`` would then give all of ``env``."""
    recipe = base_recipe(env)
    if recipe is None or any(type(wrapper) not in PLAIN_WRAPPERS for wrapper in layers(env)[:-1]):
        return None
    return recipe | {"max_episode_steps": (env.spec and env.spec.max_episode_steps) or -1}


def is_plain(value: object) -> bool:
    """Whether ``value`` is only numbers and text."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(is_plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return value is None or isinstance(value, int | float | str)
