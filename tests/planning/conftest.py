import gymnasium as gym
import numpy as np
import pytest
from scipy.signal import cont2discrete

import motorlearn
from motorlearn.scripts.true_problem import true_problem


class Linear:
    """x' = A·x + B·u, at the cost of |Q·x'|² + |R·u|²."""

    def __init__(self, A, B, Q, R, start, steps):
        self.A, self.B, self.Q, self.R, self.start = map(np.array, (A, B, Q, R, start))
        self.guess = np.zeros((steps, self.B.shape[1]))
        self.arguments = (self.dynamics, self.objective, self.start, self.guess)

    def dynamics(self, x, u):
        return x @ self.A.T + u @ self.B.T

    def objective(self, steps):
        return np.hstack([steps.next_state @ self.Q.T, steps.control @ self.R.T])

    def run(self, controls):
        states = [self.start]
        for control in controls:
            states.append(self.dynamics(states[-1], control))
        return np.array(states)

    def residuals(self, flat):
        controls = flat.reshape(self.guess.shape)
        return np.append(self.run(controls)[1:] @ self.Q.T, controls @ self.R.T)

    def least_squares(self):
        """The whole problem as |M·u − b|²."""
        offset = self.residuals(self.guess.ravel())
        columns = [self.residuals(unit) - offset for unit in np.eye(self.guess.size)]
        return np.transpose(columns), -offset

    def riccati(self):
        """The optimal states, controls, gains and costates, by the textbook recursion."""
        A, B, Q, R = self.A, self.B, self.Q.T @ self.Q, self.R.T @ self.R
        values, gains = [Q], []
        for _ in self.guess:
            gains.insert(0, -np.linalg.solve(R + B.T @ values[0] @ B, B.T @ values[0] @ A))
            values.insert(0, Q + A.T @ values[0] @ (A + B @ gains[0]))
        states = [self.start]
        for gain in gains:
            states.append((A + B @ gain) @ states[-1])
        controls = np.einsum("kai,ki->ka", gains, states[:-1])
        costates = 2 * np.einsum("kij,kj->ki", values[1:], states[1:])
        return np.array(states), controls, np.array(gains), costates


@pytest.fixture(scope="session")
def kirk():
    """Thesis eq. 4.44: unstable, for six seconds at 50 Hz."""
    system = map(np.array, ([[0, 1], [2, -1]], [[0], [1]], [[0, 0]], [[0]]))
    A, B, *_ = cont2discrete(tuple(system), 0.02)
    return Linear(A, B, np.diag([2**0.5, 1]), [[0.5**0.5]], [-4.0, 4.0], 300)


@pytest.fixture(scope="session")
def random_linear():
    def make(seed, n=3, m=2, steps=8):
        rng = np.random.default_rng(seed)
        A = np.eye(n) + 0.15 * rng.normal(size=(n, n))
        R = 0.3 * np.eye(m) + 0.1 * rng.normal(size=(m, m))
        B, Q = rng.normal(size=(n, m)), rng.normal(size=(n, n))
        return Linear(A, B, Q, R, 2 * rng.normal(size=n), steps)

    return make


@pytest.fixture(scope="session")
def move():
    """The two-link move on its true dynamics, and a guess."""
    return true_problem("TwoLinkArm")


@pytest.fixture(scope="session")
def circle():
    return true_problem("TwoLinkCircle")


@pytest.fixture(scope="session")
def practised():
    def practise(task, steps, name="hyperbf", **options):
        env = gym.make(f"motorlearn/{task}-v0")
        return motorlearn.make_agent(name, env, seed=0, **options).learn(steps)

    return practise
