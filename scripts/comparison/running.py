"""Carrying out one job: learn, evaluate, learn on."""

import math
import platform
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.agents.encoding import adopt_statistics, encoding_of
from motorlearn.agents.world import Env
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.entrants import load_entrant, make_entrant, make_env, settings_of
from motorlearn.scripts.comparison.job import Job
from motorlearn.scripts.comparison.scoring import Scorer, are_independent, evaluation_steps
from motorlearn.scripts.compiling import Stopwatch
from motorlearn.scripts.stopping import Stop
from motorlearn.scripts.workers import report_progress

CHECKPOINT_SECONDS = 60.0
_LIBRARIES = ("gymnasium", "numpy", "scipy", "numba", "torch", "stable_baselines3", "sb3_contrib")


def carry_out(job: Job, progress: Callable[[int], None] = report_progress) -> dict[str, bytes]:
    """Run ``job``, and return the files of its folder."""
    with TemporaryDirectory() as scratch:
        with make_env(job) as env, make_env(job) as test:
            _Training(job, Path(scratch), env, test, progress).finish()
        return store.pack(Path(scratch))


def carry_out_in(
    folder: Path, job: Job, progress: Callable[[int], None], earlier: store.Run | None
) -> None:
    """Run ``job``, or the rest of it after ``earlier``. ``folder`` has the work however it ends."""
    with make_env(job) as env, make_env(job) as test:
        training = _SavedTraining(job, folder, env, test, progress, earlier)
        with training.stop.listening():
            try:
                training.finish()
            except BaseException:
                if training.agent.num_timesteps:
                    training.save(finished=False)
                raise


class _Training:
    """A job under way."""

    def __init__(
        self,
        job: Job,
        folder: Path,
        env: Env,
        test: Env,
        progress: Callable[[int], None],
        earlier: store.Run | None = None,
    ) -> None:
        self.job, self.folder, self.progress = job, folder, progress
        self.env, self.independent = env, are_independent(env, test)
        self.clock, self.curve = Stopwatch(), list[store.Point]()
        if earlier is None:
            self.agent = make_entrant(job, env)
            self.settings = settings_of(job, self.agent)
        else:
            self.agent = load_entrant(job, env, earlier.folder / store.AGENT)
            self.settings, self.curve = earlier.settings, list(earlier.curve)
            self.clock.seconds = earlier.spent.cpu_seconds
        self.score = Scorer(test, job.setting)
        self.targets = evaluation_steps(job.entrant.steps, env)

    def finish(self) -> None:
        for target in self.targets:
            # A user's own agent may have overshot this point, or an earlier command passed it.
            if not self.curve or target > self.curve[-1].steps:
                self.learn(max(target - self.agent.num_timesteps, 0))
                self.evaluate()
        self.save(finished=True)

    def learn(self, steps: int) -> None:
        with self.clock.running():
            self.agent.learn(steps, lambda _: self.after_step())
        self.progress(self.agent.num_timesteps)

    def after_step(self) -> bool:
        """Whether to go on."""
        self.progress(self.agent.num_timesteps)
        return True

    def evaluate(self) -> None:
        steps = self.agent.num_timesteps
        adopt_statistics(self.score.env, encoding_of(self.env))  # A user's own agent brings none.
        if isinstance(self.agent, Agent) and not self.independent:
            self.agent.abandon_episode()
        mean_return, success_rate, episode = self.score(self.agent)
        if not math.isfinite(mean_return):
            raise ValueError(f"The mean return after {steps:,} steps is {mean_return}.")
        episode = episode.labelled(f"{self.job.agent}, {steps:,} steps")
        episode.save(self.folder / store.EPISODES / f"{steps:09}.npz")
        self.curve.append(store.Point(steps, self.clock.seconds, mean_return, success_rate))

    def save(self, finished: bool) -> None:
        if isinstance(self.agent, Agent):
            self.agent.save(self.folder / store.AGENT)
        store.write_run(self.as_run(finished))

    def as_run(self, finished: bool) -> store.Run:
        spent = store.Spent(self.agent.num_timesteps, self.clock.seconds)
        return store.Run(
            **vars(self.job),
            told=self.agent.told,
            settings=self.settings,
            versions=_versions(),
            evaluation_episodes=self.score.episodes,
            curve=self.curve,
            folder=self.folder,
            unfinished=None if finished else spent,
        )


class _SavedTraining(_Training):
    """One that is saved as it goes, against a power cut, and stops between steps when asked to."""

    _saved_at = math.inf

    @cached_property
    def stop(self) -> Stop:
        return Stop()

    def learn(self, steps: int) -> None:
        self._saved_at = time.monotonic()
        # A user's own agent takes no callback, so it cannot be asked to stop.
        with self.stop.deferred() if isinstance(self.agent, Agent) else nullcontext():
            super().learn(steps)

    def after_step(self) -> bool:
        if time.monotonic() > self._saved_at + CHECKPOINT_SECONDS:
            with self.clock.paused():
                self.save(finished=False)
        return super().after_step() and not self.stop.asked

    def evaluate(self) -> None:
        super().evaluate()
        self.save(finished=False)

    def save(self, finished: bool) -> None:
        with self.stop.deferred():
            super().save(finished)
            store.write_results([self.as_run(finished)], self.folder)
        self._saved_at = time.monotonic()


def _versions() -> dict[str, str]:
    used = {name: version(name) for name in _LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), "motorlearn": motorlearn.__version__} | used
