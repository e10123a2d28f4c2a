import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import motorlearn


class Pendulum:
    """0.2·q̈ = τ − 3·sin q − 0.05·q̇ − spring·q³, solved by SciPy."""

    @staticmethod
    def solve(torque, state, times, spring=0.0):
        def rates(t, x):
            return x[1], (torque(t) - 3 * np.sin(x[0]) - 0.05 * x[1] - spring * x[0] ** 3) / 0.2

        return solve_ivp(rates, times[[0, -1]], state, t_eval=times, rtol=1e-7, atol=1e-9).y.T

    def log(self, seed=0, seconds=8, start=(0, 0), push=lambda t: 0.0, spring=0.0):
        rng = np.random.default_rng(seed)
        rates, phases = rng.uniform(1, 12, (2, 5))

        def torque(t):
            return 0.6 * np.sin(np.multiply.outer(t, rates) + phases).sum(axis=-1)

        time = np.arange(200 * seconds) * 0.005
        angle = self.solve(lambda t: torque(t) + push(t), start, time, spring)[:, 0]
        angle += rng.normal(0, 2e-4, len(time))
        return pd.DataFrame({"time": time, "q": angle, "u": torque(time + 0.0025)}).round(5)

    def error(self, model, spring=0.0):
        """The worst error of angle over 0.3 s, from a few states under constant torques."""
        errors = []
        for *state, torque in [(0.3, 0, 1), (-0.6, 2, 0), (0.5, -2, -0.8)]:
            truth = self.solve(lambda t, u=torque: u, state, np.arange(31) * 0.01, spring)
            errors.append(model.simulate(state, np.full(30, torque))[:, 0] - truth[:, 0])
        return np.abs(errors).max()


@pytest.fixture(scope="session")
def pendulum():
    return Pendulum()


@pytest.fixture(scope="session")
def log(pendulum):
    return pendulum.log()


@pytest.fixture(scope="session")
def model(log):
    return motorlearn.fit_model(log, angles="q", torques="u")
