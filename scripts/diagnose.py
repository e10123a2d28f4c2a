"""The command ``motorlearn diagnose``."""

from pathlib import Path

import click

from motorlearn.agents.catalogue import load_agent
from motorlearn.options import check_choice
from motorlearn.scripts import arguments
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.entrants import import_function, load_entrant, make_env
from motorlearn.scripts.comparison.plan import short_name

PLOT = "diagnosis.png"


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--env", help="In a comparison, the environment. By default, the first.")
@click.option("--agent", help="In a comparison, the agent. By default, the first.")
@click.option("--seed", type=int, help="In a comparison, the seed. By default, the first.")
@arguments.reward
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"[default: {PLOT}, beside the agent]",
)
def diagnose(
    source: Path,
    env: str | None,
    agent: str | None,
    seed: int | None,
    reward: str | None,
    plot: Path | None,
) -> None:
    """Say what an agent has found, how well it predicts, and why it may be failing.

    SOURCE is a folder that train or compare wrote, or an agent's file.
    """
    if source.is_dir():
        runs = store.read_runs(source)
        if not runs:
            raise ValueError(f"{source} has no run to diagnose.")
        for what, wanted in (("env", env and short_name(env)), ("agent", agent), ("seed", seed)):
            if wanted is not None:
                check_choice(
                    what, str(wanted), dict.fromkeys(str(getattr(run, what)) for run in runs)
                )
                runs = [run for run in runs if getattr(run, what) == wanted]
        source = runs[0].folder / store.AGENT
        if not source.exists():
            raise ValueError(f"{runs[0].folder} holds no saved agent.")
        loaded = load_entrant(runs[0], make_env(runs[0]), source)
    else:
        loaded = load_agent(source, reward=import_function(reward) if reward else None)
    diagnosis = loaded.diagnose()  # type: ignore[union-attr]  # A user's own agent does not load.
    click.echo(diagnosis)
    diagnosis.plot(plot := plot or source.with_name(PLOT))
    click.echo(f"Saved the plot as {plot}.", err=True)
