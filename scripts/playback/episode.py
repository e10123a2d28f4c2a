"""Recorded episodes, which replay without the agent."""

import copy
import dataclasses
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from motorlearn.agents.encoding import statistics_held
from motorlearn.agents.evaluation import Policy, check_suits
from motorlearn.agents.recipe import base_recipe, is_plain
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.agents.world import Env
from motorlearn.arrays import Data
from motorlearn.envs.single import MotorEnv
from motorlearn.files import PathLike
from motorlearn.options import check_count
from motorlearn.scripts.playback.footage import Footage, compress, pack, trace, traced_entries
from motorlearn.task import ArmTask

if TYPE_CHECKING:
    from motorlearn.envs.rendering.canvas import Frame

MAX_STEPS = 100_000
AHEAD = 256  # steps of each plan; whole plans would take memory as the square of the horizon
_DEFAULT_FPS = 30.0


@dataclass(frozen=True, eq=False)
class Recording(Footage):
    """One episode, which can be drawn and saved. ``Footage`` lists its attributes."""

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum())

    def labelled(self, label: str) -> Self:
        return dataclasses.replace(self, label=label)

    def frames(self, ghost: bool = True) -> "Sequence[Frame]":
        """The RGB frames, at ``fps``, each drawn when asked for. ``ghost`` shows any plan."""
        from motorlearn.scripts.playback.frames import frames_of  # Only drawing needs pygame.

        return frames_of(self, ghost)

    def save(self, path: PathLike) -> None:
        """Write the recording to one file, atomically."""
        data = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        write_archive(path, "recording", data)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        data = read_archive(path, "recording")
        try:
            return cls(**data)
        except TypeError as error:
            raise ValueError(f"{path} is a damaged recording ({error}).") from error


class _Take:
    """An episode as it is being recorded."""

    def __init__(self, env: Env, seed: int | None, options: Data | None) -> None:
        base = env.unwrapped
        self.environment = base_recipe(env)
        self.ours = self.environment is not None and isinstance(base, MotorEnv)
        self.filmed = not self.ours and env.render_mode == "rgb_array"
        draws = "rgb_array" in env.metadata.get("render_modes", ())
        self.traced = {} if draws else traced_entries(env)
        task = getattr(base, "task", None)
        usual = 1 / task.dt if isinstance(task, ArmTask) else _DEFAULT_FPS
        self.fps = float(env.metadata.get("render_fps") or usual)
        generator = None if self.ours or seed is not None else copy.deepcopy(base.np_random)
        self.reset = {"seed": seed, "generator": generator, "options": copy.deepcopy(options)}
        self.moments: list[Any] = []
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.success: bool | None = None

    def look(self, env: Env, observation: Any) -> None:
        if self.ours:
            self.moments.append(env.unwrapped.snapshot())  # type: ignore[attr-defined]
        elif self.filmed:
            self.moments.append(compress(env.render()))
        elif self.traced:
            self.moments.append(trace(env, observation, self.traced))

    def finish(self, label: str) -> Recording:
        source: Data = {}
        if self.ours:
            names = self.moments[0]
            source["states"] = {name: np.array([m[name] for m in self.moments]) for name in names}
        elif self.filmed:
            source["pictures"] = pack(self.moments)
        elif self.traced:
            source["traces"] = dict(zip(self.traced, np.array(self.moments).T, strict=True))
        elif is_plain(self.reset["options"]) and is_plain(self.actions):
            uniform = all(isinstance(action, np.ndarray) for action in self.actions)
            actions = np.array(self.actions) if uniform else list(self.actions)
            source["replay"] = self.reset | {"actions": actions}
        rewards = np.array(self.rewards)
        return Recording(label, self.environment, self.fps, rewards, self.success, **source)


class TrialRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Records each episode that passes through it, or the latest ``keep``, and changes nothing."""

    only_watches = True

    def __init__(self, env: Env, keep: int | None = None) -> None:
        super().__init__(env)
        keep = None if keep is None else check_count("keep", keep, 1)
        self._takes: deque[tuple[int, _Take]] = deque(maxlen=keep)
        self._starting: _Take | None = None

    @property
    def recordings(self) -> list[Recording]:
        """The trials so far, in order. The last may be unfinished."""
        return [take.finish(f"trial {number}") for number, take in self._takes]

    def reset(self, *, seed: int | None = None, options: Data | None = None) -> tuple[Any, Data]:
        take = _Take(self.env, seed, options)
        result = self.env.reset(seed=seed, options=options)
        take.look(self.env, result[0])
        self._starting = take  # It becomes a trial at its first step.
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Data]:
        given = copy.deepcopy(action)
        result = _, reward, _, _, info = self.env.step(action)
        if self._starting is not None:
            self._takes.append((self._takes[-1][0] + 1 if self._takes else 1, self._starting))
            self._starting = None
        if self._takes:
            take = self._takes[-1][1]
            take.actions.append(given)
            take.rewards.append(float(reward))
            take.success = bool(info["is_success"]) if "is_success" in info else None
            take.look(self.env, result[0])
        return result


def record(agent: Policy, env: Env, seed: int = 0) -> Recording:
    """Run one deterministic episode from ``reset(seed=seed)``. The agent learns nothing."""
    with statistics_held(env, check_suits(agent, env)):
        return _record(agent, TrialRecorder(env), seed)


def _record(agent: Policy, recorder: TrialRecorder, seed: int) -> Recording:
    observation, state, plans = recorder.reset(seed=seed)[0], None, []
    for step in range(MAX_STEPS):
        action, state = agent.predict(
            observation, state=state, episode_start=np.array([step == 0]), deterministic=True
        )
        memory = state[0] if isinstance(state, tuple) else None
        plan = getattr(memory, "planned_angles", None)
        plans.append(None if plan is None else np.array(plan[:AHEAD], dtype=np.float32))
        observation, _, terminated, truncated, _ = recorder.step(action)
        if terminated or truncated:
            label = str(getattr(agent, "name", type(agent).__name__))
            return dataclasses.replace(recorder.recordings[0], label=label, plans=_pad(plans))
    raise ValueError(f"The episode had not ended after {MAX_STEPS:,} steps: give it a time limit.")


def _pad(plans: list[NDArray[np.float32] | None]) -> NDArray[np.float32] | None:
    given = {step: plan for step, plan in enumerate(plans) if plan is not None}
    if not given:
        return None
    ahead, joints = np.max([plan.shape for plan in given.values()], axis=0)
    padded = np.full((len(plans), ahead, joints), np.nan, dtype=np.float32)
    for step, plan in given.items():
        padded[step, : len(plan)] = plan
    return padded
