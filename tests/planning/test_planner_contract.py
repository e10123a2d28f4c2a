"""What every planner must do, against Riccati, SciPy and the best known plans."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares, lsq_linear

import motorlearn
from motorlearn.agents.planning.catalogue import PLANNERS, make_planner
from motorlearn.agents.planning.standalone import plan, pose

every = pytest.mark.parametrize("name", PLANNERS)
# Sampling uses no derivatives, and so has no test of convergence.
exact = pytest.mark.parametrize("name", [name for name in PLANNERS if name != "sampling"])


def pendulum(x, u):
    speed = x[..., 1] + 0.1 * (u[..., 0] - 4 * np.sin(x[..., 0]))
    return np.stack([x[..., 0] + 0.1 * speed, speed], axis=-1)


def lift(steps):
    return np.hstack([steps.next_state - [1, 0], 0.3 * steps.control])


def assert_sound(problem, found):
    assert (problem.lower <= found.controls).all() and (found.controls <= problem.upper).all()
    rolled = problem.dynamics.simulate(problem.start, found.controls[None])[0]
    np.testing.assert_allclose(found.states, rolled, atol=1e-9)
    assert found.cost == pytest.approx(problem.total(rolled, found.controls), rel=1e-9)
    assert found.gains.shape == (*found.controls.shape, len(problem.start))
    assert np.isfinite(found.gains).all() and found.message


@every
@pytest.mark.parametrize("iterations", [1, 4])
def test_a_short_solve_is_sound_and_no_worse_than_its_guess(name, iterations, circle):
    problem, guess = circle
    guess = guess + np.random.default_rng(0).normal(0, 30, guess.shape)  # often past the limits
    guess.flags.writeable = False
    found = make_planner(name).solve(problem, guess, iterations)
    assert_sound(problem, found)
    assert found.cost <= problem.total(*problem.run(guess))
    assert not found.converged and "limit" in found.message and found.iterations == iterations


@every
def test_a_plan_as_guess_brings_its_feedback(name, circle):
    best = make_planner("ilqr").solve(*circle)
    moved = replace(circle[0], start=circle[0].start + 0.05)
    found = make_planner(name).solve(moved, best, 2)
    assert_sound(moved, found)
    assert found.cost <= moved.total(*moved.run(best)) < moved.total(*moved.run(best.controls)) / 10


@every
@pytest.mark.parametrize("step", [lambda x, u: x * np.nan, lambda x, u: [math.exp(x[0])]])
def test_divergence_is_reported_with_finite_controls(name, step):
    def objective(steps):
        return steps.next_state

    found = plan(
        step, objective, 1, np.full(9, 50), lower=2, upper=10, planner=name, max_iterations=2
    )
    assert found.cost == math.inf and not found.converged and "finite" in found.message
    assert (found.controls == 10).all() and np.isfinite(found.states.sum() + found.gains.sum())


@every
def test_a_cliff_in_the_model_leaves_a_sound_plan(name):
    def cliff(x, u):
        return np.where(x > 0.5, np.nan, x + u)

    problem, guess = pose(cliff, lambda s: s.next_state - 3, 0, np.zeros(4), lower=-1, upper=1)
    found = make_planner(name).solve(problem, guess, 20)
    assert_sound(problem, found)
    assert found.cost <= 36 and not found.converged


@exact
def test_riccati(name, random_linear):
    system = random_linear(0)
    _, controls, gains, _ = system.riccati()
    found = plan(*system.arguments, planner=name, vectorized=True, tolerance=1e-11)
    assert found.converged
    np.testing.assert_allclose(found.controls, controls, atol=1e-4)
    np.testing.assert_allclose(found.gains, gains, atol=1e-4)


@exact
@settings(max_examples=12, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), m=st.integers(1, 4), steps=st.integers(1, 6))
def test_limits_against_bounded_least_squares(name, random_linear, seed, m, steps):
    system = random_linear(seed, m=m, steps=steps)
    best = lsq_linear(*system.least_squares(), bounds=(-0.2, 0.5), method="bvls")
    found = plan(*system.arguments, lower=-0.2, upper=0.5, planner=name, vectorized=True)
    assert found.converged
    assert found.cost == pytest.approx(2 * best.cost, rel=1e-4)


@exact
@pytest.mark.parametrize(("cost_unit", "control_unit"), [(1, 1), (1e3, 1e-3), (1e-3, 1e3)])
@pytest.mark.parametrize("limit", [2.0, 1e9, np.inf])
def test_a_nonlinear_problem_against_scipy_in_any_units(name, cost_unit, control_unit, limit):
    def residuals(controls):
        states = [np.zeros(2)]
        for control in controls[:, None]:
            states.append(pendulum(states[-1], control))
        return np.append(np.array(states[1:]) - [1, 0], 0.3 * controls)

    best = least_squares(residuals, np.zeros(10), bounds=(-limit, limit), method="dogbox")
    found = plan(
        lambda x, u: pendulum(x, u / control_unit),
        lambda steps: cost_unit * lift(steps._replace(control=steps.control / control_unit)),
        [0, 0],
        np.zeros(10),
        lower=-limit * control_unit,
        upper=limit * control_unit,
        planner=name,
        vectorized=True,
    )
    assert found.converged
    assert found.cost / cost_unit**2 == pytest.approx(2 * best.cost, rel=1e-4)


@exact
def test_equal_limits_hold_a_control(name, random_linear):
    system = random_linear(1)
    found = plan(*system.arguments, lower=[0.3, -9], upper=[0.3, 9], planner=name, vectorized=True)
    M, b = system.least_squares()
    least = np.linalg.lstsq(M[:, 1::2], b - 0.3 * M[:, ::2].sum(axis=1))[1][0]
    assert (found.controls[:, 0] == 0.3).all() and not found.gains[:, 0].any()
    assert found.converged and found.cost == pytest.approx(least, rel=1e-4)


@exact
@pytest.mark.parametrize(("task", "best"), [("move", 1.06420), ("circle", 0.024660)])
def test_the_best_known_arm_plans(name, task, best, request):
    problem, guess = request.getfixturevalue(task)
    found = make_planner(name).solve(problem, guess)
    assert_sound(problem, found)
    assert found.converged and found.cost == pytest.approx(best, rel=1e-4)


@exact
def test_an_agent_learns_with_it(name, practised):
    agent = practised("OneLinkArm", 100, planner=name)
    assert motorlearn.evaluate(agent, agent.env, 1).mean_return > -2.28652 * 1.05


def test_ilqr_knows_an_optimum_that_needs_heavy_damping(move):
    weak = replace(move[0], lower=np.array([-18, -3.5]), upper=np.array([18, 3.5]))
    found, other = (make_planner(n).solve(weak, move[1]) for n in ("ilqr", "conjugate_gradient"))
    assert found.converged and found.cost == pytest.approx(other.cost, rel=1e-5)


def test_ilqr_keeps_its_feedback_when_it_stalls():
    def kink(steps):  # least at u = 0, where no slope vanishes
        return np.hstack([steps.next_state, 1 + 3 * np.abs(steps.control) + steps.control])

    found = plan(lambda x, u: x + u, kink, 1, np.zeros(1), lower=-1, upper=1)
    assert not found.converged and "No step" in found.message
    assert found.gains[0, 0, 0] == pytest.approx(-1 / (1 + 4**2), rel=1e-4)


@pytest.mark.parametrize(
    ("task", "warm_up", "trials", "best"),
    [("OneLinkArm", 50, 1, 2.28652), ("TwoLinkArm", 120, 5, 1.06420)],
)
def test_the_thesis_recipe(task, warm_up, trials, best, practised):
    recipe = {"planner": "conjugate_gradient", "feedback": "open_loop", "regressor": "hyperbf"}
    agent = practised(task, 50 * trials, warm_up=warm_up, within_trials=False, restarts=0, **recipe)
    assert motorlearn.evaluate(agent, agent.env, 1).mean_return > -best * 1.05
