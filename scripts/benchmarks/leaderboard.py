"""RealAIGym's acrobot and pendubot, from at most 30 s of practice, beside the best entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.scripts.benchmarks.leaderboard_plant import (
    DT,
    LENGTHS,
    LeaderboardEnv,
    driven_joint,
)
from motorlearn.scripts.benchmarks.leaderboard_scores import performance, robustness
from motorlearn.scripts.benchmarks.measure import Row

PERIOD, SECONDS = 0.02, 2.5  # of a step and of a trial
TRIALS = {"acrobot": 8, "pendubot": 12}
SPEED_LIMIT = 17.0  # rad/s. The real rig stops at 20, and a step is long enough to overshoot.
# The best published performance and robustness.
BEST = {"acrobot": (0.655, 0.751), "pendubot": (0.682, 0.913)}


@dataclass(frozen=True)
class ScoreObjective:
    """The performance score's five terms, each weighted by about its slope at a good swing-up."""

    joint: int
    time: float = 0.3
    energy: float = 0.04
    torque: float = 0.14
    smoothness: float = 0.04
    speed: float = 0.005
    near: float = 0.25  # m from the top, within which the cost of time fades

    def __call__(self, steps: Steps, /) -> Array:
        first, second, *speeds, _ = steps.next_state.T
        torque, previous = steps.control[:, 0], steps.state[:, 4]
        across = LENGTHS[0] * np.sin(first) + LENGTHS[1] * np.sin(first + second)
        below = sum(LENGTHS) + LENGTHS[0] * np.cos(first) + LENGTHS[1] * np.cos(first + second)
        # The elbow's bend counts too, so that the arm ends straight.
        errors = np.array([across, below, 0.1 * np.sin(second)])
        errors /= np.sqrt(np.sum(errors * errors, axis=0) + self.near**2)
        power = torque * speeds[self.joint]
        rates = [
            *(np.sqrt(self.time) * errors),
            np.sqrt(self.energy) * power / np.sqrt(np.hypot(power, 1.0)),
            np.sqrt(self.torque) * torque,
            *(np.sqrt(self.speed) * speed for speed in speeds),
        ]
        change = np.sqrt(self.smoothness) * (torque - previous)
        return np.column_stack([*(np.sqrt(PERIOD) * rate for rate in rates), change])


class Sampler:
    """Asks an agent for a command once a period, and ramps the torque to it.

    Its speeds are differences of the angles over 2 ms, since only the measured speeds are noisy.
    """

    def __init__(self, agent: Agent, env: LeaderboardEnv) -> None:
        self._agent, self._env = agent, env
        self._memory: Any = None
        self._command = 0.0
        self._torques: list[float] = []
        self._angles: Array | None = None

    def __call__(self, state: Array) -> float:
        angles, before = state[:2], self._angles
        self._angles = angles
        if not self._torques:
            speeds = np.zeros(2) if before is None else (angles - before) / DT
            state = np.append(angles, speeds)
            seen = self._env.observe(state, self._command)
            action, self._memory = self._agent.predict(seen, self._memory)
            previous, self._command = self._command, self._env.command(action)
            self._torques = self._env.torques(previous, self._command).tolist()[::-1]
        return self._torques.pop()


def practise(variant: str, seed: int) -> tuple[Agent, LeaderboardEnv]:
    objective = ScoreObjective(driven_joint(variant))
    env = LeaderboardEnv(variant, objective, PERIOD, SECONDS, ramp=True, show_torque=True)
    high = np.where(np.equal(env.task.observation, "speed"), SPEED_LIMIT, np.inf)
    agent = motorlearn.make_agent("lagrangian", env, seed, limits=(-high, high))
    return agent.learn(TRIALS[variant] * env.task.horizon), env


def run(quick: bool) -> Iterator[Row]:
    for variant, (best, most_robust) in BEST.items():
        runs = [practise(variant, seed) for seed in range(1 if quick else 10)]
        scores = [performance(partial(Sampler, *each), variant).overall for each in runs]
        job = f"{variant}: performance (seeds: {' '.join(f'{x:.3f}' for x in sorted(scores))})"
        yield Row(job, float(np.median(scores)), "", "best entry", best, higher_is_better=True)
        yield Row(f"{variant}: fastest in practice", max(env.fastest for _, env in runs), "rad/s")
        if not quick:  # One seed takes minutes.
            score = robustness(partial(Sampler, *runs[0]), variant)
            rates = ", ".join(f"{name} {rate:.2f}" for name, rate in score.parts.items())
            job = f"{variant}: robustness of seed 0 ({rates})"
            yield Row(job, score.overall, "", "best entry", most_robust, higher_is_better=True)
