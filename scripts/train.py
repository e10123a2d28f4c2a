"""The command ``motorlearn train``."""

import dataclasses
from pathlib import Path

import click

from motorlearn.arrays import Data
from motorlearn.options import check_count
from motorlearn.scripts import arguments, folders
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.job import Job, check_same
from motorlearn.scripts.comparison.plan import make_plan
from motorlearn.scripts.progress import progress_bars
from motorlearn.scripts.tables import figure, print_table

_MOST_ROWS = 12
_NEXT_RUN = "unfinished"  # the subfolder in which a run grows until it can replace another


@click.command()
@click.argument("env")
@click.option("--agent", default="hyperbf", show_default=True, help="A name, or MODULE:FACTORY.")
@click.option("--steps", required=True, metavar="INTEGER", help="Steps of practice.")
@click.option("--seed", default=0, show_default=True, help="Fixes the whole run.")
@arguments.agent_option(
    help="An option of the agent, or describe=false to hide the task from it. Repeatable.",
)
@arguments.env_option
@arguments.reward
@arguments.episodes
@click.option("--out", type=arguments.FOLDER, help="[default: a new folder in runs/]")
@click.option("--overwrite", is_flag=True, help="Replace an earlier run in --out.")
@click.option("--resume", is_flag=True, help="Carry on the run in --out, up to --steps in all.")
@arguments.markdown
def train(
    env: str,
    agent: str,
    steps: str,
    seed: int,
    agent_options: Data,
    env_options: Data,
    reward: str | None,
    episodes: int | None,
    out: Path | None,
    overwrite: bool,
    resume: bool,
    markdown: bool,
) -> None:
    """Train one agent, and save it with its learning curve and its episodes.

    ENV is a name from motorlearn list, any Gymnasium id, or MODULE:ID.
    """
    options = agent_options | ({} if reward is None else {"reward": reward})
    config = {
        "envs": {env: {"options": env_options}},
        "agents": {agent: {"options": options, "steps": arguments.number("steps", steps)}},
    }
    job = make_plan(config | ({} if episodes is None else {"episodes": episodes})).jobs[0]
    job = dataclasses.replace(job, seed=check_count("seed", seed, 0, 2**32 - 1))
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run to carry on.")
    out = folders.claim(out, "train")
    with folders.only_writer(out):
        store.complete_replacing(out)
        if (out / store.INDEX).exists():
            raise ValueError(f"{out} holds a comparison: choose another --out.")
        earlier = _run_to_resume(out, job) if resume else None
        folder = earlier.folder if earlier else _folder_for_new_run(out, overwrite)
        _train(job, folder, earlier, out)
        if folder != out:
            store.replace_run(out, folder)
        run = store.read_run(out)
    rows = [
        (
            f"{point.steps:,}",
            f"{point.cpu_seconds:.2f}",
            figure(point.mean_return),
            "-" if point.success_rate is None else f"{point.success_rate:.0%}",
        )
        for point in run.curve[:: -1 - (len(run.curve) - 1) // _MOST_ROWS][::-1]
    ]
    print_table(str(job), ("Steps", "CPU s", "Mean return", "Success"), rows, markdown)
    click.echo(f"Saved in {out}. Watch it with motorlearn play.", err=True)


def _folder_for_new_run(out: Path, overwrite: bool) -> Path:
    if folders.is_empty(out):
        return out
    folder = out / _NEXT_RUN
    if (folder / store.RUN).exists():
        raise ValueError(f"{folder} holds a stopped run: pass --resume, or delete that folder.")
    if not overwrite:
        raise ValueError(
            f"{out} is not empty: choose another --out, or pass --resume or --overwrite."
        )
    store.remove_run(folder)
    return folder


def _run_to_resume(out: Path, job: Job) -> store.Run:
    found = [each for each in (out / _NEXT_RUN, out) if (each / store.RUN).exists()]
    if not found:
        raise ValueError(f"{out} holds no run to resume.")
    run = store.read_run(found[0])
    stored, asked = (
        {"seed": each.seed} | vars(each.setting) | {"agent": vars(each.entrant) | {"steps": None}}
        for each in (run, job)
    )
    check_same(run.folder, f"{run.agent} on {run.env}", stored, asked)
    if job.entrant.steps < run.spent.steps:
        raise ValueError(f"--steps counts the {run.spent.steps:,} that {run.folder} has taken.")
    return run


def _train(job: Job, folder: Path, earlier: store.Run | None, out: Path) -> None:
    """Carry out the job in ``folder``. If it stops early, say what is kept and how to go on."""
    from motorlearn.scripts.comparison.running import carry_out_in

    begun = earlier.spent.steps if earlier else 0
    try:
        with progress_bars() as progress:
            bar = progress.add_task(str(job), total=job.entrant.steps, completed=begun)
            carry_out_in(folder, job, lambda done: progress.update(bar, completed=done), earlier)
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        steps = store.read_run(folder).spent.steps if (folder / store.RUN).exists() else 0
        if steps and (stopped or steps > begun):
            advice = f" To carry on, run the same command with --out {out} --resume."
            own = ":" in job.entrant.agent
            click.echo(
                f"{folder} keeps the run to step {steps:,}.{'' if own else advice}", err=True
            )
        if stopped:
            raise SystemExit(130) from None
        raise
