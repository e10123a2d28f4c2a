"""Starting an agent off with what another agent, or a model of a robot's logs, has seen."""

import math
import os
from typing import Any

from motorlearn.agents.archive import read_archive
from motorlearn.arrays import Array
from motorlearn.task import ArmTask


def transitions_of(source: Any, task: ArmTask) -> tuple[Array, Array, Array]:
    """The (states, torques, next states) of an agent, a fitted model or the file of either."""
    if isinstance(source, str | os.PathLike):
        source = _load(source)
    if not hasattr(source, "transitions"):
        raise ValueError(f"model must be an arm agent, a fitted model or a file, not {source!r}.")
    if (source.joints, tuple(source.driven)) != (task.joints, task.driven):
        raise ValueError(
            f"The model has {source.joints} joints and drives {tuple(source.driven)}, but the "
            f"task has {task.joints} and drives {task.driven}."
        )
    if not math.isclose(source.dt, task.dt):
        raise ValueError(f"The model's dt is {source.dt} s, but the task's is {task.dt} s.")
    states, torques, next_states = source.transitions
    return states, torques, next_states


def _load(path: str | os.PathLike[str]) -> Any:
    import motorlearn

    is_agent = "world" in read_archive(path, "model", "agent")
    return motorlearn.load_agent(path) if is_agent else motorlearn.load_model(path)
