"""Options that several commands share."""

import ast
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

_WORDS = {"true": True, "false": False, "none": None}

FOLDER = click.Path(file_okay=False, path_type=Path)


def assignments(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
    """Each NAME=VALUE, with the value as a number, a list, true or false, or else as text."""
    values = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not name or not equals:
            raise click.BadParameter(f"write NAME=VALUE, not {text!r}.", param=option)
        try:
            values[name] = ast.literal_eval(
                re.sub(r"(?i)(?<=[\[(,\s+-])inf(inity)?\b", "1e999", value)
            )
        except (ValueError, SyntaxError):
            values[name] = _WORDS.get(value.lower(), value)
    return values


def number(name: str, text: str) -> int | float:
    """A number as people type it, such as 50000, 50_000 or 5e4."""
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"{name} must be a whole number, not {text!r}.") from None
    return int(value) if value.is_integer() else value


_repeatable = partial(click.option, multiple=True, metavar="NAME=VALUE", callback=assignments)
agent_option = partial(_repeatable, "-a", "--agent-option", "agent_options")
env_option = _repeatable(
    "-e",
    "--env-option",
    "env_options",
    help="An option of the environment, such as masses=2,1. Repeatable.",
)
reward = click.option(
    "--reward",
    metavar="MODULE:FUNCTION",
    help="The reward, as a function of batches (obs, action, next_obs), for our agents to plan on.",
)
episodes = click.option(
    "--episodes", type=int, help="Episodes in each evaluation. [default: what the task needs]"
)
workers = click.option(
    "--workers", type=click.IntRange(1, 1024), help="Processes to use. [default: one a core]"
)
markdown = click.option("--markdown", is_flag=True, help="Print tables as Markdown.")
