"""The spaces that the agent can serve, and its actions on a common scale."""

from typing import Any

import numpy as np
from gymnasium import spaces

from motorlearn.arrays import Array, Indices

MOST_OBSERVED = 64
MOST_ACTIONS = 20


def observation_bounds(space: spaces.Space[Any]) -> tuple[Array, Array]:
    """The bounds of each entry of a flat observation, or an error if the space is beyond us."""
    if not space.is_np_flattenable:
        raise ValueError(f"Model-based agents need observations of a fixed size, not {space}.")
    if not 0 < (size := spaces.flatdim(space)) <= MOST_OBSERVED:
        raise ValueError(
            f"Model-based agents take observations of 1 to {MOST_OBSERVED} numbers, and these "
            f"have {size:,}: observe the system's state, and not an image or every sensor."
        )
    flat = spaces.flatten_space(space)
    assert isinstance(flat, spaces.Box)
    return flat.low.astype(float), flat.high.astype(float)


def leaf_entries(
    space: spaces.Space[Any], path: tuple[Any, ...] = (), first: int = 0
) -> dict[tuple[Any, ...], Indices]:
    """Where each part of a space lies in a flat observation, by the keys that lead to it."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        entries = first + np.arange(spaces.flatdim(space))
        return {path: entries.reshape(space.shape) if isinstance(space, spaces.Box) else entries}
    leaves: dict[tuple[Any, ...], Indices] = {}
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        leaves |= leaf_entries(part, (*path, key), first)
        first += spaces.flatdim(part)
    return leaves


class ActionScale:
    """Scales ``Box`` actions to ±1, and makes ``Discrete`` ones into one-hot rows.

    Attributes:
        size: The entries of a scaled action.
        choices: Every scaled action, if the actions are discrete.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.choices: Array | None = None
        real = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
        if not (real or isinstance(space, spaces.Discrete)):
            raise ValueError(
                f"Model-based agents need actions in a Box of floats or a Discrete, not {space}."
            )
        self.size = spaces.flatdim(space)
        if not 0 < self.size <= MOST_ACTIONS:
            raise ValueError(
                f"Model-based agents take 1 to {MOST_ACTIONS} "
                f"{'action entries' if real else 'discrete actions'}, not {self.size:,}."
            )
        if isinstance(space, spaces.Discrete):
            self.choices, self._first = np.eye(self.size), int(space.start)
        elif isinstance(space, spaces.Box):
            low, high = space.low.astype(float), space.high.astype(float)
            if not np.abs([low, high]).max() < 1e30:
                raise ValueError(f"Model-based agents need finite action bounds, not {space}.")
            self._middle, self._reach = (high + low) / 2, (high - low) / 2

    def unscaled(self, scaled: Array) -> Any:
        """A batch of actions, in the environment's own units and shape."""
        if self.choices is not None:
            return self._first + scaled.argmax(axis=1)
        return self._middle + self._reach * scaled.clip(-1, 1).reshape(-1, *self._reach.shape)

    def scaled(self, action: Any) -> Array:
        """One action on the common scale."""
        if self.choices is not None:
            return np.array(self.choices[int(action) - self._first])
        return np.ravel((action - self._middle) / np.where(self._reach > 0, self._reach, 1.0))

    def scaled_rows(self, actions: Any) -> Array:
        """Some recorded actions on the common scale. They must lie within the space."""
        actions = np.asarray(actions, dtype=float)
        if actions.size != len(actions) * (1 if self.choices is not None else self.size):
            raise ValueError(
                f"Its actions have the shape {actions.shape}, which does not suit this task's."
            )
        if self.choices is not None:
            rows = (actions.reshape(-1, 1) - self._first == np.arange(self.size)).astype(float)
            inside = rows.any(axis=1)
        else:
            rows = (actions.reshape(-1, self.size) - self._middle.ravel()) / np.where(
                self._reach > 0, self._reach, 1.0
            ).ravel()
            inside = (np.abs(rows) <= 1 + 1e-5).all(axis=1)
        if not inside.all():
            raise ValueError(f"Its action {actions[inside.argmin()]} is outside the action space.")
        return np.asarray(rows, dtype=float)

    def at_random(self, scaled: Array, chance: float, rng: np.random.Generator) -> Array:
        """A discrete action, or with this ``chance`` any of them."""
        assert self.choices is not None
        return np.array(rng.choice(self.choices)) if rng.random() < chance else scaled
