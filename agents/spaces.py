"""Observations as rows of numbers, and whether two environments' spaces mean the same."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from motorlearn.arrays import Array


def flat_observation(space: spaces.Space[Any], observation: Any) -> Array:
    """A new vector, whose entries follow the order of ``space``'s keys."""
    if isinstance(space, spaces.Box) and np.size(observation) != space.low.size:
        raise ValueError(
            f"An observation has the shape {space.shape}, not {np.shape(observation)}."
        )
    flat = observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation)
    return finite(np.array(flat, dtype=np.float64).ravel())


def observation_rows(whole: spaces.Space[Any], observation: Any) -> tuple[Array, bool]:
    """The flat observations in one observation or a batch, and whether it was a batch."""
    space, leaf = whole, observation
    while isinstance(space, spaces.Dict | spaces.Tuple):
        key: Any = next(iter(space.keys())) if isinstance(space, spaces.Dict) else 0
        space, leaf = space[key], leaf[key]
    shape = np.shape(leaf)
    if shape == space.shape:
        return flat_observation(whole, observation)[None], False
    if not shape or shape[1:] != space.shape:
        raise ValueError(f"An observation has the shape {space.shape}, not {shape}.")
    if isinstance(whole, spaces.Box):
        rows = np.array(observation, dtype=np.float64, order="C")
        return finite(rows.reshape(len(rows), whole.low.size)), True
    if isinstance(whole, spaces.Dict) and all(isinstance(x, spaces.Box) for x in whole.values()):
        parts = [_box_rows(part, observation[key], shape[0]) for key, part in whole.items()]
        return finite(np.concatenate(parts, axis=1, dtype=np.float64)), True
    if space is not whole:
        observation = iterate(batch_space(whole, shape[0]), observation)
    return np.array([flat_observation(whole, one) for one in observation]), True


def _box_rows(space: Any, batch: Any, count: int) -> Array:
    """One part of a batch, in the precision of its space, as ``spaces.flatten`` gives it."""
    rows = np.asarray(batch, dtype=space.dtype)
    if rows.shape[:1] != (count,) or rows.size != count * space.low.size:
        raise ValueError(
            f"A part of the batch needs the shape {(count, *space.shape)}, not {rows.shape}."
        )
    return rows.reshape(count, space.low.size)


def finite(rows: Array) -> Array:
    """Return one flat observation or several, if every entry is finite."""
    if not (good := np.isfinite(rows)).all():
        row = np.atleast_2d(rows)[good.all(axis=-1).argmin()]
        raise ValueError(f"The observation {row} is not finite.")
    return rows


def same_space(ours: spaces.Space[Any], theirs: spaces.Space[Any], bounds: bool = True) -> bool:
    """Whether they are equal but for precision and the order of keys, and perhaps ``bounds``."""
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):
        return ours.keys() == theirs.keys() and all(
            same_space(ours[key], theirs[key], bounds) for key in ours
        )
    if isinstance(ours, spaces.Tuple) and isinstance(theirs, spaces.Tuple):
        return len(ours) == len(theirs) and all(
            same_space(*pair, bounds) for pair in zip(ours, theirs, strict=True)
        )
    if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box):
        return ours.shape == theirs.shape and (
            not bounds or np.allclose([ours.low, ours.high], [theirs.low, theirs.high], atol=0)
        )
    return ours == theirs


def key_paths(space: spaces.Space[Any], path: str = "") -> list[str]:
    """The names of a space's parts, in the order in which flattening lays them out."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [path[1:]] if path else []
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [each for key, part in parts for each in key_paths(part, f"{path}.{key}")]
