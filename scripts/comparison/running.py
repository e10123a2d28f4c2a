"""Carrying out one job: learn, evaluate, learn on."""

import math
import platform
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import motorlearn
from motorlearn.agents.base import Agent
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.entrants import make_entrant, make_env, settings_of
from motorlearn.scripts.comparison.job import Job
from motorlearn.scripts.comparison.scoring import Scorer, evaluation_steps
from motorlearn.scripts.compiling import Stopwatch
from motorlearn.scripts.workers import report_progress

_LIBRARIES = ("gymnasium", "numpy", "scipy", "numba", "torch", "stable_baselines3", "sb3_contrib")
# CPU time and torch's generator belong to a process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()


def carry_out(job: Job, progress: Callable[[int], None] = report_progress) -> dict[str, bytes]:
    """Run ``job``, and return the files of its folder."""
    with _ONE_AT_A_TIME, TemporaryDirectory() as scratch:
        store.write_run(_run(job, Path(scratch), progress))
        return store.pack(Path(scratch))


def _run(job: Job, folder: Path, progress: Callable[[int], None]) -> store.Run:
    with make_env(job) as env, make_env(job) as test:
        agent, score = make_entrant(job, env), Scorer(test, job.setting)
        clock, curve = Stopwatch(), list[store.Point]()
        for target in evaluation_steps(job.entrant.steps, env):
            if curve and target <= agent.num_timesteps:
                continue  # A user's own agent has overshot this point.
            with clock.running():
                agent.learn(target - agent.num_timesteps, lambda _: progress(agent.num_timesteps))
            progress(steps := agent.num_timesteps)
            mean_return, success_rate, episode = score(agent)
            if not math.isfinite(mean_return):
                raise ValueError(f"The mean return after {steps:,} steps is {mean_return}.")
            curve.append(store.Point(steps, clock.seconds, mean_return, success_rate))
            episode = episode.labelled(f"{job.agent}, {steps:,} steps")
            episode.save(folder / store.EPISODES / f"{steps:09}.npz")
        if isinstance(agent, Agent):
            agent.save(folder / store.AGENT)
    return store.Run(
        **vars(job),
        told=agent.told,
        settings=settings_of(job, agent),
        versions=_versions(),
        evaluation_episodes=score.episodes,
        curve=curve,
        folder=folder,
    )


def _versions() -> dict[str, str]:
    used = {name: version(name) for name in _LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), "motorlearn": motorlearn.__version__} | used
