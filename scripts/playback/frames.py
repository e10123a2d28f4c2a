"""Turning a recording into frames."""

import copy
import zlib
from collections.abc import Callable, Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np

from motorlearn.agents.world import Env
from motorlearn.arrays import Data
from motorlearn.envs.rendering.canvas import Frame
from motorlearn.envs.rendering.viewer import make_scene
from motorlearn.envs.single import MotorEnv
from motorlearn.scripts.playback.chart import Chart
from motorlearn.scripts.playback.episode import Recording, compress, pack

_REMEDY = "Record it from an environment made with render_mode='rgb_array'."


class _Lazy(Sequence[Frame]):
    def __init__(self, count: int, draw: Callable[[int], Frame]) -> None:
        self._indices, self._draw = range(count), draw

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._draw(each) for each in self._indices[index]]
        return self._draw(self._indices[index])


def frames_of(recording: Recording, ghost: bool) -> Sequence[Frame]:
    if recording.traces is not None:
        return _Lazy(len(recording.rewards) + 1, Chart(recording.traces).draw)
    if (track := recording.states) is None:
        return _unpack(recording.pictures or _film(recording))
    scene = make_scene(cast(MotorEnv, _make(recording).unwrapped))
    plans = recording.plans if ghost else None

    def draw(index: int) -> Frame:
        plan = None
        if plans is not None and index < len(plans):
            plan = plans[index][np.isfinite(plans[index]).all(axis=1)].astype(np.float64)
        return scene.draw(track, index, plan)

    return _Lazy(scene.count(track), draw)


def _unpack(pictures: Data) -> Sequence[Frame]:
    edges = [0, *pictures["ends"]]

    def draw(index: int) -> Frame:
        pixels = zlib.decompress(pictures["bytes"][edges[index] : edges[index + 1]])
        return np.frombuffer(pixels, dtype=np.uint8).reshape(pictures["shape"]).copy()

    return _Lazy(len(edges) - 1, draw)


def _make(recording: Recording, **extras: Any) -> Env:
    if recording.environment is None or (recording.states or recording.replay) is None:
        raise ValueError(f"The environment of {recording.label!r} cannot be made again. {_REMEDY}")
    name = recording.environment["id"]
    # Only what is registered already: an id of the form "module:name" would import that module.
    if name not in gym.registry:
        raise ValueError(
            f"{name!r} is not registered: first import the module that registers it (--import)."
        )
    return gym.make(name, max_episode_steps=-1, **recording.environment["options"], **extras)


def _film(recording: Recording) -> Data:
    """Take the recorded actions again, and check that they earn the recorded rewards."""
    replay = cast(Data, recording.replay)
    with _make(recording, render_mode="rgb_array") as env:
        name = env.spec.id if env.spec else "The environment"
        if replay["generator"] is not None:
            env.unwrapped.np_random = copy.deepcopy(replay["generator"])
        env.reset(seed=replay["seed"], options=replay["options"])
        frames = [compress(env.render())]
        for action, reward in zip(replay["actions"], recording.rewards, strict=True):
            if not np.isclose(float(env.step(action)[1]), reward, 1e-4, 1e-6, equal_nan=True):
                raise ValueError(
                    f"{name} does not repeat step {len(frames)} of {recording.label!r}, so it was "
                    f"wrapped or has changed. {_REMEDY}"
                )
            frames.append(compress(env.render()))
    return pack(frames)
