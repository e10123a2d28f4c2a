"""Identifying MuJoCo's chains from 300 rows, in shuffled order and with unknown gains and units."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.rigid_body import RigidBody
from motorlearn.agents.planning.dynamics import encode, evaluate
from motorlearn.arrays import Array
from motorlearn.scripts.benchmarks.arms import FIRST_SEED
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds
from motorlearn.scripts.benchmarks.six_joint_arm import ARMS, arm_xml

ROWS, UNSEEN = 300, 200


def _hanging(*joints: str) -> str:
    """Rods in a vertical plane, each on a "slide" or a "hinge"."""
    bodies = "".join(
        f'<body pos="0 0 {-0.6 * (before == "hinge")}"><joint type="{kind}" damping="0.05" '
        f'axis="{"1 0 0" if kind == "slide" else "0 1 0"}"/><geom type="capsule" size="0.04" '
        f'fromto="0 0 0 0 0 -0.6" mass="{2 if kind == "slide" else 0.3}" contype="0"/>'
        for before, kind in zip((None, *joints), joints, strict=False)
    )
    return f"<mujoco><worldbody>{bodies}{'</body>' * len(joints)}</worldbody></mujoco>"


# Each system's XML, and the largest torque or force on each driven joint.
SYSTEMS: dict[str, tuple[str, dict[int, float]]] = {
    "Cart-pole": (_hanging("slide", "hinge"), {0: 10}),
    "Cart with a double pendulum": (_hanging("slide", "hinge", "hinge"), {0: 10}),
    "Acrobot": (_hanging("hinge", "hinge"), {1: 0.5}),
    "Slider on a hinge": (_hanging("hinge", "slide"), {0: 5, 1: 5}),
}
SYSTEMS |= {
    title: (arm_xml(links), {j: 0.3 * link.torque_limit for j, link in enumerate(links)})
    for title, links in ARMS.items()
}


class Outcome(NamedTuple):
    """``error`` is the worst joint's on unseen rows, as a share of its accelerations."""

    error: float
    right_order: bool
    seconds: float


def identify(system: str, seed: int, noise: float = 0.0) -> Outcome:
    """Fit runs of 1 s under random controls. ``noise`` is a share of the accelerations."""
    import mujoco

    (xml, gears), rng = SYSTEMS[system], np.random.default_rng(seed)
    model, rows = mujoco.MjModel.from_xml_string(xml), list[Array]()
    data, joints, slides = mujoco.MjData(model), model.nv, model.jnt_type == 2
    controls = rng.uniform(-1, 1, ((ROWS + UNSEEN) // 5, len(gears))).repeat(5, axis=0)
    for row, control in enumerate(controls):
        if row % 50 == 0:
            data.qpos, data.qvel = rng.normal(size=(2, joints))
        data.qfrc_applied[list(gears)] = control * list(gears.values())
        mujoco.mj_forward(model, data)
        rows.append(np.array([data.qpos, data.qvel, data.qacc]))
        mujoco.mj_step(model, data, 10)

    shown = rng.permutation(joints)
    shown, angles = shown[np.argsort(slides[shown], kind="stable")], int((~slides).sum())
    units = rng.choice([-1, 1], joints) * np.where(slides, 10 ** rng.uniform(-2, 3, joints), 1)
    positions, speeds, truth = (np.array(rows) * units)[..., shown].transpose(1, 0, 2)
    controls = rng.permutation(controls * rng.choice([-1, 1], len(gears)), axis=1)
    X = encode(np.hstack([positions + rng.uniform(-9, 9, joints), speeds, controls]), angles)
    Y = rng.normal(truth, noise * truth.std(axis=0))

    body = RigidBody(angles, joints - angles, len(gears))
    seconds = cpu_seconds(partial(body.fit, X[:ROWS], Y[:ROWS], np.ones(ROWS)), 1)
    errors = (evaluate(body.kernel(), X, joints) - truth)[ROWS:] / truth.std(axis=0)
    order = shown[body.to_data()["links"]["order"]]
    return Outcome(np.sqrt(np.mean(errors**2, axis=0)).max(), (np.diff(order) > 0).all(), seconds)


def run(quick: bool) -> Iterator[Row]:
    identify("Cart-pole", 0)  # Compiling is timed elsewhere.
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if quick else 5))
    for system in list(SYSTEMS)[: 4 if quick else None]:
        for noise in (0.0, 0.02):
            errors, right, seconds = np.array([identify(system, s, noise) for s in seeds]).T
            job = f"{system}, {noise:.0%} noise"
            detail = f"worst {errors.max():.2g}; order right in {right.sum():.0f} of {len(seeds)}"
            yield Row(f"{job}: error ({detail})", float(np.median(errors)), "share")
            yield Row(f"{job}: fit (worst {seconds.max():.2g})", float(np.median(seconds)), "s")
