"""Long chains, against Lagrange's equations."""

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import motorlearn
from motorlearn.agents.logs.identification import rigid_model
from motorlearn.agents.storage.rigid_body_1 import upgrade_rigid_body

JOINTS = 7
NAMES = {"angles": [f"q{j}" for j in range(JOINTS)], "torques": [f"u{j}" for j in range(JOINTS)]}
_rng = np.random.default_rng(0)
AXES = Rotation.random(JOINTS, rng=_rng).apply([0, 0, 1])
# Each link is two point masses, and the next joint is at the second.
POINTS, MASSES = _rng.normal(0, 0.12, (JOINTS, 2, 3)), _rng.uniform(0.5, 2, (JOINTS, 2, 1))


def positions(angles):
    turn, origin, found = Rotation.identity(), 0, []
    for axis, points, angle in zip(AXES, POINTS, angles.T, strict=True):
        turn = turn * Rotation.from_rotvec(angle[:, None] * axis)
        found.append([origin + turn.apply(point) for point in points])
        origin = found[-1][1]
    return np.array(found)


def run(seed, seconds):
    """Times, angles and speeds, and the torques in mid-step by d'Alembert's principle."""
    rates, phases = np.random.default_rng(seed).uniform(0.5, 5, (2, 4, 1, JOINTS))

    def angles(t):
        return 0.4 * np.sin(rates * t[:, None] + 4 * phases).sum(axis=0)

    def slopes(f, t, h=1e-3):
        return (f(t + h) - f(t - h)) / (2 * h), (f(t + h) - 2 * f(t) + f(t - h)) / h**2

    time = np.arange(100 * seconds) * 0.01
    middle = time + 0.005
    forces = MASSES[..., None] * (slopes(lambda t: positions(angles(t)), middle)[1] + [0, 0, 9.81])
    q, (speeds, accelerations) = angles(middle), slopes(angles, middle)
    moves = [(positions(q + e) - positions(q - e)) / 2e-5 for e in 1e-5 * np.eye(JOINTS)]
    torques = np.einsum("lpti,jlpti->tj", forces, moves) + 0.05 * accelerations + 0.2 * speeds
    return time, angles(time), slopes(angles, time)[0], torques


def table(seed, seconds, offsets=0.0):
    time, angles, _, torques = run(seed, seconds)
    angles += offsets + np.random.default_rng(seed).normal(0, 1e-4, angles.shape)
    columns = ["time", *NAMES["angles"], *NAMES["torques"]]
    return pd.DataFrame(np.column_stack([time, angles, torques]), columns=columns)


def test_seven_joints_on_skew_axes_are_learned_with_their_zeros_and_saved(tmp_path):
    offsets = np.array([0.02, -0.03, 0, 0.02, 0, 0, 0])
    fitted = motorlearn.fit_model([table(1, 12, offsets), table(2, 12, -offsets)], **NAMES)
    np.testing.assert_allclose(fitted.summary["offsets"][1, :4], offsets[:4], atol=0.005)
    fitted.save(tmp_path / "rig.npz")
    _, angles, speeds, torques = run(3, 4)
    starts, held = np.hstack([angles, speeds])[:-20:20], torques[:-20].reshape(-1, 20, JOINTS)
    ends = [
        m.simulate(starts, held)[:, -1]
        for m in (fitted, motorlearn.load_model(tmp_path / "rig.npz"))
    ]
    np.testing.assert_array_equal(*ends)
    coasting = angles[:-20:20] + 0.2 * speeds[:-20:20] - angles[20::20]
    assert np.std(ends[0][:, :JOINTS] - angles[20::20]) < 0.03 * np.std(coasting)


def test_passive_joints_are_not_taken_for_massless_links():
    links = np.zeros((4, 19))  # Four like rods hang in a plane, in the layout of format 1.
    links[:, [1, 5, 6, 9, 16, 17]] = 1, -0.2, 1, -0.1, 0.01, 0.1
    links[0, 5], links[:, 10:12] = 1, 0.015
    body, truth = rigid_model(4, (0, 2), 0.01)
    body.restore(upgrade_rigid_body({"links": links, "least_inertia": 0.0}, (0, 2)))
    time = np.arange(900) * 0.01
    torques = np.sin(time[:, None, None] * [[2, 5.3, 7.9], [3.1, 4.4, 9]]).sum(axis=2) * [1.5, 0.4]
    angles = truth.dynamics().simulate(np.zeros((1, 8)), torques[None])[0, :-1, :4]
    log = pd.DataFrame(np.column_stack([time, angles, torques]), columns=["time", *"abcduv"])
    report = motorlearn.fit_model(log[:600], angles="a,b,c,d", torques="u,-,v,-").test(log[600:])
    assert report.error < 0.03 * report.constant_speed_errors[-1].mean()
