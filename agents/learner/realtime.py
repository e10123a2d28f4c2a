"""Learning beside a clock that does not wait: fits and searches run in another process.

The agent in the control loop keeps every step, and acts on the latest model and plan. Whenever the
worker is idle and work is due, it is sent all that the agent knows. What it finds is taken up at
the first step after it has finished.
"""

import dataclasses
import gc
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from motorlearn.agents.learner import worker
from motorlearn.agents.learner.agent import Learner
from motorlearn.agents.learner.controller import Controller, Situation, WarmStart
from motorlearn.agents.learner.schedule import Work
from motorlearn.agents.learner.worker import Job, Result
from motorlearn.agents.planning.feedback import FeedbackLaw, Replanning, TimeVaryingLQR
from motorlearn.agents.planning.window import WINDOW
from motorlearn.agents.world import Env, World
from motorlearn.arrays import Array
from motorlearn.kernel import one_thread

_AFFORDABLE = 0.35  # of the time between actions, for improving the plan
_OWN = ("trials", "rng", "predict_rng", "starts", "time_limit", "wraps")  # of what a file holds


class RealtimeLearner(Learner):
    """A learner whose practice never waits for a fit or a search."""

    def __init__(self, name: str, world: World, settings: Any, seed: int, env: Env | None) -> None:
        self._running: tuple[Future[Result], Job] | None = None
        self._unreviewed: Job | None = None
        self._replanning = 0.0  # seconds, for one iteration
        self._acted, self._period = 0.0, 0.0  # the time of the last action, and that between two
        self._fresh = False  # whether this step's time has gone on taking up a result
        super().__init__(name, world, settings, seed, env)
        plain = dataclasses.replace(self.settings, realtime=False)
        self._pool = ProcessPoolExecutor(max_workers=1)
        weakref.finalize(self, self._pool.shutdown, wait=False, kill_workers=True)
        ready = self._pool.submit(worker.start, name, world, plain, seed, self.given)
        worker.rehearse(name, world, plain)
        ready.result()
        # A full collection would walk every object that has been imported, which takes 0.1 s.
        gc.collect()
        gc.freeze()

    def wait(self) -> None:
        with one_thread():
            while self._running:
                self._take_up(*self._running)
                if self._unreviewed:
                    self._send(Work())

    def _practise(self, env: Env, steps: int, resume: bool) -> Iterator[None]:
        yield from super()._practise(env, steps, resume)
        if self._observation is None:  # No episode is under way, so there is time.
            self.wait()

    def _join_trial(self, start: Situation) -> None:
        self._explorer = self._exploring()
        self._fade()

    def _explore(self, observation: Array) -> Any:
        now = time.perf_counter()
        if self._trial.actions:  # One long pause does not make for a long period.
            self._period = min(now - self._acted, 1.1 * self._period or np.inf)
        self._acted = now
        action = super()._explore(observation)
        if self._fresh:
            self._fresh = False
            self._explorer = self._explorer and self._exploring()
        return action

    def _exploring(self) -> Controller:
        """It improves the plan as far as there is time to, or else follows the plan's gains."""
        controller = dataclasses.replace(super()._exploring(), hurry=True)
        if not isinstance(controller.feedback, Replanning):
            return controller
        planning = controller.planning
        seconds = _AFFORDABLE * (self.task.dt if self.task else self._period)
        iterations = seconds / max(self._replanning, 1e-9)
        feedback: FeedbackLaw = TimeVaryingLQR(planning.planner)
        if iterations >= 1 and not self._fresh:
            work = min(int(iterations * min(planning.horizon, WINDOW)), Replanning.WARM_WORK)
            feedback = Replanning(planning.planner, work)
        return dataclasses.replace(controller, feedback=feedback)

    def _work(self, work: Work) -> None:
        if work.review:  # If the worker falls behind, only the latest trial is reviewed.
            self._unreviewed = self._job(work)
        if self._running is None:
            self._send(work)
        elif self._running[0].done():
            self._take_up(*self._running)

    def _job(self, work: Work) -> Job:
        promise = self._expected, self._promised, self._noise
        return Job(work, self._trial.copy(), self.trials, self._memory, promise, {}, 0)

    def _send(self, work: Work) -> None:
        """Start the worker on whatever is due."""
        job, self._unreviewed = self._unreviewed, None
        if job or work.thin or work.motion or work.reward or self._lost:
            job = (job or self._job(work))._replace(data=self.to_data(), steps=self.num_timesteps)
            self._running = self._pool.submit(worker.think, job), job

    @property
    def _lost(self) -> bool:
        return self._observation is not None and bool(self._memory and self._memory.stale)

    def _take_up(self, future: Future[Result], job: Job) -> None:
        """Become what the worker has become, and add what has happened since it began."""
        result, own, since = future.result(), self.to_data(), self.num_timesteps - job.steps
        newer = self.rows.take(slice(self.rows.size - since, None))
        data = result.data | {key: own[key] for key in _OWN}
        if data["trust"] >= job.data["trust"]:  # A fit may lower it, but only steps raise it.
            data["trust"] = self.trust
        self._running, self._earlier = None, None
        self._replanning, self._fresh = result.seconds, True
        self.restore(data)
        self.experience.extend(newer)
        self._schedule.count_step(since)
        if self._explorer and self._observation is not None:
            self._fade()
            found = result.memory if job.number == self.trials else None
            self._memory = self._best_plan(self._explorer, found, since)

    def _best_plan(self, explorer: Controller, found: WarmStart | None, age: int) -> WarmStart:
        """The worker's plan if the system is still near it, or else the best that is at hand."""
        now, own = self._now(), self._memory
        if found and (caught := explorer.caught_up(now, found, age)):
            return caught
        if not (own and own.space.same(self.space)):
            return explorer.join(now)
        if own.stale and not (joined := explorer.join(now)).stale:
            return joined
        plan = own.plan.resized(len(own.plan.controls))  # as a guess, for the new model to improve
        return own._replace(plan=plan, space=self.space)
