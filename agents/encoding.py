"""What wrappers make observations mean, which their space does not show.

Flattening lays a ``Dict``'s parts out in some order, and ``NormalizeObservation`` scales by running
statistics. An agent can act only on observations that are encoded as those of its practice were.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.spaces import key_paths
from motorlearn.agents.world import Env, layers
from motorlearn.arrays import Data

_SWITCH = "update_running_mean"
_MOMENTS = ("mean", "var", "count")


def encoding_of(env: Env) -> Data:
    """The order of any flattened "keys", and the "statistics" of each normalising wrapper."""
    outer, *inner = (key_paths(layer.observation_space) for layer in layers(env))
    statistics = [
        {name: np.array(getattr(layer.obs_rms, name)) for name in _MOMENTS}
        for layer in _normalisers(env)
    ]
    return {"keys": [] if outer else next(filter(None, inner), []), "statistics": statistics}


def encoding_difference(encoding: Data, env: Env) -> str | None:
    """How ``env`` departs from ``encoding``, in words. Statistics can be adopted, so may differ."""
    if not encoding:
        return None
    given = encoding_of(env)
    then, now = encoding["keys"], given["keys"]
    if then != now and sorted(then) == sorted(now):
        return f"observations were flattened in the order {then}, and are now in the order {now}"
    then, now = len(encoding["statistics"]), len(given["statistics"])
    if then != now:
        return f"NormalizeObservation wrappers numbered {then}, and now number {now}"
    return None


def adopt_statistics(env: Env, encoding: Data) -> None:
    """Give each normalising wrapper those of ``encoding``, unless the user has fixed its own."""
    for layer, moments in zip(_normalisers(env), encoding.get("statistics", ()), strict=False):
        if layer.update_running_mean or layer.obs_rms.count < 1:
            for name in _MOMENTS:
                setattr(layer.obs_rms, name, np.array(moments[name])[()])


def warn_of_empty_statistics(env: Env) -> None:
    """For a policy that brings no statistics of its own."""
    if any(layer.update_running_mean and layer.obs_rms.count < 1 for layer in _normalisers(env)):
        warnings.warn(
            "NormalizeObservation has seen nothing, and evaluating does not update it, so it "
            "scales nothing. Give it the obs_rms of the wrapper that the policy was trained under.",
            stacklevel=4,
        )


def fix_statistics(env: Env, agent: str) -> None:
    """Stop the statistics for good: a model cannot be fitted to steps that differ in scale."""
    for layer in _wrappers(env):
        if getattr(layer, _SWITCH, False):
            setattr(layer, _SWITCH, False)
            warnings.warn(
                f"{type(layer).__name__}'s scale keeps moving, which would spoil {agent}'s model, "
                f"so its {_SWITCH} is now False. The agent scales its own data.",
                stacklevel=3,
            )


def observation_means(env: Env) -> dict[str, list[bytes]]:
    """The running means that each observation wrapper holds, by the wrapper's name."""
    return {
        type(layer).__name__: [np.asarray(each.mean).tobytes() for each in _holders(layer)]
        for layer in layers(env)
        if isinstance(layer, gym.ObservationWrapper)
    }


@contextmanager
def statistics_held(env: Env, encoding: Data) -> Iterator[None]:
    """Hold the running statistics at ``encoding``'s, and afterwards put them back as they were."""
    scalers = [layer for layer in _wrappers(env) if hasattr(layer, _SWITCH) or _holders(layer)]
    switches = [(layer, getattr(layer, _SWITCH)) for layer in scalers if hasattr(layer, _SWITCH)]
    saved = [(each, _numbers(each)) for layer in scalers for each in (layer, *_holders(layer))]
    try:
        adopt_statistics(env, encoding)
        for layer, _ in switches:
            setattr(layer, _SWITCH, False)
        yield
    finally:
        for holder, numbers in saved:
            vars(holder).update(numbers)
        for layer, setting in switches:
            setattr(layer, _SWITCH, setting)


def _wrappers(env: Env) -> list[Any]:
    return layers(env)[:-1]


def _normalisers(env: Env) -> list[Any]:
    return [each for each in layers(env) if isinstance(each, gym.wrappers.NormalizeObservation)]


def _holders(layer: Env) -> list[Any]:
    """Whichever of a wrapper and its attributes keep a ``mean``."""
    inside = (value for value in vars(layer).values() if not isinstance(value, gym.Env))
    return [each for each in (layer, *inside) if _is_number(_fields(each).get("mean"))]


def _fields(value: object) -> Data:
    return dict(getattr(value, "__dict__", {}))


def _numbers(holder: object) -> Data:
    return {name: copy.copy(value) for name, value in vars(holder).items() if _is_number(value)}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.ndarray | np.generic)
