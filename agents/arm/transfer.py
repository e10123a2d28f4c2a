"""Starting an agent off with what another agent, or a model of a robot's logs, has seen."""

import math
import os
from types import SimpleNamespace
from typing import Any

from motorlearn.agents.archive import read_archive
from motorlearn.arrays import Array
from motorlearn.task import ArmTask


def transitions_of(source: Any, task: ArmTask) -> tuple[Array, Array, Array]:
    """The (states, torques, next states) of an agent, a fitted model or the file of either."""
    given = source
    if isinstance(source, str | os.PathLike):
        source = _load(source)
    if not all(hasattr(source, name) for name in ("transitions", "joints", "driven", "dt")):
        raise ValueError(
            "model must be a hyperbf, lwr or lagrangian agent of an arm, a fitted model or the "
            f"file of either, not {given!r}."
        )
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
    """An agent's file is only read: to load the agent could take its environment and objective."""
    import motorlearn

    data = read_archive(path, "model", "agent")
    if "world" not in data:
        return motorlearn.load_model(path)
    if data["world"]["kind"] != "arm" or "transitions" not in data["learned"]:
        return None
    task, transitions = data["world"]["task"], data["learned"]["transitions"]
    joints = task["observation"].count("speed")
    return SimpleNamespace(
        transitions=transitions, joints=joints, driven=task["driven"], dt=task["dt"]
    )
