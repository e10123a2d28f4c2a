"""The Gymnasium adapter: one episode at a time on a task's kernel."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from motorlearn.arrays import Array, Data
from motorlearn.envs.checks import as_floats, one_line
from motorlearn.envs.kernels.blocks import Records, make_blocks
from motorlearn.envs.kernels.episodes import (
    DUE,
    FLAGS,
    NO_ACTIONS,
    NO_LIMIT,
    NOT_FINITE,
    NOTE,
    NUMBERS,
    REWARD,
    EpisodeKernel,
)
from motorlearn.options import check_choice, check_names
from motorlearn.task import RunningTask, Task

if TYPE_CHECKING:
    from motorlearn.envs.rendering.viewer import Viewer

RENDER_MODES = ["human", "rgb_array"]


class MotorEnv(gym.Env[Any, Any], ABC):
    """What every environment shares. A subclass names its kernel and reads its options.

    Attributes:
        task: The description that agents are given.
        options: Every option's value, defaults included.
        parameters: The options as the kernel reads them.
    """

    metadata: Data = {"render_modes": RENDER_MODES, "render_fps": 50}  # noqa: RUF012
    defaults: ClassVar[Data]
    kernel: ClassVar[EpisodeKernel]
    state_type: np.dtype[np.void]
    drawn: ClassVar[tuple[str, ...]]  # The fields that pictures need, beyond the physical state
    note: ClassVar[str | None] = None  # The name in the info of the kernel's note, if it has one

    task: Task | RunningTask
    parameters: Records
    state_fields: tuple[str, ...]  # The fields that make up the physical state
    observation_space: spaces.Box
    action_space: spaces.Box

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        check_names("option", options, self.defaults)
        if render_mode is not None:
            check_choice("render_mode", render_mode, RENDER_MODES)
        self.render_mode = render_mode
        self.options = self.defaults | options
        self.metadata = dict(self.metadata)
        self._configure(self.options)
        self._kernel = self.chosen_kernel()
        self._states = make_blocks(self.state_type, 1)
        self._numbers, self._flags = (
            np.zeros((len(NUMBERS), 1)),
            np.zeros((len(FLAGS), 1), np.bool_),
        )
        self._keyed_by: np.random.Generator | None = None
        self._running = False
        self._viewer = self.make_viewer() if render_mode else None

    @abstractmethod
    def _configure(self, options: Data) -> None:
        """Check the options, and set the task, the parameters and the spaces."""

    @abstractmethod
    def starting_fields(self, state: Any) -> dict[str, float]:
        """Check a given physical state, and return the fields that start an episode there."""

    def chosen_kernel(self) -> EpisodeKernel:
        """The kernel that serves these options."""
        return type(self).kernel

    def __getstate__(self) -> Data:
        return vars(self) | {"_kernel": None}  # An unpickled kernel would compile afresh.

    def __setstate__(self, state: Data) -> None:
        vars(self).update(state)
        self._kernel = self.chosen_kernel()

    def _set_spaces(self, actions: int, low: Any, high: Any) -> None:
        self.action_space = spaces.Box(-1.0, 1.0, (actions,), np.float32)
        self.observation_space = spaces.Box(np.array(low), np.array(high), dtype=np.float64)
        self._action_shape, self._observations_shape = (actions,), (1, len(low))

    @property
    def state(self) -> Array:
        """A copy of the physical state, as ``reset(options={"state": ...})`` takes it."""
        return np.array([self._states[name][0, 0] for name in self.state_fields])

    def snapshot(self) -> dict[str, float]:
        """The numbers from which this moment is drawn, for recording."""
        state = self._states[0]
        return {name: float(state[name][0]) for name in ("step", *self.state_fields, *self.drawn)}

    def reset(self, *, seed: int | None = None, options: Data | None = None) -> tuple[Array, Data]:
        check_names("reset option", options or {}, ["state"])
        given = self.starting_fields(options["state"]) if options else {}
        if seed is not None:
            seed = check_seed(seed)
            super().reset(seed=seed)
            self._states["key"] = seed
        elif self._keyed_by is not self.np_random:
            self._states["key"] = self.np_random.integers(2**64, dtype=np.uint64)
        self._keyed_by = self.np_random
        self._states["status"] = DUE
        observation = self._run(NO_ACTIONS)[1]
        if given:
            for name, value in given.items():
                self._states[name] = value
            observation = self._run(NO_ACTIONS)[1]
        self._running = True
        if self._viewer:
            self._viewer.see(self._states, 0)
        return observation, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Data]:
        if not self._running:
            raise ResetNeeded("Call reset() before the first step, and after an episode ends.")
        numbers = as_floats("The action", action)
        if numbers.shape != self._action_shape:
            raise ValueError(
                f"The action must have the shape {self._action_shape}, not {numbers.shape}."
            )
        ended, observation = self._run(numbers[None])
        if ended == NOT_FINITE:
            raise ValueError(f"The action must be finite, not {one_line(action)}.")
        (terminated,), _, (success,), _, (noted,) = self._flags.tolist()
        self._running = not terminated
        info = {"is_success": success}
        if self.note and noted:
            info[self.note] = self._numbers.item(NOTE)
        if self._viewer:
            self._viewer.see(self._states, 0)
        return observation, self._numbers.item(REWARD), terminated, False, info

    def render(self) -> Any:
        if self._viewer is None:
            gym.logger.warn("There is nothing to render: pass render_mode to gymnasium.make.")
            return None
        if self._keyed_by is None:
            raise ResetNeeded("Call reset() before render().")
        return self._viewer.render()

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()

    def make_viewer(self) -> "Viewer":
        from motorlearn.envs.rendering.viewer import Viewer  # Only rendering needs pygame.

        return Viewer(self)

    def _run(self, actions: Array) -> tuple[int, Array]:
        seen = np.empty(self._observations_shape)
        ended = self._kernel(
            self.parameters, self._states, actions, seen, self._numbers, self._flags, NO_LIMIT, 0, 1
        )
        return ended, seen[0]


def check_seed(seed: object) -> int:
    """Return ``seed``, which is also the key of its first episode."""
    if isinstance(seed, int | np.integer) and 0 <= int(seed) < 2**64:
        return int(seed)
    raise ValueError(f"A seed must be a whole number from 0 to 2**64 - 1, not {one_line(seed)}.")
