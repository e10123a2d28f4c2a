"""The command ``motorlearn diagnose``."""

from pathlib import Path
from typing import Any

import click

from motorlearn.scripts import saved_agent

PLOT = "diagnosis.png"


@click.command()
@saved_agent.parameters
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"[default: {PLOT}, beside the agent]",
)
def diagnose(plot: Path | None, **which: Any) -> None:
    """Say what an agent has found, how well it predicts, and why it may be failing.

    SOURCE is a folder that train or compare wrote, or an agent's file.
    """
    loaded, file = saved_agent.load(**which)
    diagnosis = loaded.diagnose()
    click.echo(diagnosis)
    diagnosis.plot(plot := plot or file.with_name(PLOT))
    click.echo(f"Saved the plot as {plot}.", err=True)
