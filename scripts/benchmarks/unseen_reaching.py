"""Held-out systems that must reach a place. Tune no agent on them, and fit none to an agent."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.unseen_simulation import (
    GRAVITY,
    Rods,
    Simulation,
    box,
    end_stop,
    lqr_gain,
    runge_kutta,
    semi_implicit_euler,
    unbounded,
    wrap,
)


class Crane(Simulation):
    """Have a gantry's load at rest over a fixed mark at a deadline. Until then only force costs.

    The state is the trolley's position, the rope's angle from hanging, and their speeds.
    """

    length, dt = 100, 0.05
    TROLLEY, LOAD, ROPE, FRICTION = 6.0, 3.0, 1.2, 2.0
    RAIL, MARK = 4.0, np.array([2.8, 0, 0, 0])

    def __init__(self) -> None:
        self.observation_space = box(
            [0, -np.inf, -np.inf, -np.inf, -np.inf], [5, np.inf, np.inf, np.inf, np.inf], np.float64
        )
        self.action_space, self.idle = box([-30], [30]), np.zeros(1)

    def start(self) -> Array:
        return self.np_random.uniform([0.5, -0.1, 0, -0.1], [1.3, 0.1, 0, 0.1])

    def rates(self, state: Array, force: Array) -> Array:
        _, angle, speed, swing = state
        sin, cos = np.sin(angle), np.cos(angle)
        pull = self.LOAD * sin * (self.ROPE * swing**2 + GRAVITY * cos)
        push = (force[0] - self.FRICTION * speed + pull) / (self.TROLLEY + self.LOAD * sin**2)
        return np.array([speed, swing, push, -(push * cos + GRAVITY * sin) / self.ROPE])

    def advance(self, state: Array, action: Array) -> Array:
        for _ in range(5):
            after = semi_implicit_euler(self.rates, state, action, self.dt / 5)
            state = end_stop(after, 0, 0, self.RAIL)
            # The buffer strikes only the trolley, so the load swings on.
            state[3] += np.cos(after[1]) / self.ROPE * (after[2] - state[2])
        return state

    def observe(self) -> Array:
        """The seconds left, then metres and degrees, each followed by its rate, with noise."""
        position, angle, speed, swing = self.state
        exact = [position, speed, np.degrees(angle), np.degrees(swing)]
        read = self.np_random.normal(exact, [0.001, 0.004, 0.03, 0.15])
        return np.array([self.dt * (self.length - self.steps), *read])

    def judge(self, action: Array) -> tuple[float, bool]:
        due = self.steps == self.length
        miss = (self.state - self.MARK) ** 2 @ [25, 100, 10, 10]
        return -2e-4 * action[0] ** 2 - due * miss, due

    @cached_property
    def gain(self) -> Array:
        return lqr_gain(self.advance, self.MARK, self.idle, [1, 3, 0.1, 0.3], 0.004)

    def reference(self) -> Array:
        return np.asarray(-self.gain @ (self.state - self.MARK))


class PolarArm(Simulation):
    """Hold the tip of a turning, telescoping boom on a goal. Each step away from it costs 1.

    The state is the boom's angle and reach, and their speeds. The reach has end stops.
    """

    length, dt = 100, 0.04
    HUB, SLIDER = 0.12, 0.9  # kg m², kg
    DAMPING = np.array([0.25, 1.5])
    LIMITS = np.array([2.5, 5.0])  # N m, N
    TOLERANCE = 0.05

    def __init__(self) -> None:
        point = box([-1, -1], [1, 1])
        self.observation_space = gym.spaces.Dict(
            observation=unbounded(5, np.float32), achieved_goal=point, desired_goal=point
        )
        self.action_space, self.idle = box([-1, -1], [1, 1]), np.zeros(2)

    def start(self) -> Array:
        place, self.goal = self.np_random.uniform([-np.pi, 0.3], [np.pi, 0.8], (2, 2))
        return np.array([*place, 0, 0])

    def inertia(self, reach: float) -> Array:
        return np.array([self.HUB + self.SLIDER * reach**2, self.SLIDER])

    def rates(self, state: Array, action: Array) -> Array:
        _, reach, turn, slide = state
        forces = self.LIMITS * action - self.DAMPING * state[2:]
        forces += self.SLIDER * reach * turn * np.array([-2 * slide, turn])
        return np.array([turn, slide, *forces / self.inertia(reach)])

    def advance(self, state: Array, action: Array) -> Array:
        for _ in range(4):
            state = semi_implicit_euler(self.rates, state, action, self.dt / 4)
            state = end_stop(state, 1, 0.15, 0.95)
        return state

    def observe(self) -> dict[str, Array]:
        angle, reach, turn, slide = self.state
        return {
            "observation": np.array([reach, slide, np.cos(angle), np.sin(angle), turn], np.float32),
            "achieved_goal": _cartesian(angle, reach).astype(np.float32),
            "desired_goal": _cartesian(*self.goal).astype(np.float32),
        }

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
        """The reward for one pair of goals or a batch, as hindsight replay asks."""
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return -(distance > self.TOLERANCE).astype(np.float32)

    def judge(self, action: Array) -> tuple[float, bool]:
        seen = self.observe()
        return self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}), False

    def reference(self) -> Array:
        """PD on each joint, with the speed-dependent forces cancelled."""
        error = np.array([wrap(self.goal[0] - self.state[0]), self.goal[1] - self.state[1]])
        wanted = 40 * error - 12 * self.state[2:]
        drift = self.rates(self.state, self.idle)[2:]
        return np.asarray(self.inertia(self.state[1]) * (wanted - drift) / self.LIMITS)


class ThreeLinkReacher(Simulation):
    """Bring a level arm's fingertip to a target that moves between episodes.

    The state is the links' absolute angles, and their speeds.
    """

    length, dt = 100, 0.03
    RODS = Rods([1.0, 0.8, 0.6], [0.3, 0.25, 0.2], damping=0.12, gravity=0)
    LIMITS = np.array([2.0, 1.2, 0.5])  # N m

    def __init__(self) -> None:
        self.observation_space = unbounded(13)
        self.action_space = box((-self.LIMITS).tolist(), self.LIMITS.tolist())
        self.idle = np.zeros(3)

    def start(self) -> Array:
        self.target = _cartesian(*self.np_random.uniform([-np.pi, 0.25], [np.pi, 0.65]))
        joints = self.np_random.uniform([-np.pi, -1.5, -1.5], [np.pi, 1.5, 1.5])
        return np.concatenate([joints.cumsum(), np.zeros(3)])

    def advance(self, state: Array, action: Array) -> Array:
        for _ in range(3):
            state = runge_kutta(self.RODS.rates, state, action, self.dt / 3)
        return state

    @property
    def links(self) -> Array:
        """Each link's vector, as a column."""
        return _cartesian(self.state[:3], self.RODS.lengths)

    def observe(self) -> Array:
        """The target, the fingertip, the joints' speeds, and each joint's sine and cosine."""
        joints, speeds = self.state.reshape(2, 3) @ self.RODS.to_joints.T
        pairs = np.column_stack([np.sin(joints), np.cos(joints)])
        return np.concatenate([self.target, self.links.sum(axis=1), speeds, pairs.ravel()])

    def judge(self, action: Array) -> tuple[float, bool]:
        distance = np.linalg.norm(self.links.sum(axis=1) - self.target)
        return float(-distance - 0.02 * action @ action), False

    def reference(self) -> Array:
        """A spring and a damper on the fingertip, through the Jacobian's transpose."""
        x, y = self.links
        jacobian = np.array([-y, x])
        force = 18 * (self.target - self.links.sum(axis=1)) - 3 * jacobian @ self.state[3:]
        torques = np.linalg.solve(self.RODS.to_joints.T, jacobian.T @ force)
        return np.asarray(torques / max(1, np.abs(torques / self.LIMITS).max()))


class Rover(Simulation):
    """Drive a car, which cannot reverse, to a dock. Only arriving pays, and it ends the episode.

    The state is east, north, and the bearing clockwise from north. The actions are the speed and
    the steering angle in degrees. The car slides along the yard's fence.
    """

    length, dt = 150, 0.1
    WHEELBASE, YARD = 0.5, 6.0
    DOCK, RADIUS = np.array([4.2, 3.9]), 0.6

    def __init__(self) -> None:
        self.observation_space = box([0, 0, 0], [360, self.YARD, self.YARD])
        self.action_space, self.idle = box([0, -35], [1.5, 35]), np.zeros(2)

    def start(self) -> Array:
        return self.np_random.uniform([1, 1, 0], [2.5, 5, 2 * np.pi])

    def advance(self, state: Array, action: Array) -> Array:
        """One explicit Euler step of the kinematic bicycle."""
        distance, bearing = self.dt * action[0], state[2]
        place = state[:2] + _cartesian(bearing, distance)[::-1]
        turn = distance * np.tan(np.radians(action[1])) / self.WHEELBASE
        return np.array([*np.clip(place, 0, self.YARD), bearing + turn])

    def observe(self) -> Array:
        """A compass in degrees, then north and east."""
        east, north, bearing = self.state
        return np.array([np.degrees(bearing) % 360, north, east], np.float32)

    def judge(self, action: Array) -> tuple[float, bool]:
        docked = bool(np.linalg.norm(self.state[:2] - self.DOCK) < self.RADIUS)
        return 10.0 * docked - 0.05, docked

    def reference(self) -> Array:
        """Steer at the dock, at full speed."""
        error = wrap(np.arctan2(*(self.DOCK - self.state[:2])) - self.state[2])
        return np.array([1.5, 2 * np.degrees(error)])


def _cartesian(angle: Any, radius: Any) -> Array:
    return np.array([radius * np.cos(angle), radius * np.sin(angle)])
