"""Finding the saved agent that a command is about, in a run's folder or in its own file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from motorlearn.agents.base import Agent
from motorlearn.agents.catalogue import load_agent
from motorlearn.options import check_choice
from motorlearn.scripts import arguments
from motorlearn.scripts.comparison import store
from motorlearn.scripts.comparison.entrants import import_function, load_entrant, make_env
from motorlearn.scripts.comparison.plan import short_name

_PARAMETERS = (
    click.argument("source", type=click.Path(exists=True, path_type=Path)),
    click.option("--env", help="In a comparison, the environment. By default, the first."),
    click.option("--agent", help="In a comparison, the agent. By default, the first."),
    click.option("--seed", type=int, help="In a comparison, the seed. By default, the first."),
    arguments.reward,
)


def parameters(command: Callable[..., None]) -> Any:
    """Give a command the arguments of ``load``."""
    for parameter in reversed(_PARAMETERS):
        command = parameter(command)
    return command


def load(
    source: Path, env: str | None, agent: str | None, seed: int | None, reward: str | None
) -> tuple[Agent, Path]:
    """The agent, and its file."""
    if not source.is_dir():
        return load_agent(source, reward=import_function(reward) if reward else None), source
    runs = store.read_runs(source)
    if not runs:
        raise ValueError(f"{source} has no run to {click.get_current_context().command.name}.")
    for what, wanted in (("env", env and short_name(env)), ("agent", agent), ("seed", seed)):
        if wanted is not None:
            check_choice(what, str(wanted), dict.fromkeys(str(getattr(run, what)) for run in runs))
            runs = [run for run in runs if getattr(run, what) == wanted]
    file = runs[0].folder / store.AGENT
    if not file.exists():
        raise ValueError(f"{runs[0].folder} holds no saved agent.")
    loaded = load_entrant(runs[0], make_env(runs[0]), file)
    assert isinstance(loaded, Agent)  # A user's own agent does not load.
    return loaded, file
