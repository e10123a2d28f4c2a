"""Arms that are fitted to their torques, against a SCARA's equations written out by hand."""

from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import motorlearn
from motorlearn.agents.logs.arm_fit import Candidate
from motorlearn.agents.logs.arm_network import _lay_out_units, _with_units
from motorlearn.agents.logs.arm_parameters import Structure
from motorlearn.agents.logs.arm_prior import usual_prior
from motorlearn.agents.logs.geometry import read_geometry
from motorlearn.agents.logs.samples import Samples
from motorlearn.scripts.cli import main

# The default smoothing would blur the reversals of friction, which the truth here does not.
fit = partial(motorlearn.fit_model, cutoff=15)
TIME = np.arange(1200) * 0.01
URDF = """<robot name="scara"><link name="base"/><link name="upper"/><link name="fore"/>
<link name="quill"/><link name="tool"><inertial><mass value="0.3"/>
<inertia ixx="1e-4" ixy="0" ixz="0" iyy="1e-4" iyz="0" izz="1e-4"/></inertial></link>
<joint name="shoulder" type="continuous"><parent link="base"/><child link="upper"/>
<axis xyz="0 0 1"/></joint>
<joint name="elbow" type="continuous"><parent link="upper"/><child link="fore"/>
<origin xyz="0.4 0 0" rpy="1.5707963268 0 0"/><axis xyz="0 1 0"/></joint>
<joint name="lift" type="prismatic"><parent link="fore"/><child link="quill"/>
<origin xyz="0.3 0 0"/><axis xyz="0 1 0"/><limit effort="99" velocity="9"/></joint>
<joint name="mount" type="fixed"><parent link="quill"/><child link="tool"/></joint>
<gazebo reference="tool"/></robot>"""


def motion(seed, time=TIME):
    rates, phases = np.random.default_rng(seed).uniform(0.5, 5, (2, 4, 1, 3))
    waves = [0.4, 0.5, 0.05] * np.exp(1j * (rates * time[:, None] + 4 * phases))
    return np.stack([((1j * rates) ** order * waves).imag.sum(axis=0) for order in range(3)])


def mass_matrix(angles):
    """Links of 0.4 and 0.3 m with 3 and 2 kg at their ends, of which the 2 kg slide upwards."""
    reach, masses = 0.24 * np.cos(angles[:, 1]), np.zeros((len(angles), 3, 3))
    masses[:] = [[0.98 + 0.2, 0.18, 0], [0.18, 0.18 + 0.1, 0], [0, 0, 2 + 1]]  # with the rotors
    return masses + reach[:, None, None] * [[2, 1, 0], [1, 0, 0], [0, 0, 0]]


def torques(motion, loss=0.0, coupled=0.0):
    q, v, a = motion
    swing = 0.24 * np.sin(q[:, 1])
    bias = [-swing * v[:, 1] * (2 * v[:, 0] + v[:, 1]), swing * v[:, 0] ** 2, 0 * swing + 19.62]
    slipping = np.tanh(v / [0.1, 0.1, 0.02])
    needed = (mass_matrix(q) @ a[..., None])[..., 0] + np.transpose(bias)
    needed += [0.5, 0.3, 4] * v + [0.8, 0.5, 2] * slipping
    needed += coupled * np.tanh((v[:, :1] + v[:, 1:2]) / 0.1) * [1, 1, 0]
    return needed / (1 - loss * slipping * np.sign(needed))


def log(seed=0, delay=0.0, **faults):
    held = torques(motion(seed, TIME + 0.005 + delay), **faults)
    noise = np.random.default_rng(seed).normal(0, 0.01, held.shape) * held.std(axis=0)
    return {"time": TIME, "angles": motion(seed)[0], "torques": held + noise}


def error(predicted, true):
    return (np.std(predicted - true, axis=0) + abs(np.mean(predicted - true, axis=0))) / true.std(0)


@pytest.fixture(scope="module")
def worn():
    """With losses in its gears, offsets, a coupled motor and 14 ms of delay."""
    logged = log(delay=0.014, loss=0.15, coupled=0.7)
    logged["torques"] += [0.4, -0.2, 0]
    return fit(**logged, sliding=3)


def test_a_worn_arm_gives_its_torques_inertia_and_delay(worn):
    test = motion(9)
    true = torques(test, loss=0.15, coupled=0.7) + np.array([0.4, -0.2, 0])
    assert error(worn.torque(*test), true).max() < 0.03
    np.testing.assert_allclose(worn.mass_matrix(test[0]), mass_matrix(test[0]), atol=0.1)
    np.testing.assert_allclose(worn.losses[:2], 0.15, atol=0.02)
    assert worn.delay + worn.lag == pytest.approx(0.014, abs=0.001)
    report = worn.test(log(5, delay=0.014, loss=0.15, coupled=0.7), 0.1)
    np.testing.assert_allclose(report.torque_errors[:2], [0.4, 0.2], atol=0.04)  # with no offsets


def test_simulating_undoes_torque_and_the_file_keeps_both(worn, tmp_path):
    worn.save(tmp_path / "arm.npz")
    loaded, test = motorlearn.load_model(tmp_path / "arm.npz"), motion(9, TIME[:31])
    held = loaded.torque(*motion(9, TIME[:30] + 0.005))
    states = loaded.simulate(np.append(*test[:2, 0]), held)
    np.testing.assert_allclose(states[:, :3], test[0], atol=1e-3)
    np.testing.assert_array_equal(states, worn.simulate(states[0], held))
    np.testing.assert_array_equal(loaded.torque(*test[:, 4]), worn.torque(*test)[4])
    assert loaded.delay == worn.delay


def test_inertia_is_positive_and_motion_bounded_far_from_the_logs(worn):
    rng = np.random.default_rng(0)
    assert np.linalg.eigvalsh(worn.mass_matrix(rng.normal(0, 9, (500, 3)))).min() > 0.1
    states = worn.simulate(rng.normal(0, 5, (4, 6)), np.tile([0.4, -0.2, 19.62], (4, 1000, 1)))
    assert np.abs(states[:, -1, 3:]).max() < 0.2  # Friction has stopped it.


@pytest.mark.parametrize("bad", [[0, 0], [[0, 0, 0]], [0, np.nan, 0], "abc"])
def test_torque_refuses_what_is_not_a_row(worn, bad):
    with pytest.raises(ValueError, match="angles, speeds and accelerations must"):
        worn.torque([0, 0, 0], bad, [0, 0, 0])


def test_currents_of_any_scale_and_sign_are_fitted():
    logged, scales = log(), np.array([0.5, -2, 0.1])
    model = fit(**logged | {"torques": logged["torques"] * scales}, sliding=3)
    assert error(model.torque(*motion(9)), torques(motion(9)) * scales).max() < 0.03
    assert model.gains[1] / model.gains[0] == pytest.approx(-0.25, rel=0.03)
    assert not model.summary["in_si"]


def test_one_command_reads_motors_logs_and_writes_the_urdf(tmp_path, monkeypatch):
    pytest.importorskip("yourdfpy")
    monkeypatch.chdir(tmp_path)
    logged, gears = log(), np.array([50, -30, 200])
    np.savetxt("q.txt", logged["angles"] * gears)
    np.save("u.npy", logged["torques"] / gears)
    (tmp_path / "arm.urdf").write_text(URDF)
    line = "fit q.txt --torque-log u.npy --rate 100 --cutoff 15 --gear-ratios 50,-30,200 "
    line += "--geometry arm.urdf --out arm.npz --out-urdf fitted.urdf"
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 0 and "RMS torque error" in result.output, result.output
    model = motorlearn.load_model("arm.npz")
    assert error(model.torque(*motion(9)), torques(motion(9))).max() < 0.02

    text = (tmp_path / "fitted.urdf").read_bytes()
    robot = ElementTree.fromstring(text)
    moments = read_geometry(text, ("shoulder", "elbow", "lift"), {}).moments
    assert np.linalg.eigvalsh(moments).min() > 0 and robot.find("gazebo") is not None
    # The elbow holds 2 kg at 0.3 m, wherever the fit has put them.
    lever = moments[1, :2, 3] + moments[2, :2, 3] + moments[2, 3, 3] * np.array([0.3, 0])
    np.testing.assert_allclose(lever, [0.6, 0], atol=0.01)
    dynamics = robot.find("joint[@name='elbow']/dynamics")
    found = [float(dynamics.get(key)) for key in ("damping", "friction")]
    np.testing.assert_allclose(found, [0.3, 0.5], atol=0.04)


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (URDF[:300], "abc", "not a valid URDF"),
        (URDF.replace('"lift" type="prismatic"', '"lift" type="fixed"'), "abc", "no chains of 3"),
        (URDF, ["elbow", "shoulder", "lift"], "has shoulder, elbow, lift in a row"),
        (URDF.replace('"0 0 1"', '"0 1 0"'), "abc", "does not match the logs"),
    ],
    ids=["cut short", "too few joints", "order", "another arm"],
)
def test_a_wrong_geometry_is_refused(tmp_path, text, names, message):
    pytest.importorskip("yourdfpy")
    (tmp_path / "arm.urdf").write_text(text)
    logged = log()
    table = dict(zip(names, logged.pop("angles").T, strict=True)) | logged
    with pytest.raises(ValueError, match=message):
        fit(table, angles=[*names], torques="torques", geometry=tmp_path / "arm.urdf")


def test_joints_with_no_torque_or_no_motion_are_named_and_the_rest_fitted():
    logged = log()
    flicker = 1e-3 * (np.arange(len(TIME)) % 9 == 0)
    angles = np.column_stack([logged["angles"], np.sin(TIME), 0 * TIME])
    efforts = np.column_stack([logged["torques"], flicker, np.cos(TIME)])
    model = fit(angles=angles, torques=efforts, rate=100, sliding="angles[3]")
    assert model.summary["left_out"] == {
        "angles[4]": "its torque is 0 in 89% of the rows",
        "angles[5]": "it never moves",
    }
    assert error(model.torque(*motion(9)), torques(motion(9))).max() < 0.02


def test_swapped_columns_are_named():
    logged = log()
    with pytest.raises(ValueError, match=r"'torques\[(1|2)\]' follows the joint 'angles\[(2|1)\]'"):
        fit(**logged | {"torques": logged["torques"][:, [1, 0, 2]]}, sliding=3)


@pytest.mark.parametrize("seed", range(3))
def test_the_slopes_are_those_of_the_torques(seed):
    rng, rows = np.random.default_rng(seed), np.arange(20)
    samples = Samples(rng.normal(size=(3, 20, 4)), rng.normal(size=(20, 4)), rows % 2, rows)
    shafts, signs = np.array([[0, 0, 1.0, -1]]), rng.choice([-1.0, 1], 4)
    structure = Structure(np.arange(4) == seed, shafts, signs, np.empty((0, 7)))
    prior = usual_prior(structure, samples).freeing(up=0.3, axes=1, gains=0.3, zeros=0.1)
    units = _lay_out_units(samples)[0]
    arm = _with_units(Candidate(structure, prior, prior.means), units, np.full(len(units), 0.1))
    arm = arm.moved(rng.normal(size=len(arm.scores())))
    step = 1e-6 * rng.normal(size=len(arm.scores()))
    change = (arm.moved(-step).errors(samples) - arm.moved(step).errors(samples)) / 2
    np.testing.assert_allclose(arm.design(samples) @ step, change, rtol=1e-3, atol=1e-9)
