"""The far side of real-time learning: a copy of the agent that fits and searches."""

import dataclasses
import os
import time
from typing import Any, NamedTuple

import numpy as np

from motorlearn.agents.learner.agent import Learner
from motorlearn.agents.learner.controller import WarmStart
from motorlearn.agents.learner.given import GivenReward
from motorlearn.agents.learner.schedule import Work
from motorlearn.agents.learner.trial import Trial
from motorlearn.agents.planning.window import solve_ahead
from motorlearn.agents.stepwise import Transition
from motorlearn.agents.world import World
from motorlearn.arrays import Array, Data
from motorlearn.kernel import one_thread

_REHEARSED = 60  # steps


class Job(NamedTuple):
    """Work for the worker.

    Attributes:
        trial: The one to review, or else the one under way. ``number`` counts it.
        memory: The plan in hand.
        promise: The cost and the rewards that the trial's first plan promised, and its noise.
        data, steps: All that the agent knows, and its steps so far.
    """

    work: Work
    trial: Trial
    number: int
    memory: WarmStart | None
    promise: tuple[float | None, Array, float]
    data: Data
    steps: int


class Result(NamedTuple):
    """What it now knows; any plan for the trial under way; and the seconds to improve a plan."""

    data: Data
    memory: WarmStart | None
    seconds: float


class Worker(Learner):
    """A learner that is handed its steps."""

    def think(self, job: Job) -> Result:
        self.num_timesteps = job.steps
        self.restore(job.data | {"trials": job.number})
        self._trial, self._memory = job.trial, job.memory
        self._expected, self._promised, self._noise = job.promise
        self._work(job.work)
        if job.work.review or self._explorer is None:
            return Result(self.to_data(), None, self._replanning_seconds())
        if not (job.work.motion or job.work.reward):
            self._revise(self._now(), surprised=False)
        if self._memory and self._memory.stale:
            self._memory = self._explorer.search_again(self._now(), self._memory)
        return Result(self.to_data(), self._memory, self._replanning_seconds())

    def _replanning_seconds(self) -> float:
        if self.belief is None or self.planning.samples:
            return 0.0
        planning, now = self.planning, self._now()
        problem = planning.problem(now.state, now.context, 0)
        plan, start = planning.resting(problem), time.process_time()
        with np.errstate(all="ignore"):
            solve_ahead(planning.planner, problem, plan, 1)
        return time.process_time() - start

    def rehearse(self) -> None:
        """Practise on a made-up system, so that no compiled code is loaded once the clock runs.

        It is late, noisy and no rigid body, so as to call on every part.
        """
        rng, size = np.random.default_rng(0), len(self.low)
        middle = np.clip(0.0, self.low, self.high)
        seen, hidden, late = middle, np.zeros(2 * size), np.zeros(size)
        self._begin(seen)
        for step in range(_REHEARSED):
            action = self._decide()
            positions, speeds = np.split(hidden, 2)
            speeds += 0.1 * late - 0.05 * np.sin(20 * positions) - 0.1 * speeds
            positions += 0.02 * speeds
            late = np.resize(self.actions.scaled(action), size)
            after = self._shown(positions, speeds, late, step + 1) + rng.normal(0, 1e-4, size)
            after = np.clip(after, self.low, self.high)
            reward = np.nan if self.task else -float(np.sum((after - middle) ** 2))
            self.num_timesteps += 1
            self._observe(Transition(seen, action, reward, after, False, False, {}))
            self._observation = seen = after

    def _shown(self, positions: Array, speeds: Array, actions: Array, step: int) -> Array:
        if (space := self.described) is None:
            return np.column_stack([positions, speeds]).ravel()[: len(self.low)]
        state = np.concatenate([positions[: space.joints], speeds[: space.joints], actions])
        context, steps = np.zeros(len(space.goals)), np.array([min(step, space.deadline or step)])
        return np.array(space.observations(state[None], context, steps)[0])


def rehearse(name: str, world: World, settings: Any) -> None:
    brief = dataclasses.replace(settings, restarts=min(settings.restarts, 1), limits=None)
    with one_thread():
        Worker(name, world, brief, 0, None).rehearse()


_worker: Worker


def start(name: str, world: World, settings: Any, seed: int, given: GivenReward | None) -> None:
    global _worker
    rehearse(name, world, settings)
    _worker = Worker(name, world, settings, seed, None)
    _worker.given = given
    if hasattr(os, "nice"):  # On a busy machine, the control loop comes first.
        os.nice(5)


def think(job: Job) -> Result:
    with one_thread():
        return _worker.think(job)
