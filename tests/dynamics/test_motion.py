"""Learned arm dynamics, against the simulator and against a chain derived independently."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

import motorlearn  # noqa: F401
from motorlearn.agents.dynamics import gated
from motorlearn.agents.dynamics.catalogue import arm_form, make_arm_model
from motorlearn.agents.dynamics.motion import MotionModel
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.models.patches import Patchwork
from motorlearn.agents.planning.dynamics import KernelDynamics, encode, evaluate
from motorlearn.agents.storage.archive import read_archive, write_archive

DT = 0.02


def transitions(rows, seed, speed=3.0, **options):
    env = gym.make("motorlearn/TwoLinkArm-v0", masses=(1.3, 0.7), lengths=(0.9, 1.1), **options)
    rng = np.random.default_rng(seed)
    states = np.column_stack([rng.uniform(-3, 3, (rows, 2)), rng.normal(0, speed, (rows, 2))])
    torques = rng.uniform(-15, 15, (rows, 2))
    truth = KernelDynamics(env.unwrapped.true_dynamics())
    return states, torques, truth.simulate(states, torques[:, None])[:, 1]


def acceleration_errors(model, states, torques, after):
    return (model.dynamics().simulate(states, torques[:, None])[:, 1] - after)[:, 2:] / DT


def unfitted(name):
    """The model that the agent of this name uses."""
    return (
        MotionModel(Patchwork(2), arm_form(2, DT))
        if name == "lwr"
        else make_arm_model(name, 2, (0, 1), DT)
    )


every_model = pytest.mark.parametrize("name", ["hyperbf", "lagrangian", "lwr"])


@pytest.fixture(
    scope="module", params=[("hyperbf", 400, 0.1), ("lagrangian", 30, 0.002), ("lwr", 400, 6.0)]
)
def fitted(request):
    name, rows, tolerance = request.param
    return unfitted(name).fit(*transitions(rows, 0, friction=0.3)), tolerance


def test_predicts_new_steps(fitted):
    model, tolerance = fitted
    errors = acceleration_errors(model, *transitions(200, 1, friction=0.3))
    assert np.median(np.abs(errors)) < tolerance  # of accelerations near 30 rad/s²


def test_jacobians_match_finite_differences(fitted):
    dynamics = fitted[0].dynamics()
    states, torques, _ = transitions(5, 2, speed=9.0)  # fast enough for substeps
    for point, jacobian in zip(
        np.hstack([states, torques]), dynamics.linearise(states, torques), strict=True
    ):
        step = lambda z: dynamics.simulate(z[:4], z[None, None, 4:])[0, 1]  # noqa: E731
        np.testing.assert_allclose(jacobian, approx_fprime(point, step, 1e-5), atol=3e-3)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(turns=st.tuples(st.integers(-1000, 1000), st.integers(-1000, 1000)))
def test_whole_turns_change_nothing(fitted, turns):
    dynamics = fitted[0].dynamics()
    states, torques, _ = transitions(5, 3)
    turned = states + 2 * np.pi * np.array([*turns, 0, 0])
    changes = [dynamics.simulate(x, torques[:, None])[:, 1] - x for x in (states, turned)]
    np.testing.assert_allclose(*changes, atol=1e-5)


@every_model
def test_repeated_rows_a_still_joint_and_far_queries(name):
    torques = np.array([[0, 0, 0, 1, 2], [0.3, 0.1 + 0.2] * 2 + [0.3]]).T
    X, Y = (
        encode(np.hstack([np.zeros((5, 4)), torques]), 2),
        np.array([[0.9, 1, 1.1, 2, 3], [0] * 5]).T,
    )
    model = unfitted(name).regressor.fit(X, Y, np.ones(5))
    np.testing.assert_allclose(evaluate(model.kernel(), X, 2)[:, 0], [1, 1, 1, 2, 3], atol=0.1)
    far = encode(np.full((1, 6), 1e6), 2)
    assert np.isfinite(evaluate(model.kernel(), far, 2)).all()
    assert model.uncertainty(far)[0, 0] > model.uncertainty(X)[:, 0].max()


@every_model
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_torque_changes_nothing(name, unit):
    (states, torques, after), test = transitions(60, 7), transitions(20, 8)
    plain, scaled = (
        acceleration_errors(
            unfitted(name).fit(states, k * torques, after), test[0], k * test[1], test[2]
        )
        for k in (1, unit)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-4 * np.abs((after - states) / DT).max())


@pytest.mark.parametrize("degree", [1, 2])
def test_patches_give_a_polynomial_of_their_degree_and_meet_the_local_fits(degree):
    X = np.random.default_rng(0).uniform(-1, 1, (450, 3)) * [1, 10, 0.1] + [0, 5, 0]
    Y = np.column_stack([X @ [1, 2, 3], X[:, 0] + (degree - 1) * X[:, 1] * (X[:, 2] + X[:, 1] / 9)])
    model = Patchwork(degree).fit(X[:400], Y[:400], np.ones(400))
    np.testing.assert_allclose(evaluate(model.kernel(), X[400:], 2), Y[400:], atol=0.02)
    model.fit(X[:100], np.sin(Y[:100]), np.ones(100))
    exact = model.regressor.predict(X[:100])
    np.testing.assert_allclose(evaluate(model.kernel(), X[:100], 2), exact, atol=1e-9)


@every_model
def test_a_saved_model_predicts_the_same(name, tmp_path):
    data = transitions(60, 4)
    model, copy = (unfitted(name) for _ in range(2))
    write_archive(tmp_path / "m.npz", "test", model.fit(*data).to_data())
    copy.restore(read_archive(tmp_path / "m.npz", "test"))
    np.testing.assert_array_equal(
        acceleration_errors(copy, *data), acceleration_errors(model, *data)
    )
    np.testing.assert_array_equal(copy.uncertainty(*data[:2]), model.uncertainty(*data[:2]))


def test_uncertainty_is_about_the_size_of_the_errors():
    model = make_arm_model("hyperbf", 2, (0, 1), DT).fit(*transitions(80, 5))
    test = transitions(300, 6)
    scores = DT * acceleration_errors(model, *test) / model.uncertainty(*test[:2])[:, 2:]
    assert 0.2 < np.median(np.abs(scores)) < 2


def test_the_evidence_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    angles = rng.uniform(-3, 3, (2, 12, 1))
    distances = (2 - 2 * np.cos(angles - angles.transpose(0, 2, 1))).reshape(2, -1)
    grams = np.array([(g @ g.T).ravel() for g in rng.normal(size=(4, 12, 2))])
    owners = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]], bool)
    rest = (distances, grams, owners, rng.normal(size=(12, 2)), rng.uniform(0.5, 2, 12))
    hyper = rng.normal(size=9)
    evidence = lambda h: gated._evidence(np.split(np.exp(h), [2, 4, 4]), *rest)  # noqa: E731
    numeric = approx_fprime(hyper, lambda h: evidence(h)[0], 1e-7)
    np.testing.assert_allclose(evidence(hyper)[1], numeric, atol=1e-4)


def spatial_chain(angles, speeds, torques):
    """Accelerations of point masses on three skew axes, by d'Alembert's principle."""
    axes = np.array([[0, 0.6, 0.8], [1, 0, 0], [0, 0.8, 0.6]])
    links = np.array([[0.5, 0.1, 0], [0.1, 0.6, 0.2], [0.4, 0, -0.3]])

    def places(q):
        turn, end, points = Rotation.identity(), np.zeros(3), []
        for angle, axis, link in zip(q, axes, links, strict=True):
            turn = turn * Rotation.from_rotvec(angle * axis)
            points += [end + turn.apply([0.2, 0.2, 0.2]), end := end + turn.apply(link)]
        return np.ravel(points)

    h = 1e-4
    jacobian = np.array([places(angles + e) - places(angles - e) for e in h * np.eye(3)]).T / (
        2 * h
    )
    bend = (places(angles + h * speeds) - 2 * places(angles) + places(angles - h * speeds)) / h**2
    forces = torques + jacobian.T @ (np.tile([0, 0, -9.81], 6) - bend)
    return np.linalg.solve(
        jacobian.T @ jacobian, forces - 0.2 * speeds - 0.5 * np.tanh(speeds / 0.1)
    )


@pytest.mark.parametrize("series", [False, True])
def test_lagrangian_learns_a_spatial_chain_with_friction(series):
    points = np.random.default_rng(0).uniform(-3, 3, (130, 9))
    truth = np.array([spatial_chain(*np.split(point, 3)) for point in points])
    X = encode(points, 3)
    model = RigidBody(3, 0, 3, (0, 1, 2), series=series).fit(X[:100], truth[:100], np.ones(100))
    errors = evaluate(model.kernel(), X[100:], 3) - truth[100:]
    assert np.abs(errors).max() < 0.005 * truth.std()


def test_the_residual_takes_up_what_rigid_links_miss():
    points = np.random.default_rng(1).uniform(-3, 3, (300, 3))
    angle, speed, torque = points.T
    truth = (torque - 9 * np.cos(angle) + 2 * np.sin(3 * angle) - 0.1 * speed)[:, None]  # a cam
    X = encode(points, 1)
    model = make_arm_model("lagrangian", 1, (0,), DT).regressor.fit(
        X[:250], truth[:250], np.ones(250)
    )
    assert np.abs(evaluate(model.kernel(), X[250:], 1) - truth[250:]).max() < 0.1


def test_too_many_joints_are_refused():
    with pytest.raises(ValueError, match="joints must be a whole number from 1 to 7"):
        make_arm_model("lagrangian", 30, (0,), DT)
