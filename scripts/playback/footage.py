"""What a recording holds, which both recording and drawing need."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from motorlearn.agents.world import Env
from motorlearn.arrays import Array, Data
from motorlearn.task import ArmTask

MAX_TRACES = 16


@dataclass(frozen=True, eq=False)
class Footage:
    """One episode. It is drawn from ``states``, ``pictures``, ``traces`` or ``replay``.

    Attributes:
        label: Its caption.
        environment: The "id" and "options" that make the environment, if plain values can.
        fps: Frames a second, at real speed.
        rewards: One a step.
        success: The last ``info["is_success"]``, if there was one.
        states: In our own environments, what is drawn, by name, at the start and after each step.
        plans: An arm's planned angles before each step, (steps, ahead, joints), padded with NaN.
        pictures: In others that render to arrays, the frames' "shape", zlib "bytes" and "ends".
        traces: In those that cannot, the first entries of the observations, by name.
        replay: In any other, the reset's "seed", "generator" and "options", and the "actions".
    """

    label: str
    environment: Data | None
    fps: float
    rewards: Array
    success: bool | None
    states: dict[str, Array] | None = field(default=None, repr=False)
    plans: NDArray[np.float32] | None = field(default=None, repr=False)
    pictures: Data | None = field(default=None, repr=False)
    traces: dict[str, Array] | None = field(default=None, repr=False)
    replay: Data | None = field(default=None, repr=False)


def compress(frame: Any) -> tuple[tuple[int, ...], bytes]:
    pixels = np.ascontiguousarray(frame, dtype=np.uint8)
    return pixels.shape, zlib.compress(pixels.data, 1)


def pack(frames: list[tuple[tuple[int, ...], bytes]]) -> Data:
    """Compressed frames as a recording's ``pictures``."""
    shapes, parts = zip(*frames, strict=True)
    return {
        "shape": shapes[0],
        "bytes": np.frombuffer(b"".join(parts), dtype=np.uint8),
        "ends": np.cumsum([len(part) for part in parts]),
    }


def traced_entries(env: Env) -> dict[str, int]:
    """The names and places of the entries of a flat observation that a chart shows."""
    space, task = env.observation_space, getattr(env.unwrapped, "task", None)
    if not space.is_np_flattenable:
        return {}
    kinds = ("observation",) * min(gym.spaces.flatdim(space), MAX_TRACES)
    if isinstance(task, ArmTask) and space is env.unwrapped.observation_space:
        kinds = task.observation[:MAX_TRACES]
    return {
        f"{kind} {kinds[: place + 1].count(kind)}": place
        for place, kind in enumerate(kinds)
        if kind != "clock"
    }


def trace(env: Env, observation: Any, entries: dict[str, int]) -> Array:
    """Those entries of one observation."""
    flat = np.asarray(gym.spaces.flatten(env.observation_space, observation), dtype=np.float64)
    return flat[list(entries.values())]
