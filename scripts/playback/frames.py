"""Turning a recording into frames."""

import copy
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import gymnasium as gym
import numpy as np

from motorlearn.agents.world import Env
from motorlearn.arrays import Array, Data
from motorlearn.envs.rendering.canvas import Frame
from motorlearn.envs.rendering.viewer import make_scene
from motorlearn.envs.single import MotorEnv
from motorlearn.scripts.playback.chart import Chart
from motorlearn.scripts.playback.footage import Footage, compress, pack, trace, traced_entries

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


def frames_of(recording: Footage, ghost: bool) -> Sequence[Frame]:
    if recording.traces is not None:
        return _chart(recording.traces)
    if (track := recording.states) is None:
        return _unpack(recording.pictures) if recording.pictures else _film(recording)
    scene = make_scene(cast(MotorEnv, _make(recording).unwrapped))
    plans = recording.plans if ghost else None

    def draw(index: int) -> Frame:
        plan = None
        if plans is not None and index < len(plans):
            plan = plans[index][np.isfinite(plans[index]).all(axis=1)].astype(np.float64)
        return scene.draw(track, index, plan)

    return _Lazy(scene.count(track), draw)


def _chart(traces: dict[str, Array]) -> Sequence[Frame]:
    return _Lazy(len(next(iter(traces.values()))), Chart(traces).draw)


def _unpack(pictures: Data) -> Sequence[Frame]:
    edges = [0, *pictures["ends"]]

    def draw(index: int) -> Frame:
        pixels = zlib.decompress(pictures["bytes"][edges[index] : edges[index + 1]])
        return np.frombuffer(pixels, dtype=np.uint8).reshape(pictures["shape"]).copy()

    return _Lazy(len(edges) - 1, draw)


def _make(recording: Footage, **extras: Any) -> Env:
    if recording.environment is None or (recording.states or recording.replay) is None:
        raise ValueError(f"The environment of {recording.label!r} cannot be made again. {_REMEDY}")
    name = recording.environment["id"]
    # Only what is registered already: an id of the form "module:name" would import that module.
    if name not in gym.registry:
        raise ValueError(
            f"{name!r} is not registered: first import the module that registers it (--import)."
        )
    return gym.make(name, max_episode_steps=-1, **recording.environment["options"], **extras)


def _film(recording: Footage) -> Sequence[Frame]:
    """The environment's own pictures of a replay, or a chart if it cannot draw on this machine."""
    with _quietly():
        try:
            with _make(recording, render_mode="rgb_array") as env:
                return _unpack(pack([compress(env.render()) for _ in _replay(recording, env)]))
        except Exception as error:  # Any environment's own drawing code runs here.
            cause = " ".join(f"{type(error).__name__}: {error}".split())
        with _make(recording) as env:  # A failure that was not in drawing now happens again.
            entries = traced_entries(env)
            rows = [trace(env, seen, entries) for seen in _replay(recording, env) if entries]
    if not rows:
        raise ValueError(f"{recording.label!r} cannot be drawn here ({cause}).")
    print(f"{recording.label!r} cannot be drawn here, so it is charted ({cause}).", file=sys.stderr)
    return _chart(dict(zip(entries, np.array(rows).T, strict=True)))


@contextmanager
def _quietly() -> Iterator[None]:
    """A graphics library with no display warns at length, and fails again in its destructors."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.unraisablehook = hook


def _replay(recording: Footage, env: Env) -> Iterator[Any]:
    """Yield the observations of the recorded actions, which must earn the recorded rewards."""
    replay = cast(Data, recording.replay)
    if replay["generator"] is not None:
        env.unwrapped.np_random = copy.deepcopy(replay["generator"])
    yield env.reset(seed=replay["seed"], options=replay["options"])[0]
    for step, (action, paid) in enumerate(zip(replay["actions"], recording.rewards, strict=True)):
        observation, reward, *_ = env.step(action)
        if not np.isclose(float(reward), paid, 1e-4, 1e-6, equal_nan=True):
            name = env.spec.id if env.spec else "The environment"
            raise ValueError(
                f"{name} does not repeat step {step + 1} of {recording.label!r}, so it was "
                f"wrapped or has changed. {_REMEDY}"
            )
        yield observation
