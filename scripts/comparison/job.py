"""One run, as plain data that can be stored, compared and sent to a worker."""

from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

from motorlearn.arrays import Data


@dataclass(frozen=True)
class Setting:
    """An environment and how it is scored, which is the same for every agent."""

    id: str
    options: Data = field(default_factory=dict)
    episodes: int | None = None  # in each evaluation; by default, as many as the task needs
    evaluation_seed: int = 10_000  # apart from the runs' own seeds
    checksums: Data = field(default_factory=dict)  # of any file given as `model`


@dataclass(frozen=True)
class Entrant:
    """An agent as it is entered on one environment, which is the same for every seed."""

    agent: str  # one of our names, or "module:factory"
    steps: int
    options: Data = field(default_factory=dict)
    env_options: Data = field(default_factory=dict)  # for this agent only, such as `control`
    checksums: Data = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """``env`` and ``agent`` are the names that results go by."""

    env: str
    agent: str
    seed: int
    setting: Setting
    entrant: Entrant

    def __str__(self) -> str:
        return f"{self.agent} on {self.env}, seed {self.seed}"


def check_same(root: Path, what: str, stored: Any, asked: Any) -> None:
    """Refuse to add to the runs in ``root`` with other settings, and name the first."""
    old, new = _flatten(stored), _flatten(asked)
    for name in old | new:
        if old.get(name) != new.get(name):
            was, now = ("not set" if x is None else repr(x) for x in (old.get(name), new.get(name)))
            raise ValueError(
                f"{root} holds runs of {what} in which {name} was {was}, and it is now {now}. "
                "Use the earlier setting, another name or another --out."
            )


def _flatten(value: Any, name: str = "") -> dict[str, Any]:
    if is_dataclass(value):
        value = vars(value)
    if not isinstance(value, dict):
        return {name[1:]: value}
    return {k: v for key in value for k, v in _flatten(value[key], f"{name}.{key}").items()}
