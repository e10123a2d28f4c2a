"""The spaces that the agent can serve, and its actions as the controls that it plans in."""

from typing import Any

import numpy as np
from gymnasium import spaces

from motorlearn.arrays import Array

MOST_OBSERVED = 40
MOST_ACTIONS = 12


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


class Controls:
    """Controls are ``Box`` actions scaled to ±1, or ``Discrete`` ones as one-hot rows.

    Attributes:
        size: The entries of a control.
        choices: Every control, if the actions are discrete.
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

    def actions(self, controls: Array) -> Any:
        """A batch of actions, in the environment's own units and shape."""
        if self.choices is not None:
            return self._first + controls.argmax(axis=1)
        return self._middle + self._reach * controls.clip(-1, 1).reshape(-1, *self._reach.shape)

    def control(self, action: Any) -> Array:
        """The control that one action stands for."""
        if self.choices is not None:
            return np.array(self.choices[int(action) - self._first])
        return np.ravel((action - self._middle) / np.where(self._reach > 0, self._reach, 1.0))

    def random(self, rng: np.random.Generator) -> Array:
        if self.choices is not None:
            return np.array(rng.choice(self.choices))
        return rng.uniform(-1, 1, self.size)

    def varied(self, control: Array, noise: float, rng: np.random.Generator) -> Array:
        """``control`` with noise: a share of half the range, or the chance of a random one."""
        if self.choices is not None:
            return self.random(rng) if rng.random() < noise else control
        return control + rng.normal(0, noise, self.size)
