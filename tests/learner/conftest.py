"""Small systems of the kinds that users bring, with their truth in plain view."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces


class System(gym.Env):
    """x' = rates(x, u) by RK4, shown through ``show`` and paid by ``pay``."""

    def __init__(
        self, start, rates, show, pay, actions=1, steps=100, dt=0.05, noise=0.0, ends=None
    ):
        self.start, self.rates, self.show, self.pay = start, rates, show, pay
        self.steps, self.dt, self.noise, self.ends = steps, dt, noise, ends
        self.action_space = spaces.Box(-1, 1, (actions,))
        size = len(self.reset(seed=0)[0])
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = np.array(self.start(self.np_random), float), 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.normal(self.show(self.x, self.t), self.noise)

    def step(self, action):
        u, h = np.asarray(action, float), self.dt / 2
        for _ in range(2):
            slopes = [0 * self.x]
            for ahead in (0, h / 2, h / 2, h):
                slopes.append(np.array(self.rates(self.x + ahead * slopes[-1], u)))
            self.x = self.x + h / 6 * np.dot([1, 2, 2, 1], slopes[1:])
        self.t += 1
        ended = bool(self.ends and self.ends(self.x, self.t))
        return self.observe(), self.pay(self.x, u, self.t), ended, self.t >= self.steps, {}


def pendulum(pay, **options):
    """The angle is from the top, and the torque is too weak to lift it."""
    return System(
        lambda rng: [np.pi + rng.normal(0, 0.3), 0],
        lambda x, u: [x[1], 10 * np.sin(x[0]) + 4 * u[0] - 0.1 * x[1]],
        lambda x, t: [x[1], np.sin(x[0]), np.cos(x[0])],
        pay,
        **options,
    )


def cart_pole(rail=np.inf, **options):
    """The state is the cart's place, the pole's angle from the top, and their speeds."""

    def rates(x, u):
        past = np.sign(x[0]) * max(abs(x[0]) - rail, 0)
        force, sin, cos = (
            10 * u[0] - 2000 * past - 40 * x[2] * (past != 0),
            np.sin(x[1]),
            np.cos(x[1]),
        )
        cart = (force + 0.2 * sin * (0.6 * x[3] ** 2 - 9.81 * cos)) / (1 + 0.2 * sin**2)
        return [x[2], x[3], cart, (9.81 * sin - cart * cos) / 0.6]

    return System(
        lambda rng: [0, np.pi + rng.normal(0, 0.05), 0, 0],
        rates,
        lambda x, t: [x[3], x[0], np.cos(x[1]), x[2], np.sin(x[1])],
        lambda x, u, t: np.cos(x[1]) - 0.05 * x[0] ** 2,
        dt=0.03,
        steps=200,
        **options,
    )


def puck(pay, **options):
    """A mass on a table, pushed to a goal that is drawn for each episode: x, y, speeds, goal."""
    return System(
        lambda rng: [0, 0, 0, 0, *rng.uniform(-1, 1, 2)],
        lambda x, u: [x[2], x[3], *(3 * u - 0.5 * x[2:4]), 0, 0],
        options.pop("show", lambda x, t: x),
        pay,
        actions=2,
        **{"steps": 60} | options,
    )


def unicycle(**options):
    """It has a heading and no speeds."""
    return System(
        lambda rng: [*rng.uniform(-1, 1, 2), rng.uniform(-np.pi, np.pi)],
        lambda x, u: [u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), 2 * u[1]],
        lambda x, t: [x[0], x[1], np.cos(x[2]), np.sin(x[2])],
        lambda x, u, t: -np.hypot(x[0], x[1]) - 0.01 * u @ u,
        actions=2,
        **options,
    )


class GoalPuck(gym.ObservationWrapper):
    """The puck as a goal environment, which pays −1 until it is at the goal."""

    def __init__(self):
        super().__init__(puck(lambda x, u, t: self.compute_reward(x[:2], x[4:], {})))
        box = lambda size: spaces.Box(-np.inf, np.inf, (size,), float)  # noqa: E731
        self.observation_space = spaces.Dict(
            observation=box(4), achieved_goal=box(2), desired_goal=box(2)
        )

    def observation(self, x):
        return {"observation": x[:4], "achieved_goal": x[:2], "desired_goal": x[4:]}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.05)


@pytest.fixture(scope="session")
def systems():
    from types import SimpleNamespace

    return SimpleNamespace(**globals())
