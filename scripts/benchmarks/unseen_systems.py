"""Held-out systems that must be balanced. Tune no agent on them, and fit none to an agent."""

from functools import cache, cached_property

import gymnasium as gym
import numpy as np

from motorlearn.agents.planning.standalone import plan
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.scripts.benchmarks.unseen_simulation import (
    GRAVITY,
    Rods,
    Simulation,
    box,
    end_stop,
    lqr_gain,
    runge_kutta,
    unbounded,
    wrap,
)


class RotaryPendulum(Simulation):
    """Swing up Furuta's pendulum with a DC motor's voltage. The arm has end stops.

    The state is the arm's angle, the pendulum's from upright, and their speeds.
    """

    length, dt = 250, 0.02
    ARM, POLE, COUPLING, WEIGHT = 4.5e-3, 1.8e-3, 1.62e-3, 0.088  # kg m² thrice, then N m
    TORQUE, DRAG = 0.018, 4e-3  # N m/V, and N m s with the back EMF
    STOP = 2.6

    def __init__(self) -> None:
        self.observation_space = unbounded(5, np.float32)
        self.action_space, self.idle = box([-9], [9]), np.zeros(1)

    def start(self) -> Array:
        return self.np_random.normal([0, np.pi, 0, 0], [0.2, 0.1, 0.05, 0.05])

    def rates(self, state: Array, volts: Array) -> Array:
        _, angle, turn, swing = state
        sin, cos = np.sin(angle), np.cos(angle)
        shared = self.COUPLING * cos
        inertia = [[self.ARM + self.POLE * sin**2, shared], [shared, self.POLE]]
        on_arm = self.TORQUE * volts[0] - self.DRAG * turn
        on_arm += sin * swing * (self.COUPLING * swing - 2 * self.POLE * cos * turn)
        on_pole = sin * (self.WEIGHT + self.POLE * cos * turn**2) - 1e-4 * swing
        return np.array([turn, swing, *np.linalg.solve(inertia, [on_arm, on_pole])])

    def advance(self, state: Array, action: Array) -> Array:
        after = runge_kutta(self.rates, state, action, self.dt)
        stopped = end_stop(after, 0, -self.STOP, self.STOP, bounce=0.3)
        # The stop strikes only the arm, so the pendulum keeps its generalised momentum.
        stopped[3] += self.COUPLING * np.cos(after[1]) / self.POLE * (after[2] - stopped[2])
        return stopped

    def observe(self) -> Array:
        arm, angle, turn, swing = self.state
        return np.array([np.sin(angle), arm, np.cos(angle), swing, turn], np.float32)

    def judge(self, action: Array) -> tuple[float, bool]:
        arm, angle, turn, swing = self.state
        cost = 0.6 * wrap(angle) ** 2 + 0.2 * arm**2 + 0.003 * (turn**2 + swing**2)
        return np.exp(-cost - 0.002 * action[0] ** 2), False

    @cached_property
    def gain(self) -> Array:
        return lqr_gain(self.advance, np.zeros(4), self.idle, [2, 6, 0.05, 0.05], 0.05)

    def reference(self) -> Array:
        """Åström and Furuta's energy shaping, and LQR near the top."""
        arm, angle, turn, swing = self.state
        if abs(wrap(angle)) < 0.6:
            return np.asarray(-self.gain @ np.array([arm, wrap(angle), turn, swing]))
        energy = (
            self.POLE * swing**2 / (2 * self.WEIGHT) + np.cos(angle) - 1.15
        )  # with some to spare
        pump = np.clip(25 * energy * swing * np.cos(angle), -11, 11)
        return np.array([pump - 2.5 * arm - 0.3 * turn])


class BallOnBeam(Simulation):
    """Centre a rolling ball by tilting its beam at one of five rates. It can roll off.

    The state is the ball's position and speed, and the tilt. The sensors are noisy.
    """

    length, dt = 200, 0.04
    RATES = np.array([-0.8, -0.2, 0.0, 0.2, 0.8])  # rad/s
    HALF_LENGTH, TILT = 0.5, 0.35

    def __init__(self) -> None:
        self.observation_space = box([-30, -80, -500], [30, 80, 500])
        self.action_space, self.idle = gym.spaces.Discrete(len(self.RATES)), 2

    def start(self) -> Array:
        return self.np_random.uniform([-0.35, -0.15, -0.06], [0.35, 0.15, 0.06])

    def roll(self, state: Array, rate: Array) -> Array:
        """Four explicit Euler steps. A solid ball that rolls has 7/5 of its mass to move."""
        position, speed, tilt = state
        h = self.dt / 4
        for _ in range(4):
            tilted = np.clip(tilt + h * rate[0], -self.TILT, self.TILT)
            push = position * ((tilted - tilt) / h) ** 2 - GRAVITY * np.sin(tilt)
            position, speed, tilt = position + h * speed, speed + h * 5 / 7 * push, tilted
        return np.array([position, speed, tilt])

    def advance(self, state: Array, action: int) -> Array:
        return self.roll(state, np.array([self.RATES[int(action)]]))

    def observe(self) -> Array:
        """Degrees, centimetres, and centimetres a second."""
        position, speed, tilt = self.state
        exact = [np.degrees(tilt), 100 * position, 100 * speed]
        return self.np_random.normal(exact, [0.05, 0.1, 0.5]).astype(np.float32)

    def judge(self, action: int) -> tuple[float, bool]:
        off_centre = abs(self.state[0]) / self.HALF_LENGTH
        return (0.0, True) if off_centre > 1 else (1 - off_centre, False)

    @cached_property
    def gain(self) -> Array:
        return lqr_gain(self.roll, np.zeros(3), np.zeros(1), [60, 3, 1], 1)

    def reference(self) -> int:
        """The rate nearest to LQR's."""
        return int(np.abs(self.RATES + self.gain @ self.state).argmin())


class PlanarQuadrotor(Simulation):
    """Fly to a fixed point and hover, on two rotors' thrusts in newtons. Leaving the room ends it.

    The state is x, z, the roll, and their speeds.
    """

    length, dt = 150, 0.03
    MASS, INERTIA, ARM, DRAG = 0.8, 0.018, 0.16, 0.15
    HOVER = np.array([0.0, 2.5, 0, 0, 0, 0])

    def __init__(self) -> None:
        self.observation_space = unbounded(6)
        self.action_space, self.idle = box([0, 0], [6.5, 6.5]), np.zeros(2)
        self.trim = np.full(2, self.MASS * GRAVITY / 2)

    def start(self) -> Array:
        spread = np.array([1.2, 0.8, 0.3, 0.3, 0.3, 0.3])
        return np.asarray(self.HOVER + self.np_random.uniform(-spread, spread))

    def rates(self, state: Array, thrusts: Array) -> Array:
        up = np.array([-np.sin(state[2]), np.cos(state[2])])
        linear = (thrusts.sum() * up - self.DRAG * state[3:5]) / self.MASS - [0, GRAVITY]
        angular = self.ARM * (thrusts[1] - thrusts[0]) / self.INERTIA
        return np.array([*state[3:], *linear, angular])

    def advance(self, state: Array, action: Array) -> Array:
        """The midpoint method."""
        return state + self.dt * self.rates(state + self.dt / 2 * self.rates(state, action), action)

    def observe(self) -> Array:
        """Each position beside its speed."""
        return self.state[[0, 3, 1, 4, 2, 5]]

    def judge(self, action: Array) -> tuple[float, bool]:
        x, z, roll = self.state[:3]
        if abs(x) > 3 or not 0 < z < 5 or abs(roll) > 1.4:
            return -20.0, True
        cost = (self.state - self.HOVER) ** 2 @ [0.5, 0.5, 0.2, 0.02, 0.02, 0.005]
        return 2 - cost - 0.01 * np.sum((action - self.trim) ** 2), False

    @cached_property
    def gain(self) -> Array:
        return lqr_gain(self.advance, self.HOVER, self.trim, [5, 5, 4, 0.4, 0.4, 0.1], 0.3)

    def reference(self) -> Array:
        return np.asarray(self.trim - self.gain @ (self.state - self.HOVER))


class Pendubot(Simulation):
    """Swing up two links with a motor at the shoulder alone. The reward is the tip's height.

    The state is the links' angles from upright, and their speeds.
    """

    length, dt = 200, 0.025
    RODS = Rods([0.6, 0.35], [0.3, 0.45], damping=0.004, gravity=GRAVITY)
    TORQUE, SWING_STEPS = 2.5, 60
    HANGING = np.array([np.pi, np.pi, 0, 0])

    def __init__(self) -> None:
        self.observation_space = box(
            [0, -np.pi, -np.inf, -np.inf], [2 * np.pi, np.pi, np.inf, np.inf], np.float64
        )
        self.action_space, self.idle = box([-1], [1]), np.zeros(1)

    def start(self) -> Array:
        return np.asarray(self.HANGING + self.np_random.uniform(-0.08, 0.08, 4))

    @classmethod
    def advance(cls, state: Array, action: Array) -> Array:
        for _ in range(2):
            state = runge_kutta(cls.RODS.rates, state, action * [cls.TORQUE, 0], cls.dt / 2)
        return state

    def observe(self) -> Array:
        """The shoulder's angle from hanging, in [0, 2π), the elbow's in [−π, π), and speeds."""
        first, second, turn, swing = self.state
        return np.array([wrap(first) + np.pi, wrap(second - first), turn, swing - turn])

    def judge(self, action: Array) -> tuple[float, bool]:
        height = self.RODS.lengths @ np.cos(self.state[:2])
        return height - 1e-3 * np.sum(self.state[2:] ** 2) - 0.01 * action[0] ** 2, False

    @cached_property
    def gain(self) -> Array:
        return lqr_gain(self.advance, np.zeros(4), self.idle, [1, 1, 0.05, 0.05], 1)

    def reference(self) -> Array:
        """Track a swing planned on the true dynamics, and then balance by LQR."""
        if (k := self.steps) >= self.SWING_STEPS:
            return np.asarray(-self.gain @ np.concatenate([wrap(self.state[:2]), self.state[2:]]))
        states, controls, gains = _pendubot_swing()
        return np.asarray(controls[k] + gains[k] @ (self.state - states[k]))


@cache
def _pendubot_swing() -> tuple[Array, Array, Array]:
    def residuals(steps: Steps) -> Array:
        weight = np.where(steps.step >= Pendubot.SWING_STEPS - 15, 3.0, 0.02)[:, None]
        return np.hstack([weight * steps.next_state * [1, 1, 0.2, 0.2], steps.control])

    guess = np.zeros(Pendubot.SWING_STEPS)
    swing = plan(
        Pendubot.advance, residuals, Pendubot.HANGING, guess, lower=-1, upper=1, vectorized=True
    )
    return swing.states, swing.controls, swing.gains
