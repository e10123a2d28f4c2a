"""Laying the options of ``motorlearn compare`` over its TOML file."""

import re

from motorlearn.agents.catalogue import AGENTS
from motorlearn.arrays import Data
from motorlearn.options import check_choice, check_names
from motorlearn.scripts import arguments
from motorlearn.scripts.comparison.plan import entries, table


def override(
    config: Data,
    envs: list[str],
    agents: str | None,
    steps: str | None,
    seeds: int | None,
    episodes: int | None,
    reward: str | None,
    agent_options: Data,
    env_options: Data,
) -> Data:
    """The file's settings, with those of the command line on top."""
    all_envs, entrants = entries(config, "envs"), entries(config, "agents")
    all_envs = {name: all_envs.get(name, {}) for name in (*envs, *all_envs)}
    for entry in all_envs.values():
        entry["options"] = table("options", entry.get("options", {})) | env_options
        entry |= {} if episodes is None else {"episodes": episodes}
    if agents is not None:
        if len(set(pairs := _items(agents))) > len({name or agent for name, agent in pairs}):
            raise ValueError(f"--agents uses one name twice, for different agents: {agents}")
        entrants = {
            name or agent: entrants.get(name or agent, {}) | ({"agent": agent} if name else {})
            for name, agent in pairs
        }
    budgets = {name: arguments.number("steps", text) for name, text in _items(steps or "")}
    if steps and re.search(r"\d, *\d+ *(,|$)", steps):
        raise ValueError(
            f"Write numbers in --steps with no comma, and any shared one first: {steps}"
        )
    check_names("agent in --steps", filter(None, budgets), entrants)
    for name, entry in entrants.items():
        entry["options"] = dict(table("options", entry.get("options", {})))
        entry["on"] = {e: dict(table(e, x)) for e, x in table("on", entry.get("on", {})).items()}
        entry |= {} if seeds is None else {"seeds": seeds}
        if (budget := budgets.get(name, budgets.get(""))) is not None:
            for layer in (entry, *entry["on"].values()):
                layer["steps"] = budget
        ours = AGENTS.get(str(entry.get("agent", name)))
        if reward is not None and ours and not ours.baseline:
            entry["options"]["reward"] = reward
    for place, value in agent_options.items():
        name, dot, option = place.rpartition(".")
        if not dot and len(entrants) != 1:
            raise ValueError(f"Say which agent the option is for, as AGENT.{option}=VALUE.")
        entry = entrants[check_choice("agent", name, entrants) if dot else next(iter(entrants))]
        for layer in (entry, *entry["on"].values()):
            layer["options"] = table("options", layer.get("options", {})) | {option: value}
    return config | {"envs": all_envs, "agents": entrants}


def _items(text: str) -> list[tuple[str, str]]:
    """Each VALUE or NAME=VALUE in a list with commas, as its name (or "") and its value."""
    parts = (item.rpartition("=") for item in text.split(",") if item.strip())
    return [(name.strip(), value.strip()) for name, _, value in parts]
