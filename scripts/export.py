"""The command ``motorlearn export``."""

from pathlib import Path
from typing import Any

import click

from motorlearn.scripts import saved_agent


@click.command()
@saved_agent.parameters
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def export(file: Path, **which: Any) -> None:
    """Write an agent's fast policy to FILE, such as policy.onnx, for use without motorlearn.

    SOURCE is a folder that train or compare wrote, or an agent's file.
    """
    saved_agent.load(**which)[0].export(file)
    click.echo(f"Saved the policy as {file}.", err=True)
