"""Starting an agent off with what another agent, or a model of a robot's logs, has seen."""

import math
import os
from typing import Any

from motorlearn.agents.archive import read_archive
from motorlearn.arrays import Array, Data
from motorlearn.task import ArmTask

# What arm agents and fitted models both have, under the same names in memory and in files.
_FIELDS = ("transitions", "driven", "dt")


def transitions_of(source: Any, task: ArmTask) -> tuple[Array, Array, Array]:
    """The (states, torques, next states) of an agent, a fitted model or the file of either."""
    fields = _fields(source)
    if any(fields.get(name) is None for name in _FIELDS):
        raise ValueError(
            "model must be a hyperbf, lwr or lagrangian agent of an arm, a fitted model or the "
            f"file of either, not {source!r}."
        )
    (states, torques, next_states), driven, dt = (fields[name] for name in _FIELDS)
    if (joints := states.shape[1] // 2) != task.joints or tuple(driven) != task.driven:
        raise ValueError(
            f"The model has {joints} joints and drives {tuple(driven)}, but the task has "
            f"{task.joints} and drives {task.driven}."
        )
    if not math.isclose(dt, task.dt):
        raise ValueError(f"The model's dt is {dt} s, but the task's is {task.dt} s.")
    return states, torques, next_states


def _fields(source: Any) -> Data:
    """A file is only read: to load an agent could take its environment and its objective."""
    if not isinstance(source, str | os.PathLike):
        return {name: getattr(source, name, None) for name in _FIELDS}
    data = read_archive(source, "model", "agent")
    return (data["world"]["task"] or {}) | data["learned"] if "world" in data else data
