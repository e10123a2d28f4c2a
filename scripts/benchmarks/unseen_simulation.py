"""What the held-out systems share: an episode's bookkeeping, integrators, and regulators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

from motorlearn.arrays import Array

GRAVITY = 9.81  # m/s²

# (state, control) -> the state's rate of change, or the next state.
Motion: TypeAlias = Callable[[Array, Array], Array]


class Simulation(gym.Env[Any, Any], ABC):
    """An environment that can also say what a controller that knows it would do.

    Attributes:
        length: The most steps in an episode.
        idle: The action that does nothing.
    """

    length: int
    idle: Any
    state: Array
    steps: int

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = self.start(), 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(space := self.action_space, gym.spaces.Box):
            action = np.clip(np.asarray(action, dtype=np.float64), space.low, space.high)
        self.state = self.advance(self.state, action)
        self.steps += 1
        reward, terminated = self.judge(action)
        truncated = self.steps >= self.length and not terminated
        return self.observe(), float(reward), bool(terminated), truncated, {}

    @abstractmethod
    def start(self) -> Array:
        """Draw the first state, and the goal if there is one."""

    @abstractmethod
    def advance(self, state: Array, action: Any) -> Array:
        """The true next state."""

    @abstractmethod
    def observe(self) -> Any:
        """What the sensors read."""

    @abstractmethod
    def judge(self, action: Any) -> tuple[float, bool]:
        """The reward for the step just taken, and whether it terminates."""

    @abstractmethod
    def reference(self) -> Any:
        """The reference controller's action, from the true state."""


def box(low: Sequence[float], high: Sequence[float], dtype: Any = np.float32) -> gym.spaces.Box:
    return gym.spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


def unbounded(size: int, dtype: Any = np.float64) -> gym.spaces.Box:
    return box([-np.inf] * size, [np.inf] * size, dtype)


def wrap(angle: Any) -> Any:
    """The same angle in [−π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def runge_kutta(rates: Motion, state: Array, control: Array, dt: float) -> Array:
    a = rates(state, control)
    b = rates(state + dt / 2 * a, control)
    c = rates(state + dt / 2 * b, control)
    d = rates(state + dt * c, control)
    return state + dt / 6 * (a + 2 * b + 2 * c + d)


def semi_implicit_euler(rates: Motion, state: Array, control: Array, dt: float) -> Array:
    """One step for a state of positions and then their speeds."""
    half = len(state) // 2
    speeds = state[half:] + dt * rates(state, control)[half:]
    return np.concatenate([state[:half] + dt * speeds, speeds])


def end_stop(state: Array, joint: int, low: float, high: float, bounce: float = 0.0) -> Array:
    """Hold one position within its stops, in a state of positions and then their speeds."""
    if low <= state[joint] <= high:
        return state
    stopped = state.copy()
    stopped[joint] = np.clip(state[joint], low, high)
    speed = joint + len(state) // 2
    if state[speed] * (state[joint] - stopped[joint]) > 0:
        stopped[speed] *= -bounce
    return stopped


def lqr_gain(
    advance: Motion, state: Array, control: Array, weights: Sequence[float], effort: float
) -> Array:
    """K in u = control − K (x − state), for diagonal costs about an equilibrium."""
    h = 1e-6
    at = advance(state, control)
    a = np.transpose([advance(state + d, control) - at for d in h * np.eye(len(state))]) / h
    b = np.transpose([advance(state, control + d) - at for d in h * np.eye(len(control))]) / h
    r = effort * np.eye(len(control))
    p = solve_discrete_are(a, b, np.diag(weights), r)
    return np.asarray(np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a), dtype=np.float64)


class Rods:
    """A planar chain of uniform rods with viscous joints. Angles are absolute, and 0 is up."""

    def __init__(
        self, masses: Sequence[float], lengths: Sequence[float], damping: float, gravity: float
    ) -> None:
        mass, self.lengths, self.damping = np.array(masses), np.array(lengths), damping
        beyond = mass.sum() - mass.cumsum()
        moments = self.lengths * (mass / 2 + beyond)
        coupling = np.triu(np.outer(self.lengths, moments), 1)
        self.inertia = coupling + coupling.T + np.diag(self.lengths**2 * (mass / 3 + beyond))
        self.weights = gravity * moments
        self.to_joints = np.eye(len(mass)) - np.eye(len(mass), k=-1)

    def rates(self, state: Array, torques: Array) -> Array:
        """Lagrange's equations, for one state or a batch. Torques act at the joints."""
        angles, speeds = state[..., : len(self.lengths)], state[..., len(self.lengths) :]
        between = angles[..., :, None] - angles[..., None, :]
        forces = (torques - self.damping * speeds @ self.to_joints.T) @ self.to_joints
        forces += self.weights * np.sin(angles)
        forces -= (self.inertia * np.sin(between) * speeds[..., None, :] ** 2).sum(axis=-1)
        accelerations = np.linalg.solve(self.inertia * np.cos(between), forces[..., None])
        return np.concatenate([speeds, accelerations[..., 0]], axis=-1)
