"""From what a user asks for, in a TOML file or on the command line, to a list of jobs."""

import json
import tomllib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from motorlearn.arrays import Data
from motorlearn.options import check_choice, check_count, check_names, check_number
from motorlearn.registration import ENVIRONMENTS, full_id
from motorlearn.scripts.comparison.job import Entrant, Job, Setting
from motorlearn.scripts.comparison.store import Targets

MAX_SEEDS = 10_000
MAX_RUNS = 100_000
MAX_EPISODES = 1_000_000
DEFAULT_SEEDS = 3

_TARGET_KEYS = {"reward_threshold": "threshold", "best_return": "best_return"}
_ENV_KEYS = ("id", "options", "episodes", "evaluation_seed", *_TARGET_KEYS)
_ENTRANT_KEYS = ("steps", "options", "env_options")
_AGENT_KEYS = ("agent", "seeds", "envs", "on", *_ENTRANT_KEYS)


@dataclass(frozen=True)
class Plan:
    """Every job, with seed 0 of everything first, and each environment's targets."""

    jobs: list[Job]
    targets: dict[str, Targets]


def read_config(path: Path) -> Data:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from error


def entries(config: Data, key: str) -> dict[str, Data]:
    """The tables under ``envs`` or ``agents``, either of which may be just a list of names."""
    value = config.get(key, {})
    if isinstance(value, list | str):
        value = {name: {} for name in _names(key, value)}
    tables = {name: dict(table(name, each)) for name, each in table(key, value).items()}
    for name in tables:
        if not name.strip() or not name.isprintable():
            raise ValueError(f"The name {name!r} in {key} must be printable, and not blank.")
    if len({name.casefold() for name in tables}) < len(tables):  # as some file systems see them
        raise ValueError(f"Two names in {key} differ only in case: {', '.join(tables)}.")
    return {short_name(name) if key == "envs" else name: each for name, each in tables.items()}


def short_name(env: str) -> str:
    """What one of our environments goes by, however its id was written."""
    found = full_id(env.removeprefix("motorlearn:").removeprefix("motorlearn/"))
    return found.removeprefix("motorlearn/") if found.startswith("motorlearn/") else env


def make_plan(config: Data, only_envs: list[str] | None = None) -> Plan:
    check_names("setting", config, ("envs", "agents", "steps", "seeds", "episodes"))
    envs, agents = entries(config, "envs"), entries(config, "agents")
    if not envs or not agents:
        raise ValueError("Name at least one environment and one agent: see motorlearn list.")
    shared = {key: config[key] for key in ("episodes",) if key in config}
    settings = {name: _setting(name, shared | each) for name, each in envs.items()}
    pairs = []
    for agent, entry in agents.items():
        check_names(f"setting of {agent}", entry, _AGENT_KEYS)
        entry = {key: config[key] for key in ("steps", "seeds") if key in config} | entry
        seeds = check_count("seeds", entry.get("seeds", DEFAULT_SEEDS), 1, MAX_SEEDS)
        chosen = [short_name(name) for name in _names("envs", entry.get("envs", [*envs]))]
        special = {short_name(env): each for env, each in table("on", entry.get("on", {})).items()}
        check_names(f"environment of {agent}", [*chosen, *special], envs)
        for env in set(chosen) & set(only_envs or envs):
            pairs.append((env, agent, seeds, _entrant(agent, entry, special.get(env, {}))))
    if not 0 < (total := sum(pair[2] for pair in pairs)) <= MAX_RUNS:
        raise ValueError(f"A comparison must have 1 to {MAX_RUNS:,} runs, not {total:,}.")
    jobs = [
        Job(env, agent, seed, settings[env], entrant)
        for env, agent, seeds, entrant in pairs
        for seed in range(seeds)
    ]
    order = {name: place for place, name in enumerate(envs)}
    jobs.sort(key=lambda job: (job.seed, order[job.env]))
    return Plan(jobs, {env: _targets(settings[env], envs[env]) for env in only_envs or envs})


def table(name: str, value: Any) -> Data:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a table of names and values, not {value!r}.")
    return value


def plain(options: Data) -> Data:
    """Options as they will come back from a file, so that they can be compared with it.

    JSON has no infinity, so one is kept as text, which ``limits`` reads.
    """
    infinities = {"Infinity": "inf", "-Infinity": "-inf"}
    try:
        same: Data = json.loads(json.dumps(options), parse_constant=infinities.__getitem__)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Options must be text, numbers or lists: {options}.") from error
    return same


def _setting(name: str, entry: Data) -> Setting:
    check_names(f"setting of {name}", entry, _ENV_KEYS)
    counts = {
        key: check_count(key, entry[key], *limits)
        for key, limits in {"episodes": (1, MAX_EPISODES), "evaluation_seed": (0, 2**30)}.items()
        if key in entry
    }
    options = plain(table("options", entry.get("options", {})))
    return Setting(
        _env_id(_text("id", entry.get("id", name))),
        options,
        **counts,
        checksums=_checksums(options),
    )


def _checksums(*options: Data) -> Data:
    """A model that is fitted again keeps its file's name, but poses another task."""
    paths = (Path(str(each["model"])) for each in options if "model" in each)
    return {str(path): zlib.crc32(path.read_bytes()) for path in paths if path.is_file()}


def _env_id(name: str) -> str:
    found = full_id(short_name(name))
    if ":" in found or found in gym.registry:  # "module:Id" is registered by importing the module.
        return found
    known = [each.removeprefix("motorlearn/") for each in gym.registry]
    nearest = f"Unknown environment {name!r}."
    # Within a namespace that nothing has registered, the nearest id would be another task.
    space = found.rpartition("/")[0]
    if not space or any(each.startswith(f"{space}/") for each in gym.registry):
        try:
            return check_choice("environment", name.removeprefix("motorlearn/"), known)
        except ValueError as error:
            nearest = str(error).rpartition(" Choose from")[0]
    raise ValueError(
        f"{nearest} If importing a module registers it, write MODULE:{name}. For ours, see "
        "motorlearn list."
    )


def _entrant(name: str, entry: Data, special: Data) -> Entrant:
    check_names(f"setting of {name} on one environment", table("on", special), _ENTRANT_KEYS)
    if (steps := special.get("steps", entry.get("steps"))) is None:
        raise ValueError(f"{name} has no budget: give --steps, or set steps in the file.")
    options, env_options = (
        plain(table(key, entry.get(key, {})) | table(key, special.get(key, {})))
        for key in ("options", "env_options")
    )
    agent = _text("agent", entry.get("agent", name))
    return Entrant(
        agent, check_count("steps", steps), options, env_options, _checksums(options, env_options)
    )


def _targets(setting: Setting, entry: Data) -> Targets:
    """Published targets hold under default options, and under either form of `control`."""
    known = Targets()
    if not setting.options.keys() - {"control"}:
        if ours := ENVIRONMENTS.get(short_name(setting.id)):
            known = Targets(ours.reward_threshold, ours.best_return)
        elif setting.id in gym.registry:
            known = Targets(gym.spec(setting.id).reward_threshold)
    given = {to: check_number(key, entry[key]) for key, to in _TARGET_KEYS.items() if key in entry}
    return known._replace(**given)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, not {value!r}.")
    return value


def _names(name: str, value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    return [_text(f"Each of {name}", each) for each in names]
