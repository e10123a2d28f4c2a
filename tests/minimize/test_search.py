"""What the searches find."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from scipy.spatial.distance import pdist

from motorlearn import Optimizer, minimize
from motorlearn.agents.search.functions import HARTMAN_CENTRES, PROBLEMS
from motorlearn.agents.search.sequential import explore

METHODS = ["trust-region", "thesis", "thesis-value"]


def bowl(x):
    return np.sum((x - 0.3) ** 2)


@pytest.mark.parametrize(
    ("name", "x", "value"),
    [
        ("branin", (-np.pi, 12.275), 1.25),
        ("branin", (3 * np.pi, 2.475), 1.25),
        ("rosenbrock", (-1.2, 1), 24.2),
        ("wood", (-3, -1, -3, -1), 19192),
        ("helical", (0.9377, 0.3424, 0.052), 0.0044),
        ("helical-textbook", (-1, 0, 0), 2500),
        ("hartman", HARTMAN_CENTRES[3], -0.4424),
        ("hartman", HARTMAN_CENTRES[4], -0.918),
    ],
)
def test_the_functions_have_their_published_values(name, x, value):
    assert PROBLEMS[name].function(np.array(x)) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("branin", 18),
        ("rosenbrock", 35),
        ("wood", 115),
        ("helical", 60),
        ("helical-textbook", 60),
        ("hartman", 232),
    ],
)
def test_most_runs_solve_the_thesis_functions_quickly(name, budget):
    solved = 0
    for seed in range(5):
        problem = PROBLEMS[name]
        if name != "hartman":
            problem = problem.shifted(np.random.default_rng([seed, 1]))
        result = minimize(
            problem.function, problem.bounds, budget, target=problem.target, seed=seed
        )
        solved += result.fun <= problem.target
        if solved == 3:
            break
    assert solved == 3


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(1, 4), st.integers(0, 1000), st.sampled_from([1e-200, 1e-6, 1, 1e6, 1e100]))
def test_it_agrees_with_bounded_least_squares_in_any_units(inputs, seed, scale):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(inputs + 2, inputs)), 2 * rng.normal(size=inputs + 2)
    unit, origin = 10.0 ** rng.integers(-3, 7, inputs), rng.choice([0, 1e4], inputs)
    bounds = np.column_stack([origin - unit, origin + unit])
    result = minimize(
        lambda x: scale * np.sum((A @ ((x - origin) / unit) - b) ** 2), bounds, 40, seed=seed
    )
    assert result.fun / scale == pytest.approx(2 * lsq_linear(A, b, (-1, 1)).cost, rel=1e-6)
    assert ((bounds[:, 0] <= result.xs) & (result.xs <= bounds[:, 1])).all()


AWKWARD = {
    "nan on half": lambda x: np.nan if x[0] < 0 else bowl(x),
    "infinite on half": lambda x: np.inf * np.sign(x[1] + 2 * x[0]) if x[0] < 0 else bowl(x),
    "penalty on half": lambda x: 1e308 if x[0] < 0 else bowl(x),
    "mostly flat": lambda x: min(bowl(x), 0.1),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_functions_keep_the_budget_and_give_an_evaluated_best(name, method):
    calls = []
    result = minimize(
        lambda x: calls.append(x) or AWKWARD[name](x), [(-1, 1)] * 2, 60, method=method, seed=0
    )
    assert len(calls) == result.nfev == 60
    assert np.unique(calls, axis=0, return_counts=True)[1].max() <= 2
    assert result.fun == AWKWARD[name](result.x) == result.funs[np.isfinite(result.funs)].min()
    assert result.fun < (1e-6 if method == "trust-region" else 0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_function_that_tells_nothing_is_explored(value, method):
    result = minimize(lambda x: value, [(0, 1)] * 2, 25, method=method, seed=0)
    assert len(np.unique(result.xs, axis=0)) == 25
    assert result.success == (value == 0) == np.isfinite(result.x).all()


def test_restarts_leave_a_wide_local_minimum():
    def wells(x):
        return min(np.sum(x**2) + 0.1, 4 * np.sum((x - 0.8) ** 2))

    assert minimize(wells, [(-1, 1)] * 2, 100, x0=[0, 0], seed=0).fun < 1e-6


def test_noise_is_noticed_and_averaged_out():
    fitted, luckiest, estimates = [], [], []
    for seed in range(5):
        rng = np.random.default_rng([seed, 1])
        result = minimize(
            lambda x, rng=rng: bowl(x) + 0.1 * rng.normal(), [(-1, 1)] * 2, 80, seed=seed
        )
        assert result.noisy
        assert result.fun in result.funs[(result.xs == result.x).all(1)]
        fitted.append(bowl(result.x))
        luckiest.append(bowl(result.xs[result.funs.argmin()]))
        estimates.append(result.estimate)
    assert np.mean(fitted) < min(0.01, np.mean(luckiest) / 2)
    assert abs(np.mean(estimates)) < 0.04  # The lowest of 80 values is near −0.2.


def test_a_narrow_well_taken_for_noise_does_not_trap_the_search_on_one_point():
    result = minimize(
        lambda x: -np.exp(-700 * (x[0] - 0.2) ** 2), [(-1, 1)], 60, noisy=True, seed=48
    )
    assert np.unique(result.xs, return_counts=True)[1].max() <= 3
    assert result.fun < -0.9


def test_roughness_is_not_taken_for_noise():
    result = minimize(lambda x: bowl(x) + 0.1 * np.sin(1e5 * x.sum()), [(-1, 1)] * 2, 60, seed=0)
    assert not result.noisy
    assert result.fun == result.funs.min()


def test_told_points_are_used_and_do_not_shrink_the_search():
    optimizer = Optimizer([(-1, 1)] * 2, seed=0)
    for _ in range(7):
        optimizer.tell(x := optimizer.ask(), bowl(x))
    optimizer.ask()
    for x in np.random.default_rng(0).uniform(-1, 0, (150, 2)):
        optimizer.tell(x, bowl(x))
    assert bowl(optimizer.ask()) < 1e-6


@pytest.mark.parametrize("digits", [1, 2, 3])
def test_rounded_experiments_are_not_spent_on_one_point(digits):
    optimizer = Optimizer([(-1, 1)] * 2, seed=0)
    for _ in range(60):
        optimizer.tell(x := optimizer.ask().round(digits), bowl(x - 0.01234))
    result = optimizer.result()
    assert len(np.unique(result.xs, axis=0)) > 48
    assert (result.x == round(0.31234, digits)).all()


def test_the_thesis_switch_follows_equations_3_4_and_3_5():
    problem = PROBLEMS["rosenbrock"]
    result = minimize(problem.function, problem.bounds, 70, method="thesis", seed=0)
    errors = result.prediction_errors
    misses = (errors[1:] - 0.9 * errors[:-1]) / 0.1
    assert errors[0] == 1
    assert misses.min() >= 0
    assert misses.max() == pytest.approx(1)
    assert np.sum(result.kinds == "optimise") == pytest.approx(np.sum(1 - errors[:-1]), abs=10)
    assert result.fun < 0.01


def test_exploring_spreads_points():
    rng, points = np.random.default_rng(0), np.empty((0, 2))
    for _ in range(40):
        points = np.vstack([points, explore(points, rng)])
    assert pdist(points).min() > 0.08  # Forty random points leave about 0.02.


@pytest.mark.parametrize("low", [(0.1, 0.1), (0.9, 0.1), (0.9, 0.9)])
def test_value_based_exploring_prefers_the_lower_of_equal_gaps(low):
    grid = np.mgrid[0.1:0.9:5j, 0.1:0.9:5j].reshape(2, -1).T
    point = explore(grid, np.random.default_rng(0), 1 + 10 * np.abs(grid - low).sum(1))
    assert np.abs(point - low).sum() < 0.5  # one of the lowest 3 of the 16 gaps
