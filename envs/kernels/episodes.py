"""The compiled loop that steps and restarts episodes, for one environment or many.

A task is a few ``inlined`` functions of two records: ``p``, its options, and ``s``, the state of
one episode.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from motorlearn import arm_objectives, servos
from motorlearn.arrays import Array, Mask
from motorlearn.envs.kernels.blocks import LANES, Record, Records, lane, record_type
from motorlearn.envs.kernels.noise import next_key
from motorlearn.inlining import compile_inlining, inlined

Begin: TypeAlias = Callable[[Record, Record], None]
Move: TypeAlias = Callable[[Record, Record, Array], None]
Settle: TypeAlias = Callable[[Record, Record, Array], tuple[float, bool, bool]]
Observe: TypeAlias = Callable[[Record, Record, Array], None]
Note: TypeAlias = Callable[[Record], float]
EpisodeKernel: TypeAlias = Callable[
    [Records, Records, Array, Array, Array, Mask, int, int, int], int
]

# An episode's status. A step restarts those that have ENDED; any call restarts those that are DUE.
RUNNING, ENDED, DUE = 0, 1, 2
# The rows of the kernel's flags, and of its numbers. The last of each is for tasks with a note.
TERMINATED, TRUNCATED, SUCCESS, STEPPED, NOTED = FLAGS = range(5)
REWARD, NOTE = NUMBERS = range(2)
NOT_FINITE = -1
NO_LIMIT = -1
NO_ACTIONS: Array = np.empty((0, 0))

_SHARED = (Path(arm_objectives.__file__), Path(servos.__file__))
SOURCES = (*_SHARED, *sorted(Path(__file__).parent.glob("*.py")))


def state_type(*fields: str) -> np.dtype[np.void]:
    """The record of one episode: what every task keeps, then the task's own real numbers.

    ``flags`` and ``reward`` are the last step's. Each of ``FLAGS`` numbers a bit.
    """
    common = [("key", "u8"), ("step", "i8"), ("status", "i8"), ("flags", "i8"), ("reward", "f8")]
    return record_type(*common, *((name, "f8") for name in fields))


def options_record(**values: float | Array) -> Records:
    """Options in the form that kernels read."""
    fields = ((name, "f8", np.shape(value)) for name, value in values.items())
    return np.array([tuple(values.values())], record_type(*fields))


@inlined
def stay(p: Record, block: Record, actions: Array) -> None:
    """The ``move`` of a task that does all of its work in ``settle``."""


@inlined
def _no_note(s: Record) -> float:
    return math.nan


@inlined
def _report(note: Note, block: Record, first: int, numbers: Array, flags: Mask) -> None:
    count = min(LANES, numbers.shape[1] - first)
    for i in range(count):
        numbers[REWARD, np.uint64(first + i)] = lane(block, i).reward
    for i in range(count if len(numbers) > NOTE else 0):
        s = lane(block, i)
        noted = s.flags & (1 << STEPPED) != 0 and not math.isnan(note(s))
        numbers[NOTE, np.uint64(first + i)] = note(s) if noted else 0.0
        s.flags |= noted << NOTED
    for row in range(len(flags)):
        for i in range(count):
            flags[row, np.uint64(first + i)] = lane(block, i).flags & (1 << row) != 0


@inlined
def _step(move: Move, settle: Settle, p: Record, block: Record, actions: Array, limit: int) -> int:
    move(p, block, actions)
    ended = 0
    for i in range(len(actions)):
        s = lane(block, i)
        reward, terminated, truncated, success = 0.0, False, False, False
        stepped, status = s.status == RUNNING, DUE
        if stepped:
            reward, terminated, success = settle(p, s, actions[i])
            s.step += 1
            truncated = s.step == limit
            status = ENDED if terminated | truncated else RUNNING
            ended += status
        # Writing only to the block lets this loop vectorise.
        s.status, s.reward = status, reward
        s.flags = terminated << TERMINATED | truncated << TRUNCATED
        s.flags |= success << SUCCESS | stepped << STEPPED
    return ended


@inlined
def _show(begin: Begin, observe: Observe, p: Record, block: Record, observations: Array) -> None:
    for i in range(len(observations)):
        s = lane(block, i)
        if s.status == DUE:
            s.key, s.step, s.status = next_key(s.key), 0, RUNNING
            begin(p, s)
        observe(p, s, observations[i])


def episode_kernel(
    begin: Begin, move: Move, settle: Settle, observe: Observe, note: Note = _no_note
) -> EpisodeKernel:
    """Build a task's kernel, which compiles on its first call.

    Args:
        begin: Draws the start of an episode.
        move: Advances a block of episodes together, in loops that vectorise.
        settle: Finishes one episode's step, and returns its reward, termination and success.
        observe: Writes one episode's observation.
        note: A number about the step for its info, or NaN.

    The kernel steps each episode, or none if given ``NO_ACTIONS``, and observes them all. It
    returns how many ended, or ``NOT_FINITE``, having changed nothing, if an action is not finite.
    """

    def run(
        options: Records,
        blocks: Records,
        actions: Array,  # (episodes, actions)
        observations: Array,  # (episodes, entries)
        numbers: Array,  # (1 or 2, episodes)
        flags: Mask,  # (4 or 5, episodes)
        limit: int,
        start: int,  # The range of blocks to work on, so that threads can share a batch
        stop: int,
    ) -> int:
        finite = 0
        for i in range(actions.size):
            finite += 1 if abs(actions.flat[np.uint64(i)]) < math.inf else 0
        if finite < actions.size:
            return NOT_FINITE
        p, ended = options[0], 0
        for index in range(start, stop):
            block, first, last = blocks[index], index * LANES, (index + 1) * LANES
            if len(actions):
                ended += _step(move, settle, p, block, actions[first:last], limit)
                _report(note, block, first, numbers, flags)
            _show(begin, observe, p, block, observations[first:last])
        return ended

    return compile_inlining(run, settle.__name__, *SOURCES)
