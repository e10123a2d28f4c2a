"""Writing down how to make an environment again."""

import numpy as np
from gymnasium import wrappers

from motorlearn.agents.world import PLAIN_WRAPPERS, Env, layers
from motorlearn.arrays import Data

_WATCHERS = (wrappers.RecordEpisodeStatistics, wrappers.RecordVideo)


def base_recipe(env: Env) -> Data | None:
    """The id and options of the environment inside any wrappers, if a file can hold them."""
    if (spec := env.unwrapped.spec) is None:
        return None
    options = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return {"id": spec.id, "options": options} if is_plain(options) else None


def whole_recipe(env: Env) -> Data | None:
    """The same with the time limit, if ``gymnasium.make`` would then give all of ``env``."""
    plain = all(type(wrapper) in PLAIN_WRAPPERS for wrapper in layers(env)[:-1])
    return _with_limit(base_recipe(env), env) if plain else None


def lasting_recipe(env: Env) -> Data | None:
    """What to save with an agent: the same, but without wrappers that only watch.

    An environment that was made from a file has a ``lasting_recipe`` that holds the file's content.
    """
    if not all(map(_changes_nothing, layers(env)[:-1])):
        return None
    return _with_limit(getattr(env.unwrapped, "lasting_recipe", base_recipe(env)), env)


def is_plain(value: object) -> bool:
    """Whether ``value`` is only numbers and text."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(is_plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return value is None or isinstance(value, int | float | str)


def _changes_nothing(wrapper: Env) -> bool:
    return type(wrapper) in PLAIN_WRAPPERS + _WATCHERS or hasattr(type(wrapper), "only_watches")


def _with_limit(recipe: Data | None, env: Env) -> Data | None:
    return recipe and recipe | {
        "max_episode_steps": (env.spec and env.spec.max_episode_steps) or -1
    }
