"""Learned rewards and terminations, and the costs that plans see, against closed forms."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit

import motorlearn
from motorlearn.agents.dynamics import terms
from motorlearn.agents.dynamics.reward import endings, fit_reward, reward_variables
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.termination import TerminationModel
from motorlearn.agents.planning.cost import LeastSquares, convex
from motorlearn.agents.planning.dynamics import KernelDynamics
from motorlearn.agents.planning.equilibrium import best_equilibrium
from motorlearn.agents.planning.problem import Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.kernel import Kernel

ENTRIES = ("angle", "angle", "speed", "speed", "context", "context", "clock")
SPACE = StateSpace.described(motorlearn.ArmTask(len, 0.02, 50, ENTRIES, (1, 1)))


def sampled(pay, count, seed, last=False):
    """Random steps, paid by ``pay(angles, speeds, controls, goals)`` of the state reached."""
    rng = np.random.default_rng(seed)
    before, after = rng.uniform(-1.5, 1.5, (2, count, 7))
    after[:, 4:6], u = before[:, 4:6], rng.uniform(-1, 1, (count, 2))
    step = np.full(count, 49) if last else rng.integers(49, size=count)
    rewards = pay(after[:, :2], after[:, 2:4], u, after[:, 4:6])
    return Rows(before, u, after, rewards, step == 49, np.arange(count), step)


def predictions(model, rows):
    return model.predict(reward_variables(SPACE, rows), *endings(SPACE, rows))


def squares(x):
    return (x**2).sum(axis=1)


FORMULAS = {
    "quadratic": lambda q, v, u, g: -squares(q - g) - 0.1 * squares(v) - 0.01 * squares(u),
    "distance": lambda q, v, u, g: 3 - np.sqrt(squares(q - g)) - 0.1 * squares(u),
    "tip": lambda q, v, u, g: np.sin(q[:, 0]) + np.sin(q.sum(axis=1)) - 0.1 * squares(v),
    "soft limit": lambda q, v, u, g: -30 * np.maximum(q[:, 1] - 0.73, 0) ** 2 - squares(u),
    "tiny": lambda q, v, u, g: np.exp(-6 * squares(q - g)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_sixty_samples_give_a_formula_exactly(name):
    model, new = (
        fit_reward(SPACE, sampled(FORMULAS[name], 60, 0), None),
        sampled(FORMULAS[name], 99, 1),
    )
    assert model.exact
    np.testing.assert_allclose(predictions(model, new), new.rewards, rtol=1e-3, atol=1e-4)


def test_a_deadline_s_reward_is_found_from_sixteen_trials():
    def last(q, v, u, g):
        return -squares(u) - 1000 * squares(q - g) - 100 * squares(v)

    parts = sampled(lambda q, v, u, g: -squares(u), 40, 0), sampled(last, 16, 1, last=True)
    model = fit_reward(SPACE, Rows._make(map(np.concatenate, zip(*parts, strict=True))), None)
    new = sampled(last, 50, 2, last=True)
    np.testing.assert_allclose(predictions(model, new), new.rewards, rtol=1e-4)


def test_a_sparse_reward_is_found_about_the_goal_beside_a_cost_of_control():
    def pay(q, v, u, g):
        return 5.0 * (squares(q - g) < 0.4**2) - 0.1 * squares(u)

    model, new = fit_reward(SPACE, sampled(pay, 400, 0), None), sampled(pay, 1000, 1)
    assert model.jump == pytest.approx(5) and set(model.region.reads()) == {0, 1, 6, 7}
    assert np.mean(np.abs(predictions(model, new) - new.rewards) < 1e-6) > 0.97


@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([10, 40, 150]))
def test_a_learned_reward_stays_plausible_far_from_its_data(seed, count):
    def pay(q, v, u, g):
        return np.tanh(q[:, 0] * v[:, 1] + v[:, 0] ** 2 + np.sin(5 * q[:, 1]))

    rows, far = sampled(pay, count, seed), sampled(pay, 200, seed + 1)
    promised = predictions(fit_reward(SPACE, rows, None), far._replace(after=1e3 * far.after))
    assert promised.max() <= rows.rewards.max() + 1.1 * np.ptp(rows.rewards)


@pytest.mark.parametrize("kind", [k for k in range(8) if k != terms.ABSOLUTE])
def test_a_term_s_derivatives_match_finite_differences(kind):
    factors = np.array([[0, kind, -0.3, 1.2], [1, terms.COSINE, 0.2, 1], [0, terms.LINE, 0, 2]])
    function = terms.Terms(np.eye(2), factors, terms.padded([(0,), (0, 1, 2)]), np.array([1.5, -2]))
    point = np.array([0.4, -0.7])
    value, gradient, hessian = (part[0] for part in function.expand(point[None]))
    assert value == pytest.approx(function.values(point[None])[0])
    slope = approx_fprime(point, lambda z: function.values(z[None])[0], 1e-7)
    np.testing.assert_allclose(gradient, slope, atol=1e-5)
    bend = approx_fprime(point, lambda z: function.expand(z[None])[1][0], 1e-7)
    np.testing.assert_allclose(hessian, bend, atol=1e-4)


def test_convex_takes_the_size_of_each_eigenvalue():
    matrices = np.random.default_rng(0).normal(size=(20, 6, 6))
    matrices[:, 2] = matrices[:, :, 2] = 0
    sizes, axes = np.linalg.eigh(matrices := matrices + matrices.mT)
    np.testing.assert_allclose(convex(matrices), axes * np.abs(sizes)[:, None] @ axes.mT, atol=1e-3)


def test_the_termination_model_finds_both_sides_of_a_safe_band():
    Z = np.random.default_rng(0).normal(size=(500, 9)) * [0.1, 50, 0, 0, 0, 0, 0, 0, 0]
    model = TerminationModel.fit(Z, SPACE, np.abs(Z[:, 0]) > 0.2, np.zeros((1, 9)))
    chances = expit(model.odds.values(np.outer([-0.25, -0.15, 0, 0.15, 0.25], np.eye(9)[0])))
    np.testing.assert_allclose(chances, [1, 0, 0, 0, 1], atol=0.1)


def test_the_gradient_of_a_plan_s_cost_includes_the_chance_of_terminating():
    env = gym.wrappers.TransformAction(
        gym.make("CartPole-v1"), lambda a: int(a[0] > 0), gym.spaces.Box(-1, 1, (1,))
    )
    agent = motorlearn.make_agent("hyperbf", env, 0, horizon=5, restarts=2).learn(40)
    assert agent.objective.ending is not None
    ending = agent.space.states(agent.rows.after[agent.rows.terminated][0])
    path, controls = np.linspace(0.8, 1.05, 7)[:, None] * ending, np.full((6, 1), 0.2)
    problem = agent.planning.problem(path[0], np.empty(0), 0, 6)

    gradients, hessians = problem.cost.expand(problem.steps(path, controls))
    move = 1e-6 * np.random.default_rng(0).normal(size=path.shape) * agent.belief.scale
    change = (problem.total(path + move, controls) - problem.total(path - move, controls)) / 2
    expected = (gradients * np.hstack([move[:-1], 0 * controls, move[1:]])).sum()
    assert change == pytest.approx(expected, rel=1e-3)
    assert np.linalg.eigvalsh(hessians).min() > -1e-9 * np.abs(hessians).max()


def linear_problem(goal):
    def step(_, point, value, jacobian):
        value[:] = point[0] + point[1], 0.9 * point[1] + point[2] - 0.2 * point[0] * (goal > 4)

    cost = LeastSquares(lambda steps: steps.next_state - [goal, 0])
    dynamics = KernelDynamics(Kernel(step, np.empty(0), differentiable=False))
    return Problem(dynamics, cost, np.zeros(2), -np.ones(1), np.ones(1))


def test_the_best_equilibrium_is_as_near_as_the_control_can_hold():
    problem = linear_problem(8)
    target = best_equilibrium(problem, problem.cost, np.array([[0.0, 0], [1, 0]]))
    np.testing.assert_allclose(
        [*target.state, *target.control, target.cost], [5, 0, 1, 9], atol=1e-2
    )


def test_sampling_among_choices_matches_an_exhaustive_search():
    choices, problem = np.array([[-1.0], [0.25], [1.0]]), linear_problem(3)
    every = np.array(list(itertools.product(choices, repeat=6)))
    plan = Sampling(choices).solve(problem, np.zeros((6, 1)), 20)
    np.testing.assert_array_equal(plan.controls, every[problem.totals(every).argmin()])
