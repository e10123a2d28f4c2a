"""The data sets of the regression benchmarks and of the reproductions of chapter 2."""

import numpy as np

from motorlearn.agents.search import functions
from motorlearn.arrays import Array

# Table 2.2, with l₁ = 1 and the centres of mass on the links' axes.
_INERTIA, _MOMENT = 0.33333, 0.5
ARM_RANGES = np.array([4.0, 4.0, 20.0, 20.0, 100.0, 100.0])


def normalised_error(predicted: Array, truth: Array) -> float:
    """Eq. 2.16."""
    return float(np.linalg.norm(predicted - truth) / np.linalg.norm(truth))


def arm_torques(X: Array) -> Array:
    """Eq. 2.15 as printed, from angles, speeds and accelerations. It is no physical arm."""
    _, angle, v1, v2, a1, a2 = X.T
    c, s = _MOMENT * np.cos(angle), _MOMENT * np.sin(angle)
    first = 2 * a1 * (_INERTIA + c) + a2 * (_INERTIA + c) - (2 * v1 + v2) * v2 * s
    return np.column_stack([first, a1 * (_INERTIA + c) + a2 * _INERTIA + v1**2 * s])


def inverse_dynamics(rng: np.random.Generator, rows: int) -> tuple[Array, Array]:
    """The data of Table 2.3, unscaled."""
    X = rng.uniform(-ARM_RANGES, ARM_RANGES, (rows, 6))
    return X, arm_torques(X)


def rosenbrock(rng: np.random.Generator, rows: int) -> tuple[Array, Array]:
    """The data of Table 2.1 (eq. 2.13)."""
    X = rng.uniform(-2, 2, (rows, 2))
    return X, np.apply_along_axis(functions.rosenbrock, 1, X)


def wood(rng: np.random.Generator, rows: int) -> tuple[Array, Array]:
    """The data of figure 2-3 (eq. 2.14)."""
    X = rng.uniform(-2, 2, (rows, 4))
    return X, np.apply_along_axis(functions.wood, 1, X)


def friedman(rng: np.random.Generator, rows: int, inputs: int) -> tuple[Array, Array]:
    """Friedman's first function, without noise. Only five inputs matter."""
    X = rng.random((rows, inputs))
    curved = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, curved + 10 * X[:, 3] + 5 * X[:, 4]


def reach(rng: np.random.Generator, rows: int, inputs: int) -> tuple[Array, Array]:
    """The distance from a point to the tip of a planar five-link arm, whose angles come first."""
    X = rng.uniform(-np.pi / 2, np.pi / 2, (rows, inputs))
    return X, np.abs(np.exp(1j * X[:, :5].cumsum(axis=1)).sum(axis=1) - (1 + 1j))
