"""The native vector adapter: many episodes in one call of a task's kernel."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from motorlearn.arrays import Array, Data, Mask
from motorlearn.envs.checks import as_floats, one_line
from motorlearn.envs.kernels.blocks import make_blocks, read_field, write_field
from motorlearn.envs.kernels.episodes import (
    DUE,
    FLAGS,
    NO_ACTIONS,
    NO_LIMIT,
    NOT_FINITE,
    NOTE,
    NOTED,
    NUMBERS,
    REWARD,
    RUNNING,
    STEPPED,
    SUCCESS,
    TERMINATED,
    TRUNCATED,
)
from motorlearn.envs.single import MotorEnv, check_seed
from motorlearn.options import check_choice, check_count, check_names
from motorlearn.registration import ENVIRONMENTS

MAX_ENVS = 2**22
_MAX_RENDERED = 256
_ENVS_A_THREAD = 8192  # With fewer, waking a thread costs about what it saves.
_LEAD = 32  # Extra blocks for the calling thread, which it steps while the others wake.


class MotorVectorEnv(VectorEnv[Array, Any, Any]):
    """Copies of one environment, with the same results as ``SyncVectorEnv`` to the bit.

    Args:
        kind: The single environment's class, which takes ``options``.
        max_episode_steps: The time limit; None for the registered one, or -1 for none.
        autoreset_mode: As in ``SyncVectorEnv``.
        threads: The most threads that a large batch may use; by default, one a core.
    """

    def __init__(
        self,
        kind: type[MotorEnv],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        check_names(
            "option",
            options,
            [*kind.defaults, "render_mode", "max_episode_steps", "autoreset_mode", "threads"],
        )
        self.num_envs = check_count("num_envs", num_envs, 1, MAX_ENVS)
        self._limit = _time_limit(kind, max_episode_steps)
        if not isinstance(autoreset_mode, AutoresetMode):
            check_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if threads is None:
            threads = numba.config.NUMBA_NUM_THREADS
        threads = min(check_count("threads", threads, 1, 1024), num_envs // _ENVS_A_THREAD)

        self.prototype = single = kind(**options)
        self.task, self.render_mode = single.task, single.render_mode
        self.metadata = single.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_action_space = single.action_space
        self.single_observation_space = single.observation_space
        self.action_space = batch_space(single.action_space, self.num_envs)
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self._actions_shape = (self.num_envs, *single.action_space.shape)
        self._observations_shape = (self.num_envs, *single.observation_space.shape)
        self._numbers_shape = (len(NUMBERS) if kind.note else NOTE, self.num_envs)
        self._flags_shape = (len(FLAGS) if kind.note else NOTED, self.num_envs)

        self._states = make_blocks(single.state_type, self.num_envs)
        self._parts = _share(len(self._states), max(threads, 1))
        keys = self._states["key"]
        keys[:] = self.np_random.integers(2**64, size=keys.shape, dtype=np.uint64)
        self._refusal = "Call reset() before the first step."
        self._started = False
        shown = check_count("num_envs", num_envs, 1, _MAX_RENDERED) if self.render_mode else 0
        self._viewers = [single.make_viewer() for _ in range(shown)]

    @property
    def state(self) -> Array:
        """A copy of the physical states, one a row."""
        return np.column_stack([self._field(name) for name in self.prototype.state_fields])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Data | None = None
    ) -> tuple[Array, Data]:
        """Reset all, or those in ``options["reset_mask"]``. A single seed counts up from there."""
        options = options or {}
        check_names("reset option", options, ["state", "reset_mask"])
        mask = self._check_mask(options.get("reset_mask"))
        given = self.prototype.starting_fields(options["state"]) if "state" in options else {}
        seeded, keys = self._check_seeds(seed)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        write_field(self._states, "key", keys, seeded & mask)
        observations = self._restart(mask)
        if given:
            for name, value in given.items():
                write_field(self._states, name, value, mask)
            observations = self._run(NO_ACTIONS)[1]
        self._started = True
        if self.autoreset_mode is not AutoresetMode.DISABLED or self._all_running():
            self._refusal = ""
        self._show()
        return observations, {}

    def step(self, actions: Any) -> tuple[Array, Array, Mask, Mask, Data]:
        if self._refusal:
            raise ResetNeeded(self._refusal)
        batch = as_floats("The actions", actions)
        if batch.shape != self._actions_shape:
            raise ValueError(
                f"The actions must have the shape {self._actions_shape}, not {batch.shape}."
            )
        ended, observations, numbers, flags = self._run(batch)
        if ended == NOT_FINITE:
            row = np.isfinite(batch).all(axis=1).argmin()
            raise ValueError(f"The actions must be finite, but row {row} is {batch[row]}.")
        terminated, truncated = flags[TERMINATED], flags[TRUNCATED]
        infos = self._infos(numbers, flags)
        if ended and self.autoreset_mode is AutoresetMode.SAME_STEP:
            over = terminated | truncated
            infos = _with_finals(infos, observations, over)
            observations = self._restart(over)
        elif ended and self.autoreset_mode is AutoresetMode.DISABLED:
            self._refusal = "Autoreset is disabled: reset the episodes that ended, by reset_mask."
        self._show()
        return observations, numbers[REWARD], terminated, truncated, infos

    def render(self) -> Any:
        if not self._viewers:
            return self.prototype.render()
        if not self._started:
            raise ResetNeeded("Call reset() before render().")
        return tuple(viewer.render() for viewer in self._viewers)

    def close_extras(self, **kwargs: Any) -> None:
        for viewer in self._viewers:
            viewer.close()

    def _show(self) -> None:
        for row, viewer in enumerate(self._viewers):
            viewer.see(self._states, row)

    def _infos(self, numbers: Array, flags: Mask) -> Data:
        infos: Data = {}
        if np.count_nonzero(stepped := flags[STEPPED]):
            infos["is_success"], infos["_is_success"] = flags[SUCCESS], stepped
        if (name := self.prototype.note) and np.count_nonzero(noted := flags[NOTED]):
            infos[name], infos[f"_{name}"] = numbers[NOTE], noted
        return infos

    def _restart(self, mask: Mask) -> Array:
        write_field(self._states, "status", DUE, mask)
        return self._run(NO_ACTIONS)[1]

    def _run(self, actions: Array) -> tuple[int, Array, Array, Mask]:
        observations, numbers = np.empty(self._observations_shape), np.empty(self._numbers_shape)
        flags = np.empty(self._flags_shape, np.bool_)
        kernel, options = self.prototype.chosen_kernel(), self.prototype.parameters
        call = (options, self._states, actions, observations, numbers, flags, self._limit)
        own, *others = self._parts
        if not others:
            return kernel(*call, *own), observations, numbers, flags
        jobs = [_pool(os.getpid(), len(others)).submit(kernel, *call, *part) for part in others]
        counts = [kernel(*call, *own), *(job.result() for job in jobs)]
        return NOT_FINITE if NOT_FINITE in counts else sum(counts), observations, numbers, flags

    def _field(self, name: str) -> NDArray[Any]:
        return read_field(self._states, name, self.num_envs)

    def _all_running(self) -> bool:
        return bool((self._field("status") == RUNNING).all())

    def _check_mask(self, mask: Any) -> Mask:
        if mask is None:
            return np.ones(self.num_envs, dtype=np.bool_)
        flags = np.asarray(mask)
        if flags.dtype != np.bool_ or flags.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {one_line(mask)}.")
        if not self._started and not flags.all():
            raise ResetNeeded("The first reset must cover every environment.")
        return flags

    def _check_seeds(self, seed: Any) -> tuple[Mask, Any]:
        """Which environments are given a seed, and the seeds."""
        if np.ndim(seed) == 0:
            first = np.uint64(0 if seed is None else check_seed(seed))
            keys = first + np.arange(self.num_envs, dtype=np.uint64)
            return np.full(self.num_envs, seed is not None), keys
        if len(seed) != self.num_envs:
            raise ValueError(f"A list of seeds must have {self.num_envs} entries, not {len(seed)}.")
        keys = np.array([0 if one is None else check_seed(one) for one in seed], dtype=np.uint64)
        return np.array([one is not None for one in seed]), keys


def _share(blocks: int, threads: int) -> list[tuple[int, int]]:
    """Each thread's range of blocks. It is the same at every step, so they stay in its cache."""
    edges = [_LEAD + (blocks - _LEAD) * part // threads for part in range(1, threads + 1)]
    return list(pairwise([0, *edges]))


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(workers, "motorlearn")


def _time_limit(kind: type[MotorEnv], steps: int | None) -> int:
    if steps is None:
        known = ENVIRONMENTS.get(f"{kind.__name__}-v0")
        return known.steps if known and known.cut_off else NO_LIMIT
    return NO_LIMIT if steps == -1 else check_count("max_episode_steps", steps, 1)


def _with_finals(infos: Data, observations: Array, over: Mask) -> Data:
    """Move what belongs to the episodes that are ``over`` under "final_obs" and "final_info"."""
    final = np.full(len(over), None, dtype=object)
    final[over] = np.fromiter(observations[over], dtype=object)
    return _select(infos, ~over) | {
        "final_obs": final,
        "_final_obs": over.copy(),
        "final_info": _select(infos, over),
        "_final_info": over.copy(),
    }


def _select(infos: Data, rows: Mask) -> Data:
    selected = {}
    for name, values in infos.items():
        if not name.startswith("_") and (present := infos[f"_{name}"] & rows).any():
            selected[name], selected[f"_{name}"] = values * present, present
    return selected
