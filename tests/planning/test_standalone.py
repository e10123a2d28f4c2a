"""The front door: what users may pass, and what is refused."""

import math

import numpy as np
import pytest

from motorlearn.agents.planning.catalogue import make_planner
from motorlearn.agents.planning.standalone import plan
from motorlearn.agents.thesis.relax import relax


def objective(steps):
    return np.hstack([steps.next_state, steps.control])


# One step of x + u from 2, at the cost x'² + u², is least at u = −1.
GOOD = {"dynamics": lambda x, u: x + u, "objective": objective, "start": [2], "guess": [[0]]}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"start": 2, "guess": [0], "lower": -5, "upper": [np.inf]},
        {"start": np.float32([2]), "guess": np.broadcast_to(0, (1, 1))},
        {"dynamics": lambda x, u: [x[0] + u[0]]},
        {"planner": make_planner("lagrange")},
        {"max_iterations": 1e2, "vectorized": True},
    ],
)
def test_plain_inputs_work(change):
    found = plan(**GOOD | change)
    assert found.converged and found.controls[0, 0] == pytest.approx(-1, abs=1e-5)


def test_sampling_picks_from_a_plain_list_of_choices():
    found = plan(**GOOD, planner="sampling", choices=[-2, -0.7, 0], max_iterations=2.0)
    assert found.controls[0, 0] == -0.7


def test_an_earlier_plan_is_a_guess():
    found = plan(**GOOD | {"start": 4, "guess": plan(**GOOD)})
    assert found.iterations == 1 and found.cost == pytest.approx(8)


def test_functions_may_change_their_arguments():
    def dynamics(x, u):
        x += u
        u[:] = 99
        return x

    def careless(steps):
        residuals = objective(steps)
        steps.next_state[:] = 99
        return residuals

    start = np.array([2.0])
    found = plan(dynamics, careless, start, [0])
    np.testing.assert_allclose(found.states[:, 0], [2, 1], atol=1e-6)
    assert start == 2


@pytest.mark.parametrize(
    ("lower", "upper", "goal"), [(0, 1, 3), (0, 1, -3), (2, 10, 0), (-1, 0, 3)]
)
def test_dynamics_that_end_at_a_limit(lower, upper, goal):
    def dynamics(x, u):
        return x + u + 0 * math.sqrt((u[0] - lower) * (upper - u[0]))

    found = plan(dynamics, lambda s: s.next_state - goal, 0, [0.5], lower=lower, upper=upper)
    assert found.converged and found.controls[0, 0] == np.clip(goal, lower, upper)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dynamics": None}, "dynamics must be a function"),
        ({"dynamics": lambda x, u: [1, 2]}, r"next state of shape \(1,\)"),
        ({"dynamics": lambda x, u: None}, "next state of shape"),
        ({"objective": 3}, "objective must be a function"),
        ({"objective": lambda s: (s.next_state**2).sum()}, "residuals of shape"),
        ({"objective": lambda s: (s.next_state**2).sum(axis=1)}, "residuals of shape"),
        ({"start": [np.nan]}, "start must not hold nan"),
        ({"start": [[1, 2]]}, "start must be one state"),
        ({"start": "2"}, "start must be an array of real numbers"),
        ({"start": [1j]}, "start must be an array of real numbers"),
        ({"guess": 50}, r"guess must have the shape \(steps, controls\)"),
        ({"guess": []}, "guess must have the shape"),
        ({"guess": [[0], [0, 1]]}, "guess must be an array"),
        ({"guess": np.zeros((200, 1000))}, "too many"),
        ({"lower": 1, "upper": 0}, "lower must not be above upper"),
        ({"lower": [0, 0]}, "lower must be a number or have the shape"),
        ({"lower": np.inf}, "lower must not hold inf"),
        ({"planner": "iLQR"}, "Did you mean 'ilqr'"),
        ({"planner": None}, "Unknown planner"),
        ({"penalty": 1}, "Unknown ilqr option 'penalty'"),
        ({"planner": "penalty", "penalty": 0}, "penalty must be"),
        ({"planner": "sampling", "population": 10**9}, "population must be"),
        ({"planner": "sampling", "elites": 0}, "elites must be"),
        ({"planner": "sampling", "choices": []}, "choices must be finite numbers"),
        ({"planner": "sampling", "choices": [[0, 1]]}, "choices must have 1 entries"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"planner": make_planner("ilqr"), "tolerance": 0.1}, "given by its name"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        plan(**GOOD | change)


def test_a_plan_for_another_system_is_refused():
    with pytest.raises(ValueError, match="needs states"):
        plan(**GOOD | {"start": [1, 2], "guess": plan(**GOOD)})


def test_only_networks_relax():
    with pytest.raises(ValueError, match="Only a network"):
        relax(**GOOD, network="ilqr")
