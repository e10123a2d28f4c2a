"""The command ``motorlearn list``."""

import click

from motorlearn.agents.catalogue import AGENTS, Entry
from motorlearn.registration import ENVIRONMENTS
from motorlearn.scripts import arguments
from motorlearn.scripts.tables import print_table


@click.command("list")
@arguments.markdown
def listing(markdown: bool) -> None:
    """Show the environments and the agents."""
    envs = [
        (name, e.summary, str(e.steps), f"{e.best_return:g}", f"{e.reward_threshold:g}")
        for name, e in ENVIRONMENTS.items()
    ]
    header = ("Name", "Task", "Steps", "Best known", "Near-optimal")
    print_table("Environments", header, envs, markdown)
    agents = [(name, entry.summary, _tasks(entry)) for name, entry in AGENTS.items()]
    print_table("Agents", ("Name", "Method", "Kinds of task"), agents, markdown)


def _tasks(entry: Entry) -> str:
    return ", ".join(entry.classes) + (" (with the baselines extra)" if entry.baseline else "")
