"""A fitted model as a Gymnasium environment, to try controllers on."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

import motorlearn
from motorlearn.agents.logs.timing import MEMORY
from motorlearn.agents.storage.archive import is_storable
from motorlearn.arrays import Array
from motorlearn.files import PathLike
from motorlearn.objective import Objective, Steps, step_costs
from motorlearn.options import check_count, check_names
from motorlearn.registration import FITTED_ARM
from motorlearn.task import ArmTask


@runtime_checkable
class Simulator(Protocol):
    """What the environment needs of a ``FittedModel``."""

    joints: int
    dt: float
    driven: tuple[int, ...]
    transitions: tuple[Array, Array, Array]
    torque_limits: Array
    delay: float
    lag: float

    def simulate(
        self, state: ArrayLike, torques: ArrayLike, earlier: ArrayLike | None = None
    ) -> Array: ...


@dataclass(frozen=True)
class GoalObjective:
    """Each step costs dt·(|q − goal|² + 0.01·|q̇|² + 0.01·|τ / limit|²)."""

    goal: tuple[float, ...]
    limits: tuple[float, ...]
    dt: float

    def __call__(self, steps: Steps, /) -> Array:
        angles, speeds = np.split(steps.next_state, 2, axis=1)
        terms = np.hstack([angles - self.goal, 0.1 * speeds, 0.1 * steps.control / self.limits])
        return float(np.sqrt(self.dt)) * terms


class FittedEnv(gym.Env[Array, Any]):
    """An arm that moves as a fitted model says. It describes its task, so every arm agent runs.

    The observation is the angles, the speeds and the elapsed fraction of the episode. The action is
    each torque as a fraction of its limit, and reaches its joint through the model's delay and lag.
    ``reset(options={"state": ...})`` starts anywhere, with the motors off.

    Args:
        model: A fitted model, or its file.
        start: The angles and speeds at a reset. By default, all 0.
        goal: The angles to reach and hold, under ``GoalObjective``. By default, the start's.
        objective: Weighted residuals to charge instead.
        horizon: Steps an episode. By default, two seconds' worth.
        torque_limits: By default, the largest torques in the logs.
    """

    def __init__(
        self,
        model: Simulator | PathLike | None = None,
        start: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        objective: Objective | None = None,
        horizon: int | None = None,
        torque_limits: ArrayLike | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            model = motorlearn.load_model(model)
        if not (isinstance(model, Simulator) and is_storable(model)):
            raise ValueError(f"model must be a fitted model or its file, not {model!r}.")
        self.model = model
        n, dt, driven = self.model.joints, self.model.dt, self.model.driven
        if goal is not None and objective is not None:
            raise ValueError("Give a goal or an objective, not both.")
        start = _numbers("start", np.zeros(2 * n) if start is None else start, 2 * n)
        goal = _numbers("goal", start[:n] if goal is None else goal, n)
        limits = self.model.torque_limits if torque_limits is None else torque_limits
        limits = tuple(_numbers("torque_limits", limits, len(driven)).tolist())
        horizon = check_count("horizon", round(2 / dt) if horizon is None else horizon, 1, 100_000)
        objective = objective or GoalObjective(tuple(goal.tolist()), limits, dt)
        # An agent's file carries the model itself, so it outlasts the model's file.
        options = {"model": model, "start": start, "objective": objective, "horizon": horizon}
        recipe = {"id": FITTED_ARM, "options": options | {"torque_limits": limits}}
        self.lasting_recipe = recipe if is_storable(objective) else None
        entries = ("angle",) * n + ("speed",) * n + ("clock",)
        self.task = ArmTask(objective, dt, horizon, entries, limits, driven)

        # Far beyond the logs' speeds the model means nothing, so speeds stop there.
        speed = max(30.0, 3 * np.abs(self.model.transitions[0][:, n:]).max())
        angle = np.abs(start[:n]).max() + 4 * np.pi + speed * dt * horizon
        self._bounds = np.repeat([angle, speed], n)
        low, high = np.append(-self._bounds, 0), np.append(self._bounds, 1)
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (len(driven),), np.float32)
        self._start = self._state = self._allowed(start)
        self._step = horizon

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        check_names("reset option", options or (), ["state"])
        self._state, self._step = self._allowed((options or {}).get("state", self._start)), 0
        self._commands = np.zeros((math.ceil(MEMORY / self.model.dt), len(self.model.driven)))
        super().reset(seed=seed)
        return np.append(self._state, 0.0), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        task = self.task
        if self._step == task.horizon:
            raise gym.error.ResetNeeded("Call reset before step, and after an episode ends.")
        torque = (
            np.clip(_numbers("The action", action, len(task.driven)), -1, 1) * task.torque_limits
        )
        after = self._state  # Where the model diverges, the arm stays as it is.
        with suppress(ValueError):
            earlier = self._commands if self.model.delay or self.model.lag else None
            after = self.model.simulate(after, torque[None], earlier)[1]
            after = after.clip(-self._bounds, self._bounds)
        self._commands = np.vstack([self._commands[1:], torque])
        rows = Steps(
            self._state[None], torque[None], after[None], np.array([self._step]), np.empty(0)
        )
        reward = -float(step_costs(task.objective, rows)[0])
        self._state, self._step = after, self._step + 1
        return (
            np.append(after, self._step / task.horizon),
            reward,
            self._step == task.horizon,
            False,
            {},
        )

    def _allowed(self, state: ArrayLike) -> Array:
        state = _numbers("The state", state, len(self._bounds))
        if (np.abs(state) > self._bounds).any():
            raise ValueError(f"The state {state} is outside ±{self._bounds}.")
        return state


def _numbers(name: str, values: ArrayLike, count: int) -> Array:
    array = np.array(values, dtype=float, ndmin=1)
    if array.shape != (count,) or not np.isfinite(array).all():
        raise ValueError(f"{name} must be {count} finite numbers, not {values!r}.")
    return array
