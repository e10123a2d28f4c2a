"""The command ``motorlearn train``."""

import dataclasses
from pathlib import Path

import click

from motorlearn.arrays import Data
from motorlearn.options import check_count
from motorlearn.scripts import arguments, folders
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.plan import make_plan
from motorlearn.scripts.progress import progress_bars
from motorlearn.scripts.tables import figure, print_table

_MOST_ROWS = 12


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
    if out is not None and not folders.is_empty(out):
        if (out / store.INDEX).exists():
            raise ValueError(f"{out} holds a comparison: choose another --out.")
        if not overwrite:
            raise ValueError(f"{out} is not empty: choose another --out, or pass --overwrite.")
    out = folders.claim(out, "train")

    from motorlearn.scripts.comparison.running import carry_out

    with folders.tidy(out), progress_bars() as progress:
        bar = progress.add_task(str(job), total=job.entrant.steps)
        store.unpack(carry_out(job, lambda done: progress.update(bar, completed=done)), out)
    run = store.read_run(out)
    store.write_results([run], out)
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
