"""What the agent finds in its data, and what it plans with, against known answers."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import motorlearn
from motorlearn.agents.general.costs import Regret
from motorlearn.agents.general.endings import Deadline, Hazard
from motorlearn.agents.general.layout import Layout, Rows, unclipped, unjolted
from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.dynamics import KernelDynamics
from motorlearn.agents.planning.problem import Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.kernel import Kernel


def rows_of(path, controls=None):
    count = len(path) - 1
    controls = np.zeros((count, 1)) if controls is None else controls
    return Rows(path[:-1], controls, path[1:], np.zeros(count), np.zeros(count, bool))


def unbounded(size):
    return np.full(size, -np.inf), np.full(size, np.inf)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.permutations(range(9)), st.integers(0, 1000))
def test_a_layout_is_found_in_any_order_and_loses_nothing(order, seed):
    rng = np.random.default_rng(seed)
    speeds = rng.normal(0.2, 0.3, (200, 2))
    a, b = np.cumsum(speeds, axis=0).T
    hand, flag = np.cos(a) + 2 * np.cos(a + b), rng.integers(2, size=200)
    degrees = np.degrees(b) % 360
    path = np.column_stack([np.cos(a), 3 * np.sin(a), degrees, hand, flag, 1 - flag, speeds, 0 * a])
    low, high = unbounded(9)
    low[1:3], high[1:3] = (-3, 0), (3, 360)
    low[0], high[0] = -1, 1
    path, place = path[:, order], np.argsort(order)

    layout = Layout.find(rows_of(path), low[order], high[order])
    assert layout.pairs.tolist() == [sorted(place[:2])]
    assert layout.wrapped.tolist() == [place[2]]
    assert place[3] in layout.derived and set(place[6:]) <= set(layout.plain)
    np.testing.assert_allclose(layout.observations(layout.states(path)), path, atol=1e-6)


def test_a_saturating_copy_of_the_action_is_no_angle_and_no_collision():
    controls = np.random.default_rng(0).normal(0, 1.2, (100, 1)).clip(-1, 1)
    rows, bounds = rows_of(np.vstack([[0], 30 * controls]), controls), np.array([[-30.0], [30.0]])
    layout = Layout.find(rows, *bounds)
    assert layout.angles == 0
    assert unclipped(rows, layout, *bounds).all()


def test_steps_of_over_half_a_turn_are_not_taken_for_steps_back():
    speeds = np.linspace(0, 4.5, 100)
    angles = np.cumsum(speeds) - speeds
    rows = rows_of(np.column_stack([np.cos(angles), np.sin(angles), speeds]))
    changes = Layout.find(rows, *unbounded(3)).changes(rows)
    np.testing.assert_allclose(changes[:, 0], speeds[:-1], atol=1e-9)


def test_impacts_are_left_out_but_a_smooth_excursion_is_kept():
    controls = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    rows = rows_of(np.vstack([[0], controls.cumsum(axis=0)]), controls)
    changes = controls + 3 * np.exp(-(((np.arange(200)[:, None] - 150) / 9) ** 2))
    changes[40] += 2
    assert np.flatnonzero(~unjolted(rows, changes)).tolist() == [40]


def test_one_failure_is_no_deadline_but_two_at_the_same_time_are():
    clock, far = np.tile(np.arange(1.0, 11.0), 2)[:, None], np.array([[0.0], [99.0]])
    ended, ticks = clock[:, 0] == 10, np.ones((20, 1))
    assert Deadline.find(clock[:10], ticks[:10], ended[:10], far) is None
    assert Deadline.find(clock, ticks, ended, far) == (0, 1, 10)


def test_the_hazard_finds_both_sides_of_a_safe_band():
    inputs = np.random.default_rng(0).normal(size=(500, 3)) * [0.1, 50, 0]
    hazard = Hazard.fit(inputs, np.abs(inputs[:, 0]) > 0.2, np.zeros(3))
    chances = expit(hazard.log_odds(np.array([-0.25, -0.15, 0, 0.15, 0.25])[:, None] * [1, 0, 0]))
    np.testing.assert_allclose(chances, [1, 0, 0, 0, 1], atol=0.1)


@pytest.mark.parametrize("tail", ["stay", "nothing"])
def test_the_gradient_of_the_regret_includes_the_chance_of_terminating(tail):
    env = gym.wrappers.TransformAction(
        gym.make("CartPole-v1"), lambda a: int(a[0] > 0), gym.spaces.Box(-1, 1, (1,))
    )
    agent = motorlearn.make_agent("hyperbf", env, 0, horizon=5).learn(40)
    model, ending = agent.model, agent.rows
    assert model.hazard is not None
    path = np.linspace(0.8, 1.05, 7)[:, None] * ending.after[ending.terminated][0]
    cost, controls = Regret(model, 0.9, tail), np.full((6, 1), 0.2)
    problem = Problem(model.dynamics, cost, path[0], -np.ones(1), np.ones(1))

    gradients, hessians = cost.expand(problem.steps(path, controls))
    move = 1e-5 * np.random.default_rng(0).normal(size=path.shape) * model.summary.scale
    change = (problem.total(path + move, controls) - problem.total(path - move, controls)) / 2
    expected = (gradients * np.hstack([move[:-1], 0 * controls, move[1:]])).sum()
    assert change == pytest.approx(expected, rel=1e-3)
    assert np.linalg.eigvalsh(hessians).min() > -1e-9 * np.abs(hessians).max()


def test_sampling_among_choices_matches_an_exhaustive_search():
    def step(_, point, value, jacobian):
        value[:] = point[0] + point[1], 0.9 * point[1] + point[2]

    choices, dynamics = np.array([[-1.0], [0.25], [1.0]]), KernelDynamics(Kernel(step, np.empty(0)))
    cost = LeastSquares(lambda steps: steps.next_state - [3, 0])
    problem = Problem(dynamics, cost, np.zeros(2), -np.ones(1), np.ones(1))
    every = np.array(list(itertools.product(choices, repeat=6)))
    plan = Sampling(choices).solve(problem, np.zeros((6, 1)), 20)
    np.testing.assert_array_equal(plan.controls, every[problem.totals(every).argmin()])
