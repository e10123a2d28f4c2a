"""The compiled loop that steps and restarts episodes, for one environment or many.

A task is a few ``inlined`` functions of two records: ``p``, its options, and ``s``, the state of
one episode.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from motorlearn import arm_objectives
from motorlearn.arrays import Array, Mask
from motorlearn.envs.kernels.noise import next_key
from motorlearn.inlining import compile_inlining, inlined

Record: TypeAlias = Any
Records: TypeAlias = NDArray[np.void]
EpisodeKernel: TypeAlias = Callable[
    [Records, Records, Array, Array, Array, Mask, Records, int], int
]

# An episode's status. A step restarts those that have ENDED; any call restarts those that are DUE.
RUNNING, ENDED, DUE = 0, 1, 2
# The rows of the kernel's flags.
TERMINATED, TRUNCATED, SUCCESS, STEPPED = FLAGS = range(4)
NOT_FINITE = -1
NO_LIMIT = -1
NO_ACTIONS: Array = np.empty((0, 0))

_BLOCK = 64  # Episodes that move together: enough for SIMD, and few enough to stay in cache.
# Rows for a task to work in. As part of a record, their stride is known to the compiler.
SCRATCH = np.dtype([("rows", "f8", (7, _BLOCK))], align=True)
SOURCES = (Path(arm_objectives.__file__), *sorted(Path(__file__).parent.glob("*.py")))


def state_type(*fields: str) -> np.dtype[np.void]:
    """The record of one episode: what every task keeps, then the task's own real numbers."""
    common = [("key", "u8"), ("step", "i8"), ("status", "i8")]
    return np.dtype(common + [(name, "f8") for name in fields], align=True)


def options_record(**values: float) -> Records:
    """Options in the form that kernels read."""
    return np.array([tuple(values.values())], np.dtype([(k, "f8") for k in values], align=True))


@inlined
def stay(p: Record, states: Records, actions: Array, scratch: Array) -> None:
    """The ``move`` of a task that does all of its work in ``settle``."""


def episode_kernel(
    begin: Callable[[Record, Record], None],
    move: Callable[[Record, Records, Array, Array], None],
    settle: Callable[[Record, Record, Array], tuple[float, bool, bool]],
    observe: Callable[[Record, Record, Array], None],
) -> EpisodeKernel:
    """Build a task's kernel, which compiles on its first call.

    Args:
        begin: Draws the start of an episode.
        move: Advances a block of episodes together, in loops that vectorise. It is lent
            scratch rows, with a column for each episode.
        settle: Finishes one episode's step, and returns its reward, termination and success.
        observe: Writes one episode's observation.

    The kernel steps each episode, or none if given ``NO_ACTIONS``, and observes them all. It
    returns how many ended, or ``NOT_FINITE``, having changed nothing, if an action is not finite.
    """

    def run(
        options: Records,
        states: Records,
        actions: Array,  # (episodes, actions)
        observations: Array,  # (episodes, entries)
        rewards: Array,  # (episodes,)
        flags: Mask,  # (4, episodes)
        scratch: Records,  # One SCRATCH
        limit: int,
    ) -> int:
        finite = 0
        for i in range(actions.size):
            finite += 1 if abs(actions.flat[np.uint64(i)]) < math.inf else 0
        if finite < actions.size:
            return NOT_FINITE
        p, stepping, ended = options[0], len(actions) > 0, 0
        for first in range(0, len(states), _BLOCK):
            last = min(first + _BLOCK, len(states))
            if stepping:
                move(p, states[first:last], actions[first:last], scratch[0].rows)
            for i in range(np.uint64(first), np.uint64(last)):
                s = states[i]
                reward, terminated, truncated, success, stepped = 0.0, False, False, False, False
                if stepping and s.status == RUNNING:
                    reward, terminated, success = settle(p, s, actions[i])
                    s.step += 1
                    truncated, stepped = s.step == limit, True
                    s.status = ENDED if terminated | truncated else RUNNING
                    ended += s.status
                elif stepping or s.status == DUE:
                    s.key, s.step, s.status = next_key(s.key), 0, RUNNING
                    begin(p, s)
                observe(p, s, observations[i])
                rewards[i] = reward
                flags[TERMINATED, i], flags[TRUNCATED, i] = terminated, truncated
                flags[SUCCESS, i], flags[STEPPED, i] = success, stepped
        return ended

    return compile_inlining(run, settle.__name__, *SOURCES)
