"""Simulated arms of several builds, with the faults of real logs. MuJoCo is the truth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.logs_recorded import Recording, motion_errors, torque_error
from motorlearn.scripts.benchmarks.measure import Row

STEP = 0.002


class Build(NamedTuple):
    """``axes`` has x, y or z for a hinge, a capital for a slider, or ? for a skew hinge."""

    axes: str
    size: float = 1.0  # as a share of an arm with links of about 0.25 m
    zeros: bool = False  # whether the encoders read zero anywhere
    coupled: bool = False  # whether the last motor turns with the last two joints
    currents: bool = False  # whether each torque is logged with its own scale and sign
    delay: float = 0.0


BUILDS = {
    "Six joints, offset wrist": Build("zyyyzy"),
    "The same, 20 ms of delay": Build("zyyyzy", delay=0.02),
    "The same, logged as currents": Build("zyyyzy", currents=True),
    "Six heavy joints, coupled wrist": Build("zyyxyx", 3.0, coupled=True),
    "Seven joints, any zeros": Build("zyzyzyz", zeros=True),
    "Seven joints, skew axes": Build("???????"),
    "Five small joints on a wall": Build("xzzzy", 0.4, zeros=True),
    "SCARA": Build("zzZz"),
    "Gantry and wrist": Build("XYZzy"),
}


def record(build: Build, arm: int, seed: int, seconds: float, noise: float) -> Recording:
    """A run of random sines, with Stribeck friction that grows with the load."""
    import mujoco

    rng, joints = np.random.default_rng(arm), len(build.axes)
    model = mujoco.MjModel.from_xml_string(_description(build, rng))
    data, time = mujoco.MjData(model), np.arange(0, seconds, STEP)
    rates, phases = np.random.default_rng(seed).uniform(0.3, 4, (2, 5, 1, joints))
    sliding = np.array([axis.isupper() for axis in build.axes])
    reach = np.where(sliding, 0.1 * build.size, 0.4) * np.minimum(1, 1.5 / rates)

    def motion(times: Array) -> Array:
        waves = reach * np.exp(1j * (rates * times[:, None] + 4 * phases))
        return np.stack([((1j * rates) ** order * waves).imag.sum(axis=0) for order in range(3)])

    acting, rigid = motion(time + build.delay), []
    for data.qpos, data.qvel, data.qacc in acting.transpose(1, 0, 2):
        mujoco.mj_inverse(model, data)
        rigid.append(data.qfrc_inverse.copy())
    torques, shafts = np.array(rigid), np.eye(joints)
    shafts[-1, -2] = build.coupled
    speeds, accelerations = acting[1:] @ shafts.T / np.where(sliding, 0.25 * build.size, 1)
    sizes = 3 * build.size**4 * 0.65 ** np.arange(joints) / np.where(sliding, 0.25 * build.size, 1)
    dry, viscous, rotor = sizes * rng.uniform(0.4, 1, (3, joints)) * [[1], [1], [0.2]]
    slipping = np.tanh(speeds / 0.02) * (1 + 0.2 * np.exp(-((speeds / 0.15) ** 2)))
    drag = (dry + 0.05 * np.abs(torques)) * slipping + viscous * speeds + rotor * accelerations
    torques += drag @ shafts + 0.1 * sizes * rng.normal(size=joints)
    faults = np.random.default_rng(seed).normal(0, noise, (2, *torques.shape))
    torques += faults[0] * torques.std(axis=0)
    if build.currents:
        torques *= rng.choice([-1, 1], joints) * rng.uniform(0.3, 1, joints) / sizes
    zeros = rng.uniform(-3, 3, joints) * build.zeros
    return Recording(time, motion(time)[0] + zeros + 1e-3 * faults[1], torques)


def _description(build: Build, rng: np.random.Generator) -> str:
    bodies, end = "", "0 0 0"
    for joint, name in enumerate(build.axes):
        axis = rng.normal(size=3) if name == "?" else np.eye(3)["xyz".index(name.lower())]
        along = [rng.uniform(0.1, 0.35), rng.uniform(-0.05, 0.05), rng.uniform(0, 0.2)]
        start, end = end, " ".join(map(str, build.size * 0.85**joint * np.array(along)))
        bodies += (
            f'<body pos="{start}"><joint type="{"slide" if name.isupper() else "hinge"}" '
            f'axis="{" ".join(map(str, axis))}"/><geom type="capsule" fromto="0 0 0 {end}" '
            f'size="{0.04 * build.size}" mass="{5 * build.size**3 * 0.7**joint}" contype="0"/>'
        )
    return f"<mujoco><worldbody>{bodies}{'</body>' * len(build.axes)}</worldbody></mujoco>"


def scores(build: Build, arm: int) -> tuple[float, float]:
    """On an exact run with no delay: the torque error, and the worst joint's after 0.2 s."""
    sliding = [joint for joint, axis in enumerate(build.axes, 1) if axis.isupper()]
    model = record(build, arm, arm + 100, 20, 0.03).fit(sliding=sliding)
    test = record(build._replace(delay=0.0), arm, 999, 10, 0.0)
    motion, torques = test.smoothed(4, 200)
    ours, coasting = motion_errors(model, test)
    return torque_error(model.torque(*motion), torques), float(100 * (ours / coasting).max())


def build_rows(quick: bool) -> Iterator[Row]:
    for name in ["SCARA"] if quick else BUILDS:
        torque, motion = np.array(
            [scores(BUILDS[name], arm) for arm in range(11, 12 if quick else 14)]
        ).T
        yield Row(f"{name}: torque error, median", float(np.median(torque)), "%")
        yield Row("  worst arm", torque.max(), "%")
        yield Row("  worst joint after 0.2 s, of any arm", motion.max(), "% of constant speed's")
