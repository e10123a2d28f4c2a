"""The networks' own courses in time, against the thesis's matrix equations."""

import numpy as np
import pytest
from scipy.linalg import block_diag, expm

from motorlearn.agents.planning.standalone import plan
from motorlearn.agents.thesis.networks import AugmentedLagrangeNetwork
from motorlearn.agents.thesis.relax import relax

SCALAR = (  # eq. 4.23
    lambda x, u: 0.9 * x + 0.1 * u,
    lambda steps: np.hstack([steps.next_state, steps.control]),
    1.0,
    np.zeros(10),
)


def matrices(system):
    """H, Mᵀ and c of eq. 4.28 and 4.29, where the cost is ½vᵀHv."""
    steps, n = len(system.guess), len(system.start)
    each = np.eye(steps)
    H = 2 * block_diag(np.kron(each, system.Q.T @ system.Q), np.kron(each, system.R.T @ system.R))
    chain = np.eye(steps * n) - np.kron(np.eye(steps, k=-1), system.A)
    c = np.append(system.A @ system.start, np.zeros((steps - 1) * n))
    return H, np.hstack([chain, -np.kron(each, system.B)]), c


@pytest.mark.parametrize(
    ("network", "penalty"),
    [("penalty", 2.0), ("projection", 0), ("lagrange", 0), ("augmented_lagrange", 2.0)],
)
def test_a_network_follows_its_differential_equation(network, penalty, random_linear):
    system = random_linear(2, n=2, m=1, steps=3)
    H, C, c = matrices(system)
    size = len(H)
    W = np.zeros((size + len(c) + 1,) * 2)  # on (v, λ, 1)
    W[:size, :size], W[:size, -1] = -H - 2 * penalty * C.T @ C, 2 * penalty * C.T @ c
    if network == "projection":
        W[:size] -= C.T @ np.linalg.solve(C @ C.T, C @ W[:size])
    if "lagrange" in network:
        W[:size, size:-1], W[size:-1, :size], W[size:-1, -1] = C.T, -C, c
    first = np.concatenate([system.run(system.guess)[1:].ravel(), np.zeros(3 + len(c)), [1]])
    expected = expm(0.5 * W) @ first

    options = {"penalty": penalty} if penalty else {}
    course = relax(*system.arguments, network=network, duration=0.5, resolution=0.02, **options)
    found = np.concatenate([course.states[1:], course.controls, course.costates], axis=None)
    assert course.times[-1] == pytest.approx(0.5) and not course.settled
    assert np.linalg.norm(found - expected[:-1]) < 0.01 * np.linalg.norm(expected - first)
    assert course.speeds[-1] == pytest.approx(np.linalg.norm(W @ expected), rel=0.05)


@pytest.mark.parametrize("network", ["projection", "lagrange", "augmented_lagrange"])
def test_equation_4_44_agrees_with_riccati(network, kirk):
    states, controls, _, costates = kirk.riccati()
    course = relax(*kirk.arguments, network=network, vectorized=True, resolution=1)
    found = plan(*kirk.arguments, planner=network, vectorized=True)
    assert course.settled and found.converged
    for result in (course, found):
        np.testing.assert_allclose(result.states, states, atol=1e-4, rtol=0)
        np.testing.assert_allclose(result.controls, controls, atol=1e-4, rtol=0)
    if network != "projection":
        np.testing.assert_allclose(course.costates, costates, atol=1e-3)


@pytest.mark.parametrize("penalty", [0.01, 1.0, 100.0])
def test_the_penalty_network_has_the_bias_of_equation_4_23(penalty):
    C = np.hstack([np.eye(10) - 0.9 * np.eye(10, k=-1), -0.1 * np.eye(10)])
    biased = np.linalg.solve(np.eye(20) + penalty * C.T @ C, penalty * 0.9 * C[0])
    course = relax(*SCALAR, network="penalty", penalty=penalty, resolution=1)
    np.testing.assert_allclose(np.append(course.states[1:], course.controls), biased, atol=1e-6)
    assert course.settled and course.defects[0, 0] < -0.02


def test_a_biased_plan_says_so_and_costates_remove_the_bias():
    best = plan(*SCALAR)
    biased = plan(*SCALAR, planner="penalty", penalty=1.0)
    assert not biased.converged and "short" in biased.message and biased.cost > 1.01 * best.cost
    cured = plan(*SCALAR, planner="augmented_lagrange", penalty=1.0)
    assert cured.converged and cured.cost == pytest.approx(best.cost, rel=1e-6)


@pytest.mark.parametrize("network", ["penalty", "projection"])
def test_energy_only_falls_without_costates(network):
    course = relax(*SCALAR, network=network, resolution=1)
    assert (np.diff(course.energies) < 1e-9).all() and course.energies[-1] < course.energies[0]


def test_the_augmented_network_tracks_the_circle(circle):
    course = AugmentedLagrangeNetwork(penalty=100.0).relax(*circle, resolution=1)
    assert course.settled and np.abs(course.defects).max() < 1e-8
    assert circle[0].total(*circle[0].run(course.controls)) == pytest.approx(0.024660, rel=1e-3)
