"""The rigid-body model, against MuJoCo, closed forms and finite differences."""

import copy
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import motorlearn
from motorlearn.agents.dynamics.gated import GatedHyperBF, Inputs
from motorlearn.agents.dynamics.newton_euler import DRY, FIELDS, MOMENTS
from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.dynamics.rigid_design import forward, torque_design
from motorlearn.agents.dynamics.rigid_fit import Frame, parts, squared
from motorlearn.agents.planning.dynamics import encode, evaluate
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.kernel import Kernel
from motorlearn.scripts.benchmarks import six_joint_arm as arms
from motorlearn.scripts.benchmarks.rigid_body import SYSTEMS, identify

every_chain = given(
    kinds=st.lists(st.booleans(), min_size=1, max_size=7), seed=st.integers(0, 10**6)
)
quickly = settings(derandomize=True, deadline=None, max_examples=25)


class RandomChain:
    """Joints that slide or turn as ``kinds`` says, with every number drawn at random."""

    def __init__(self, kinds, seed, controls=9):
        rng, n = np.random.default_rng(seed), len(kinds)
        self.joints, self.angles, self.controls = n, n - sum(kinds), controls
        self.order = np.argsort(np.argsort(kinds, kind="stable"))
        self.numbers = squared(rng.normal(size=3 + n * (FIELDS + controls)), n)[0]
        axes = parts(self.numbers, n)[1][: self.angles, :3]
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        self.zeros = rng.normal(size=n)
        first = np.where(np.arange(n) < self.angles, np.cos(self.zeros), self.zeros)
        fixed = np.column_stack([np.arange(n), np.full(n, 0.5), first, np.sin(self.zeros)])
        self.frame, self.point = Frame(self.angles, fixed, 0.0), rng.normal(size=2 * n + controls)

    def kernel(self):
        body = RigidBody(self.angles, self.joints - self.angles, self.controls)
        links = {"kind": "chain", "order": self.order, "numbers": self.numbers, "units": 0.0}
        links |= self.frame._asdict() | {"covariance": None, "roots": None, "search": (0,) * 4}
        body.restore({"links": links, "network": None})
        return body.kernel()


def assert_jacobian_is_right(kernel, point, angles, joints):
    [x] = encode(point[None], angles)
    jacobian, nudges = np.ones((joints, len(x))), 1e-6 * np.eye(len(point))
    kernel.function(kernel.parameters, x, np.ones(joints), jacobian)
    ahead, behind = encode(point + nudges, angles), encode(point - nudges, angles)
    changes = evaluate(kernel, ahead, joints) - evaluate(kernel, behind, joints)
    np.testing.assert_allclose((ahead - behind) @ jacobian.T, changes, atol=1e-10, rtol=1e-5)


@quickly
@every_chain
def test_the_kernel_agrees_with_mujoco(kinds, seed):
    mujoco, chain = pytest.importorskip("mujoco"), RandomChain(kinds, seed)
    up, links, gains = parts(chain.numbers, chain.joints)
    spec = mujoco.MjSpec()
    body, spec.option.gravity = spec.worldbody, -up
    for link, slides in zip(links[chain.order], kinds, strict=True):
        moments = np.zeros((4, 4))
        moments[np.tril_indices(4)] = moments.T[np.tril_indices(4)] = link[MOMENTS : MOMENTS + 10]
        mass, centre = moments[3, 3], moments[3, :3] / moments[3, 3]
        second = moments[:3, :3] - mass * np.outer(centre, centre)
        tensor = (second.trace() * np.eye(3) - second)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        body = body.add_body(pos=link[3:6], mass=mass, ipos=centre, fullinertia=tensor)
        kind = mujoco.mjtJoint.mjJNT_SLIDE if slides else mujoco.mjtJoint.mjJNT_HINGE
        body.add_joint(type=kind, axis=link[:3])
    model, units = spec.compile(), np.linalg.norm(links[:, :3], axis=1)
    data, (q, v, u) = mujoco.MjData(model), np.split(chain.point, np.array([1, 2]) * chain.joints)
    force = gains @ u - links[:, DRY - 1] * v - links[:, DRY] * np.tanh(v / 0.5)
    model.dof_armature = (links[:, DRY - 2] / units**2)[chain.order]
    state = np.array([(q - chain.zeros) * units, v * units, force / units])
    data.qpos, data.qvel, data.qfrc_applied = state[:, chain.order]
    mujoco.mj_forward(model, data)
    [ours] = evaluate(chain.kernel(), encode(chain.point[None], chain.angles), chain.joints)
    np.testing.assert_allclose((ours * units)[chain.order], data.qacc, rtol=1e-4, atol=1e-4)


@quickly
@every_chain
def test_derivatives_match_finite_differences(kinds, seed):
    chain = RandomChain(kinds, seed)
    assert_jacobian_is_right(chain.kernel(), chain.point, chain.angles, chain.joints)
    X, pack = encode(chain.point[None], chain.angles), partial(chain.frame.pack, chain.order)
    nudge = 1e-7 * np.random.default_rng(seed).normal(size=len(chain.numbers))
    (now, inverses), (ahead, _), (behind, _) = (
        forward(pack(chain.numbers + k * nudge), X, chain.joints) for k in (0, 1, -1)
    )
    slopes = -inverses @ torque_design(pack(chain.numbers), X, now)
    np.testing.assert_allclose(slopes @ nudge, (ahead - behind) / 2, atol=1e-11, rtol=1e-5)
    assert np.linalg.eigvalsh(inverses).min() > 0


def cart_pole(rows, seed=0):
    """Barto, Sutton and Anderson's equations: the points (θ, x, θ̇, ẋ, u), and (θ̈, ẍ)."""
    points = np.random.default_rng(seed).uniform(-1, 1, (rows, 5)) * [3, 2, 5, 2, 1]
    angle, _, spin, _, u = points.T
    push = (10 * u + 0.05 * spin**2 * np.sin(angle)) / 1.1
    swing = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    return points, np.column_stack([swing, push - swing * np.cos(angle) / 22])


def fit(body, points, Y):
    return body.fit(encode(points, body.angles), Y, np.ones(len(Y)))


def errors(body, points, Y):
    return evaluate(body.kernel(), encode(points, body.angles), body.joints) - Y


@pytest.mark.parametrize("system", list(SYSTEMS)[:5])
def test_a_system_is_identified_in_any_order_units_and_signs(system):
    pytest.importorskip("mujoco")
    outcome = identify(system, seed=0)
    assert outcome.right_order and outcome.error < 0.01


def test_refits_from_six_noisy_rows_improve_and_know_their_errors():
    (points, Y), test = cart_pole(300), cart_pole(200, 1)
    noisy, body = Y + np.random.default_rng(2).normal(0, 0.1, Y.shape), RigidBody(1, 1, 1)
    for rows in (6, 10, 20, 40, 100, 300):
        body = fit(copy.deepcopy(body), points[:rows], noisy[:rows])
        scores = errors(body, *test) / body.uncertainty(encode(test[0], 1))
        assert 0.1 < np.median(np.abs(scores)) < 3
    assert errors(body, *test).std() < 0.03


@pytest.mark.parametrize("driven", [None, (1,)])
@pytest.mark.parametrize("metre, newton", [(1e-4, 1e5), (1e4, 1e-5)])
def test_units_and_a_far_zero_do_not_matter(driven, metre, newton):
    points, Y = cart_pole(160)
    points, Y = (points + np.eye(5)[1] * 1e3) * [1, metre, 1, metre, newton], Y * [1, metre]
    body = fit(RigidBody(1, 1, 1, driven), points[:60], Y[:60])
    assert (np.abs(errors(body, points, Y)) < 0.01 * Y.std(axis=0)).all()


def test_a_saved_chain_predicts_and_learns_as_the_original(tmp_path):
    points, Y = cart_pole(60)
    Y += np.random.default_rng(0).normal(0, 0.1, Y.shape)
    body, twin, X = (
        fit(RigidBody(1, 1, 1), points[:30], Y[:30]),
        RigidBody(1, 1, 1),
        encode(points, 1),
    )
    write_archive(tmp_path / "m.npz", "test", body.to_data())
    twin.restore(read_archive(tmp_path / "m.npz", "test"))
    np.testing.assert_array_equal(twin.uncertainty(X), body.uncertainty(X))
    np.testing.assert_array_equal(*(errors(fit(b, points, Y), points, Y) for b in (body, twin)))
    with pytest.raises(ValueError, match="not one of 3 joints"):
        RigidBody(2, 1, 1).restore(body.to_data())


@pytest.mark.parametrize("angles, sliders", [(1, 0), (0, 2), (2, 1), (7, 0)])
@pytest.mark.parametrize("rows, size", [(1, 1), (6, 0), (6, 1e3)])
def test_senseless_rows_give_a_finite_model(angles, sliders, rows, size):
    joints, rng = angles + sliders, np.random.default_rng(0)
    points, Y = (size * rng.normal(size=(rows, k)) for k in (2 * joints + 2, joints))
    body = fit(fit(RigidBody(angles, sliders, 2), points, Y), points, Y)
    assert np.isfinite(errors(body, points + 1, Y)).all()
    assert (body.uncertainty(encode(points + 1, angles)) < np.inf).all()


class Uncompiled(GatedHyperBF):
    def kernel(self):
        function, parameters, _ = super().kernel()
        return Kernel(lambda *arguments: function(*arguments), parameters)


@pytest.mark.parametrize("network", [GatedHyperBF, Uncompiled])
def test_a_network_is_added_only_for_what_links_miss(network):
    points = np.random.default_rng(1).uniform(-3, 3, (200, 3))
    rigid = points[:, 2:] - 9 * np.cos(points[:, :1])
    make = partial(RigidBody, 1, 0, 1, residual=partial(network, Inputs(1, 0, 1, 0, 1)))
    assert fit(make(), points, rigid).network is None
    cam = rigid + 2 * np.sin(3 * points[:, :1])
    body = fit(make(), points[:150], cam[:150])
    assert np.abs(errors(body, points, cam)).max() < 0.1
    assert_jacobian_is_right(body.kernel(), points[0], 1, 1)


def test_the_series_has_the_right_jacobian_and_gives_way_to_a_chain():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 6))
    Y = points[:, 4:] - np.sin(points[:, :2].cumsum(axis=1)) - 0.3 * np.tanh(points[:, 2:4] / 0.1)
    series, body = (
        fit(RigidBody(2, 0, 2, (0, 1), series=True), points, Y),
        RigidBody(2, 0, 2, (0, 1)),
    )
    assert_jacobian_is_right(series.kernel(), points[0], 2, 2)
    body.restore(series.to_data())
    np.testing.assert_array_equal(errors(body, points, Y), errors(series, points, Y))
    assert fit(body, points, Y).to_data()["links"]["kind"] == "chain"


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="joints must be a whole number from 1 to 7"):
        RigidBody(6, 2, 1)
    for driven in [(0, 2), (1, 1), (0,)]:
        with pytest.raises(ValueError, match="driven must name"):
            RigidBody(2, 0, 2, driven)
    points, Y = cart_pole(10)
    with pytest.raises(ValueError, match=r"inputs are \(rows, 7\)"):
        fit(RigidBody(1, 1, 2), points, Y)
    with pytest.raises(ValueError, match="finite"):
        fit(RigidBody(1, 1, 1), points, Y * np.nan)


def test_six_joints_reach_a_new_goal_after_one_trial():
    pytest.importorskip("mujoco")
    env = arms.SixJointArm(next(iter(arms.ARMS.values())))
    agent = motorlearn.make_agent("lagrangian", env, seed=0).learn(arms.HORIZON)
    assert motorlearn.evaluate(agent, env, episodes=1, seed=7).success_rate == 1
