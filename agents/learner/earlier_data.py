"""Starting an agent off with earlier data: another agent's, a fitted model's, or episodes."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from motorlearn.agents.base import Agent
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.spaces import leaf_entries
from motorlearn.agents.spaces import observation_rows, same_space
from motorlearn.agents.storage.archive import read_archive
from motorlearn.agents.world import spaces_of
from motorlearn.arrays import Array, Data
from motorlearn.task import ArmTask

if TYPE_CHECKING:
    from motorlearn.agents.learner.planning_agent import PlanningAgent

_SPARE = 5  # times an agent's capacity, beyond which rows are dropped at random before thinning
_WANTED = (
    "model must be a hyperbf, lwr, lagrangian or off-policy agent that has practised, a fitted "
    "model, the file of either, a Minari dataset or a list of episodes"
)


def earlier_rows(source: Any, agent: "PlanningAgent") -> Rows:
    """The source's transitions, as the agent would have seen them. Their episodes are negative."""
    data = source
    if isinstance(source, str | os.PathLike):  # To load an agent could take its environment.
        data = read_archive(source, "model", "agent")
    elif isinstance(source, Agent):
        data = source.file_data()
    elif hasattr(source, "transitions") and hasattr(source, "driven"):
        data = {name: getattr(source, name) for name in ("transitions", "driven", "dt")}
    if isinstance(data, dict) and "learned" in data and "world" in data:
        rows = _of_agent(data, agent, source)
    elif isinstance(data, dict) and "transitions" in data:
        rows = _of_arm(data["transitions"], data["driven"], data["dt"], agent)
    else:
        rows = _of_episodes(source, agent)
    if (most := _SPARE * agent.experience.capacity) < rows.size:
        # Stretches are kept whole, and so are endings and the best rewards.
        keys = np.random.default_rng(0).random(rows.size // 25 + 1).repeat(25)[: rows.size]
        keys[np.argsort(np.nan_to_num(rows.rewards, nan=-np.inf))[-most // 20 :]] = -1
        keys[np.flatnonzero(rows.terminated)[-most // 20 :]] = -1
        rows = rows.take(np.sort(np.argsort(keys, kind="stable")[:most]))
    if agent.task:  # It knows its objective.
        rows = rows._replace(
            rewards=np.full(rows.size, np.nan), terminated=np.zeros(rows.size, bool)
        )
    numbers = np.unique(rows.episode, return_inverse=True)[1]
    return rows._replace(episode=numbers - numbers.max(initial=0) - 1)


def earlier_parameters(source: Any, agent: "PlanningAgent") -> Data | None:
    """A fitted model's parameters, if the agent's own model of motion is of the same kind."""
    data = {}
    if isinstance(source, Agent):
        return None
    if isinstance(source, str | os.PathLike):
        data = read_archive(source, "model", "agent")
    elif hasattr(source, "transitions") and hasattr(source, "to_data"):
        data = copy.deepcopy(source.to_data())
    # An lwr agent's local models are patches, and a fitted one's are not.
    alike = data.get("name") == agent.name != "lwr" and agent.settings.regressor is None
    if not (alike and "transitions" in data and data["learned"]["regressor"]):
        return None
    return {"motion": data["learned"]}


def _of_agent(data: Data, agent: "PlanningAgent", source: Any) -> Rows:
    learned, world = data["learned"], data["world"]
    seen, moves = spaces_of(world)
    if "replay" in learned:
        rows = _of_replay(learned, data["settings"], moves)
    elif "episodes" in learned:
        rows = Rows(**learned["episodes"])
    if not ("replay" in learned or "episodes" in learned) or not rows.size:
        raise ValueError(f"{_WANTED}, not {source!r}.")
    if world["kind"] == "arm" and agent.task:
        task = ArmTask(**world["task"] | {"objective": len})
        space = StateSpace.described(task)
        if learned.get("wraps") is not None:
            space.wraps[:] = learned["wraps"]
        states, torques, after = space.transitions(rows)
        steps = states[:, : space.moving], torques, after[:, : space.moving]
        return _of_arm(steps, task.driven, task.dt, agent)
    if world["kind"] == "arm" and not (rows := rows.take(np.isfinite(rows.rewards))).size:
        raise ValueError(
            "The model's agent kept only its arm's angles, speeds and torques, which need a task "
            "that describes the arm."
        )
    own = agent.world
    if rows.before.shape[1] != len(agent.low) or not same_space(moves, own.action_space):
        raise ValueError(
            f"The model's agent had {rows.before.shape[1]} observation entries and the actions "
            f"{moves}, but this task has {len(agent.low)} and {own.action_space}."
        )
    theirs, ours = leaf_entries(seen), leaf_entries(own.observation_space)
    if theirs.keys() != ours.keys():
        raise ValueError(
            f"The model's agent observed {seen}, but this task shows {own.observation_space}."
        )
    order = np.concatenate([theirs[key].ravel() for key in ours])  # Keys may be in another order.
    return rows._replace(before=rows.before[:, order], after=rows.after[:, order])


def _of_replay(learned: Data, settings: Data, moves: spaces.Space[Any]) -> Rows:
    """An off-policy baseline's replay buffer, oldest first."""
    replay = {
        name: np.roll(x[:, 0], -learned["replay_position"], 0)
        for name, x in learned["replay"].items()
    }
    actions, rewards = replay["actions"].astype(float), replay["rewards"].astype(float)
    if isinstance(moves, spaces.Discrete):  # It scores each choice.
        actions = np.eye(actions.shape[1])[actions.argmax(axis=1)]
    if settings["squash_rewards"]:
        rewards *= 1 + np.abs(rewards) / 4
    terminated = (replay["dones"] > 0) & ~(replay["timeouts"] > 0)
    before, after = (replay[k].astype(float) for k in ("observations", "next_observations"))
    return _numbered(before, actions, after, rewards, terminated)


def _of_arm(
    steps: tuple[Array, Array, Array], driven: Any, dt: float, agent: "PlanningAgent"
) -> Rows:
    """An arm's angles, speeds and torques, in the observations of another task on it."""
    (states, torques, after), task, space = steps, agent.task, agent.described
    if task is None or space is None:
        raise ValueError(
            "A fitted model's steps need a task that describes its arm, and this has none."
        )
    if (joints := states.shape[1] // 2) != task.joints or tuple(driven) != task.driven:
        raise ValueError(
            f"The model has {joints} joints and drives {tuple(driven)}, but the task has "
            f"{task.joints} and drives {task.driven}."
        )
    if not math.isclose(dt, task.dt):
        raise ValueError(f"The model's dt is {dt} s, but the task's is {task.dt} s.")
    context, step = np.zeros(len(space.goals)), np.zeros(len(states), dtype=np.int64)
    before, later = (
        space.observations(np.hstack([x, torques]) if space.carries else x, context, step)
        for x in (states, after)
    )
    actions = 0 * torques if space.rate else torques / space.limits
    rows = _numbered(states, actions, after, np.full(len(states), np.nan), step < 0)
    return rows._replace(before=before, after=later)


def _numbered(before: Array, actions: Array, after: Array, rewards: Array, terminated: Any) -> Rows:
    """Rows in which an episode begins wherever a step does not carry on from the last."""
    begins = np.append(True, (before[1:] != after[:-1]).any(axis=1) | terminated[:-1])[
        : len(before)
    ]
    places = np.arange(len(before))
    step = places - np.maximum.accumulate(places * begins)
    return Rows(before, actions, after, rewards, terminated, begins.cumsum(), step)


def _of_episodes(source: Any, agent: "PlanningAgent") -> Rows:
    """Episodes with Minari's fields: observations, actions, and any rewards and terminations."""
    episodes = source.iterate_episodes() if hasattr(source, "iterate_episodes") else source
    if isinstance(episodes, Mapping) or hasattr(episodes, "observations"):
        episodes = [episodes]
    parts = []
    for number, episode in enumerate(episodes if isinstance(episodes, Iterable) else ()):
        try:
            parts.append(_of_episode(episode, number, agent))
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise ValueError(f"Episode {number} of model= cannot be read. {error}") from error
    if not parts:
        raise ValueError(f"{_WANTED}, not {source!r}.")
    return Rows._make(map(np.concatenate, zip(*parts, strict=True)))


def _of_episode(episode: Any, number: int, agent: "PlanningAgent") -> Rows:
    names = "observations", "actions", "rewards", "terminations"
    if isinstance(episode, tuple | list) and not hasattr(episode, "observations"):
        episode = dict(zip(names, episode, strict=False))
    seen, actions, rewards, ends = (
        episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)
        for name in names
    )
    if seen is None or actions is None:
        raise ValueError("It needs observations and actions.")
    seen, count = observation_rows(agent.world.observation_space, seen)[0], len(actions)
    rewards = np.full(count, np.nan) if rewards is None else np.asarray(rewards, dtype=float)
    ends = np.zeros(count, dtype=bool) if ends is None else np.asarray(ends, dtype=bool)
    if len(seen) != count + 1 or not rewards.shape == ends.shape == (count,):
        raise ValueError(
            f"{count} actions need {count + 1} observations, the last included, and {count} "
            "rewards "
            f"and terminations, not {len(seen)}, {rewards.size} and {ends.size}."
        )
    steps = np.arange(count)
    return Rows(
        seen[:-1],
        agent.actions.scaled_rows(actions),
        seen[1:],
        rewards,
        ends,
        0 * steps + number,
        steps,
    )
