"""Writing down how to make an environment again."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from motorlearn.agents.usage import own_attributes
from motorlearn.agents.world import PLAIN_WRAPPERS, Env, layers
from motorlearn.arrays import Data

_WATCHERS = (wrappers.RecordEpisodeStatistics, wrappers.RecordVideo)
_LARGEST_PARAMETER = 1000  # entries; a larger array is a buffer or a data set


def base_recipe(env: Env) -> Data | None:
    """The id and options of the environment inside any wrappers, if a file can hold them."""
    if (spec := env.unwrapped.spec) is None:
        return None
    options = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return {"id": spec.id, "options": options} if is_plain(options) else None


def whole_recipe(env: Env) -> Data | None:
    """The same with the time limit, if ``gymnasium.make`` would then give all of ``env``."""
    plain = all(type(wrapper) in PLAIN_WRAPPERS for wrapper in layers(env)[:-1])
    return _completed(base_recipe(env), env) if plain else None


def lasting_recipe(env: Env) -> Data | None:
    """What to save with an agent: the same, but without wrappers that only watch.

    An environment that was made from a file has a ``lasting_recipe`` that holds the file's content.
    """
    if not all(map(_changes_nothing, layers(env)[:-1])):
        return None
    recipe = _completed(getattr(env.unwrapped, "lasting_recipe", base_recipe(env)), env)
    if recipe is None or _is_ours(env):
        return recipe
    # Physical constants are often set after making, as in `env.unwrapped.g = 1.6`.
    return recipe | {"attributes": _parameters(env.unwrapped)}


def make_from(recipe: Data) -> Env:
    """The environment that a recipe describes."""
    limit = recipe["max_episode_steps"]
    env = gym.make(recipe["id"], max_episode_steps=limit, **recipe["options"])
    for name, value in recipe.get("attributes", {}).items():
        made: Any = getattr(env.unwrapped, name, None)
        # Whole numbers stay as made, since they may be handles, such as a simulator's client id.
        real = _is_parameter(name, made) and np.result_type(made, value).kind == "f"
        if real and np.shape(made) == np.shape(value) and not np.array_equal(made, value):
            vars(env.unwrapped)[name] = value
    return env


def time_limit(env: Env) -> int | None:
    """The tightest of its time limits. ``env.spec`` has only the outermost."""
    limits = (each._max_episode_steps for each in layers(env) if type(each) is wrappers.TimeLimit)
    return min(limits, default=None)


def is_plain(value: object) -> bool:
    """Whether ``value`` is only numbers and text."""
    if isinstance(value, dict):
        return is_plain(list(value.items()))
    if isinstance(value, list | tuple):
        return all(is_plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return value is None or isinstance(value, int | float | str)


def has_native_vector(env: Env) -> bool:
    """Whether the environment inside any wrappers is one of ours that has a vector form."""
    return _is_ours(env) and env.unwrapped.spec.vector_entry_point is not None  # type: ignore[union-attr]


def _is_ours(env: Env) -> bool:
    return env.unwrapped.spec is not None and env.unwrapped.spec.namespace == "motorlearn"


def _changes_nothing(wrapper: Env) -> bool:
    return type(wrapper) in PLAIN_WRAPPERS + _WATCHERS or "only_watches" in vars(type(wrapper))


def _completed(recipe: Data | None, env: Env) -> Data | None:
    """``recipe`` with the time limit, unless ``env`` has been altered since it was made."""
    if recipe is None or any(map(_is_patched, layers(env))):
        return None
    recipe = recipe | {"max_episode_steps": time_limit(env) or -1}
    # Only our own are made for comparison, since making another might connect to a robot.
    if has_native_vector(env) and _definition(make_from(recipe)) != _definition(env):
        return None
    return recipe


def _is_patched(layer: Env) -> bool:
    """Whether one of its methods has been replaced."""
    return any(callable(getattr(type(layer), name, None)) for name in own_attributes(layer))


def _definition(env: Env) -> tuple[object, ...]:
    """All that decides how one of our environments behaves."""
    base: Any = env.unwrapped
    return type(base), base.parameters.tobytes(), env.observation_space, env.action_space


def _parameters(base: Env) -> Data:
    return {name: value for name, value in vars(base).items() if _is_parameter(name, value)}


def _is_parameter(name: str, value: Any) -> bool:
    if name.startswith("_") or not isinstance(value, int | float | np.number | np.ndarray):
        return False
    return np.asarray(value).dtype.kind in "iuf" and np.size(value) <= _LARGEST_PARAMETER
