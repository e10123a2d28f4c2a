"""Running a plan into a folder, leaving out what is there already."""

import traceback
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from pathlib import Path
from typing import Any

from motorlearn.files import atomic_path
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.entrants import (
    import_function,
    make_entrant,
    make_env,
    settings_of,
)
from motorlearn.scripts.comparison.job import Job, check_same
from motorlearn.scripts.comparison.plan import Plan
from motorlearn.scripts.comparison.running import carry_out
from motorlearn.scripts.folders import is_empty
from motorlearn.scripts.workers import run_locally, run_on_dask


def prepare(plan: Plan, root: Path) -> list[Job]:
    """The jobs that ``root`` lacks. Nothing is written until every name and setting is checked."""
    started = (root / store.INDEX).is_file()
    if not started and not is_empty(root):
        raise ValueError(f"{root} holds files that are not a comparison: choose another --out.")
    runs = store.read_runs(root) if started else []
    same_env = {run.env: run for run in runs}
    same_pair = {(run.env, run.agent): run for run in runs}
    finished = {(run.env, run.agent, run.seed) for run in runs}
    pending = [job for job in plan.jobs if (job.env, job.agent, job.seed) not in finished]
    growing = {(job.env, job.agent) for job in pending}
    for pair, job in {(job.env, job.agent): job for job in plan.jobs}.items():
        if run := same_env.get(job.env):
            check_same(root, job.env, run.setting, job.setting)
        if run := same_pair.get(pair):
            check_same(root, f"{job.agent} on {job.env}", run.entrant, job.entrant)
        if pair in growing and (settings := _try_out(job)) is not None and run:
            # A default may have changed between releases.
            check_same(root, f"{job.agent} on {job.env}", run.settings, settings)
    store.extend_index(root, plan.targets, [job.agent for job in plan.jobs])
    return pending


def run_jobs(
    jobs: list[Job],
    root: Path,
    workers: int | None,
    scheduler: str | None,
    show: Callable[[list[tuple[Job, int]]], None],
) -> Iterator[tuple[Job, store.Run | str]]:
    """Store each job as it ends, and yield it with its run or with one line on why it failed."""
    if scheduler is None:
        endings = run_locally(carry_out, jobs, workers, show)
    else:
        endings = run_on_dask(carry_out, jobs, scheduler)
    with closing(endings):
        for job, future in endings:
            folder = store.run_folder(root, job)
            try:
                files = future.result()
            except (Exception, SystemExit) as error:
                yield job, _note_failure(job, error, folder)
            else:
                store.unpack(files, folder)
                yield job, store.read_run(folder)


def _try_out(job: Job) -> dict[str, Any] | None:
    """Refuse wrong names and options before any run. The user's own code is only imported."""
    with make_env(job) as env:
        if ":" not in job.entrant.agent:
            return settings_of(job, make_entrant(job, env))
    import_function(job.entrant.agent)
    return None


def _note_failure(job: Job, error: BaseException, folder: Path) -> str:
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    line = f"{job} failed: {'its process died' if isinstance(error, BrokenProcessPool) else cause}"
    with atomic_path(folder / store.ERROR) as scratch:
        details = "".join(traceback.format_exception(error))
        scratch.write_text(f"{line}\n\n{details}", encoding="utf-8")
    return line
