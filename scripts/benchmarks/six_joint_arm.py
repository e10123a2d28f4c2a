"""Six-joint spatial arms in MuJoCo: reaching a goal after one trial with ``lagrangian``."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import motorlearn
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.scripts.benchmarks.arms import FIRST_SEED, _play
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds
from motorlearn.task import ArmTask

DT, SUBSTEPS, HORIZON, JOINTS = 0.02, 10, 100, 6


class Link(NamedTuple):
    """A joint, and the rod from it to the next, in SI units."""

    axis: str
    end: str
    mass: float
    armature: float
    torque_limit: float


ARMS = {
    "Elbow arm with a spherical wrist": (
        Link("0 0 1", "0 0.1 0.3", 5.0, 0.2, 60),
        Link("0 1 0", "0.4 0 0", 4.0, 0.2, 90),
        Link("0 1 0", "0.15 -0.1 0.03", 2.0, 0.1, 40),
        Link("1 0 0", "0.2 0 0", 1.2, 0.03, 10),
        Link("0 1 0", "0.08 0 0", 0.6, 0.02, 8),
        Link("1 0 0", "0.06 0 0.04", 0.4, 0.01, 4),
    ),
    "Three parallel axes and an offset wrist": (
        Link("0 0 1", "0 0.14 0.09", 3.7, 0.1, 100),
        Link("0 1 0", "0.42 -0.12 0", 8.4, 0.1, 150),
        Link("0 1 0", "0.39 0 0", 2.3, 0.1, 60),
        Link("0 1 0", "0 0.09 0", 1.2, 0.02, 12),
        Link("0 0 -1", "0 0 -0.09", 1.2, 0.02, 10),
        Link("0 1 0", "0.02 0.08 0", 0.3, 0.02, 6),
    ),
    "Skew axes": (
        Link("0.3 0.2 1", "0.1 0 0.2", 2.5, 0.05, 30),
        Link("1 -0.5 0.2", "0 0.2 0.2", 2.0, 0.05, 40),
        Link("-0.2 1 0.6", "0.2 0.1 -0.05", 1.5, 0.03, 20),
        Link("0.7 0.1 -0.7", "0.1 -0.1 0.1", 1.0, 0.02, 10),
        Link("0 0.8 0.5", "0.1 0.05 0", 0.7, 0.01, 5),
        Link("-1 0.3 0.3", "0 0.05 0.08", 0.5, 0.005, 2),
    ),
}


def arm_xml(links: tuple[Link, ...]) -> str:
    starts = ("0 0 0", *(link.end for link in links[:-1]))
    bodies = "".join(
        f'<body pos="{start}"><joint axis="{link.axis}" armature="{link.armature}" '
        f'damping="{0.01 * link.torque_limit}"/><geom type="capsule" fromto="0 0 0 {link.end}" '
        f'size="0.04" mass="{link.mass}" contype="0"/>'
        for start, link in zip(starts, links, strict=True)
    )
    world = f"<worldbody>{bodies}{'</body>' * len(links)}</worldbody>"
    return f'<mujoco><option timestep="{DT / SUBSTEPS}"/>{world}</mujoco>'


def _objective(limits: Array, steps: Steps) -> Array:
    """Be near the goal with little torque, and at rest on it at the end."""
    angles, speeds = np.split(steps.next_state, 2, axis=1)
    errors = np.hstack([angles - steps.context, 0.2 * speeds])
    weights = np.where(steps.step == HORIZON - 1, 10, DT**0.5)[:, None]
    return np.hstack([weights * errors, 0.1 * DT**0.5 * steps.control / limits])


class SixJointArm(gym.Env[Array, Any]):
    """From rest, under gravity, to a goal that is 0.5 to 1 rad away in every joint.

    Each reset draws a new goal. The observation is the angles, the speeds, the goal and the elapsed
    fraction. A success ends within 0.02 rad of the goal and slower than 0.1 rad/s, in every joint.
    """

    def __init__(self, links: tuple[Link, ...]) -> None:
        import mujoco

        self._model = mujoco.MjModel.from_xml_string(arm_xml(links))
        self._data = mujoco.MjData(self._model)
        self._advance = partial(mujoco.mj_step, self._model, self._data, SUBSTEPS)
        self._limits = np.array([link.torque_limit for link in links], dtype=float)
        entries = ("angle",) * JOINTS + ("speed",) * JOINTS + ("context",) * JOINTS + ("clock",)
        objective = partial(_objective, self._limits)
        self.task = ArmTask(objective, DT, HORIZON, entries, tuple(self._limits.tolist()))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(entries),), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (JOINTS,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal = self.np_random.uniform(0.5, 1, JOINTS) * self.np_random.choice([-1, 1], JOINTS)
        self._data.qpos[:] = self._data.qvel[:] = self._step = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        before, data = self._observe()[None, : 2 * JOINTS], self._data
        data.qfrc_applied[:] = torque = np.clip(action, -1, 1) * self._limits
        self._advance()
        after = self._observe()[None, : 2 * JOINTS]
        steps = Steps(before, torque[None], after, np.array([self._step]), self._goal)
        self._step += 1
        success = np.abs(data.qpos - self._goal).max() < 0.02 and np.abs(data.qvel).max() < 0.1
        reward = -float(np.sum(self.task.objective(steps) ** 2))
        return self._observe(), reward, self._step == HORIZON, False, {"is_success": success}

    def _observe(self) -> Array:
        return np.hstack([self._data.qpos, self._data.qvel, self._goal, self._step / HORIZON])


def run(quick: bool) -> Iterator[Row]:
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if quick else 10))
    for number, (title, links) in enumerate(list(ARMS.items())[: 1 if quick else None]):
        env, latencies = SixJointArm(links), list[float]()
        if not number:  # Compiling is timed elsewhere.
            motorlearn.make_agent("lagrangian", env, seed=0).learn(HORIZON)
        agents = [motorlearn.make_agent("lagrangian", env, seed) for seed in seeds]
        seconds = [cpu_seconds(partial(agent.learn, HORIZON), 1) for agent in agents]
        successes = [100 * _play(agent, env, 3, latencies)[1] for agent in agents]
        job = f"{title}: new goals reached after one trial (worst seed {min(successes):.0f}%)"
        yield Row(job, float(np.mean(successes)), "%", higher_is_better=True)
        yield Row(f"{title}: the trial (worst {max(seconds):.2f})", float(np.median(seconds)), "s")
        yield Row(f"{title}: 99% of actions", 1e3 * float(np.percentile(latencies, 99)), "ms")
