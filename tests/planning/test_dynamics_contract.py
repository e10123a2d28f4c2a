"""What every Dynamics must do, and the costs, against closed forms and finite differences."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime

from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.dynamics import ACCELERATION, CHANGE, Feedback, Form, KernelDynamics
from motorlearn.agents.planning.horizon import Horizon
from motorlearn.agents.planning.lqr import expand
from motorlearn.agents.planning.numpy_dynamics import NumpyDynamics
from motorlearn.agents.planning.perturbation import control_gradient
from motorlearn.kernel import Kernel, jit
from motorlearn.objective import Steps

DT = 0.02


def exact(x, u):
    """A damped pendulum's step."""

    def rates(_, y):
        return y[1], u[0] - 9 * math.cos(y[0]) - 0.3 * y[1]

    return solve_ivp(rates, (0, DT), x[:2], rtol=1e-12, atol=1e-12, method="DOP853").y[:, -1]


def acceleration(_, features, value, jacobian):
    value[0] = features[3] - 9 * features[0] - 0.3 * features[2]
    if jacobian.size:
        jacobian[0, 0], jacobian[0, 1], jacobian[0, 2], jacobian[0, 3] = -9, 0, -0.3, 1


def change(_, point, value, jacobian):
    value[:] = exact(point[:2], point[2:]) - point[:2]


COMPILED, NOTHING, FORM = jit()(acceleration), np.empty(0), Form(ACCELERATION, 1, dt=DT)
KINDS = {
    "compiled": lambda: KernelDynamics(Kernel(COMPILED, NOTHING), FORM),
    "differenced": lambda: KernelDynamics(Kernel(COMPILED, NOTHING, False), FORM),
    "uncompiled": lambda: KernelDynamics(Kernel(acceleration, NOTHING), FORM),
    "carrying": lambda: KernelDynamics(
        Kernel(COMPILED, NOTHING), FORM, drive=np.array([[0, 1], [0, 1]])
    ),
    "change": lambda: KernelDynamics(Kernel(change, NOTHING, False), Form(CHANGE)),
    "numpy": lambda: NumpyDynamics(exact),
    "vectorized": lambda: NumpyDynamics(lambda x, u: list(map(exact, x, u)), vectorized=True),
}


@pytest.fixture(params=KINDS)
def case(request):
    """Dynamics, their true step, and starts: slow, fast, and many turns from zero."""
    starts, carries = (
        np.array([[0.3, 1, 2], [3.1, -28, 0], [100, 0.5, -1]]),
        "carry" in request.param,
    )
    truth = (lambda x, u: np.append(exact(x, u), u)) if carries else exact
    return KINDS[request.param](), truth, starts if carries else starts[:, :2].copy()


def test_simulate(case):
    dynamics, truth, starts = case
    controls = np.random.default_rng(0).normal(0, 5, (3, 4, 1))
    states = dynamics.simulate(starts, controls)
    np.testing.assert_array_equal(states[:, 0], starts)
    for trajectory, applied in zip(states, controls, strict=True):
        np.testing.assert_allclose(trajectory[1:], list(map(truth, trajectory, applied)), atol=1e-4)
    np.testing.assert_array_equal(dynamics.simulate(starts[0], controls)[0], states[0])


def test_rollout_applies_feedback_then_limits(case):
    dynamics, _, starts = case
    rng, n = np.random.default_rng(1), starts.shape[1]
    controls, reference = rng.normal(6, 4, (12, 1)), rng.normal(size=(13, n))
    gains, kept = rng.normal(size=(12, 1, n)), controls.copy()
    feedback = Feedback(reference, gains, np.array([2.0]), np.array([10.0]))
    states, applied = dynamics.rollout(starts[0], controls, feedback)
    wanted = kept + np.einsum("kai,ki->ka", gains, (states - reference)[:-1])
    assert (wanted != wanted.clip(2, 10)).any()
    np.testing.assert_allclose(applied, wanted.clip(2, 10))
    np.testing.assert_allclose(states, dynamics.simulate(starts[0], applied[None])[0])
    np.testing.assert_array_equal(controls, kept)


def test_linearise(case):
    dynamics, truth, starts = case
    controls = np.array([[1.0], [0.0], [-7.0]])
    found = dynamics.linearise(starts, controls)
    for jacobian, point in zip(found, np.hstack([starts, controls]), strict=True):
        expected = approx_fprime(point, lambda z: truth(z[:-1], z[-1:]), 1e-6)
        np.testing.assert_allclose(jacobian, expected, atol=1e-4)


def test_a_clipped_speed_has_no_slope():
    dynamics = KernelDynamics(Kernel(COMPILED, NOTHING), FORM._replace(speed_limit=5))
    state, control = np.array([[0.0, 5.0]]), np.array([[100.0]])
    assert dynamics.simulate(state, control[None])[0, 1, 1] == 5
    assert not dynamics.linearise(state, control)[0, 1].any()


@pytest.mark.parametrize("weight", [1.0, 7.0])
def test_a_cost_expands_to_its_closed_form(weight):
    rng = np.random.default_rng(2)
    M, z = rng.normal(size=(4, 5)), rng.normal(size=(3, 5))
    plain = LeastSquares(lambda s: np.hstack(s[:3]) @ M.T - s.step[:, None] - s.context)
    steps = Steps(z[:, :2], z[:, 2:3], z[:, 3:], np.arange(3), np.ones(1))
    cost, weights = Horizon(plain, 0, 2, stay=weight), np.array([[1], [1], [weight]])
    residuals = z @ M.T - np.arange(1, 4)[:, None]
    gradients, hessians = cost.expand(steps)
    np.testing.assert_allclose(cost.values(steps), (weights * residuals**2).sum(axis=1))
    np.testing.assert_allclose(gradients, 2 * weights * residuals @ M, atol=1e-4)
    np.testing.assert_allclose(hessians, 2 * weights[..., None] * (M.T @ M), atol=1e-4)


def test_the_costates_give_the_gradient(move):
    problem, guess = move
    found = control_gradient(expand(problem, *problem.run(guess)))
    nudges = 1e-4 * np.eye(guess.size).reshape(-1, *guess.shape)
    expected = (problem.totals(guess + nudges) - problem.totals(guess - nudges)) / 2e-4
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-4 * np.abs(expected).max())
