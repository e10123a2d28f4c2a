"""The problems and scores of thesis chapter 5, shared by its benchmark and its reproductions."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.base import Agent
from motorlearn.agents.racquet.agent import CycleAgent
from motorlearn.arrays import Array
from motorlearn.envs.kernels.balls import HOOP_HEIGHT
from motorlearn.task import ShotTask

BASKETBALL, RACQUET = "motorlearn/Basketball-v0", "motorlearn/RacquetBounce-v0"
# The racquet's accelerations at which a steady bounce is stable: −2g(1 + e²)/(1 + e)² to 0.
STEEPEST_STABLE = -2 * 9.81 * (1 + 0.9**2) / 1.9**2


def grid(first: Array, second: Array) -> Array:
    """Every pair, one a row, in the order of a (second, first) table."""
    return np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)


def example_chance(actions: Array) -> Array:
    """Example 1's probability of success (eq. 5.8), on [−2, 2]²."""
    chances: Array = (np.cos(actions[..., 0]) ** 2 + np.sin(actions[..., 1]) ** 2) / 2
    return chances


def example_trials(count: int, seed: int) -> tuple[Array, Array]:
    """Uniformly random actions, and whether each succeeded."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-2, 2, (count, 2))
    return actions, (rng.random(count) < example_chance(actions)).astype(float)


def example_error(predict: Callable[[Array], Array]) -> float:
    """The normalised RMS error of eq. 5.9, by the midpoint rule."""
    axis = np.linspace(-1.95, 1.95, 40)
    truth = example_chance(grid(axis, axis))
    return float(np.linalg.norm(predict(grid(axis, axis)) - truth) / np.linalg.norm(truth))


class ExampleTask(gym.Env[Any, Any]):
    """Example 1 as a task of one action."""

    task = ShotTask(binary=True)

    def __init__(self) -> None:
        self.action_space = gym.spaces.Box(-2, 2, (2,))
        self.observation_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Any]:
        return np.zeros(1), float(self.np_random.random() < example_chance(action)), True, False, {}


def hoops(env: Any) -> Array:
    """The observation of a basketball environment's hoop, or of ten spread over its range."""
    ends = np.atleast_1d(env.unwrapped.options["distance"])
    distances = np.unique(ends[0] + np.ptp(ends) * np.linspace(0.05, 0.95, 10))
    return np.column_stack([distances, np.full(len(distances), HOOP_HEIGHT)])


def hit_chance(agent: Agent) -> float:
    """The exact probability that the agent's best shot scores, averaged over the distances."""
    env: Any = agent.env
    observations = hoops(env)
    actions = agent.predict(observations)[0]
    return float(env.unwrapped.hit_probability(actions, observations[:, 0]).mean())


def best_hit_chance(env: Any) -> float:
    """The same for the best shots on a fine grid, which holds the peak at every such distance."""
    actions = grid(np.linspace(-0.5, 0, 101), np.linspace(0, 0.3, 16))
    return float(
        np.mean([env.unwrapped.hit_probability(actions, d).max() for d in hoops(env)[:, 0]])
    )


def hit_acceleration(agent: CycleAgent) -> float:
    """The acceleration of the open-loop profile at the usual phase of the latest hits."""
    phases = (np.arange(len(agent.profile)) + 0.5) / len(agent.profile)
    usual = np.median(agent.hits.time[-100:] % 1)
    return float(np.interp(usual, phases, np.gradient(agent.profile, agent.task.dt)))
