"""The commands ``motorlearn compare`` and ``motorlearn report``."""

import time
from pathlib import Path
from typing import Any

import click
from rich.progress import TaskID

from motorlearn.scripts import arguments, folders
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.job import Job
from motorlearn.scripts.comparison.overrides import override
from motorlearn.scripts.comparison.plan import entries, make_plan, read_config
from motorlearn.scripts.progress import progress_bars

_videos = click.option(
    "--videos/--no-videos", default=True, help="Whether report.html shows episodes."
)


@click.command()
@click.argument("envs", nargs=-1, metavar="[ENV]...")
@click.option("--agents", help="Such as hyperbf,sac. An entry may be NAME=AGENT or MODULE:FACTORY.")
@click.option("--steps", help="One budget for all, or each agent's: hyperbf=300,sac=50000.")
@click.option("--seeds", type=int, help="Runs of each agent, with seeds from 0. [default: 3]")
@arguments.agent_option(
    metavar="AGENT.NAME=VALUE",
    help="Such as sac.gamma=0.9, or hyperbf.describe=false to hide the task. Repeatable.",
)
@arguments.env_option
@arguments.reward
@arguments.episodes
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of all this. ENV and --agents then choose from it, or add to it.",
)
@click.option(
    "--out",
    type=arguments.FOLDER,
    default="runs/compare",
    show_default=True,
    help="The folder to write, or to carry on.",
)
@arguments.workers
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@_videos
@arguments.markdown
def compare(
    envs: tuple[str, ...],
    config: Path | None,
    out: Path,
    workers: int | None,
    scheduler: str | None,
    videos: bool,
    markdown: bool,
    **asked: Any,
) -> None:
    """Train agents on environments with several seeds, and compare them.

    Runs are stored as they end. The same command carries on, with more seeds or agents if you like.
    """
    from motorlearn.scripts.comparison.sweep import prepare

    if scheduler and workers:
        raise ValueError("Give --workers for this machine or --scheduler for a cluster, not both.")
    names = list(entries({"envs": list(envs)}, "envs"))
    plan = make_plan(override(read_config(config) if config else {}, names, **asked), names)
    with folders.only_writer(out):
        jobs = prepare(plan, out)
        if done := len(plan.jobs) - len(jobs):
            click.echo(f"{out} has {done} of the {len(plan.jobs)} runs already.", err=True)
        try:
            failures = _run(jobs, out, workers, scheduler) if jobs else 0
        except KeyboardInterrupt:
            click.echo(
                f"Stopped. {out} keeps the finished runs: the same command carries on.", err=True
            )
            raise SystemExit(130) from None
        _present(store.read_runs(out), out, videos, markdown)
    if failures:
        raise click.ClickException(
            f"{failures} of {len(jobs)} runs failed: see {store.ERROR} in their folders under "
            f"{out / 'runs'}. The same command tries them again."
        )


@click.command()
@click.argument("folder", type=arguments.FOLDER)
@_videos
@click.option("--files/--no-files", default=True, help="Whether to write the plot and the report.")
@arguments.markdown
def report(folder: Path, videos: bool, files: bool, markdown: bool) -> None:
    """Print the table and write the report again, from the runs that have ended so far."""
    if not (runs := [run for run in store.read_runs(folder) if not run.unfinished]):
        raise ValueError(f"No run in {folder} has ended yet.")
    _present(runs, folder, videos, markdown, files)


def _run(jobs: list[Job], out: Path, workers: int | None, scheduler: str | None) -> int:
    """Run the jobs under progress bars, and count the failures."""
    from motorlearn.scripts.comparison.sweep import run_jobs

    bars: dict[str, TaskID] = {}

    def show(running: list[tuple[Job, int]]) -> None:
        for name in bars.keys() - {str(job) for job, _ in running}:
            progress.remove_task(bars.pop(name))
        for job, steps in running:
            if str(job) not in bars:
                bars[str(job)] = progress.add_task(str(job), total=job.entrant.steps)
            progress.update(bars[str(job)], completed=steps)

    failures, runs, due = 0, store.read_runs(out), 0.0
    with progress_bars() as progress:
        overall = progress.add_task("Runs", total=len(jobs))
        for count, (job, result) in enumerate(run_jobs(jobs, out, workers, scheduler, show), 1):
            if isinstance(result, str):
                failures, line = failures + 1, result
            else:
                last = result.curve[-1]
                line = f"{job}: return {last.mean_return:.4g} after {last.steps:,} steps"
                runs.append(result)
                if (now := time.monotonic()) > due:  # Writing it each time would cost runs squared.
                    store.write_results(runs, out)
                    due = now + 50 * (time.monotonic() - now)
            progress.console.print(f"[{count}/{len(jobs)}] {line}")
            progress.advance(overall)
    return failures


def _present(
    runs: list[store.Run], folder: Path, videos: bool, markdown: bool, files: bool = True
) -> None:
    from motorlearn.scripts.comparison.statistics import summarise
    from motorlearn.scripts.comparison.table import print_results

    summaries = summarise(runs, store.read_index(folder)[0])
    print_results(summaries, markdown)
    for line in store.read_failures(folder):
        click.echo(line, err=True)
    if summaries and files:
        from motorlearn.scripts.comparison.report import CURVES, REPORT, write_report

        write_report(summaries, folder, videos)
        click.echo(f"Wrote {store.RESULTS}, {CURVES} and {REPORT} in {folder}.", err=True)
